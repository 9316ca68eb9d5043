"""What the critics regress on: the temporal-difference target, with target networks or as in CrossQ."""

from typing import override

import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.components.base import ActorCritic, Batch, QFunction, Reduction
from tf_agents_lite.networks.preprocessing import map_tensors
from tf_agents_lite.ops import losses
from tf_agents_lite.ops.optimizer import Loss, Metrics
from tf_agents_lite.training.updates import Phase


class TDObjective:
    """y = r + discount * (reduce_i Q'_i(s', a') + bonus), where the agent selects a' and its bonus."""

    def __init__(self, agent: ActorCritic, reduce: Reduction) -> None:
        self.agent, self.reduce = agent, reduce
        # These run before the critics' phase.
        self.phases: list[Phase] = []

    def compute_targets(self, batch: Batch) -> tuple[tf.Tensor, Metrics]:
        action, bonus = self.agent.sample_target_action(batch.next_observation, noise.fork(batch.seeds, "next action"))
        q_values = self.agent.compute_target_q_values(batch.next_observation, action, batch.seeds[0])
        return losses.compute_td_target(batch.reward, batch.discount, self.reduce(q_values, 0) + bonus), {}

    def compute_loss(self, batch: Batch, q_function: QFunction, scale: float = 1.0) -> Loss:
        """Returns the sum over critics of the mean squared error, times `scale`."""
        targets, metrics = self.agent.critic_targets(batch)
        return losses.compute_critic_loss(q_function(batch.observation, batch.action), targets, scale), metrics

    def compute_model_loss(self, batch: Batch) -> Loss:
        raise NotImplementedError("There is no world model with horizon=0.")


class CrossQObjective(TDObjective):
    """No target networks (Bhatt et al., 2024): (s, a) and (s', a') are one batch, so they share batch statistics."""

    @override
    def compute_loss(self, batch: Batch, q_function: QFunction, scale: float = 1.0) -> Loss:
        action, bonus = self.agent.sample_target_action(batch.next_observation, noise.fork(batch.seeds, "next action"))
        observations = map_tensors(lambda *halves: tf.concat(halves, 0), batch.observation, batch.next_observation)
        q_values, next_q_values = tf.split(q_function(observations, tf.concat([batch.action, action], 0)), 2, 1)
        targets = losses.compute_td_target(batch.reward, batch.discount, self.reduce(next_q_values, 0) + bonus)
        return losses.compute_critic_loss(q_values, targets, scale), {}
