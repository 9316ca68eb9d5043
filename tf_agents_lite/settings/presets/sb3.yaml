# Stable-Baselines3's default hyperparameters, for like-for-like timing. It does not evaluate while training.
sac:
  <<: &off_policy
    hidden_sizes: [256, 256]
    batch_size: 256
    warmup_steps: 100
    updates_per_step: 1
    n_step: 1
    target_update_rate: 0.005
    adam_betas: [0.9, 0.999]
    max_gradient_norm: 0
    layer_norm: false
    normalize_observations: false
    normalize_rewards: false
    robust_statistics: false
    eval_every: 0
  learning_rate: 3e-4
  critic_normalization: none
  target_critics: true
  actor_update_every: 1
  initial_temperature: 1
ddpg: &ddpg
  <<: *off_policy
  hidden_sizes: [400, 300]
  critic_normalization: none
  learning_rate: 1e-3
  target_policy: true
  exploration_noise: 0
  saturation_weight: 0
td3: *ddpg
dqn:
  <<: *off_policy
  hidden_sizes: [64, 64]
  batch_size: 32
  learning_rate: 1e-4
  updates_per_step: 0.25
  target_update_rate: 1
  target_update_every: 2500  # 10,000 steps
  max_gradient_norm: 10
  double: false
  value_loss: huber
ppo:
  hidden_sizes: [64, 64]
  activation: tanh
  rollout_steps: 2048
  batch_size: 64
  epochs: 10
  learning_rate: 3e-4
  gae_lambda: 0.95
  entropy_weight: 0
  initial_log_std: 0
  target_kl: 0
  normalize_observations: false
  normalize_advantages: true
  robust_statistics: false
  normalize_rewards: false
  eval_every: 0
