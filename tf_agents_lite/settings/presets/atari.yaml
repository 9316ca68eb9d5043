# The usual Atari settings of PPO (Schulman et al., 2017) and DQN (Mnih et al., 2015, with Adam).
ppo:
  <<: &pixels
    encoder: nature_cnn
    hidden_sizes: []
    activation: relu
    clip_rewards: true
    episodic_life: true
    eval_every: 0
    report_every: 10240
    checkpoint_every: 250000
  num_envs: 8
  rollout_steps: 128
  batch_size: 256
  epochs: 4
  learning_rate: 2.5e-4
  learning_rate_schedule: linear
  clip_range: 0.1
  clip_range_schedule: linear
  entropy_weight: 0.01
  target_kl: 0
  value_network: shared
  normalize_advantages: true
  normalize_rewards: false
dqn:
  <<: *pixels
  batch_size: 32
  learning_rate: 1e-4
  warmup_steps: 20000
  updates_per_step: 0.25
  target_update_rate: 1
  target_update_every: 500
  final_epsilon: 0.01
  n_step: 3
  value_loss: huber
