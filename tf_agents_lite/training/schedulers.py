"""A scheduler defines one step of training: an update, or an environment step and the updates that it causes."""

import collections
import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, override

import numpy as np

from tf_agents_lite.backend import executor
from tf_agents_lite.backend.compiled import has_gpu
from tf_agents_lite.collection import tflite_actor
from tf_agents_lite.collection.actor import CompiledActor
from tf_agents_lite.collection.collector import Collector
from tf_agents_lite.collection.ray_collector import RayCollector
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.envs.base import BatchedEnv
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.replay.buffer import ReplayBuffer
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.settings.off_policy import OffPolicySettings
from tf_agents_lite.storage import format_1
from tf_agents_lite.training.metrics import Row
from tf_agents_lite.training.state import RunState
from tf_agents_lite.training.updates import CompiledUpdate

# Replay rows between two updates of the running statistics.
STATISTICS_EVERY = 256
GPU_UPDATES_PER_CALL = 32
# Each call that is queued in the background keeps its batch in memory.
MAX_PENDING_CALLS = 4


class UpdateScheduler:
    """Advances a run so that its state can be checkpointed at any time, even while an environment is blocked.

    A scheduler holds `lock` and clears `is_consistent` while it changes the agent's state, and never while it waits
    for an environment. So a thread that acquires `lock` can save that state, unless an exception has left
    `is_consistent` false.
    """

    def __init__(self, run_state: RunState) -> None:
        self.run_state, self.lock, self.is_consistent = run_state, threading.RLock(), True

    def start(self) -> None:
        """Is called before the first step of each `train` call."""
        self.is_consistent = True

    def run_step(self) -> None:
        """Advances `run_state.steps` by the smallest possible amount."""
        raise NotImplementedError

    def wait_for_updates(self) -> None:
        """Blocks until no update is running in the background."""

    def pause(self) -> None:
        """Is called when `train` returns or raises."""

    def close(self) -> None:
        """Closes the environments."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        pass


class DatasetScheduler(UpdateScheduler):
    """A step is one call of `run_update`."""

    def __init__(self, run_state: RunState, run_update: Callable[[], None]) -> None:
        super().__init__(run_state)
        self._run_update = run_update

    @override
    def run_step(self) -> None:
        with self.lock:
            self.is_consistent = False
            self.run_state.steps += 1
            self._run_update()
            self.is_consistent = True


@dataclasses.dataclass
class CollectionSpec:
    """What an EnvironmentScheduler collects with.

    Attributes:
        batched_env: Environments that are already open, or None.
        build_worker_policy: Is pickled for each Ray worker, which calls it.
    """

    settings: Settings
    policy: Policy
    env_factory: EnvFactory
    batched_env: BatchedEnv | None
    build_worker_policy: Callable[[], Policy]


class EnvironmentScheduler(UpdateScheduler):
    """Steps the environments, and passes each step to `learn`, which returns whether it changed the policy.

    `actions_per_update` estimates the actions between two such changes, and selects the actor.
    """

    def __init__(
        self, run_state: RunState, spec: CollectionSpec, learn: Callable[[Step], bool], actions_per_update: float
    ) -> None:
        super().__init__(run_state)
        self._spec, self._learn, self._actions_per_update = spec, learn, actions_per_update
        self.actor: CompiledActor | tflite_actor.TFLiteActor | None = None
        # The id of the thread that is waiting for the environments, if one is.
        self._collecting_thread: int | None = None
        self._thread = 0
        factory, settings, policy, log_episode = spec.env_factory, spec.settings, spec.policy, run_state.averages.add
        self.collector: Collector | RayCollector = (
            RayCollector(factory, settings, policy, spec.build_worker_policy, self.get_random_steps, log_episode)
            if settings.ray_workers
            else Collector(factory, settings, policy.state_size, log_episode, spec.batched_env)
        )

    def get_random_steps(self) -> int:
        """Returns the number of initial steps with uniformly random actions."""
        return 0

    @override
    def start(self) -> None:
        super().start()
        policy, settings = self._spec.policy, self._spec.settings
        if self.actor is None:
            uses_tflite = tflite_actor.is_supported(policy, settings.num_envs, self._actions_per_update)
            actor_class = tflite_actor.TFLiteActor if uses_tflite else CompiledActor
            self.actor = actor_class(policy, settings.seed, self.get_random_steps())
        self.actor.refresh()
        self._collecting_thread = self._thread = threading.get_ident()
        self.collector.start(self._select_actions, self.run_state.steps)
        self._collecting_thread = None

    @override
    def run_step(self) -> None:
        self._collecting_thread = self._thread
        step = self.collector.step(self.run_state.steps)
        with self.lock:
            self.is_consistent, self._collecting_thread = False, None
            self.run_state.steps += len(step.reward)
            if self._learn(step) and self.actor:
                self.actor.refresh()
            self.is_consistent = True

    @override
    def wait_for_updates(self) -> None:
        if self.actor:  # The caller may assign weights next.
            self.actor.refresh()

    @override
    def pause(self) -> None:
        self.collector.pause()

    @override
    def close(self) -> None:
        self.collector.close()

    @override
    def get_state(self) -> dict[str, Any]:
        # Another thread cannot read the episodes of environments that are in the middle of a step.
        is_readable = self._collecting_thread in (None, threading.get_ident())
        return {"collector": self.collector.get_state() if is_readable else None}

    @override
    def set_state(self, state: Mapping[str, Any]) -> None:
        stored = state["collector"]
        # A run may be resumed with or without Ray, and neither collector can restore the other's episodes.
        is_compatible = stored and ("workers" in stored) == bool(self._spec.settings.ray_workers)
        self.collector.set_state(stored if is_compatible else None)
        self.actor = None

    def _select_actions(self, inputs: Arrays, steps: int) -> Arrays:
        assert self.actor is not None
        return self.actor(inputs, steps)


class ReplayCallback:
    """A component that follows the data in replay. Every method is optional."""

    def on_step(self, step: Step) -> None:
        """Is called before `step` is added to the replay."""

    def on_first_update(self) -> None:
        """Is called once, at the end of the warm-up."""

    def update_reward_statistics(self, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Is called with every reward once, in the environment's units, before `update_statistics`."""

    def update_statistics(self, transitions: Arrays) -> None:
        """Is called with every one-step transition once, while no update is running."""


class ReplayScheduler(EnvironmentScheduler):
    """Runs `updates_per_step` updates on replay for each step after the warm-up.

    With `overlap`, the order within a step is: queue the action, queue the updates, step the environments, append
    to the replay. The updates then run while the environments step, and the next action waits for them.
    """

    def __init__(
        self,
        run_state: RunState,
        spec: CollectionSpec,
        learn: Callable[[Step], bool],
        replay: ReplayBuffer,
        compile_update: Callable[[], CompiledUpdate],
        callbacks: Sequence[ReplayCallback],
    ) -> None:
        assert isinstance(spec.settings, OffPolicySettings)
        self._settings = settings = spec.settings
        self._updates_per_call = settings.updates_per_call or (GPU_UPDATES_PER_CALL if has_gpu() else 1)
        super().__init__(
            run_state, spec, learn, self._updates_per_call / (settings.updates_per_step * settings.num_envs)
        )
        self._replay, self._compile_update, self._callbacks = replay, compile_update, callbacks
        self.update: CompiledUpdate | None = None
        self.pending_calls: collections.deque[Callable[[], Row]] = collections.deque()
        self._statistics_row_count = 0
        self._has_steps = False

    def add_step(self, step: Step) -> bool:
        """Appends `step`, runs the updates that are still due, and returns whether any is unfinished."""
        for callback in self._callbacks:
            callback.on_step(step)
        self._replay.add_step(step)
        self._launch_calls(self._prepare_calls(self.run_state.steps), self.run_state.steps, in_background=False)
        return bool(self.pending_calls)

    @override
    def get_random_steps(self) -> int:
        return 0 if self.run_state.is_warm_started else self._settings.warmup_steps

    @override
    def start(self) -> None:
        super().start()
        self.update = self.update or self._compile_update()

    @override
    def wait_for_updates(self) -> None:
        with self.lock:
            self._finish_calls(keep_count=0)
            super().wait_for_updates()

    @override
    def get_state(self) -> dict[str, Any]:
        state = {"replay": self._replay.get_state(), format_1.STATISTICS_ROW_COUNT: self._statistics_row_count}
        return super().get_state() | state

    @override
    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._replay.set_state(state["replay"])
        self._statistics_row_count, self.update, self._has_steps = state[format_1.STATISTICS_ROW_COUNT], None, False

    @override
    def _select_actions(self, inputs: Arrays, steps: int) -> Arrays:
        assert self.actor is not None
        next_steps = steps + self._settings.num_envs
        with self.lock:
            self.is_consistent = False
            call_count = self._prepare_calls(next_steps) if steps and self._settings.overlap else 0
            get_outputs = self.actor.launch(inputs, steps)
            self._launch_calls(call_count, next_steps, in_background=True)
            self._finish_calls(keep_count=call_count)
            self.is_consistent = True
        return get_outputs()

    def _prepare_calls(self, steps: int) -> int:
        """Returns the number of calls that are due by `steps`, and first updates the statistics that they read."""
        settings, update_count = self._settings, self.run_state.updates
        due_count = int((steps - settings.warmup_steps) * settings.updates_per_step + 1e-9) - update_count
        if due_count < self._updates_per_call:
            return 0
        self._has_steps = self._has_steps or self._replay.has_steps  # It is empty if its stored segments are damaged.
        if not self._has_steps:
            return 0
        if self._callbacks and (
            not update_count or self._replay.count - self._statistics_row_count >= STATISTICS_EVERY
        ):
            self._update_statistics()
        if not update_count:
            for callback in self._callbacks:
                callback.on_first_update()
        return due_count // self._updates_per_call

    def _update_statistics(self) -> None:
        self.wait_for_updates()
        replay = self._replay
        ids = replay.list_step_ids(self._statistics_row_count, replay.count)
        for callback in self._callbacks:
            callback.update_reward_statistics(*replay.get_rewards(ids))
        for start in range(self._statistics_row_count, replay.count, 4096):
            transitions = replay.get_transitions(replay.list_step_ids(start, min(start + 4096, replay.count)))
            for callback in self._callbacks:
                callback.update_statistics(transitions)
        self._statistics_row_count = replay.count
        if self.actor:
            self.actor.refresh()

    def _launch_calls(self, call_count: int, steps: int, in_background: bool) -> None:
        assert self.update is not None
        for _ in range(call_count):
            batch = self._replay.sample_batch(self._updates_per_call * self._settings.batch_size, self.run_state.rng)
            self.pending_calls.append(self.update.launch(batch, self._updates_per_call, steps, in_background))
            self._finish_calls(keep_count=MAX_PENDING_CALLS)

    def _finish_calls(self, keep_count: int) -> None:
        """Logs the metrics of all but the newest `keep_count` calls."""
        try:
            while len(self.pending_calls) > keep_count:
                self.pending_calls.popleft()()
        except BaseException:
            self.is_consistent = False
            self.pending_calls.clear()  # The later calls would raise the same error.
            raise
        finally:
            if not self.pending_calls:
                executor.wait_until_idle()
