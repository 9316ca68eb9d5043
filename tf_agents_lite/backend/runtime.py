"""Checks that TensorFlow can run in this process. Its thread pools do not survive a fork, so a child would hang."""

import os

from tf_agents_lite.backend.api import get_api
from tf_agents_lite.core.errors import UsageError

_has_started = False
_is_forked = False


def check_not_forked() -> None:
    """Call before running TensorFlow operations.

    Raises:
        UsageError: If this process was forked from one that had run TensorFlow.
    """
    global _has_started
    if _is_forked:
        raise UsageError(
            "This process was created by fork after its parent had run TensorFlow, which would hang here. Start it "
            'with multiprocessing.get_context("spawn") or "forkserver", and build or load the policy in the child.'
        )
    _has_started = True


def _record_fork() -> None:
    global _is_forked
    _is_forked = _is_runtime_initialized(_has_started)


_is_runtime_initialized = get_api().is_runtime_initialized
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_record_fork)
