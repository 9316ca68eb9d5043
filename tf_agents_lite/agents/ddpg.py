"""The deterministic actor-critic. DDPG, TD3, MVE and STEVE are one class with different defaults."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack, override

import keras
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.agents.off_policy import OffPolicyAgent
from tf_agents_lite.components.base import Batch
from tf_agents_lite.components.objectives import TDObjective
from tf_agents_lite.components.value_expansion import ValueExpansionObjective
from tf_agents_lite.networks.critics import Critic, Ensemble, apply_members_to_slices
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.networks.world_model import WorldModel
from tf_agents_lite.ops.distributions import Deterministic
from tf_agents_lite.ops.optimizer import Loss, Metrics, apply_polyak_update
from tf_agents_lite.policies.keras_policy import Architecture
from tf_agents_lite.settings.keywords import DDPGKeywords
from tf_agents_lite.settings.off_policy import DDPGSettings, MVESettings, STEVESettings, TD3Settings
from tf_agents_lite.training.updates import Phase


class DDPG(OffPolicyAgent):
    """Deep deterministic policy gradient (Lillicrap et al., 2016), for bounded continuous actions.

    With the policy pi(s) = tanh(u(s)), an update minimises these losses in order:

        critics  (Q(s, a) - y)^2 / 2,  y = r + discount * Q'(s', pi(s'))
        actor    saturation_weight * u(s)^2 - Q(s, pi(s))

    With a `horizon`, the world model is trained first, and y combines the targets of model rollouts.

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: The fields of `DDPGSettings`, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the environment is invalid, or the actions are discrete or unbounded.

    Attributes:
        critics: The ensemble. `critics(features, action)` has shape [num_critics, batch].
    """

    name, settings_class, heads = "ddpg", DDPGSettings, ("deterministic",)
    hidden_gain = 1.0
    warm_start_keys = "critics", "world_model"
    settings: DDPGSettings

    if TYPE_CHECKING:

        def __init__(
            self, env: Any = None, *, demonstrations: Any = None, **arguments: Unpack[DDPGKeywords]
        ) -> None: ...

    @override
    def build(self) -> None:
        settings = self.settings
        self.critics = Ensemble([self.build_critic() for _ in range(settings.num_critics)])
        self.target_critics = Ensemble([self.build_critic() for _ in range(settings.num_critics)])
        self.actor_optimizer = self.build_optimizer(self.policy.trainable_weights)
        self.critic_optimizer = self.build_optimizer(
            self.critics.trainable_weights, settings.critic_learning_rate, settings.critic_adam_betas
        )
        reduce = tf.reduce_min if settings.critic_reduction == "min" else tf.reduce_mean
        self.objective = (ValueExpansionObjective if settings.horizon else TDObjective)(self, reduce)
        self.target_policy = self.build_policy() if settings.target_policy else None

    @override
    def phases(self) -> list[Phase]:
        settings = self.settings
        actor_start = settings.critic_warmup_updates if self.run_state.needs_warmup("critics") else 0
        return [
            *self.objective.phases,
            Phase(self.update_critics),
            Phase(self.update_actor, settings.actor_update_every, actor_start),
            Phase(self.update_targets, settings.target_update_every),
        ]

    def sample_target_action(self, features: Features, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns pi(s') with TD3's smoothing noise, and a bonus of zero."""
        action = (self.target_policy or self.policy).distribution(features).mode()
        if self.settings.target_noise:
            bound = self.settings.target_noise_clip
            action += tf.clip_by_value(self.settings.target_noise * noise.normal(seeds, action.shape[1]), -bound, bound)
        return tf.clip_by_value(action, -1.0, 1.0), tf.zeros_like(action[:, 0])

    def compute_target_q_values(self, features: Features, action: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        critics = self.target_critics.sample_members(
            self.settings.critic_eval_members, noise.fork(seed, "target critics")
        )
        return tf.stack([critic(features, action) for critic in critics])

    def critic_targets(self, batch: Batch) -> tuple[tf.Tensor, Metrics]:
        """Computes the critics' targets.

        Args:
            batch: Transitions from replay.

        Returns:
            The targets [batch], without gradient, and metrics.
        """
        return self.objective.compute_targets(batch)

    def critic_loss(self, batch: Batch) -> Loss:
        """Computes half the mean squared error. With `critic_reduction=mean`, each row trains one critic.

        Args:
            batch: Transitions from replay.

        Returns:
            The scalar loss, and metrics.
        """
        seed = noise.fork(batch.seeds[0], "trained critics")
        critics = self.critics.sample_members(self.settings.critic_train_members, seed)

        def compute_q_values(features: Features, action: tf.Tensor) -> tf.Tensor:
            if self.settings.critic_reduction == "min":
                return tf.stack([critic(features, action) for critic in critics])
            return apply_members_to_slices(critics, features, action)[None]

        return self.objective.compute_loss(batch, compute_q_values, scale=0.5)

    def actor_loss(self, batch: Batch) -> Loss:
        """Computes the policy's loss.

        Args:
            batch: Transitions from replay.

        Returns:
            The scalar loss, and metrics.
        """
        distribution = self.policy.distribution(batch.observation)
        assert isinstance(distribution, Deterministic)
        critics: list[Callable[..., tf.Tensor]] = self.critics.members[:1]  # TD3's actor uses only its first critic.
        if self.settings.critic_reduction == "mean":
            seed = noise.fork(batch.seeds[0], "actor critics")
            critics = self.critics.sample_members(self.settings.critic_eval_members, seed)
        action = distribution.mode()
        value = tf.reduce_mean([critic(batch.observation, action) for critic in critics])
        saturation = tf.reduce_mean(tf.square(distribution.unsquashed))
        return self.settings.saturation_weight * saturation - value, {"value": value}

    def model_loss(self, batch: Batch) -> Loss:
        """Computes the world model's loss, if there is a `horizon`.

        Args:
            batch: Transitions from replay.

        Returns:
            The scalar loss, and metrics.
        """
        return self.objective.compute_model_loss(batch)

    def update_critics(self, batch: Batch) -> Metrics:
        metrics = self.minimize_loss(self.critic_optimizer, self.critic_loss, batch)
        return metrics | {"batch_reward": tf.reduce_mean(batch.reward)}

    def update_actor(self, batch: Batch) -> Metrics:
        return self.minimize_loss(self.actor_optimizer, self.actor_loss, batch)

    def update_targets(self, batch: Batch) -> None:
        rate = self.settings.target_update_rate
        apply_polyak_update(self.target_critics.weights, self.critics.weights, rate)
        if self.target_policy:
            apply_polyak_update(self.target_policy.trainable_weights, self.policy.trainable_weights, rate)

    @override
    def synchronize(self) -> None:
        self.target_critics.set_weights(self.critics.get_weights())
        if self.target_policy:
            self.target_policy.set_weights(self.policy.get_weights())

    @override
    def build_architecture(self) -> Architecture:
        architecture, probability = super().build_architecture(), self.settings.exploration_probability
        is_gaussian = self.settings.exploration == "gaussian"
        return architecture if is_gaussian else copy.replace(architecture, exploration_levels=(0.0, probability))

    def build_critic(self) -> keras.Model:
        """Creates one critic.

        Returns:
            A built model that maps `(features, action, training=...)` to Q-values [batch].
        """
        return Critic.from_settings(self.build_feature_extractor(), self.space_spec.action_size, self.settings)

    def build_world_model(self) -> WorldModel:
        """Creates the world model, if there is a `horizon`.

        Returns:
            Ensembles that predict the next observation, the reward and termination.
        """
        return WorldModel(self.policy.preprocessor.raw_width, self.space_spec.action_size, self.settings)


class TD3(DDPG):
    """DDPG with twin critics, a delayed actor and smoothed target actions (Fujimoto et al., 2018).

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: The fields of `TD3Settings`, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the environment is invalid, or the actions are discrete or unbounded.
    """

    name, settings_class = "td3", TD3Settings


class MVE(DDPG):
    """Model-based value expansion (Feinberg et al., 2018): DDPG whose target is that of the longest model rollout.

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: The fields of `MVESettings`, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the environment is invalid, or an observation is not a continuous vector.
    """

    name, settings_class = "mve", MVESettings


class STEVE(DDPG):
    """Stochastic ensemble value expansion (Buckman et al., 2018).

    It is DDPG whose target averages the candidates of every model rollout length j = 0..horizon:

        T_j = sum_{k <= j} discount^k * r_k + discount^(j+1) * Q'(s_{j+1}, pi(s_{j+1}))
        y   = sum_j w_j * mean(T_j) / sum_j w_j,  w_j = 1 / variance(T_j)

    The mean and variance are over all combinations of transition, reward and critic ensemble members. Each term is
    also weighted by the predicted probability that the episode has not terminated.

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: The fields of `STEVESettings`, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the environment is invalid, or an observation is not a continuous vector.
    """

    name, settings_class = "steve", STEVESettings
