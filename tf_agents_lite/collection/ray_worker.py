"""What runs in a Ray actor: an ordinary Collector with a copy of the policy, which returns fragments of steps."""

import dataclasses
import logging
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf_agents_lite.backend import startup
from tf_agents_lite.collection.collector import Collector
from tf_agents_lite.core import processes
from tf_agents_lite.core.transitions import stack_steps
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.settings.base import Settings

Episodes = list[dict[str, float]]


@dataclasses.dataclass
class WorkerConfig:
    """A worker's arguments. `settings` are the run's, and `env_indices` select the worker's environments."""

    source: EnvFactory
    settings: Settings
    build_policy: Callable[[], Any]
    random_steps: int
    env_indices: slice
    state: dict[str, Any] | None
    is_replacement: bool


class Fragment(NamedTuple):
    steps: dict[str, Any]  # The result of `stack_steps`.
    episodes: list[Episodes]  # For each step, those that it ended.


class RayWorker:
    """Initializes in its first `collect_fragment`: Ray would report an error in `__init__` as the worker's death.

    Args:
        pickled_config: A pickled WorkerConfig.
        search_path: The learner's `sys.path`.
    """

    def __init__(self, pickled_config: bytes, search_path: list[str]) -> None:
        self._pickled_config, self._search_path = pickled_config, search_path
        self._collector: Collector | None = None
        self._finished_episodes: Episodes = []

    def collect_fragment(self, weights: list[np.ndarray], steps: int, length: int) -> Fragment:
        """Takes `length` steps in each environment, the first of them after `steps` steps of the run."""
        collector = self._collector or self._initialize()
        self._policy.set_weights(weights)
        self._actor.refresh()
        collector.start(self._actor, steps)
        fragment_steps, episodes = [], []
        for time in range(length):
            fragment_steps.append(collector.step(steps + time * self._stride))
            episodes.append(self._finished_episodes.copy())
            self._finished_episodes.clear()
        return Fragment(stack_steps(fragment_steps), episodes)

    def get_state(self) -> dict[str, Any] | None:
        return self._collector.get_state() if self._collector else None

    def close(self) -> None:
        if self._collector:
            self._collector.close()

    def _initialize(self) -> Collector:
        processes.ignore_termination_signals()
        sys.path.extend(directory for directory in self._search_path if directory not in sys.path)
        os.environ.update(processes.build_thread_limits(1))
        startup.load_tensorflow()
        import tensorflow as tf

        from tf_agents_lite.collection.actor import CompiledActor

        tf.config.set_visible_devices([], "GPU")  # Acting is on the CPU, and a GPU here is the simulator's.
        config: WorkerConfig = pickle.loads(self._pickled_config)
        # The learner has logged why a replacement starts new episodes, and the Collector would log a wrong reason.
        logging.getLogger("tf_agents_lite").disabled = config.is_replacement
        # With the run's seed, every worker would run the same episodes with the same noise.
        seed = int(np.random.default_rng([config.settings.seed, config.env_indices.start]).integers(2**48))
        processes.seed_global_generators(seed)
        env_count = config.env_indices.stop - config.env_indices.start
        settings = config.settings.model_copy(update={"seed": seed, "num_envs": env_count})
        self._policy, self._stride = config.build_policy(), config.settings.num_envs
        self._actor = CompiledActor(self._policy, seed, config.random_steps)
        self._collector = Collector(config.source, settings, self._policy.state_size, self._finished_episodes.append)
        self._collector.set_state(config.state)
        return self._collector
