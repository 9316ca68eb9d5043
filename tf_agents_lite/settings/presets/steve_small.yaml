# steve_paper with a small transition model, half the batch and one update per step.
steve:
  <<: &learner
    hidden_sizes: [128, 128, 128]
    critic_normalization: none
    batch_size: 256
    learning_rate: 3e-4
    updates_per_step: 1
    warmup_steps: 10000
    target_update_rate: 1
    target_update_every: 500
    actor_update_every: 1
    exploration: resample
    normalize_rewards: false
    robust_statistics: false
    transition_hidden_sizes: [128, 128, 128]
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
