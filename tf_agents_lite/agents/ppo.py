"""Proximal policy optimisation (Schulman et al., 2017), for every space, with or without an LSTM."""

from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, override

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.agents.interactive import InteractiveAgent
from tf_agents_lite.backend.compiled import Tensors
from tf_agents_lite.collection.rollout import Rollout
from tf_agents_lite.components.rollouts import ReturnNormalizer, RolloutBuffer, RolloutTrainer
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.networks.critics import Critic
from tf_agents_lite.networks.layers import MLP
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.ops import losses
from tf_agents_lite.ops.distributions import Distribution
from tf_agents_lite.ops.optimizer import Loss, Metrics
from tf_agents_lite.settings.keywords import PPOKeywords
from tf_agents_lite.settings.on_policy import PPOSettings
from tf_agents_lite.storage import format_1
from tf_agents_lite.training.updates import Phase, UpdateContext

# Rounds of new targets for an untrained value network. Each propagates rewards about 1 / (1 - gae_lambda) steps.
VALUE_WARMUP_ROUNDS = 8
# After `init_from`: the initial fraction of `learning_rate`, and the fraction of `target_kl` to aim for.
INITIAL_RATE_FRACTION = 0.1
TARGET_KL_FRACTION = 0.3


class Batch(NamedTuple):
    """Rows of a rollout. With an LSTM, they are complete sequences, concatenated."""

    observation: Features
    first: tf.Tensor | None  # [sequences, length], true where an episode starts.
    action: tf.Tensor
    log_prob: tf.Tensor  # At collection time; [batch, action_size] for `clipped_per_dimension`.
    value: tf.Tensor | None  # At collection time, for `clip_value_loss`.
    advantage: tf.Tensor
    value_target: tf.Tensor
    weight: tf.Tensor  # Sums to 1, and is 0 for padding.
    progress: tf.Tensor

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values * self.weight)


class PPO(InteractiveAgent):
    """Proximal policy optimisation, for any observation and action space.

    It collects a rollout, estimates advantages A with GAE, and then for `epochs` passes of minibatches minimises

        -min(r * A, clip(r, 1 - clip_range, 1 + clip_range) * A) - entropy_weight * H + value_weight * (V - y)^2

    where r = pi(a|s) / pi_old(a|s), H is the entropy, and y = A + V_old.

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: The fields of `PPOSettings`, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the environment is invalid.

    Example:
        ```python
        agent = tfal.PPO("CartPole-v1", num_envs=8)
        agent.train(total_steps=50_000)
        ```
    """

    name, settings_class, heads = "ppo", PPOSettings, ("gaussian", "squashed")
    warm_start_keys = "value_network", "return_statistics"
    settings: PPOSettings

    if TYPE_CHECKING:

        def __init__(self, env: Any = None, **arguments: Unpack[PPOKeywords]) -> None: ...

    @override
    def build(self) -> None:
        self.value_network = None if self.settings.value_network == "none" else self.build_value_network()
        value_weights = self.value_network.trainable_weights if self.value_network else []
        self.optimizer = self.build_optimizer(self.policy.trainable_weights + value_weights)
        self.rollout_buffer = RolloutBuffer(self.settings)
        self.return_normalizer = ReturnNormalizer(self.settings, self.registry, self.policy, self.run_state)
        self.rollout_trainer = RolloutTrainer(self.settings, self.policy, self.predict, self.run_state)
        self.compiled_update = self.compile_update([Phase(self.update)])
        self._value_update = self.compile_update([Phase(self._update_value_network)])

    @override
    def learn(self, step: Step) -> bool:
        if (rollout := self.rollout_buffer.add_step(step)) is None:
            return False
        is_warm_started, is_first = self.run_state.is_warm_started, not self.rollout_buffer.rollout_count
        # The statistics stay fixed between collection and update, so that r starts at 1. The first rollout is an
        # exception: raw observations may be far outside their range, and an untrained policy ignores them anyway.
        if is_first or is_warm_started:
            self.policy.preprocessor.update(rollout.columns, is_warm_started, self.settings.robust_statistics)
        self.return_normalizer.scale_rewards(rollout)
        if is_warm_started:
            self._fine_tune(rollout)
        else:
            self.rollout_trainer.run_epochs(rollout, self.compiled_update)
            if not is_first:
                self.policy.preprocessor.update(rollout.columns, robust=self.settings.robust_statistics)
        self.rollout_buffer.rollout_count += 1
        return True

    def predict(self, features: Features, first: tf.Tensor | None) -> tuple[Distribution, tf.Tensor]:
        """Returns the action distribution and the values."""
        hidden, _ = self.policy.compute_hidden_state(features, first)
        distribution = self.policy.head.distribution(hidden, features.mask)
        if self.value_network is None:
            return distribution, tf.zeros_like(hidden[:, 0])
        is_shared = self.settings.value_network == "shared"
        return distribution, self.value_network(hidden)[:, 0] if is_shared else self.value_network(features)

    def policy_loss(self, batch: Batch, distribution: Distribution) -> Loss:
        """Computes the negated surrogate objective and entropy bonus.

        Args:
            batch: A minibatch of the rollout.
            distribution: The current policy's, for the batch's observations.

        Returns:
            The scalar loss, and metrics. `target_kl` reads the metric `kl`.
        """
        settings, advantage = self.settings, batch.advantage
        if settings.normalize_advantages is True:
            advantage -= batch.mean(advantage)
            advantage /= tf.sqrt(batch.mean(tf.square(advantage))) + 1e-8
        log_prob, mean = self.rollout_trainer.compute_log_prob(distribution, batch.action), batch.mean
        if settings.policy_loss == "clipped_per_dimension":
            advantage, mean = advantage[:, None], lambda values: batch.mean(tf.reduce_mean(values, 1))
        log_ratio = tf.clip_by_value(log_prob - batch.log_prob, -20.0, 20.0)
        ratio, clip_range = tf.exp(log_ratio), self._compute_scheduled_value("clip_range", batch.progress)
        if settings.policy_loss == "plain":
            objective = log_prob * advantage
        else:
            objective = losses.compute_clipped_surrogate(ratio, advantage, clip_range)
        entropy = distribution.entropy(settings.entropy_reduction)
        metrics = {
            "policy_loss": -mean(objective),
            "entropy": mean(-log_prob) if entropy is None else batch.mean(entropy),
            "kl": mean(ratio - 1 - log_ratio),
            "clip_fraction": mean(tf.cast(tf.abs(ratio - 1) > clip_range, tf.float32)),
        }
        if not (settings.entropy_weight or settings.final_entropy_weight):
            return metrics["policy_loss"], metrics
        entropy_weight = self._compute_scheduled_value("entropy_weight", batch.progress)
        return metrics["policy_loss"] - entropy_weight * metrics["entropy"], metrics

    def value_loss(self, batch: Batch, values: tf.Tensor) -> Loss:
        """Computes the mean squared error of the values.

        Args:
            batch: A minibatch of the rollout.
            values: The current predictions [batch].

        Returns:
            The scalar loss, and metrics.
        """
        errors = tf.square(values - batch.value_target)
        if self.settings.clip_value_loss:
            clip_range = self._compute_scheduled_value("clip_range", batch.progress)
            errors = losses.compute_clipped_value_loss(values, batch.value, batch.value_target, clip_range)
        loss = batch.mean(errors)
        return loss, {"value_loss": loss}

    def loss(self, batch: Batch) -> Loss:
        """Computes `policy_loss + value_weight * value_loss`.

        Args:
            batch: A minibatch of the rollout.

        Returns:
            The scalar loss, and the metrics of both parts.
        """
        distribution, values = self.predict(batch.observation, batch.first)
        loss, metrics = self.policy_loss(batch, distribution)
        if self.value_network is None:
            return loss, metrics
        value_loss, value_metrics = self.value_loss(batch, values)
        return loss + self.settings.value_weight * value_loss, metrics | value_metrics

    def update(self, batch: Batch) -> Metrics:
        return self.minimize_loss(self.optimizer, self.loss, batch)

    def build_value_network(self) -> keras.Model:
        """Creates the value network.

        Returns:
            If `separate`, a model from `Features` to [batch]. If `shared`, one from the head's input to [batch, 1].
        """
        settings = self.settings
        if settings.value_network == "separate":
            extractor = self.build_feature_extractor()
            return Critic(extractor, 0, settings.hidden_sizes, activation=settings.activation, gain=2**0.5)
        # A linear layer suffices on image features. A clone's few features were not trained to predict values.
        return MLP(self.policy.width, () if self.policy.has_images else (64,), 1, settings.activation)

    @override
    def build_batch(self, tensors: Tensors, context: UpdateContext) -> Batch:
        return Batch(
            self.policy.preprocessor.compute_features(tensors),
            self.rollout_trainer.get_episode_starts(tensors),
            **{name: tensors.get(name) for name in ("action", "log_prob", "value", "advantage", "value_target")},
            weight=tensors["weight"] / tf.maximum(tf.reduce_sum(tensors["weight"]), 1.0),
            progress=context.progress,
        )

    @override
    def estimate_actions_per_update(self) -> float:
        return self.settings.rollout_steps or 1

    @override
    def get_state(self) -> dict[str, Any]:
        partial_rollout = self.rollout_buffer.get_state() | self.return_normalizer.get_state()
        state = {format_1.ROLLOUT_COUNT: self.rollout_buffer.rollout_count, format_1.PARTIAL_ROLLOUT: partial_rollout}
        return super().get_state() | state

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.rollout_buffer.set_state(state[format_1.PARTIAL_ROLLOUT], state[format_1.ROLLOUT_COUNT])
        self.return_normalizer.set_state(state[format_1.PARTIAL_ROLLOUT])

    def _compute_scheduled_value(self, name: str, progress: tf.Tensor) -> Any:
        initial, final = getattr(self.settings, name), getattr(self.settings, f"final_{name}")
        factor = self.compute_schedule(name, progress)
        return final + (initial - final) * factor if final else initial * factor

    def _fine_tune(self, rollout: Rollout) -> None:
        """Protects a warm-started policy from an untrained value network, and from steps that are too large.

        A clone with little noise can be ten times as sensitive to its weights as an untrained policy, so the
        learning rate starts low and then adapts to the KL divergence of each rollout.
        """
        settings, learning_rate, index = self.settings, self.optimizer.learning_rate, self.rollout_buffer.rollout_count
        if settings.target_kl and not index:
            learning_rate.assign(INITIAL_RATE_FRACTION * learning_rate)
        if (
            self.value_network
            and self.run_state.needs_warmup("value_network")
            and index < settings.critic_warmup_rollouts
        ):
            self.optimizer.reset_moments()  # Momentum would move the policy.
            for _ in range(VALUE_WARMUP_ROUNDS):
                self.rollout_trainer.run_epochs(rollout, self._value_update)
            self.optimizer.reset_moments()  # Without bias correction, the policy's first steps would be too large.
        kl = self.rollout_trainer.run_epochs(rollout, self.compiled_update)
        if settings.target_kl:
            factor = np.clip(np.sqrt(TARGET_KL_FRACTION * settings.target_kl / max(kl, 1e-12)), 0.25, 4)
            learning_rate.assign(min(float(learning_rate) * factor, settings.learning_rate))

    def _update_value_network(self, batch: Batch) -> Metrics:
        assert self.value_network is not None

        def compute_loss() -> Loss:
            return self.value_loss(batch, self.predict(batch.observation, batch.first)[1])

        factor = tf.math.divide_no_nan(self.settings.learning_rate, self.optimizer.learning_rate)
        return self.optimizer.minimize("value_loss", compute_loss, factor, only=self.value_network.trainable_weights)
