"""Settings of PPO and behavioural cloning, the agents that train on sequences."""

from typing import Annotated, Any, ClassVar, Literal, Self, override

from pydantic import Field, model_validator

from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.settings.base import (
    Count,
    Fraction,
    Pair,
    Positive,
    Rate,
    Real,
    Schedule,
    Settings,
    Weight,
    setting,
)

DEFAULT_ROLLOUT_SIZE = 2048
MIN_DEFAULT_ROLLOUT_STEPS = 16


class SequenceSettings(Settings):
    """The settings that PPO and BC share."""

    memory_size: Count = setting(0, "Units of the LSTM; 0 is none.", le=65_536)
    sequence_length: Positive = setting(16, "Steps that the LSTM is trained through.", le=10_000)
    action_head: Literal["gaussian", "squashed"] = setting(
        "gaussian", "For continuous actions: a clipped Gaussian, or SAC's tanh-squashed one."
    )
    log_std_bounds: Pair = setting((-5.0, 2.0), "Range of the log standard deviation.")
    initial_log_std: Real = setting(0.0, "Initial log standard deviation of the `gaussian` head, on [-1, 1].")

    @override
    def find_inactive_settings(self) -> dict[str, str]:
        inactive = super().find_inactive_settings()
        if not self.memory_size:
            inactive["sequence_length"] = "with memory_size=0"
        if self.action_head != "gaussian":
            inactive["initial_log_std"] = f"with action_head={self.action_head}"
        return inactive


class PPOSettings(SequenceSettings):
    """The settings of PPO."""

    first_update_setting = "rollout_steps"

    rollout_steps: Annotated[Positive, Field(le=10**6)] | None = setting(
        None, "Steps per environment in a rollout; unset, 2048 / `num_envs`, and at least 16."
    )
    rollout_episodes: Count = setting(0, "Collect this many complete episodes instead; 0 collects by steps.")
    epochs: Positive = setting(10, "Passes over a rollout.", le=1000)
    max_minibatches: Count = setting(0, "Maximum updates per rollout; 0 is unlimited.")
    gae_lambda: Fraction = setting(0.95, "Decay of GAE; 1 gives Monte Carlo returns.")
    value_network: Literal["auto", "separate", "shared", "none"] = setting(
        "auto", "`shared` reads the policy's last layer, and `auto` selects it with images or an LSTM."
    )
    value_weight: Weight = setting(0.5, "Weight of the value network's squared error.")
    clip_value_loss: bool = setting(False, "Clip the change of value predictions to `clip_range` too.")
    policy_loss: Literal["clipped", "clipped_per_dimension", "plain"] = setting(
        "clipped", "PPO's surrogate, ML-Agents' with a ratio per action dimension, or the plain policy gradient."
    )
    clip_range: Rate = setting(0.2, "How far the probability ratio may move from 1.")
    clip_range_schedule: Schedule = setting("constant", "`linear` reaches `final_clip_range` at `schedule_steps`.")
    final_clip_range: Weight = setting(0.0, "End value of the linear schedule of `clip_range`.")
    entropy_weight: Weight = setting(0.0, "Weight of the entropy bonus.")
    entropy_weight_schedule: Schedule = setting(
        "constant", "`linear` reaches `final_entropy_weight` at `schedule_steps`."
    )
    final_entropy_weight: Weight = setting(0.0, "End value of the linear schedule of `entropy_weight`.")
    entropy_reduction: Literal["sum", "mean"] = setting("sum", "Reduces entropy over continuous action dimensions.")
    target_kl: Weight = setting(
        0.05, "Mean KL divergence that ends the epochs, and after `init_from` adapts the learning rate; 0 is off."
    )
    normalize_advantages: bool | Literal["rollout"] = setting(
        False, "Standardise advantages per minibatch, or per `rollout`. It amplifies noise once a task is solved."
    )
    reward_scale: Rate = setting(1.0, "Multiplies rewards, after `normalize_rewards`.")
    normalize_rewards: bool = setting(True, "Divide rewards by the running standard deviation of the return.")
    critic_warmup_rollouts: Count = setting(
        2, "After `init_from`, rollouts on which an untrained value network is fitted first."
    )

    defaults: ClassVar[dict[str, Any]] = dict(
        hidden_sizes=(64, 64),
        activation="tanh",
        max_gradient_norm=0.5,
        adam_epsilon=1e-5,
        report_every=2048,
        eval_every=100_000,
        checkpoint_every=200_000,
    )

    @override
    def resolve_defaults(self, space_spec: SpaceSpec, feature_size: int, has_images: bool) -> Self:
        values: dict[str, Any] = {}
        if self.rollout_steps is None:
            values["rollout_steps"] = max(DEFAULT_ROLLOUT_SIZE // self.num_envs, MIN_DEFAULT_ROLLOUT_STEPS)
        if self.value_network == "auto":
            values["value_network"] = "shared" if has_images or self.memory_size else "separate"
        return self.model_copy(update=values)

    @override
    def find_inactive_settings(self) -> dict[str, str]:
        inactive = super().find_inactive_settings()
        for name in "clip_range", "entropy_weight":
            if getattr(self, f"{name}_schedule") == "constant":
                inactive[f"final_{name}"] = f"with {name}_schedule=constant"
        return inactive | ({"rollout_steps": "with rollout_episodes"} if self.rollout_episodes else {})

    @model_validator(mode="after")
    def _check_value_network(self) -> Self:
        if self.value_network == "none" and not self.rollout_episodes:
            raise ValueError("With value_network=none, returns come from complete episodes. Set rollout_episodes.")
        if self.value_network == "separate" and self.memory_size:
            raise ValueError("The value network needs the LSTM's memory too. Set value_network=shared.")
        return self
