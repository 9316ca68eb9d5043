# The sizes of STEVE (Buckman et al., 2018), and its baselines.
steve:
  <<: &learner
    hidden_sizes: [128, 128, 128]
    critic_normalization: none
    batch_size: 512
    learning_rate: 3e-4
    updates_per_step: 4
    warmup_steps: 10000
    target_update_rate: 1
    target_update_every: 500
    actor_update_every: 1
    exploration: resample
    normalize_rewards: false
    robust_statistics: false
    transition_hidden_sizes: [512, 512, 512, 512, 512, 512, 512]
    reward_hidden_sizes: [128, 128, 128]
    model_learning_rate: 3e-4
    model_pretrain_updates: 10000
  horizon: 3
  num_critics: 4
  transition_members: 4
  reward_members: 4
mve:
  <<: *learner
  td_k: true
ddpg: *learner
