"""Steps a Gymnasium VectorEnv, in any of the three autoreset modes."""

import itertools
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from tf_agents_lite.core.spaces import MASK, Arrays
from tf_agents_lite.envs import wrappers
from tf_agents_lite.envs.base import (
    MAX_SEED,
    BatchedEnv,
    EnvMetadata,
    StepResult,
    build_named_arrays,
    extract_numbers,
    replace_rows,
    stack_observations,
)
from tf_agents_lite.envs.masks import MaskSource, StepMasks
from tf_agents_lite.envs.precision import PrecisionMonitor
from tf_agents_lite.envs.protocol import convert_flags, split_results, translate_api_error


class VectorBatchedEnv(BatchedEnv):
    def __init__(
        self, env: gym.vector.VectorEnv, owned: bool, step_masks: StepMasks, env_metadata: EnvMetadata | None = None
    ) -> None:
        self.env, self.count, self._owned = env, env.num_envs, owned
        self.env_metadata = env_metadata or wrappers.inspect_wrappers(env)
        # Vector environments of one class share their metadata, so the instance's attribute takes precedence.
        declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
        self.masks = MaskSource(env, step_masks)
        self.space_spec = self.masks.space_spec
        self._monitor: PrecisionMonitor | None = None
        self.reset(0)

    @override
    def reset(self, seed: int) -> None:
        self._seed: int | None = seed % (MAX_SEED - self.count)
        self._first = np.ones(self.count, bool)
        self._needs_reset = np.zeros(self.count, bool)

    @override
    def observe(self) -> tuple[Arrays, np.ndarray]:
        if self._seed is not None:
            self._inputs, self._seed = self._read_inputs(*self._call_env("reset", seed=self._seed)), None
        elif self._mode == AutoresetMode.DISABLED and self._needs_reset.any():
            self._first, self._needs_reset = self._needs_reset, np.zeros(self.count, bool)
            inputs = self._read_inputs(*self._call_env("reset", options={"reset_mask": self._first.copy()}))
            replacements = {name: array[self._first] for name, array in inputs.items()}
            self._inputs = replace_rows(self._inputs, self._first, replacements)
        return self._inputs, self._first

    @override
    def step(self, actions: Arrays) -> StepResult:
        action = self.space_spec.build_action(actions, slice(None))
        observation, reward, terminated, truncated, info = self._call_env("step", action)
        if np.ndim(terminated) > 1 or np.ndim(truncated) > 1:
            terminated, truncated = convert_flags("terminated", terminated), convert_flags("truncated", truncated)
        valid = ~self._needs_reset
        terminated, done = np.logical_and(terminated, valid), np.logical_or(terminated, truncated) & valid
        inputs = self._inputs = self._read_inputs(observation, info)
        if self._monitor and not self._monitor.add_step(lambda leaf: leaf.select_value(observation)):
            self._monitor = None
        final_info = info
        if self._mode == AutoresetMode.SAME_STEP:
            self._first = done
            if done.any():
                final_info = info.get("final_info", info)
                inputs = self._insert_final_observations(inputs, done, info["final_obs"], final_info)
        else:
            self._first, self._needs_reset = self._needs_reset, done
            if self.space_spec.masked and done.any():  # A final state may allow nothing, but the reset needs an action.
                self._inputs = inputs | {MASK: np.where(done[:, None], 1, inputs[MASK])}
        final_infos = {
            index: extract_numbers(_select_info(final_info, index)) for index in np.flatnonzero(done).tolist()
        }
        lives = np.array(info.get("lives", np.zeros(self.count)), float)
        reward = np.where(valid, reward, 0.0).astype(float)
        return StepResult(inputs, reward, terminated, done, valid, lives, final_infos)

    @override
    def monitor_precision(self, strict: bool) -> None:
        self._monitor = PrecisionMonitor(self.space_spec, self.count, strict)

    @override
    def close(self) -> None:
        if self._owned:
            self.env.close()

    def _call_env(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        try:
            result = getattr(self.env, method)(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            translate_api_error(error)
            raise
        split_results([result], method)
        return result

    def _read_inputs(self, observation: Any, info: dict[str, Any]) -> Arrays:
        inputs = build_named_arrays(self.space_spec, self.count, lambda leaf: np.array(leaf.select_value(observation)))
        if self.space_spec.mask_in_observation:
            inputs[MASK] = self.space_spec.convert_mask(observation[MASK], (self.count,))
        elif self.space_spec.masked:
            if self.masks.uses_method:
                masks = self.env.unwrapped.call("action_masks")  # type: ignore[attr-defined]
            else:
                masks = [_select_info(info, index).get(MASK) for index in range(self.count)]
            inputs[MASK] = self.masks.stack_masks(masks, itertools.repeat(True))
        elif self.masks.is_watching and MASK in info:
            self.masks.check_unused(_select_info(info, index) for index in range(self.count))
        return inputs

    def _insert_final_observations(
        self, inputs: Arrays, done: np.ndarray, observations: Any, info: dict[str, Any]
    ) -> Arrays:
        indices = np.flatnonzero(done).tolist()
        final_inputs = stack_observations(self.space_spec, [observations[index] for index in indices])
        if self.space_spec.masked:
            masks = [
                (observations[index] if self.space_spec.mask_in_observation else _select_info(info, index)).get(MASK)
                for index in indices
            ]
            final_inputs[MASK] = self.masks.stack_masks(masks, itertools.repeat(True))
        return replace_rows(inputs, indices, final_inputs)


def _select_info(info: dict[str, Any], index: int) -> dict[str, Any]:
    """Returns one environment's entries of a vector `info`, in which `_key` marks the environments that set `key`."""
    return {
        key: values[index]
        for key, values in info.items()
        if isinstance(values, np.ndarray)
        and not key.startswith("_")
        and (f"_{key}" not in info or info[f"_{key}"][index])
    }
