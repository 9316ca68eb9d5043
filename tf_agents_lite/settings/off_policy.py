"""Settings of the agents that learn from replay."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, override

from pydantic import model_validator

from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.settings.base import (
    Betas,
    Count,
    Fraction,
    Pair,
    Positive,
    Rate,
    Real,
    Settings,
    Weight,
    Widths,
    setting,
)


class OffPolicySettings(Settings):
    """The settings of every agent that learns from replay."""

    first_update_setting = "warmup_steps"

    replay_capacity: Positive | None = setting(None, "Observations kept; unset, a million or as many as fit in 8 GB.")
    warmup_steps: Count = setting(1000, "Steps of random actions before the first update.")
    updates_per_step: Rate = setting(1.0, "Updates per environment step, counted over all environments.", le=1000)
    updates_per_call: Positive | None = setting(
        None, "Updates that run in one compiled call; unset, 1 on a CPU and 32 on a GPU.", le=1024
    )
    overlap: bool = setting(True, "Run a step's updates while the environments step, rather than afterwards.")
    n_step: Positive = setting(1, "Real rewards summed in a target; 1 with a `horizon`.", le=1000)
    normalize_rewards: bool = setting(
        True, "Learn values in units estimated from the rewards. By default off with `reward_scale` or `clip_rewards`."
    )
    reward_scale: Rate = setting(1.0, "Multiplies rewards in targets, after `normalize_rewards`.")
    target_update_rate: Rate = setting(0.005, "Polyak averaging coefficient of the target networks; 1 copies.", le=1)
    target_update_every: Positive = setting(1, "Updates between updates of the target networks.")
    memory_size: Count = setting(0, "Must be 0: only PPO and BC have an LSTM.")

    @classmethod
    def parse(cls, overrides: Mapping[str, Any]) -> Self:
        """Rewards that the user scales or clips already have the intended units."""
        settings = super().parse(overrides)
        has_own_units = "normalize_rewards" not in overrides and (settings.reward_scale != 1 or settings.clip_rewards)
        return settings.model_copy(update={"normalize_rewards": False}) if has_own_units else settings

    @model_validator(mode="after")
    def _check_memory_size(self) -> Self:
        if self.memory_size:
            raise ValueError(
                "Off-policy agents cannot train an LSTM (memory_size). Use PPO, or stack recent observations "
                "with observation_stack."
            )
        return self


class ActorCriticSettings(OffPolicySettings):
    """The settings of the critics and of value expansion, which SAC and DDPG share."""

    critic_hidden_sizes: Widths | None = setting(None, "Widths of the critics; unset, `hidden_sizes`.")
    critic_normalization: Literal["none", "layer"] = setting("none", "Normalisation of the critics' hidden layers.")
    critic_learning_rate: Rate | None = setting(None, "Unset, `learning_rate`.")
    critic_adam_betas: Betas | None = setting(None, "Unset, `adam_betas`.")
    actor_update_every: Positive = setting(1, "Updates between steps of the actor.")
    critic_warmup_updates: Count = setting(
        1000, "After `init_from`, updates of untrained critics before the actor's first."
    )

    horizon: Count = setting(0, "Model rollout steps in a target; 0 builds no world model.", le=50)
    expansion: Literal["mve", "mean", "lambda", "steve", "steve_cov"] = setting(
        "steve", "How the targets of each rollout length are combined."
    )
    td_lambda: Fraction = setting(0.75, "Decay of the weights of `expansion=lambda`.")
    td_k: bool = setting(False, "Train the critics at the model's predicted states too.")
    transition_members: Positive = setting(3, "Size of the transition and termination ensembles.", le=64)
    reward_members: Positive = setting(2, "Size of the reward ensemble.", le=64)
    model_train_members: Count = setting(0, "Random members of each model ensemble that an update trains; 0 is all.")
    model_eval_members: Count = setting(0, "Random members of each model ensemble that a rollout uses; 0 is all.")
    transition_hidden_sizes: Widths = setting((128, 128), "Widths of a transition model.")
    reward_hidden_sizes: Widths = setting((64, 64), "Widths of a reward or termination model.")
    model_learning_rate: Rate = setting(1e-3, "Adam's step size for the world model.")
    model_l2: Weight = setting(1e-4, "Weight of half the sum of the world model's squared weights.")
    model_pretrain_updates: Count = setting(1000, "Updates of the world model alone, after the warm-up.")
    model_noise: Weight = setting(0.0, "Noise added to model predictions, in standard deviations; for experiments.")

    @override
    def find_inactive_settings(self) -> dict[str, str]:
        inactive = super().find_inactive_settings()
        if self.expansion != "lambda":
            inactive["td_lambda"] = f"with expansion={self.expansion}"
        if not self.horizon:
            prefixes = "model_", "transition_", "reward_members", "reward_hidden_sizes", "expansion"
            inactive |= {name: "with horizon=0" for name in type(self).model_fields if name.startswith(prefixes)}
        return inactive

    @model_validator(mode="after")
    def _check_expansion(self) -> Self:
        if self.horizon and self.n_step > 1:
            raise ValueError("horizon and n_step both lengthen the target, and do not combine. Set n_step=1.")
        if self.td_k and not self.horizon:
            raise ValueError("td_k trains on the states of model rollouts, and horizon=0 has none. Set a horizon.")
        if max(self.model_train_members, self.model_eval_members) > max(self.transition_members, self.reward_members):
            raise ValueError("model_train_members and model_eval_members cannot exceed the ensembles' size.")
        if self.horizon and self.batch_size < max(self.transition_members, self.reward_members):
            raise ValueError("batch_size is smaller than the world model's ensembles, so a member would have no row.")
        return self


class SACSettings(ActorCriticSettings):
    """The settings of SAC."""

    warmup_steps: Count | None = setting(  # type: ignore[assignment]
        None, "Steps of random actions before the first update; unset, 500 per action dimension, up to 5,000."
    )
    critic_normalization: Literal["none", "layer", "batch"] = setting(  # type: ignore[assignment]
        "batch", "Normalisation of the critics; `batch` is CrossQ's batch renormalisation. With a `horizon`, `none`."
    )
    target_critics: bool = setting(False, "Use target networks; on unless their normalisation is `batch`.")
    renorm_warmup_updates: Count | None = setting(
        None, "Updates of plain batch normalisation before renormalisation; unset, 100,000, or 500 up to 32 features."
    )
    log_std_bounds: Pair = setting((-5.0, 2.0), "Range that the policy's log standard deviation is mapped into.")
    initial_temperature: Rate = setting(0.1, "Weight of entropy at the start.")
    learn_temperature: bool = setting(True, "Tune the temperature towards `target_entropy`.")
    target_entropy: Real | None = setting(None, "Unset, minus the number of action dimensions.")
    temperature_learning_rate: Rate | None = setting(
        None, "Unset, `learning_rate`, or ten times that with `batch` critics."
    )
    temperature_adam_betas: Betas | None = setting(None, "Unset, `adam_betas`.")

    defaults: ClassVar[dict[str, Any]] = dict(
        learning_rate=1e-3,
        adam_betas=(0.5, 0.999),
        max_gradient_norm=0.0,
        batch_size=128,
        actor_update_every=3,
        n_step=3,
    )

    @classmethod
    def parse(cls, overrides: Mapping[str, Any]) -> Self:
        """Three defaults depend on other settings."""
        if ActorCriticSettings.parse({"horizon": overrides.get("horizon", 0)}).horizon:
            overrides = {"critic_normalization": "none", "n_step": 1, **overrides}
        uses_batch_norm = str(overrides.get("critic_normalization", "batch")).strip().lower() == "batch"
        return super().parse({"target_critics": not uses_batch_norm, **overrides})

    @override
    def resolve_defaults(self, space_spec: SpaceSpec, feature_size: int, has_images: bool) -> Self:
        defaults = {
            # With too few random steps for its action dimensions, SAC converges to a poor local optimum.
            "warmup_steps": min(500 * space_spec.action_size, 5000),
            # The noise of batch statistics regularises wide inputs, and destabilises narrow ones.
            "renorm_warmup_updates": 500 if feature_size <= 32 else 100_000,
        }
        return self.model_copy(update={name: value for name, value in defaults.items() if getattr(self, name) is None})

    @model_validator(mode="after")
    def _check_sac(self) -> Self:
        if self.log_std_bounds[0] >= self.log_std_bounds[1]:
            raise ValueError(f"log_std_bounds={self.log_std_bounds} must be (lowest, highest).")
        if self.critic_normalization == ("batch" if self.target_critics else "none"):
            raise ValueError(
                "Plain critics need target critics, and CrossQ's (critic_normalization=batch) use none. "
                "Leave target_critics out, and it follows critic_normalization."
            )
        default_values = self.get_default_values()
        if not self.target_critics and any(
            getattr(self, name) != default_values[name] for name in ("target_update_rate", "target_update_every")
        ):
            raise ValueError(
                "target_update_rate and target_update_every apply to target critics, and CrossQ's critics have none. "
                "Set critic_normalization=none for textbook SAC."
            )
        if self.horizon and self.critic_normalization == "batch":
            raise ValueError(
                "A horizon evaluates the critics at predicted states, which batch statistics do not cover. "
                "Set critic_normalization=layer and target_critics=true."
            )
        return self


class DDPGSettings(ActorCriticSettings):
    """The settings of DDPG."""

    num_critics: Positive = setting(1, "Size of the critic ensemble.", le=64)
    critic_reduction: Literal["mean", "min"] = setting(
        "mean", "`mean`: each row trains one critic, and all are averaged. `min`: TD3's clipped double Q."
    )
    critic_train_members: Count = setting(0, "Random critics that an update trains; 0 is all.")
    critic_eval_members: Count = setting(0, "Random critics that targets and the actor use; 0 is all.")
    target_policy: bool = setting(False, "Choose the actions in targets with a target network of the policy.")
    target_noise: Weight = setting(0.0, "Standard deviation of noise on the actions in targets.")
    target_noise_clip: Weight = setting(0.5, "Bound on that noise.")
    exploration: Literal["gaussian", "resample"] = setting(
        "gaussian", "`gaussian` adds noise to the action; `resample` resamples some dimensions before the tanh."
    )
    exploration_noise: Weight = setting(0.2, "Standard deviation of `gaussian` noise, on actions scaled to [-1, 1].")
    exploration_probability: Fraction = setting(0.05, "Probability that `resample` resamples a dimension.")
    saturation_weight: Weight = setting(1e-3, "Penalty on the squared action before the tanh.")

    defaults: ClassVar[dict[str, Any]] = dict(
        hidden_sizes=(128, 128), batch_size=128, learning_rate=1e-3, max_gradient_norm=0.0, expansion="mve"
    )

    @override
    def find_inactive_settings(self) -> dict[str, str]:
        name = "exploration_probability" if self.exploration == "gaussian" else "exploration_noise"
        return super().find_inactive_settings() | {name: f"with exploration={self.exploration}"}

    @model_validator(mode="after")
    def _check_critics(self) -> Self:
        if max(self.critic_train_members, self.critic_eval_members) > self.num_critics:
            raise ValueError("critic_train_members and critic_eval_members cannot exceed num_critics.")
        if self.batch_size < self.num_critics:
            raise ValueError("batch_size must be at least num_critics, so that each critic has a row.")
        if self.horizon and self.expansion.startswith("steve") and (self.critic_eval_members or self.num_critics) < 2:
            raise ValueError(
                "STEVE weighs targets by the ensembles' disagreement; one critic has none, so the model would "
                "never be used. Set num_critics (and critic_eval_members) to 2 or more."
            )
        return self


class TD3Settings(DDPGSettings):
    """The settings of TD3."""

    defaults: ClassVar[dict[str, Any]] = dict(
        hidden_sizes=(256, 256),
        batch_size=256,
        num_critics=2,
        critic_reduction="min",
        target_policy=True,
        target_noise=0.2,
        exploration_noise=0.1,
        actor_update_every=2,
        target_update_every=2,
    )


class MVESettings(DDPGSettings):
    """The settings of MVE."""

    defaults: ClassVar[dict[str, Any]] = dict(horizon=3, transition_members=1, reward_members=1)


class STEVESettings(DDPGSettings):
    """The settings of STEVE."""

    defaults: ClassVar[dict[str, Any]] = dict(horizon=3, expansion="steve", num_critics=3)


class DQNSettings(OffPolicySettings):
    """The settings of DQN."""

    double: bool = setting(True, "Select a target's action with the online network (Double DQN).")
    value_loss: Literal["squared", "huber"] = setting(
        "squared", "`huber` is linear beyond an error of 1, which suits clipped rewards but underweights rare failures."
    )
    initial_epsilon: Fraction = setting(1.0, "Initial probability of a random action.")
    final_epsilon: Fraction = setting(0.05, "Final probability of a random action.")
    exploration_fraction: Fraction = setting(0.1, "Fraction of `schedule_steps` over which it decays.")

    defaults: ClassVar[dict[str, Any]] = dict(
        hidden_sizes=(128, 128),
        layer_norm=True,
        batch_size=64,
        learning_rate=1e-3,
        n_step=5,
        updates_per_step=0.5,
        target_update_rate=0.01,
    )
