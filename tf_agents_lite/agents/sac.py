"""Soft actor-critic (Haarnoja et al., 2018), with CrossQ's critics (Bhatt et al., 2024) by default."""

import functools
from typing import TYPE_CHECKING, Any, Unpack, override

import keras
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.agents.off_policy import OffPolicyAgent
from tf_agents_lite.components.base import Batch
from tf_agents_lite.components.objectives import CrossQObjective, TDObjective
from tf_agents_lite.components.temperature import EntropyTemperature
from tf_agents_lite.components.value_expansion import ValueExpansionObjective
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.networks.critics import Critic, Ensemble
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.networks.world_model import WorldModel
from tf_agents_lite.ops import losses
from tf_agents_lite.ops.optimizer import Loss, Metrics, apply_polyak_update
from tf_agents_lite.settings.keywords import SACKeywords
from tf_agents_lite.settings.off_policy import SACSettings
from tf_agents_lite.training.updates import Phase


class SAC(OffPolicyAgent):
    """Soft actor-critic, for bounded continuous actions.

    With a' sampled from the policy, an update minimises these losses in order:

        critics      sum_i (Q_i(s, a) - y)^2,  y = r + discount * (min_i Q'_i(s', a') - alpha * log pi(a'|s'))
        actor        alpha * log pi(a'|s) - min_i Q_i(s, a')
        temperature  alpha * (entropy - target_entropy)

    With `n_step` above 1, r sums the environment's rewards only, and omits the entropy of the intermediate steps.

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: The fields of `SACSettings`, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the environment is invalid, or the actions are discrete or unbounded.

    Attributes:
        critics: The twin critics. `critics(features, action)` has shape [2, batch].

    Example:
        ```python
        agent = tfal.SAC("Pendulum-v1", seed=0)
        agent.train(total_steps=6000, run_dir="runs/pendulum")
        ```
    """

    name, settings_class, heads = "sac", SACSettings, ("squashed",)
    hidden_gain = head_gain = 1.0
    warm_start_keys = "critics", "world_model"
    settings: SACSettings

    if TYPE_CHECKING:

        def __init__(
            self, env: Any = None, *, demonstrations: Any = None, **arguments: Unpack[SACKeywords]
        ) -> None: ...

    @override
    def build(self) -> None:
        settings = self.settings
        self.critics = Ensemble([self.build_critic() for _ in range(2)])
        self.target_critics = Ensemble([self.build_critic() for _ in range(2)]) if settings.target_critics else None
        self.actor_optimizer = self.build_optimizer(self.policy.trainable_weights)
        self.critic_optimizer = self.build_optimizer(
            self.critics.trainable_weights, settings.critic_learning_rate, settings.critic_adam_betas
        )
        model_free_class = CrossQObjective if settings.critic_normalization == "batch" else TDObjective
        self.objective = (ValueExpansionObjective if settings.horizon else model_free_class)(self, tf.reduce_min)
        has_custom_targets = type(self).critic_targets is not SAC.critic_targets
        if (
            isinstance(self.objective, CrossQObjective)
            and has_custom_targets
            and type(self).critic_loss is SAC.critic_loss
        ):
            raise UsageError(
                "CrossQ's loss computes its own targets. To override critic_targets, set critic_normalization=none."
            )
        self.temperature = EntropyTemperature(settings, -self.space_spec.action_size, self.registry)

    @override
    def phases(self) -> list[Phase]:
        settings = self.settings
        actor_start = settings.critic_warmup_updates if self.run_state.needs_warmup("critics") else 0
        return [
            *self.objective.phases,
            Phase(self.update_critics),
            Phase(self.update_actor, settings.actor_update_every, actor_start),
            *([Phase(self.update_targets, settings.target_update_every)] if self.target_critics else []),
        ]

    def sample_target_action(self, features: Features, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a' and its entropy bonus."""
        action, log_prob = self.policy.distribution(features).sample_with_log_prob(seeds)
        return action, -self.temperature.value * log_prob

    def compute_target_q_values(self, features: Features, action: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return (self.target_critics or self.critics)(features, action)

    def critic_targets(self, batch: Batch) -> tuple[tf.Tensor, Metrics]:
        """Computes the critics' targets. CrossQ's loss computes its own, in the same pass as the Q-values.

        Args:
            batch: Transitions from replay.

        Returns:
            The targets [batch], without gradient, and metrics.
        """
        return self.objective.compute_targets(batch)

    def critic_loss(self, batch: Batch) -> Loss:
        """Computes the sum of the twins' mean squared errors.

        Args:
            batch: Transitions from replay.

        Returns:
            The scalar loss, and metrics.
        """
        return self.objective.compute_loss(batch, lambda *inputs: self.critics(*inputs, training=True))

    def actor_loss(self, batch: Batch) -> Loss:
        """Computes the policy's loss.

        Args:
            batch: Transitions from replay.

        Returns:
            The scalar loss, and metrics, which must include `entropy` for the temperature's loss.
        """
        distribution = self.policy.distribution(batch.observation)
        action, log_prob = distribution.sample_with_log_prob(noise.fork(batch.seeds, "action"))
        loss = losses.compute_soft_actor_loss(log_prob, self.critics(batch.observation, action), self.temperature.value)
        return loss, {"entropy": -tf.reduce_mean(log_prob)}

    def temperature_loss(self, entropy: tf.Tensor) -> Loss:
        """Computes the temperature's loss.

        Args:
            entropy: The policy's mean entropy on the batch.

        Returns:
            The scalar loss, and metrics.
        """
        return losses.compute_temperature_loss(self.temperature.value, entropy, self.temperature.target_entropy), {}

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
        metrics = self.minimize_loss(self.actor_optimizer, self.actor_loss, batch)
        if self.settings.learn_temperature:
            if "entropy" not in metrics:
                raise UsageError("SAC's actor_loss must return 'entropy' among its metrics, to tune the temperature.")
            loss_function = functools.partial(self.temperature_loss, metrics["entropy"])
            factor = self.compute_schedule("learning_rate", batch.progress)
            metrics |= self.temperature.optimizer.minimize("temperature_loss", loss_function, factor)
        return metrics | {"temperature": self.temperature.value}

    def update_targets(self, batch: Batch) -> None:
        assert self.target_critics is not None
        apply_polyak_update(self.target_critics.weights, self.critics.weights, self.settings.target_update_rate)

    @override
    def synchronize(self) -> None:
        if self.target_critics:
            self.target_critics.set_weights(self.critics.get_weights())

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
