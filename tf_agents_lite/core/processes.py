"""Process start-up and resource limits, for the binaries, environment workers and sweep trials."""

import annotationlib
import inspect
import io
import os
import pathlib
import pickle
import random
import signal
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import psutil

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.signals import TERMINATION_SIGNALS

# The argument of `seed_global_generators`. None in a user's process, whose global generators the library never changes.
global_seed: int | None = None


def seed_global_generators(seed: int) -> None:
    """Seeds `np.random` and `random`, and lets the library reseed them for each episode.

    Only a process that the library owns calls this: a binary or a worker.
    """
    global global_seed
    global_seed = seed
    random.seed(seed)
    np.random.seed(seed % 2**32)


def ignore_termination_signals() -> None:
    """Keeps a worker alive through a signal to the entire job, so that the learner decides when it exits.

    Subprocesses get the previous handlers. That rules out SIG_IGN, which survives `exec`.
    """
    handlers = {number: signal.getsignal(number) for number in TERMINATION_SIGNALS}
    handlers = {number: handler for number, handler in handlers.items() if handler not in (None, signal.SIG_IGN)}
    for number in handlers:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handlers)
        handlers.clear()

    # Signals are blocked across a fork, or a child would discard one that arrives before `restore_handlers`.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, handlers),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, handlers),
        after_in_child=restore_handlers,
    )


class _WorkerPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if inspect.isfunction(value):
            try:
                annotationlib.get_annotations(value)
            except NameError:  # A name imported only for type checkers, which cloudpickle would evaluate.
                value.__annotations__ = annotationlib.get_annotations(value, format=annotationlib.Format.STRING)
        return super().reducer_override(value)


def pickle_for_worker(value: Any, setting: str) -> bytes:
    """Pickles `value`, including lambdas and a script's classes. `setting` is the one that enabled the workers."""
    try:
        _WorkerPickler(file := io.BytesIO()).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"The environment's factory, or the encoder, cannot be sent to a worker: {error}. "
            f"Create that object inside the function, or set {setting}=0."
        ) from None
    return file.getvalue()


def get_search_path() -> list[str]:
    """Returns `sys.path` as absolute paths, which are valid in another working directory."""
    return [os.path.abspath(directory) for directory in sys.path]


def build_python_command(function: Callable[[str], None], argument: str, path: list[str]) -> list[str]:
    """Returns the command for an interpreter that prepends `path` to `sys.path` and calls `function(argument)`."""
    call = f"from {function.__module__} import {function.__name__} as main; main(sys.argv[1])"
    return [sys.executable, "-c", f"import sys; sys.path[:0] = sys.argv[2:]; {call}", argument, *path]


def partition_range(count: int, workers: int) -> list[slice]:
    """Splits `range(count)` into at most `workers` non-empty slices of nearly equal length."""
    workers = min(workers, count)
    return [slice(count * index // workers, count * (index + 1) // workers) for index in range(workers)]


def wait_for_end_of_input() -> None:
    """Blocks until the parent process closes the pipe on standard input, or exits."""
    while os.read(0, 4096):
        pass


def build_thread_limits(threads: int) -> dict[str, str]:
    """Returns the environment variables that limit thread pools in a process that has not started TensorFlow."""
    names = "TF_NUM_INTRAOP_THREADS TF_NUM_INTEROP_THREADS OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS"
    return dict.fromkeys(names.split(), str(threads))


def get_cpu_count(quota_path: pathlib.Path = pathlib.Path("/sys/fs/cgroup/cpu.max")) -> int:
    """Returns the number of cores that this process may use, within its container's quota."""
    quota, period = quota_path.read_text().split() if quota_path.exists() else ("max", "1")
    core_count = os.process_cpu_count() or 1
    return min(core_count, max(1, int(quota) // int(period))) if quota.isdigit() else core_count


def get_memory_limit() -> int:
    """Returns the smaller of the physical memory and the container's limit, in bytes."""
    container = pathlib.Path("/sys/fs/cgroup/memory.max")
    text = container.read_text().strip() if container.exists() else ""
    return min(psutil.virtual_memory().total, int(text) if text.isdigit() else 2**62)
