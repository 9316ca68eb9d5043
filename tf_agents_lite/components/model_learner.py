"""Trains the world model on replay, and measures its error on transitions that it has not been trained on."""

from typing import override

import numpy as np
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.components.base import ActorCritic, Batch
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.ops.optimizer import Loss, Metrics
from tf_agents_lite.replay.buffer import NEXT_PREFIX
from tf_agents_lite.training.schedulers import ReplayCallback
from tf_agents_lite.training.updates import Phase

# Steps per environment between two measurements of the model's error.
VALIDATION_EVERY = 16
# Pretraining uses update indices that no other update reaches, so that its random draws are independent.
PRETRAINING_START_INDEX = 2**60


class ModelLearner(ReplayCallback):
    def __init__(self, agent: ActorCritic) -> None:
        self._agent, preprocessor = agent, agent.policy.preprocessor
        for name, is_present in [
            ("images", preprocessor.image_specs),
            ("discrete observations", preprocessor.discrete_leaves),
            ("observation_stack", preprocessor.stack > 1),
        ]:
            if is_present:
                raise UsageError(
                    f"Value expansion does not support {name}: its world model predicts the change in one continuous "
                    "vector. Set horizon=0, or observe the environment's state as a Box."
                )
        self.model = agent.registry.register("world_model", agent.build_world_model())
        optimizer = agent.build_optimizer(
            self.model.trainable_weights, agent.settings.model_learning_rate, (0.9, 0.999)
        )
        self._optimizer = agent.registry.register("model_optimizer", optimizer)
        self._validation = agent.compile_update([Phase(self._validate_model)])

    def compute_loss(self, batch: Batch) -> Loss:
        """Half the squared errors of the observation and reward, the cross-entropy of termination, and L2."""
        errors = self._compute_errors(batch, self._agent.settings.model_train_members)
        observation_size = batch.observation.raw.shape[1]
        penalty = tf.add_n([tf.nn.l2_loss(weight) for weight in self.model.trainable_weights])
        error = 0.5 * observation_size * errors["transition"] + 0.5 * errors["reward"] + errors["termination"]
        return error + self._agent.settings.model_l2 * penalty, {}

    def update_model(self, batch: Batch) -> Metrics:
        return self._optimizer.minimize("model_loss", lambda: self._agent.model_loss(batch))

    @override
    def on_first_update(self) -> None:
        agent = self._agent
        if not self._is_warm_started():
            pretraining = agent.compile_update([Phase(self.update_model)])
            for index in range(agent.settings.model_pretrain_updates):
                batch = agent.replay.sample_batch(agent.settings.batch_size, agent.run_state.rng)
                pretraining.run_uncounted(batch, PRETRAINING_START_INDEX + index)

    @override
    def update_statistics(self, transitions: Arrays) -> None:
        concatenate = self._agent.policy.preprocessor.concatenate_continuous
        next_inputs = {
            name: transitions[NEXT_PREFIX + name] for name in transitions if NEXT_PREFIX + name in transitions
        }
        reward = transitions["reward"] * self._agent.settings.reward_scale
        self.model.update_statistics(concatenate(transitions), reward, concatenate(next_inputs))

    @override
    def on_step(self, step: Step) -> None:
        run_state, settings = self._agent.run_state, self._agent.settings
        if run_state.updates and run_state.steps // len(step.reward) % VALIDATION_EVERY == 0 and step.valid.all():
            batch = {
                "action": step.action,
                "reward": step.reward.astype("f"),
                "discount": (~step.terminated).astype("f"),
            }
            batch |= step.inputs | {NEXT_PREFIX + name: array for name, array in step.next_inputs.items()}
            copy_count = settings.transition_members * settings.reward_members  # Each member gets a slice.
            batch = {name: np.concatenate([array] * copy_count) for name, array in batch.items()}
            run_state.averages.add(self._validation.run_uncounted(batch, run_state.updates))

    def _is_warm_started(self) -> bool:
        return "world_model" in (self._agent.run_state.warm_started or ())

    def _validate_model(self, batch: Batch) -> Metrics:
        return {f"model_{name}_error": error for name, error in self._compute_errors(batch, 0).items()}

    def _compute_errors(self, batch: Batch, member_count: int) -> Metrics:
        terminated = tf.cast(tf.equal(batch.discount, 0), tf.float32)
        transition = batch.observation.raw, batch.action, batch.reward, terminated, batch.next_observation.raw
        return self.model.compute_errors(*transition, member_count, noise.fork(batch.seeds[0], "trained models"))
