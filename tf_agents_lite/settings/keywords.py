"""Each agent's settings as a TypedDict, so that editors complete them and type checkers check them.

Generated from the settings classes by `make keywords`. Do not edit.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from tf_agents_lite.settings.resolution import RunArguments


class Keywords(RunArguments, total=False):
    """The fields of `Settings`."""

    seed: int
    """Seeds the weights, the environments and every random draw."""
    num_envs: int
    """Number of parallel environments."""
    discount: float
    """Discount factor of future rewards."""
    learning_rate: float
    """Adam's step size."""
    learning_rate_schedule: Literal["constant", "linear"]
    """`linear` decays to zero at `schedule_steps`."""
    schedule_steps: int | None
    """Steps that schedules run over; unset, the first `total_steps`."""
    adam_betas: Sequence[float]
    """Decay of Adam's first and second moments."""
    adam_epsilon: float
    """Added to Adam's denominator, after bias correction."""
    max_gradient_norm: float
    """Gradients are clipped to this global norm; 0 is off."""
    batch_size: int
    """Transitions in the batch of one update."""
    precision: Literal["auto", "float32", "bfloat16"]
    """Data type of matrix products in updates; `auto` is bfloat16 for wide layers on a processor that has it."""
    jit_compile: bool
    """Compile updates and acting with XLA. Turn it off to debug."""
    hidden_sizes: Sequence[int]
    """Widths of the hidden layers."""
    activation: Literal["relu", "tanh", "elu", "swish"]
    """Activation function of the hidden layers."""
    layer_norm: bool
    """Layer-normalise the policy's hidden layers."""
    normalize_observations: bool
    """Standardise vector observations by running statistics, clip to 5."""
    robust_statistics: bool
    """Make the statistics of observations, and of PPO's rewards, independent of units and of outliers."""
    layer_norm_segments: Sequence[int] | Literal["keys"]
    """Layer-normalise the vector observation in segments of these widths, or `keys` for each key of a Dict."""
    observation_stack: int
    """Consecutive vector observations in the policy's input."""
    encoder: str | Callable[..., object]
    """For each image observation: `simple`, `nature_cnn`, `resnet`, `flatten`, `auto` (by size), or a Keras model, or a
    function that builds one from (height, width, channels), as a flag `module:function`."""
    image_detection: Literal["bounds", "shape"]
    """A Box of three or four axes is an image if its `bounds` lie in [-1, 255], or by its `shape` alone."""
    env_workers: int
    """Processes that step the environments; 0 steps them in this one."""
    ray_workers: int
    """Ray actors that divide the environments and act with a copy of the policy; 0 is off."""
    ray_address: str | None
    """HOST:PORT of the running Ray cluster that `ray_workers` are put on."""
    fragment_steps: int
    """Steps per environment in one message from a Ray worker."""
    atari_preprocessing: bool
    """For Atari ids: 4 frames a step, 84x84 grey, stacks of 4."""
    step_masks: Literal["apply", "ignore"]
    """What to do with action masks that `step` returns in `info` when `reset` returns none."""
    clip_rewards: bool
    """Learn from each reward's sign. Reported returns are never clipped."""
    episodic_life: bool
    """Learn as if a decrease of `info['lives']` terminated the episode."""
    report_every: int
    """Steps between rows of metrics."""
    eval_every: int
    """Steps between evaluations, with one more at the end; 0 is off."""
    eval_episodes: int
    """Episodes in an evaluation; 0 is off."""
    eval_max_steps: int | None
    """Maximum length of an evaluation episode; unset, its time limit or 10,000."""
    checkpoint_every: int
    """Steps between checkpoints; 0 leaves those every ten minutes and at the end."""
    keep_checkpoints: int
    """Newest checkpoints to keep."""
    restore_episodes: bool
    """On resume, restore episodes in progress by replaying their actions."""


class OffPolicyKeywords(Keywords, total=False):
    """The fields of `OffPolicySettings`."""

    replay_capacity: int | None
    """Observations kept; unset, a million or as many as fit in 8 GB."""
    warmup_steps: int
    """Steps of random actions before the first update."""
    updates_per_step: float
    """Updates per environment step, counted over all environments."""
    updates_per_call: int | None
    """Updates that run in one compiled call; unset, 1 on a CPU and 32 on a GPU."""
    overlap: bool
    """Run a step's updates while the environments step, rather than afterwards."""
    n_step: int
    """Real rewards summed in a target; 1 with a `horizon`."""
    normalize_rewards: bool
    """Learn values in units estimated from the rewards. By default off with `reward_scale` or `clip_rewards`."""
    reward_scale: float
    """Multiplies rewards in targets, after `normalize_rewards`."""
    target_update_rate: float
    """Polyak averaging coefficient of the target networks; 1 copies."""
    target_update_every: int
    """Updates between updates of the target networks."""
    memory_size: int
    """Must be 0: only PPO and BC have an LSTM."""


class ActorCriticKeywords(OffPolicyKeywords, total=False):
    """The fields of `ActorCriticSettings`."""

    critic_hidden_sizes: Sequence[int] | None
    """Widths of the critics; unset, `hidden_sizes`."""
    critic_normalization: Literal["none", "layer"]
    """Normalisation of the critics' hidden layers."""
    critic_learning_rate: float | None
    """Unset, `learning_rate`."""
    critic_adam_betas: Sequence[float] | None
    """Unset, `adam_betas`."""
    actor_update_every: int
    """Updates between steps of the actor."""
    critic_warmup_updates: int
    """After `init_from`, updates of untrained critics before the actor's first."""
    horizon: int
    """Model rollout steps in a target; 0 builds no world model."""
    expansion: Literal["mve", "mean", "lambda", "steve", "steve_cov"]
    """How the targets of each rollout length are combined."""
    td_lambda: float
    """Decay of the weights of `expansion=lambda`."""
    td_k: bool
    """Train the critics at the model's predicted states too."""
    transition_members: int
    """Size of the transition and termination ensembles."""
    reward_members: int
    """Size of the reward ensemble."""
    model_train_members: int
    """Random members of each model ensemble that an update trains; 0 is all."""
    model_eval_members: int
    """Random members of each model ensemble that a rollout uses; 0 is all."""
    transition_hidden_sizes: Sequence[int]
    """Widths of a transition model."""
    reward_hidden_sizes: Sequence[int]
    """Widths of a reward or termination model."""
    model_learning_rate: float
    """Adam's step size for the world model."""
    model_l2: float
    """Weight of half the sum of the world model's squared weights."""
    model_pretrain_updates: int
    """Updates of the world model alone, after the warm-up."""
    model_noise: float
    """Noise added to model predictions, in standard deviations; for experiments."""


class SACKeywords(Keywords, total=False):
    """The fields of `SACSettings`."""

    replay_capacity: int | None
    """Observations kept; unset, a million or as many as fit in 8 GB."""
    warmup_steps: int | None
    """Steps of random actions before the first update; unset, 500 per action dimension, up to 5,000."""
    updates_per_step: float
    """Updates per environment step, counted over all environments."""
    updates_per_call: int | None
    """Updates that run in one compiled call; unset, 1 on a CPU and 32 on a GPU."""
    overlap: bool
    """Run a step's updates while the environments step, rather than afterwards."""
    n_step: int
    """Real rewards summed in a target; 1 with a `horizon`."""
    normalize_rewards: bool
    """Learn values in units estimated from the rewards. By default off with `reward_scale` or `clip_rewards`."""
    reward_scale: float
    """Multiplies rewards in targets, after `normalize_rewards`."""
    target_update_rate: float
    """Polyak averaging coefficient of the target networks; 1 copies."""
    target_update_every: int
    """Updates between updates of the target networks."""
    memory_size: int
    """Must be 0: only PPO and BC have an LSTM."""
    critic_hidden_sizes: Sequence[int] | None
    """Widths of the critics; unset, `hidden_sizes`."""
    critic_normalization: Literal["none", "layer", "batch"]
    """Normalisation of the critics; `batch` is CrossQ's batch renormalisation. With a `horizon`, `none`."""
    critic_learning_rate: float | None
    """Unset, `learning_rate`."""
    critic_adam_betas: Sequence[float] | None
    """Unset, `adam_betas`."""
    actor_update_every: int
    """Updates between steps of the actor."""
    critic_warmup_updates: int
    """After `init_from`, updates of untrained critics before the actor's first."""
    horizon: int
    """Model rollout steps in a target; 0 builds no world model."""
    expansion: Literal["mve", "mean", "lambda", "steve", "steve_cov"]
    """How the targets of each rollout length are combined."""
    td_lambda: float
    """Decay of the weights of `expansion=lambda`."""
    td_k: bool
    """Train the critics at the model's predicted states too."""
    transition_members: int
    """Size of the transition and termination ensembles."""
    reward_members: int
    """Size of the reward ensemble."""
    model_train_members: int
    """Random members of each model ensemble that an update trains; 0 is all."""
    model_eval_members: int
    """Random members of each model ensemble that a rollout uses; 0 is all."""
    transition_hidden_sizes: Sequence[int]
    """Widths of a transition model."""
    reward_hidden_sizes: Sequence[int]
    """Widths of a reward or termination model."""
    model_learning_rate: float
    """Adam's step size for the world model."""
    model_l2: float
    """Weight of half the sum of the world model's squared weights."""
    model_pretrain_updates: int
    """Updates of the world model alone, after the warm-up."""
    model_noise: float
    """Noise added to model predictions, in standard deviations; for experiments."""
    target_critics: bool
    """Use target networks; on unless their normalisation is `batch`."""
    renorm_warmup_updates: int | None
    """Updates of plain batch normalisation before renormalisation; unset, 100,000, or 500 up to 32 features."""
    log_std_bounds: Sequence[float]
    """Range that the policy's log standard deviation is mapped into."""
    initial_temperature: float
    """Weight of entropy at the start."""
    learn_temperature: bool
    """Tune the temperature towards `target_entropy`."""
    target_entropy: float | None
    """Unset, minus the number of action dimensions."""
    temperature_learning_rate: float | None
    """Unset, `learning_rate`, or ten times that with `batch` critics."""
    temperature_adam_betas: Sequence[float] | None
    """Unset, `adam_betas`."""


class DDPGKeywords(ActorCriticKeywords, total=False):
    """The fields of `DDPGSettings`."""

    num_critics: int
    """Size of the critic ensemble."""
    critic_reduction: Literal["mean", "min"]
    """`mean`: each row trains one critic, and all are averaged. `min`: TD3's clipped double Q."""
    critic_train_members: int
    """Random critics that an update trains; 0 is all."""
    critic_eval_members: int
    """Random critics that targets and the actor use; 0 is all."""
    target_policy: bool
    """Choose the actions in targets with a target network of the policy."""
    target_noise: float
    """Standard deviation of noise on the actions in targets."""
    target_noise_clip: float
    """Bound on that noise."""
    exploration: Literal["gaussian", "resample"]
    """`gaussian` adds noise to the action; `resample` resamples some dimensions before the tanh."""
    exploration_noise: float
    """Standard deviation of `gaussian` noise, on actions scaled to [-1, 1]."""
    exploration_probability: float
    """Probability that `resample` resamples a dimension."""
    saturation_weight: float
    """Penalty on the squared action before the tanh."""


class TD3Keywords(DDPGKeywords, total=False):
    """The fields of `TD3Settings`."""


class MVEKeywords(DDPGKeywords, total=False):
    """The fields of `MVESettings`."""


class STEVEKeywords(DDPGKeywords, total=False):
    """The fields of `STEVESettings`."""


class SequenceKeywords(Keywords, total=False):
    """The fields of `SequenceSettings`."""

    memory_size: int
    """Units of the LSTM; 0 is none."""
    sequence_length: int
    """Steps that the LSTM is trained through."""
    action_head: Literal["gaussian", "squashed"]
    """For continuous actions: a clipped Gaussian, or SAC's tanh-squashed one."""
    log_std_bounds: Sequence[float]
    """Range of the log standard deviation."""
    initial_log_std: float
    """Initial log standard deviation of the `gaussian` head, on [-1, 1]."""


class PPOKeywords(SequenceKeywords, total=False):
    """The fields of `PPOSettings`."""

    rollout_steps: int | None
    """Steps per environment in a rollout; unset, 2048 / `num_envs`, and at least 16."""
    rollout_episodes: int
    """Collect this many complete episodes instead; 0 collects by steps."""
    epochs: int
    """Passes over a rollout."""
    max_minibatches: int
    """Maximum updates per rollout; 0 is unlimited."""
    gae_lambda: float
    """Decay of GAE; 1 gives Monte Carlo returns."""
    value_network: Literal["auto", "separate", "shared", "none"]
    """`shared` reads the policy's last layer, and `auto` selects it with images or an LSTM."""
    value_weight: float
    """Weight of the value network's squared error."""
    clip_value_loss: bool
    """Clip the change of value predictions to `clip_range` too."""
    policy_loss: Literal["clipped", "clipped_per_dimension", "plain"]
    """PPO's surrogate, ML-Agents' with a ratio per action dimension, or the plain policy gradient."""
    clip_range: float
    """How far the probability ratio may move from 1."""
    clip_range_schedule: Literal["constant", "linear"]
    """`linear` reaches `final_clip_range` at `schedule_steps`."""
    final_clip_range: float
    """End value of the linear schedule of `clip_range`."""
    entropy_weight: float
    """Weight of the entropy bonus."""
    entropy_weight_schedule: Literal["constant", "linear"]
    """`linear` reaches `final_entropy_weight` at `schedule_steps`."""
    final_entropy_weight: float
    """End value of the linear schedule of `entropy_weight`."""
    entropy_reduction: Literal["sum", "mean"]
    """Reduces entropy over continuous action dimensions."""
    target_kl: float
    """Mean KL divergence that ends the epochs, and after `init_from` adapts the learning rate; 0 is off."""
    normalize_advantages: bool | Literal["rollout"]
    """Standardise advantages per minibatch, or per `rollout`. It amplifies noise once a task is solved."""
    reward_scale: float
    """Multiplies rewards, after `normalize_rewards`."""
    normalize_rewards: bool
    """Divide rewards by the running standard deviation of the return."""
    critic_warmup_rollouts: int
    """After `init_from`, rollouts on which an untrained value network is fitted first."""


class DQNKeywords(OffPolicyKeywords, total=False):
    """The fields of `DQNSettings`."""

    double: bool
    """Select a target's action with the online network (Double DQN)."""
    value_loss: Literal["squared", "huber"]
    """`huber` is linear beyond an error of 1, which suits clipped rewards but underweights rare failures."""
    initial_epsilon: float
    """Initial probability of a random action."""
    final_epsilon: float
    """Final probability of a random action."""
    exploration_fraction: float
    """Fraction of `schedule_steps` over which it decays."""


class BCKeywords(SequenceKeywords, total=False):
    """The fields of `BCSettings`."""

    continuous_loss: Literal["squared_error", "likelihood"]
    """Loss of continuous actions; discrete ones use cross-entropy."""
    noise_floor: float
    """With `squared_error`, the minimum standard deviation of sampled actions, scaled to [-1, 1]."""
    label_smoothing: float
    """Fraction of each discrete target that is spread over the allowed actions, so that fine-tuning explores."""
    dropout: float
    """Fraction of each hidden layer that is dropped, in training only."""
    validation_fraction: float
    """Fraction of the steps that is held out to select the best policy; 0 keeps the last."""
    validate_every: int
    """Updates between validations; a tenth of that until the first."""
