"""Steps Gymnasium's MuJoCo tasks on two threads: MuJoCo releases the GIL while it simulates."""

import concurrent.futures
import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any, override

import gymnasium as gym

from tf_agents_lite.envs.local import LocalBatchedEnv

# Degrees of freedom times dynamics evaluations in a step. Below these, contention for the GIL outweighs the gain.
MIN_WORK_PER_ENV = 40
MIN_TOTAL_WORK = 800
_RUNGE_KUTTA = 1  # MuJoCo's number for the integrator with four evaluations per frame.


def is_supported(envs: Sequence[gym.Env]) -> bool:
    """Whether a second thread is allowed, is faster, and runs no user code, which may not be thread-safe."""
    if len(envs) < 2 or os.environ.get("OMP_NUM_THREADS") == "1" or not all(map(_is_plain_mujoco, envs)):
        return False
    task: Any = envs[0].unwrapped
    work = task.model.nv * task.frame_skip * (4 if task.model.opt.integrator == _RUNGE_KUTTA else 1)
    return work >= MIN_WORK_PER_ENV and work * len(envs) >= MIN_TOTAL_WORK


def _is_plain_mujoco(env: gym.Env) -> bool:
    if isinstance(env, gym.Wrapper):
        return type(env).__module__ == "gymnasium.wrappers.common" and _is_plain_mujoco(env.env)
    return type(env).__module__.startswith("gymnasium.envs.mujoco.") and env.render_mode is None


class ThreadedBatchedEnv(LocalBatchedEnv):
    """Returns the same steps as a LocalBatchedEnv."""

    @functools.cached_property
    def _executor(self) -> concurrent.futures.ThreadPoolExecutor:
        return concurrent.futures.ThreadPoolExecutor(1, "environments")

    @override
    def close(self) -> None:
        self._executor.shutdown()
        super().close()

    @override
    def _step_envs(self, actions: Iterable[Any]) -> list[Any]:
        results: list[Any] = list(actions)
        indices = iter(range(self.count))  # Shared, so that a thread that is not scheduled delays nothing.

        def step_remaining() -> None:
            for index in indices:
                results[index] = self.envs[index].step(results[index])

        future = self._executor.submit(step_remaining)
        try:
            step_remaining()
        finally:
            if not future.cancel():
                future.result()
        return results
