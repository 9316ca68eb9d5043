# The SAC of XIRL (Zakka et al., 2021). The segments apply only to an observation that is 4096 wide.
sac:
  hidden_sizes: [1024, 1024]
  batch_size: 1024
  learning_rate: 1e-4
  adam_betas: [0.9, 0.999]
  max_gradient_norm: 10
  initial_temperature: 0.1
  critic_normalization: none
  target_critics: true
  target_update_rate: 0.005
  target_update_every: 2
  actor_update_every: 1
  n_step: 1
  log_std_bounds: [-5, 2]
  warmup_steps: 5000
  layer_norm: false
  normalize_observations: false
  normalize_rewards: false
  robust_statistics: false
  layer_norm_segments: [2048, 2048]
