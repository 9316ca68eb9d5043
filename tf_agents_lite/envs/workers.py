"""Steps slow Python environments in worker processes.

Each worker is a new interpreter that receives the factory through cloudpickle. So lambdas and notebook cells work, a
script needs no main guard, and TensorFlow's threads are never forked. A process pool is unsuitable: it may replace a
process, and lose the episodes in it.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, override

import numpy as np

from tf_agents_lite.core import processes
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.envs.base import BatchedEnv, EpisodeState, StepResult, concatenate_batches

CLOSE_TIMEOUT_SECONDS = 10


class _Server:
    """The methods that the parent calls in a worker."""

    def open(self, pickled_factory: bytes, count: int, stride: int, seed: int) -> tuple[Any, Any]:
        processes.seed_global_generators(seed)
        self.batched_env = pickle.loads(pickled_factory).open_in_process(count, stride)
        return self.batched_env.space_spec, self.batched_env.env_metadata

    def step(self, actions: Arrays) -> tuple[StepResult, tuple[Arrays, np.ndarray]]:
        """Also observes, which saves a round trip."""
        return self.batched_env.step(actions), self.batched_env.observe()

    def call_method(self, method: str, *arguments: Any) -> Any:
        return getattr(self.batched_env, method)(*arguments)


def _serve_requests(descriptor: str) -> None:
    def exit_with_parent() -> None:
        processes.wait_for_end_of_input()
        os.killpg(0, signal.SIGKILL)  # The worker's process group, which includes the simulators that it started.

    processes.ignore_termination_signals()
    threading.Thread(target=exit_with_parent, daemon=True).start()
    connection, server = Connection(int(descriptor)), _Server()
    os.set_inheritable(connection.fileno(), False)  # A simulator's copy would hide this process's exit from the parent.
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                response = getattr(server, method)(*arguments)
            except Exception as error:
                response = _make_picklable(error)
            connection.send(response)


def _make_picklable(error: Exception) -> Exception:
    """Pickling drops the traceback, and fails for some exceptions."""
    note = "In the environment's worker process:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


class _Worker:
    def __init__(self) -> None:
        self.connection, child_connection = multiprocessing.Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            command = processes.build_python_command(_serve_requests, str(descriptor), processes.get_search_path())
            # In a new session, its simulators do not receive the terminal's Ctrl-C.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[descriptor], start_new_session=True
            )

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self.connection.close()


class WorkerBatchedEnv(BatchedEnv):
    """Returns the same steps as a LocalBatchedEnv of the environments of `factory`, an EnvFactory."""

    is_restorable = True

    def __init__(self, factory: object, count: int, workers: int, seed: int) -> None:
        pickled_factory = processes.pickle_for_worker(factory, "env_workers")
        self.count, self._slices = count, processes.partition_range(count, workers)
        self._observations: Sequence[tuple[Arrays, np.ndarray]] = ()
        self._workers: list[_Worker] = []
        try:
            self._workers.extend(_Worker() for _ in self._slices)
            self.space_spec, self.env_metadata = self._send_requests(
                "open", lambda indices: (pickled_factory, indices.stop - indices.start, count, seed + indices.start)
            )[0]
        except BaseException:
            self._kill_workers()
            raise

    @override
    def reset(self, seed: int) -> None:
        self._observations = ()
        self._send_requests("call_method", lambda indices: ("reset", seed + indices.start))

    @override
    def observe(self) -> tuple[Arrays, np.ndarray]:
        observations = self._observations or self._send_requests("call_method", lambda _: ("observe",))
        inputs, first = map(concatenate_batches, zip(*observations, strict=True))
        return inputs, first

    @override
    def step(self, actions: Arrays) -> StepResult:
        responses = self._send_requests(
            "step", lambda indices: ({name: array[indices] for name, array in actions.items()},)
        )
        step_results, self._observations = zip(*responses, strict=True)
        final_infos = {
            indices.start + index: info
            for indices, step_result in zip(self._slices, step_results, strict=True)
            for index, info in step_result.final_infos.items()
        }
        return StepResult._make([*map(concatenate_batches, list(zip(*step_results, strict=True))[:-1]), final_infos])

    @override
    def restore_episodes(self, episodes: Sequence[EpisodeState]) -> bool:
        self._observations = ()
        return all(self._send_requests("call_method", lambda indices: ("restore_episodes", episodes[indices])))

    @override
    def monitor_precision(self, strict: bool) -> None:
        self._send_requests("call_method", lambda _: ("monitor_precision", strict))

    @override
    def close(self) -> None:
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
        try:
            for worker in self._workers:
                with contextlib.suppress(OSError):
                    worker.connection.send(("call_method", ("close",)))
            for worker in self._workers:
                with contextlib.suppress(OSError):
                    worker.connection.poll(max(0, deadline - time.monotonic()))
        finally:
            self._kill_workers()

    def _kill_workers(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def _send_requests(self, method: str, build_arguments: Callable[[slice], tuple[Any, ...]]) -> list[Any]:
        try:
            for worker, indices in zip(self._workers, self._slices, strict=True):
                worker.connection.send((method, build_arguments(indices)))
            responses = [worker.connection.recv() for worker in self._workers]
        except BaseException as error:
            self._kill_workers()  # An outstanding response would be paired with the next request.
            if isinstance(error, EOFError | OSError):
                raise UsageError("An environment worker died. To see the cause, set env_workers=0.") from None
            raise
        for response in responses:
            if isinstance(response, Exception):
                raise response
        return responses
