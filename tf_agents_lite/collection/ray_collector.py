"""Collects on Ray actors, and returns one step at a time, as a Collector does.

All workers collect a fragment with the same weights, and the fragments are concatenated in the workers' order. So a
run is reproducible whatever the workers' timing, unless one is lost.
"""

import collections
import contextlib
import copy
from collections.abc import Callable
from concurrent import futures
from typing import Any

from tf_agents_lite.collection.collector import Actor
from tf_agents_lite.collection.ray_worker import Episodes, Fragment, RayWorker, WorkerConfig
from tf_agents_lite.core import processes
from tf_agents_lite.core.cluster import connect_to_cluster
from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.signals import Interrupted
from tf_agents_lite.core.transitions import Step, unstack_steps
from tf_agents_lite.envs.base import concatenate_batches
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.storage.format_1 import decode_steps, encode_steps

# If a worker dies this many times on one fragment, the cause is its environment rather than its node.
MAX_DEATHS = 3
CLOSE_TIMEOUT_SECONDS = 10
WAIT_TIMEOUT_SECONDS = 60


class RayCollector:
    """Workers collect the next fragment while the learner processes the previous one, if the agent allows it.

    After a failed step the workers are ahead of the learner, so their episodes are discarded.

    Args:
        source: Creates the environments, in the workers.
        settings: The agent's settings. With `rollout_steps`, no fragment extends past the next update.
        policy: The source of the weights.
        build_policy: Builds each worker's copy of the policy. It must be picklable.
        random_steps: Returns the number of initial steps with random actions.
        on_episode: As for a Collector.
    """

    def __init__(
        self,
        source: EnvFactory,
        settings: Settings,
        policy: Policy,
        build_policy: Callable[[], Policy],
        random_steps: Callable[[], int],
        on_episode: Callable[[dict[str, float]], None],
    ) -> None:
        self._source, self._settings, self._policy = source, settings, policy
        self._build_policy, self._random_steps, self._on_episode = build_policy, random_steps, on_episode
        self._slices = processes.partition_range(settings.num_envs, settings.ray_workers)
        self.workers: list[Any] = []  # Ray's handles.
        self._requests: list[Any] = []
        self._buffered_steps: collections.deque[tuple[Step, Episodes]] = collections.deque()
        self._worker_states: list[Any] = [None] * len(self._slices)
        self._failure: BaseException | None = None
        self._is_receiving = False

    def start(self, actor: Actor, steps: int) -> None:
        """Ignores `actor`, since each worker has its own."""
        if not self.workers:
            self._ray = connect_to_cluster(self._settings.ray_address or "")
            self.workers = [self._launch_worker(index, state) for index, state in enumerate(self._worker_states)]
            self._is_unused, self._failure = True, None

    def step(self, steps: int) -> Step:
        """Returns one step of each environment, after `steps` steps in all."""
        if self._failure:
            raise self._failure
        if not self._requests and len(self._buffered_steps) < self._settings.fragment_steps:
            self._request_fragments(steps)
        if not self._buffered_steps:
            self._receive_fragments()
        step, episodes = self._buffered_steps.popleft()
        for episode in episodes:
            self._on_episode(episode)
        return step

    def pause(self) -> None:
        """Between two `train` calls no worker keeps running."""
        self.close()

    def close(self) -> None:
        try:
            self._gather_states()
            if self.workers:
                closing = [worker.close.remote() for worker in self.workers]
                self._ray.wait(closing, num_returns=len(closing), timeout=CLOSE_TIMEOUT_SECONDS)
        finally:
            self._kill_workers()

    def get_state(self) -> dict[str, Any] | None:
        """Includes the steps that were collected and not yet returned, so that a resume is exact."""
        # A signal's watchdog thread may call this while the main thread waits for a hung worker.
        states = [None] * len(self._slices)
        if not self._is_receiving:
            self._gather_states()
            states = self._worker_states
        steps, episodes = zip(*self._buffered_steps, strict=True) if self._buffered_steps else ((), ())
        return {"workers": states, "steps": encode_steps(steps), "episodes": list(episodes)}

    def set_state(self, state: dict[str, Any] | None) -> None:
        self._kill_workers()
        self._buffered_steps.clear()
        self._worker_states = [None] * len(self._slices)
        if state and len(state["workers"]) == len(self._slices):
            self._worker_states = state["workers"]
            self._buffered_steps.extend(zip(decode_steps(state["steps"]), state["episodes"], strict=True))

    def _launch_worker(self, index: int, state: dict[str, Any] | None, is_replacement: bool = False) -> Any:
        config = WorkerConfig(
            self._source,
            self._settings,
            self._build_policy,
            self._random_steps(),
            self._slices[index],
            state,
            is_replacement,
        )
        pickled = processes.pickle_for_worker(config, "ray_workers")
        # By Ray's default an actor needs a free CPU to start on and does not reserve it, so simulators that mostly wait
        # can outnumber the cores, and a node can host a lost node's actors.
        remote = self._ray.remote(scheduling_strategy="SPREAD")(RayWorker)
        return remote.remote(pickled, processes.get_search_path())

    def _request_fragments(self, steps: int) -> None:
        count, length = self._settings.num_envs, self._settings.fragment_steps
        if rollout := getattr(self._settings, "rollout_steps", 0):
            length = min(length, rollout - steps // count % rollout - len(self._buffered_steps))
        if length > 0:
            # Kept, so that a replacement collects its fragment with the same weights as the others.
            self._request_arguments = (
                self._ray.put(self._policy.get_weights()),
                steps + len(self._buffered_steps) * count,
                length,
            )
            self._requests = [worker.collect_fragment.remote(*self._request_arguments) for worker in self.workers]

    def _receive_fragments(self) -> None:
        self._is_receiving = True
        try:
            fragments = self._wait_for_fragments()
        except BaseException:
            self._kill_workers()
            self._worker_states = [None] * len(self._slices)
            raise
        finally:
            self._is_receiving = False
        self._requests, self._is_unused = [], False
        steps = unstack_steps(concatenate_batches([fragment.steps for fragment in fragments], axis=1))
        for time, step in enumerate(steps):
            self._buffered_steps.append(
                (step, [episode for fragment in fragments for episode in fragment.episodes[time]])
            )

    def _wait_for_fragments(self) -> list[Fragment]:
        ray, death_counts = self._ray, collections.Counter[int]()
        # Futures, because `ray.wait` discards an exception that a signal handler raises.
        pending = {request.future(): index for index, request in enumerate(self._requests)}
        fragments: dict[int, Fragment] = {}
        while pending:
            done, _ = futures.wait(pending, WAIT_TIMEOUT_SECONDS, futures.FIRST_COMPLETED)
            if not done:
                log_warning(f"Waiting for {len(pending)} Ray workers. To start, each needs a node with a free CPU.")
                continue
            index = pending.pop(future := done.pop())
            try:
                fragments[index] = future.result()
            except ray.exceptions.RayTaskError as error:
                raise (UsageError(str(error.cause)) if isinstance(error.cause, UsageError) else error) from None
            except ray.exceptions.RayError as error:
                death_counts[index] += 1
                if death_counts[index] == MAX_DEATHS:
                    raise UsageError(
                        f"Ray worker {index} died {MAX_DEATHS} times in a row. Check that every node has this library "
                        f"and the environment, or set ray_workers=0 to run it in this process. Ray's error: {error}"
                    ) from None
                log_warning(
                    f"Ray worker {index} was lost at step {self._request_arguments[1]:,}. Another starts new episodes."
                )
                ray.kill(self.workers[index])
                self.workers[index] = self._launch_worker(index, None, is_replacement=True)
                pending[self.workers[index].collect_fragment.remote(*self._request_arguments).future()] = index
        return [fragments[index] for index in range(len(self.workers))]

    def _gather_states(self) -> None:
        try:
            if self._requests:
                self._receive_fragments()
        except (Exception, Interrupted) as error:  # It concerns later steps, and must not prevent the checkpoint.
            self._failure = error
        if not self.workers or self._is_unused:  # Workers that have not collected yet are in their stored state.
            return
        self._worker_states = [None] * len(self._slices)
        for index, request in enumerate([worker.get_state.remote() for worker in self.workers]):
            with contextlib.suppress(self._ray.exceptions.RayError):  # A lost worker is replaced at the next fragment.
                state = self._ray.get(request, timeout=CLOSE_TIMEOUT_SECONDS)
                self._worker_states[index] = copy.deepcopy(state)  # Out of Ray's shared memory.

    def _kill_workers(self) -> None:
        self._requests = []
        while self.workers:
            self._ray.kill(self.workers.pop())
