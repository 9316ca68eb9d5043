"""Runs compiled functions in order on a native thread, which does not need the GIL, while the caller continues."""

import threading
from collections.abc import Callable
from typing import Any

from tf_agents_lite.backend.api import get_api


class _ThreadState(threading.local):
    """Each Python thread has its own queue, so that agents on different threads do not wait for each other."""

    queue: Any = None
    is_busy = False


_state = _ThreadState()


def submit_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Queues the TensorFlow operations that `function` runs. Reading a returned tensor blocks until it is computed."""
    if _state.queue is None:
        _state.queue = get_api().AsyncQueue()
    _state.is_busy = True
    return _state.queue.submit_call(function, *arguments)


def is_busy() -> bool:
    """Whether this thread has submitted a call since its last `wait_until_idle`."""
    return _state.is_busy


def wait_until_idle() -> None:
    if _state.is_busy:
        _state.is_busy = False
        _state.queue.wait_until_idle()
