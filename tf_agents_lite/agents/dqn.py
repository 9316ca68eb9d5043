"""Double DQN (van Hasselt et al., 2016) with n-step returns and action masks."""

from typing import TYPE_CHECKING, Any, Unpack, override

import tensorflow as tf

from tf_agents_lite.agents.off_policy import OffPolicyAgent
from tf_agents_lite.components.base import Batch
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.ops import losses
from tf_agents_lite.ops.distributions import EpsilonGreedy
from tf_agents_lite.ops.optimizer import Loss, Metrics, apply_polyak_update
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.settings.keywords import DQNKeywords
from tf_agents_lite.settings.off_policy import DQNSettings
from tf_agents_lite.training.updates import Phase


class DQN(OffPolicyAgent):
    """Double deep Q-learning, for discrete actions. The policy is the Q-network, and explores epsilon-greedily.

    An update minimises (Q(s, a) - y)^2 / 2, with y = r + discount * Q'(s', argmax_a' Q(s', a')).

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: The fields of `DQNSettings`, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the environment is invalid, or the actions are continuous.
    """

    name, settings_class, heads = "dqn", DQNSettings, ("values",)
    hidden_gain, head_gain = 1.0, 0.1
    reward_magnitude = 0.2  # Larger values take more updates to fit, which hides the differences between actions.
    settings: DQNSettings

    if TYPE_CHECKING:

        def __init__(
            self, env: Any = None, *, demonstrations: Any = None, **arguments: Unpack[DQNKeywords]
        ) -> None: ...

    @override
    def build(self) -> None:
        self.policy.head.epsilon.assign(self.settings.initial_epsilon)
        self.target_policy = self.build_policy()
        self.optimizer = self.build_optimizer(self.policy.trainable_weights)

    @override
    def synchronize(self) -> None:
        self.target_policy.set_weights(self.policy.get_weights())

    @override
    def phases(self) -> list[Phase]:
        return [Phase(self.update_q_network), Phase(self.update_targets, self.settings.target_update_every)]

    def critic_targets(self, batch: Batch) -> tuple[tf.Tensor, Metrics]:
        """Computes the targets, among the actions that the next observation's mask allows.

        Args:
            batch: Transitions from replay.

        Returns:
            The targets [batch], without gradient, and metrics.
        """
        target_q = _compute_q_values(self.target_policy, batch.next_observation)
        selecting_q = _compute_q_values(self.policy, batch.next_observation) if self.settings.double else target_q
        return losses.compute_td_target(batch.reward, batch.discount, target_q.value(selecting_q.mode())), {}

    def critic_loss(self, batch: Batch) -> Loss:
        """Computes half the mean squared error, or the Huber loss.

        Args:
            batch: Transitions from replay.

        Returns:
            The scalar loss, and metrics.
        """
        targets, metrics = self.critic_targets(batch)
        q_values = _compute_q_values(self.policy, batch.observation).value(batch.action)
        loss = losses.compute_q_loss(q_values, targets, use_huber=self.settings.value_loss == "huber")
        return loss, metrics | {"value": tf.reduce_mean(q_values)}

    def update_q_network(self, batch: Batch) -> Metrics:
        settings = self.settings
        metrics = self.minimize_loss(self.optimizer, self.critic_loss, batch)
        initial = settings.final_epsilon if self.run_state.is_warm_started else settings.initial_epsilon
        fraction = tf.minimum(batch.progress / max(settings.exploration_fraction, 1e-12), 1.0)
        self.policy.head.epsilon.assign(epsilon := initial + fraction * (settings.final_epsilon - initial))
        return metrics | {"epsilon": epsilon}

    def update_targets(self, batch: Batch) -> None:
        rate = self.settings.target_update_rate
        apply_polyak_update(self.target_policy.trainable_weights, self.policy.trainable_weights, rate)


def _compute_q_values(policy: Policy, features: Features) -> EpsilonGreedy:
    distribution = policy.distribution(features)
    assert isinstance(distribution, EpsilonGreedy)
    return distribution
