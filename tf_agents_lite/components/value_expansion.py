"""Critic targets from rollouts of a world model: MVE (Feinberg et al., 2018) and STEVE (Buckman et al., 2018).

Each update trains the model, rolls the policy out in it for `horizon` steps from the real next observation, and
combines the candidate targets of every length with `ops.returns.compute_expansion`.
"""

from typing import Any, NamedTuple, override

import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.components.base import ActorCritic, Batch, QFunction, Reduction
from tf_agents_lite.components.model_learner import ModelLearner
from tf_agents_lite.components.objectives import TDObjective
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.ops import returns
from tf_agents_lite.ops.optimizer import Loss, Metrics
from tf_agents_lite.training.updates import Phase


class ModelRollout(NamedTuple):
    """For B rows, H model steps, and T transition, R reward and Q critic members. Step 0 is the real transition."""

    rewards: tf.Tensor  # [H+1, T, R, B]
    dones: tf.Tensor  # [H+1, T, B]
    values: tf.Tensor  # [H+1, T, Q, B], of the state after each step
    observations: tf.Tensor  # [B, H, T, size], at the start of each model step
    actions: tf.Tensor  # [B, H, T, size]


class ValueExpansionObjective(TDObjective):
    def __init__(self, agent: ActorCritic, reduce: Reduction) -> None:
        super().__init__(agent, reduce)
        self.model_learner = ModelLearner(agent)
        agent.replay_callbacks.append(self.model_learner)
        self.phases = [Phase(self.model_learner.update_model)]

    @override
    def compute_targets(self, batch: Batch) -> tuple[tf.Tensor, Metrics]:
        targets, metrics = self._expand_values(self._roll_out_model(batch), start_count=1)
        return targets[:, 0], metrics

    @override
    def compute_loss(self, batch: Batch, q_function: QFunction, scale: float = 1.0) -> Loss:
        """With `td_k`, the critics are also trained at the model's states, each on the target that starts there."""
        if not self.agent.settings.td_k:
            return super().compute_loss(batch, q_function, scale)
        rollout = self._roll_out_model(batch)
        batch_size, horizon, member_count = rollout.observations.shape[:3]
        targets, metrics = self._expand_values(rollout, start_count=horizon + 1)
        observations, actions = (
            tf.stop_gradient(tf.reshape(table, [batch_size * horizon * member_count, -1]))
            for table in (rollout.observations, rollout.actions)
        )
        model_q_values = q_function(self._compute_features(observations), actions)
        model_q_values = tf.reduce_mean(tf.reshape(model_q_values, [-1, batch_size, horizon, member_count]), 3)
        q_values = tf.concat([q_function(batch.observation, batch.action)[..., None], model_q_values], 2)
        dones = tf.transpose(rollout.dones, [2, 0, 1])
        half_squared_errors = [returns.td_k_loss(critic, targets, dones) for critic in tf.unstack(q_values)]
        return 2 * scale * tf.add_n(half_squared_errors), metrics

    @override
    def compute_model_loss(self, batch: Batch) -> Loss:
        return self.model_learner.compute_loss(batch)

    def _expand_values(self, rollout: ModelRollout, start_count: int) -> tuple[tf.Tensor, Metrics]:
        """Returns the targets [B, start_count], and the mean weight of each rollout length."""
        settings, tables = self.agent.settings, (rollout.rewards, rollout.dones, rollout.values)
        is_pessimistic = self.reduce is tf.reduce_min
        targets, weights = returns.compute_expansion(
            *tables, settings.discount, settings.expansion, settings.td_lambda, start_count, is_pessimistic
        )
        weights = tf.reduce_mean(weights, 0)
        metrics = {f"horizon_weight_{length}": weights[length] for length in range(settings.horizon + 1)}
        return tf.stop_gradient(targets), {"model_use": 1 - weights[0]} | metrics

    def _compute_features(self, observations: tf.Tensor) -> Features:
        return Features(self.agent.policy.preprocessor.normalize(observations), observations)

    def _roll_out_model(self, batch: Batch) -> ModelRollout:
        """Each of a row's T rollouts uses one transition member throughout.

        An action's bonus (SAC's entropy) is added to the value of its state, and to the reward of its step.
        """
        agent, model, settings = self.agent, self.model_learner.model, self.agent.settings
        batch_size, horizon, subset_size = batch.reward.shape[0], settings.horizon, settings.model_eval_members
        member_count, reward_member_count = (
            min(subset_size or size, size) for size in (settings.transition_members, settings.reward_members)
        )
        update_seed = batch.seeds[0]

        # The real step is the same for every member, so it is evaluated once.
        action, bonus = agent.sample_target_action(batch.next_observation, noise.fork(batch.seeds, "next action"))
        real_values = agent.compute_target_q_values(batch.next_observation, action, update_seed) + bonus

        def run_step(index: Any, observation: Any, action: Any, bonus: Any, seeds: Any, tables: Any) -> Any:
            member_seed = noise.fork(update_seed, "models")
            next_observation, rewards, done = model.predict_step(observation, action, subset_size, member_seed, seeds)
            features = self._compute_features(next_observation)
            next_action, next_bonus = agent.sample_target_action(features, seeds)
            values = agent.compute_target_q_values(features, next_action, update_seed) + next_bonus
            entries = rewards + bonus, done, values, observation, action
            tables = [table.write(index, entry) for table, entry in zip(tables, entries, strict=True)]
            return index + 1, next_observation, next_action, next_bonus, noise.fork(seeds, "next step"), tables

        start = [tf.concat([tensor] * member_count, 0) for tensor in (batch.next_observation.raw, action, bonus)]
        seeds = noise.split(noise.fork(update_seed, "rollout"), member_count * batch_size)
        tables = [tf.TensorArray(tf.float32, horizon) for _ in ModelRollout._fields]
        *_, tables = tf.while_loop(
            lambda index, *_: index < horizon, run_step, (0, *start, seeds, tables), maximum_iterations=horizon
        )
        rewards, dones, values, observations, actions = (table.stack() for table in tables)

        def prepend_real_step(real: tf.Tensor, predicted: tf.Tensor) -> tf.Tensor:
            """Joins [N, B] and [H, N, T * B] into [H+1, T, N, B]."""
            predicted = tf.reshape(predicted, [horizon, real.shape[0], member_count, batch_size])
            return tf.concat([tf.stack([real] * member_count)[None], tf.transpose(predicted, [0, 2, 1, 3])], 0)

        def move_batch_axis_first(table: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(table, [horizon, member_count, batch_size, table.shape[-1]]), [2, 0, 1, 3])

        terminated = tf.cast(tf.equal(batch.discount, 0), tf.float32)
        return ModelRollout(
            prepend_real_step(tf.stack([batch.reward] * reward_member_count), rewards),
            prepend_real_step(terminated[None], dones)[:, :, 0],
            prepend_real_step(real_values, values),
            move_batch_axis_first(observations),
            move_batch_axis_first(actions),
        )
