"""Defers termination signals until the running job has saved its state."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any, ClassVar, Self

# Job schedulers commonly send SIGKILL 30 seconds after SIGTERM.
GRACE_SECONDS = 10.0
TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupted(BaseException):
    """Unwinds a `DeferredSignals` block, whose exit replaces this exception with the deferred signal."""


class DeferredSignals:
    """A context manager that records SIGINT, SIGTERM and SIGHUP, and delivers the first of them on exit.

    The block polls `received` or calls `raise_if_received`. If it is still running GRACE_SECONDS after a signal, a
    watchdog thread calls `on_timeout`, and then `Interrupted` is raised in the block. A second SIGINT is delivered
    immediately. Outside the main thread, where Python handles no signals, this does nothing.

    Args:
        on_timeout: Saves the job's state. It runs while the main thread is blocked, possibly in native code.

    Attributes:
        received: The number of the deferred signal, or None.
        is_aborted: Whether a second SIGINT has been delivered.
    """

    _active: ClassVar[list[DeferredSignals]] = []

    def __init__(self, on_timeout: Callable[[], object] = lambda: None) -> None:
        self.received: int | None = None
        self.is_aborted = False
        self._on_timeout, self._has_timed_out = on_timeout, False
        self._previous_handlers: dict[int, Any] = {}
        self._exited = threading.Event()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # A Python handler cannot run during a native call, but the C handler still writes to the wakeup socket.
            self._reader, self._writer = socket.socketpair()
            self._writer.setblocking(False)
            self._previous_wakeup = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
            for number in TERMINATION_SIGNALS:
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._previous_handlers[number] = signal.signal(number, self._handle_signal)
            self._active.append(self)
            self._watchdog = threading.Thread(target=self._run_watchdog, name="signal watchdog", daemon=True)
            self._watchdog.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: Any) -> bool:
        self._exited.set()
        if self in self._active:
            self._restore_handlers()
            self._writer.send(b"\0")
            self._watchdog.join()
            self._writer.close()
            self._reader.close()
        if self.received is not None and not self.is_aborted:
            signal.raise_signal(self.received)
        return error_type is Interrupted

    def raise_if_received(self) -> None:
        if self.received is not None:
            raise Interrupted

    def _handle_signal(self, number: int, _: Any) -> None:
        if self._has_timed_out and not self._exited.is_set():
            self._has_timed_out = False
            raise Interrupted
        # Schedulers and process groups repeat SIGTERM routinely, so only a second Ctrl-C aborts.
        if self.received is not None and number == signal.SIGINT and not self._exited.is_set():
            self.is_aborted = True
            signal.signal(number, self._previous_handlers[number])
            signal.raise_signal(number)
        self.received = self.received or number

    def _run_watchdog(self) -> None:
        numbers = set(self._previous_handlers)
        while (number := self._reader.recv(1)[0]) not in numbers:
            if not number:
                return
        if self._exited.wait(GRACE_SECONDS):
            return
        try:
            self._on_timeout()
        finally:
            if not self._exited.is_set():
                self.received, self._has_timed_out = self.received or number, True
                if hasattr(signal, "pthread_kill"):  # It also interrupts a blocking system call.
                    signal.pthread_kill(threading.main_thread().ident or 0, number)
                else:
                    signal.raise_signal(number)

    def _restore_handlers(self) -> None:
        self._active.remove(self)
        signal.set_wakeup_fd(self._previous_wakeup)
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    @classmethod
    def _restore_handlers_in_child(cls) -> None:
        for instance in cls._active[::-1]:
            instance._restore_handlers()


if hasattr(os, "register_at_fork"):  # A simulator that the environment forks must terminate on SIGTERM.
    os.register_at_fork(after_in_child=DeferredSignals._restore_handlers_in_child)
