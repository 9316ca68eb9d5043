"""Support for environments that draw from the global generators, `np.random` and `random`."""

import pickle
import random
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tf_agents_lite.core import processes

# Environments that have not drawn after this many steps in all share one stream, which costs nothing per step.
PROBE_STEPS = 2000


def get_global_state() -> tuple[Any, Any]:
    algorithm, key, *rest = np.random.get_state()
    return random.getstate(), (algorithm, key.tolist(), *rest)  # A list can be compared, and is set faster.


def get_global_fingerprint() -> bytes:
    """Returns bytes that change with each draw, for any bit generator that the user has installed."""
    return pickle.dumps((hash(random.getstate()), np.random.get_state(legacy=False)))


class _Stream:
    """A state of the global generators, which is swapped in only when another stream was active."""

    active: ClassVar[_Stream | None] = None

    def __init__(self) -> None:
        self.state = self.seeded_state = get_global_state()

    def activate(self) -> None:
        if _Stream.active is not self:
            _deactivate_stream()
            random.setstate(self.state[0])
            np.random.set_state(self.state[1])
            _Stream.active = self

    def has_drawn(self) -> bool:
        return (get_global_state() if _Stream.active is self else self.state) != self.seeded_state


def _deactivate_stream() -> None:
    if _Stream.active:
        _Stream.active.state, _Stream.active = get_global_state(), None


def restart_global_generators() -> None:
    """In a seeded process, makes the draws of the constructors that follow independent of what ran before."""
    if processes.global_seed is not None:
        _deactivate_stream()
        processes.seed_global_generators(processes.global_seed)


class GeneratorIsolation:
    """Gives each episode its own stream of the global generators, so that its seed and actions determine it.

    It overwrites the global state, so only a process that called `seed_global_generators` may use it.
    """

    def __init__(self, count: int) -> None:
        self._streams = [_Stream() for _ in range(count)]
        self._remaining_steps, self._has_drawn, self._is_shared = PROBE_STEPS, False, False

    def reset_env(self, index: int, env: Any, seed: int) -> Any:
        stream = self._streams[0 if self._is_shared else index]
        stream.activate()
        if not self._is_shared:
            self._has_drawn = self._has_drawn or stream.has_drawn()
            random.seed(seed)
            np.random.seed(seed)
            stream.seeded_state = get_global_state()
        return env.reset(seed=seed)

    def step_envs(self, envs: Sequence[Any], actions: Any) -> list[Any]:
        if self._is_shared:
            self._streams[0].activate()
            return [env.step(action) for env, action in zip(envs, actions, strict=True)]
        results = []
        for stream, env, action in zip(self._streams, envs, actions, strict=True):
            stream.activate()
            results.append(env.step(action))
        self._remaining_steps -= len(envs)
        if self._remaining_steps <= 0 and not self._has_drawn:
            self._has_drawn = any(stream.has_drawn() for stream in self._streams)
            self._is_shared = not self._has_drawn
        return results
