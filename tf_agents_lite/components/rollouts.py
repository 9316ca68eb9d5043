"""The on-policy data path: steps become a rollout, which gets advantages and is split into minibatches."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_agents_lite.backend import executor, precision
from tf_agents_lite.backend.compiled import CompiledFunction, Tensors, should_train_with_xla
from tf_agents_lite.collection.rollout import Rollout
from tf_agents_lite.components.statistics import RewardStatistics
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.networks.normalizer import Normalizer
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.ops import returns
from tf_agents_lite.ops.distributions import Distribution
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.replay.reward_transform import RewardTransform
from tf_agents_lite.replay.sequences import make_minibatches
from tf_agents_lite.settings.on_policy import PPOSettings
from tf_agents_lite.storage.format_1 import decode_steps, encode_steps
from tf_agents_lite.training.state import RunState, StateRegistry
from tf_agents_lite.training.updates import CompiledUpdate

# With `rollout_episodes`, a longer episode is rejected before it exhausts the memory.
MAX_EPISODE_STEPS = 200_000


class RolloutBuffer:
    def __init__(self, settings: PPOSettings) -> None:
        self._step_count, self._episode_target = settings.rollout_steps or 1, settings.rollout_episodes
        self._steps: list[Step] = []
        self._episode_count = self.rollout_count = 0

    def add_step(self, step: Step) -> Rollout | None:
        """Returns the rollout that `step` completes, if it completes one."""
        self._steps.append(step)
        if self._episode_target:
            self._episode_count += int(step.done.sum())
            if len(self._steps) > MAX_EPISODE_STEPS * self._episode_target:
                raise UsageError(
                    f"rollout_episodes={self._episode_target} waits for episodes to end, and these have not after "
                    f"{len(self._steps):,} steps. Add a time limit, or set it to 0."
                )
            if self._episode_count < self._episode_target:
                return None
        elif len(self._steps) < self._step_count:
            return None
        rollout, self._steps, self._episode_count = Rollout(self._steps), [], 0
        return rollout

    def get_state(self) -> dict[str, Any]:
        return {"steps": encode_steps(self._steps)}

    def set_state(self, state: Mapping[str, Any], rollout_count: int) -> None:
        self._steps, self.rollout_count = decode_steps(state["steps"]), rollout_count
        self._episode_count = sum(int(step.done.sum()) for step in self._steps)


class ReturnNormalizer:
    """Converts rewards to normalised units, and divides them by the running standard deviation of the return."""

    def __init__(self, settings: PPOSettings, registry: StateRegistry, policy: Policy, run_state: RunState) -> None:
        self._settings, self._run_state, self._returns = settings, run_state, np.zeros(settings.num_envs)
        self.statistics = registry.register("return_statistics", Normalizer(1))
        self._reward_statistics = None
        if settings.normalize_rewards and settings.robust_statistics:
            # Only a value network can add the offset back at the end of a truncated episode.
            transform = RewardTransform(settings.discount, allow_offset=settings.value_network != "none")
            self._reward_statistics = RewardStatistics(transform, policy, run_state, list)

    def scale_rewards(self, rollout: Rollout) -> None:
        if self._reward_statistics:
            transform, valid = self._reward_statistics.transform, rollout.valid
            units = transform.units
            self._reward_statistics.update_reward_statistics(rollout.reward[valid], rollout.terminated[valid])
            if transform.units != units and self._run_state.updates:  # The statistics are in the old units.
                self.statistics.count.assign(0)
                self._returns = np.zeros_like(self._returns)
            rollout.reward = transform(rollout.reward, rollout.terminated) * valid
        if self._settings.normalize_rewards:
            decays = self._settings.discount * ~rollout.first
            discounted_returns = returns.compute_discounted_sums(rollout.reward, decays, self._returns)
            self._returns = discounted_returns[-1]
            self.statistics.update(discounted_returns[rollout.valid][:, None])
            # The mean bounds the scale where returns hardly vary, as in episodes of one step.
            variance, mean = self.statistics.variance.numpy()[0], self.statistics.mean.numpy()[0]
            rollout.reward = rollout.reward / np.sqrt(max(variance, 0.01 * mean**2) + 1e-8)
        rollout.reward = rollout.reward * self._settings.reward_scale

    def get_state(self) -> dict[str, Any]:
        return {"discounted_returns": self._returns} | (
            self._reward_statistics.get_state() if self._reward_statistics else {}
        )

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._returns = state["discounted_returns"]
        if self._reward_statistics:
            self._reward_statistics.set_state(state)


class RolloutTrainer:
    """`predict` maps features and episode starts to the action distribution and the values."""

    def __init__(
        self,
        settings: PPOSettings,
        policy: Policy,
        predict: Callable[[Features, tf.Tensor | None], tuple[Distribution, tf.Tensor]],
        run_state: RunState,
    ) -> None:
        self._settings, self._policy, self._predict, self._run_state = settings, policy, predict, run_state
        self._length = settings.sequence_length if settings.memory_size else 1
        if not settings.rollout_episodes:
            self._length = min(self._length, settings.rollout_steps or 1)
        self._uses_xla = should_train_with_xla(policy.has_images, settings.jit_compile)
        self._evaluate_rows = CompiledFunction(self._trace_row_evaluation, self._uses_xla)
        self._evaluate_bootstrap = CompiledFunction(self._trace_bootstrap_evaluation, self._uses_xla)

    def get_episode_starts(self, tensors: Tensors) -> tf.Tensor | None:
        return tf.reshape(tensors["first"], [-1, self._length]) if self._settings.memory_size else None

    def compute_log_prob(self, distribution: Distribution, action: tf.Tensor) -> tf.Tensor:
        is_per_dimension = self._settings.policy_loss == "clipped_per_dimension"
        return distribution.log_prob_per_dimension(action) if is_per_dimension else distribution.log_prob(action)

    def run_epochs(self, rollout: Rollout, update: CompiledUpdate) -> float:
        """Computes advantages, runs `update` on shuffled minibatches, and returns the last epoch's KL divergence."""
        settings = self._settings
        self.add_advantages(rollout)
        sequences = rollout.split_sequences(self._length)
        sequences_per_batch = max(1, settings.batch_size // self._length)
        if not settings.rollout_episodes:
            sequences_per_batch = min(sequences_per_batch, len(sequences))
        remaining_count = settings.max_minibatches or 2**62
        # An epoch is one call, unless its size varies or that would copy all of the rollout's images.
        is_one_call = not (settings.rollout_episodes or self._policy.has_images)
        for _ in range(settings.epochs):
            epoch = make_minibatches(self._run_state.rng.permutation(sequences), sequences_per_batch)[:remaining_count]
            kl = self._run_calls(rollout, update, [epoch] if is_one_call else list(epoch[:, None]))
            remaining_count -= len(epoch)
            if not remaining_count or 0 < settings.target_kl < kl:
                break
        return kl

    def add_advantages(self, rollout: Rollout) -> None:
        """Adds the columns that the losses read. One batched pass is cheaper than computing them while acting."""
        settings, has_values = self._settings, self._settings.value_network != "none"
        sequences = rollout.split_sequences(self._length)
        sequences_per_call = max(1, (256 if self._policy.has_images else 2048) // self._length)
        if not settings.rollout_episodes:
            sequences_per_call = min(sequences_per_call, len(sequences))
        columns: dict[str, np.ndarray] = {}
        for indices in make_minibatches(sequences, sequences_per_call):
            for name, array in self._evaluate_rows(rollout.select_rows(indices)).items():
                if name not in columns:  # The padding index, -1, writes to the extra last row.
                    columns[name] = np.zeros((rollout.reward.size + 1, *array.shape[1:]), np.float32)
                columns[name][indices] = array
        bootstrap_values = np.zeros(np.count_nonzero(rollout.cuts) + 1, np.float32)
        if has_values:
            for indices in make_minibatches(np.arange(len(bootstrap_values) - 1)[:, None], 16):
                inputs = {name: array[indices] for name, array in rollout.cut_inputs.items()}
                bootstrap_values[indices] = self._evaluate_bootstrap(inputs)["value"]

        values, gae_lambda = columns["value"][:-1], settings.gae_lambda if has_values else 1.0
        advantages = rollout.compute_advantages(
            values.reshape(rollout.reward.shape), bootstrap_values[:-1], settings.discount, gae_lambda
        ).ravel()
        is_used = (rollout.valid if has_values else rollout.valid & rollout.find_complete_episode_steps()).ravel()
        columns = {"log_prob": columns["log_prob"][:-1], "value_target": advantages + values, "weight": is_used}
        if settings.clip_value_loss:
            columns["value"] = values
        if settings.normalize_advantages == "rollout" and is_used.any():
            advantages = (advantages - advantages[is_used].mean()) / (advantages[is_used].std() + 1e-10)
        rollout.columns |= {
            name: array.astype(np.float32) for name, array in (columns | {"advantage": advantages}).items()
        }

    def _run_calls(self, rollout: Rollout, update: CompiledUpdate, calls: list[np.ndarray]) -> float:
        """Gathers each call's rows while the previous call runs, and returns the mean KL divergence."""
        steps, pending, metrics = self._run_state.steps - rollout.reward.size, [], []
        try:
            for indices in calls:
                pending.append(update.launch(rollout.select_rows(indices.ravel()), len(indices), steps, len(calls) > 1))
                if len(pending) > 1:
                    metrics.append(pending.pop(0)())
            metrics.append(pending.pop()())
        finally:
            executor.wait_until_idle()
        return float(np.mean([row.get("kl", 0.0) for row in metrics]))

    def _trace_row_evaluation(self, tensors: Tensors) -> Tensors:
        with precision.use_precision(self._settings.precision, self._uses_xla, self._settings.jit_compile):
            features = self._policy.preprocessor.compute_features(tensors)
            distribution, values = self._predict(features, self.get_episode_starts(tensors))
        return {"log_prob": self.compute_log_prob(distribution, tensors["action"]), "value": values}

    def _trace_bootstrap_evaluation(self, tensors: Tensors) -> Tensors:
        return {"value": self._predict(self._policy.preprocessor.compute_features(tensors), None)[1]}
