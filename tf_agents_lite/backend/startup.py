"""Imports TensorFlow quickly, without its start-up messages, and safely from any thread."""

import contextlib
import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType

from tf_agents_lite.core.errors import UsageError

# TensorFlow and Keras import each other, so two threads that import them concurrently can deadlock.
_import_lock = threading.RLock()


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discards native output that obeys no log level, unless another thread could be writing to descriptor 2."""
    if threading.active_count() > 1 or sys.__stderr__ is None:
        yield
        return
    original_descriptor = os.dup(2)
    try:
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)


@contextlib.contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Speeds up imports that allocate a million objects and no garbage, unless there are other threads."""
    should_pause = gc.isenabled() and threading.active_count() == 1
    if should_pause:
        gc.disable()
    try:
        yield
    finally:
        if should_pause:
            gc.enable()


@contextlib.contextmanager
def hide_packages(*packages: str) -> Iterator[None]:
    """Makes importing `packages` fail inside the block, unless they are already imported. Only for binaries."""
    hidden_names = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden_names:
            del sys.modules[name]


def load_tensorflow() -> None:
    """Imports TensorFlow with the library's defaults, unless it is already imported."""
    with _import_lock:
        if "tensorflow" in sys.modules:
            return
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        if "keras" not in sys.modules:  # The variable takes precedence over keras.json.
            os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND") or "tensorflow"
        with pause_garbage_collection(), suppress_stderr():
            import tensorflow as tf

            tf.config.list_physical_devices()


def import_with_tensorflow(module_name: str) -> ModuleType:
    """Imports TensorFlow and then `module_name`, one thread at a time."""
    with _import_lock:
        try:
            load_tensorflow()
            return importlib.import_module(module_name)
        except ImportError, ValueError:  # Keras raises these for a backend that is missing or unknown.
            check_keras_backend()
            raise


def check_keras_backend() -> None:
    """Raises a UsageError unless Keras uses TensorFlow."""
    keras = sys.modules.get("keras")
    backend = keras.config.backend() if keras else os.environ.get("KERAS_BACKEND") or "tensorflow"
    if backend != "tensorflow":
        raise UsageError(
            f"Keras is configured for the {backend!r} backend, by KERAS_BACKEND or ~/.keras/keras.json, and "
            "tf_agents_lite requires 'tensorflow'. Set KERAS_BACKEND=tensorflow before Keras is first imported."
        )
