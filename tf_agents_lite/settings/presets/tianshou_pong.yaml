# Tianshou's first PPO example: a policy alone, on raw frames, from undiscounted whole-episode returns.
ppo:
  atari_preprocessing: false
  encoder: simple
  hidden_sizes: []
  activation: relu
  value_network: none
  discount: 1
  rollout_episodes: 2
  batch_size: 64
  max_minibatches: 2
  learning_rate: 1e-3
  adam_epsilon: 1e-8
  clip_range: 0.2
  entropy_weight: 0
  max_gradient_norm: 0
  target_kl: 0
  normalize_advantages: false
  normalize_rewards: false
  robust_statistics: false
  eval_every: 0
