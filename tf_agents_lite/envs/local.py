"""Steps single Gymnasium environments in this process."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, override

import gymnasium as gym
import numpy as np

from tf_agents_lite.core import processes
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import MASK, Arrays
from tf_agents_lite.envs import wrappers
from tf_agents_lite.envs.base import (
    MAX_SEED,
    UNKNOWN_CHECKSUM,
    BatchedEnv,
    EpisodeState,
    StepResult,
    compute_checksums,
    extract_numbers,
    replace_rows,
    stack_observations,
)
from tf_agents_lite.envs.generators import GeneratorIsolation
from tf_agents_lite.envs.masks import MaskSource, StepMasks
from tf_agents_lite.envs.precision import PrecisionMonitor
from tf_agents_lite.envs.protocol import (
    SECOND_INSTANCE_NOTE,
    convert_flags,
    convert_scalar,
    split_results,
    translate_api_error,
)


class LocalBatchedEnv(BatchedEnv):
    """Seeds every episode, so that one in progress can be restored without pickling the environment.

    Args:
        envs: The environments.
        owned: Whether the library created them, and so may close them and replay actions into them.
        step_masks: How to treat masks that only `step` returns.
        stride: The number of environments in the run, by which each environment's seed advances.
        is_additional: Whether another instance of the environment was created before these.
    """

    def __init__(
        self,
        envs: Sequence[gym.Env],
        owned: bool,
        step_masks: StepMasks,
        stride: int | None = None,
        is_additional: bool = False,
    ) -> None:
        self.envs, self.count = list(envs), len(envs)
        self.is_restorable = self._owned = owned
        self._stride = stride or len(envs)
        env = self.envs[0]
        for space in "observation_space", "action_space":
            if not hasattr(env, space):
                raise UsageError(f"{type(env.unwrapped).__name__} has no {space}. Set it in __init__.")
        self.env_metadata = wrappers.inspect_wrappers(env)
        self.masks = MaskSource(env, step_masks)
        self.space_spec = self.masks.space_spec
        self._all_false, self._all_true = np.zeros(self.count, bool), np.ones(self.count, bool)
        self._no_lives = np.zeros(self.count)
        self._isolation = None if processes.global_seed is None else GeneratorIsolation(self.count)
        self._monitor: PrecisionMonitor | None = None
        # A simulator may connect only in its first reset.
        self._unconnected = set(range(0 if is_additional else 1, self.count))
        self.reset(0)

    @override
    def reset(self, seed: int) -> None:
        self._seeds = [(seed + index) % MAX_SEED for index in range(self.count)]
        self._pending_resets = list(range(self.count))
        self._inputs: Arrays = {}
        self._first = self._all_true

    @override
    def observe(self) -> tuple[Arrays, np.ndarray]:
        if self._pending_resets:
            self._update_inputs(self._pending_resets, self._reset_envs(self._pending_resets))
            self._pending_resets = []
        return self._inputs, self._first

    @override
    def step(self, actions: Arrays) -> StepResult:
        try:
            results = self._step_envs(self.space_spec.iterate_actions(actions))
        except (TypeError, ValueError) as error:
            translate_api_error(error)
            raise
        observations, rewards, terminations, truncations, infos = split_results(results, "step")
        terminated = done = self._all_false
        try:
            has_ended = any(terminations) or any(truncations)
        except ValueError:  # A flag is an array, which `convert_flags` reports.
            has_ended = True
        if has_ended:
            terminated = convert_flags("terminated", terminations)
            done = terminated | convert_flags("truncated", truncations)
        reward = np.array([value if isinstance(value, float) else convert_scalar("reward", value) for value in rewards])
        self._inputs, self._first = self._read_inputs(self.envs, observations, infos, done), done
        if self._monitor and not self._monitor.add_step(lambda leaf: list(map(leaf.select_value, observations))):
            self._monitor = None
        self._pending_resets = np.flatnonzero(done).tolist() if has_ended else []
        for index in self._pending_resets:
            self._seeds[index] = (self._seeds[index] + self._stride) % MAX_SEED
        lives = np.array([info.get("lives", 0) for info in infos], float) if "lives" in infos[0] else self._no_lives
        final_infos = {index: extract_numbers(infos[index]) for index in self._pending_resets}
        return StepResult(self._inputs, reward, terminated, done, self._all_true, lives, final_infos)

    @override
    def restore_episodes(self, episodes: Sequence[EpisodeState]) -> bool:
        self._seeds = [episode["seed"] for episode in episodes]
        self._first = np.array([not episode["length"] for episode in episodes])
        self._pending_resets = np.flatnonzero(self._first).tolist()
        return self._owned and all(
            self._replay_episode(index, episodes[index]) for index in np.flatnonzero(~self._first).tolist()
        )

    @override
    def monitor_precision(self, strict: bool) -> None:
        self._monitor = PrecisionMonitor(self.space_spec, self.count, strict)

    @override
    def close(self) -> None:
        with contextlib.ExitStack() as exit_stack:
            while self._owned and self.envs:
                exit_stack.callback(self.envs.pop().close)

    def _step_envs(self, actions: Iterable[Any]) -> list[Any]:
        if self._isolation:
            return self._isolation.step_envs(self.envs, actions)
        return [env.step(action) for env, action in zip(self.envs, actions, strict=True)]

    def _reset_envs(self, indices: list[int]) -> Arrays:
        results = []
        for index in indices:
            env, seed = self.envs[index], self._seeds[index]
            try:
                results.append(self._isolation.reset_env(index, env, seed) if self._isolation else env.reset(seed=seed))
            except Exception as error:
                translate_api_error(error)
                if index in self._unconnected:
                    error.add_note(SECOND_INSTANCE_NOTE)
                raise
            self._unconnected.discard(index)
        observations, infos = split_results(results, "reset")
        return self._read_inputs([self.envs[index] for index in indices], observations, infos, self._all_false)

    def _replay_episode(self, index: int, episode: EpisodeState) -> bool:
        env, length = self.envs[index], episode["length"]
        actions = {
            leaf.name: episode["actions"][leaf.name].view(leaf.dtype).reshape(length, *leaf.shape)
            for leaf in self.space_spec.actions
        }
        checksums = episode.get("checksums", np.full(length, UNKNOWN_CHECKSUM)).tolist()
        inputs = self._reset_envs([index])
        for action, checksum in zip(self.space_spec.iterate_actions(actions), checksums, strict=True):
            if checksum not in (UNKNOWN_CHECKSUM, *compute_checksums(inputs, 1)):
                return False
            observation, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                return False
            inputs = self._read_inputs([env], [observation], [info], self._all_false)
        self._update_inputs([index], inputs)
        expected = episode["inputs"] or {}
        return all(np.array_equal(array, expected.get(name, ())) for name, array in inputs.items())

    def _update_inputs(self, indices: list[int], replacements: Arrays) -> None:
        inputs = self._inputs or {name: np.repeat(array[:1], self.count, 0) for name, array in replacements.items()}
        self._inputs = replace_rows(inputs, indices, replacements)

    def _read_inputs(
        self, envs: Sequence[gym.Env], observations: Sequence[Any], infos: Sequence[Any], is_final: np.ndarray
    ) -> Arrays:
        inputs = stack_observations(self.space_spec, observations)
        if self.space_spec.masked:
            if self.space_spec.mask_in_observation:
                masks = [observation.get(MASK) for observation in observations]
            elif self.masks.uses_method:
                masks = [env.get_wrapper_attr("action_masks")() for env in envs]
            else:
                masks = [info.get(MASK) for info in infos]
            inputs[MASK] = self.masks.stack_masks(masks, is_final)
        elif self.masks.is_watching:
            self.masks.check_unused(infos)
        return inputs
