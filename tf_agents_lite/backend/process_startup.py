"""Imports TensorFlow in a process that the library owns, a binary or a trial, which may change process-wide state."""

import gc
import importlib
import os

from tf_agents_lite.backend import startup


def load_tensorflow(with_probability: bool = False) -> None:
    """Imports TensorFlow, which takes seconds, so call it after validating the flags."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TensorFlow and Keras would import these for features that no binary uses. The user's own code still can.
    with startup.pause_garbage_collection(), startup.hide_packages("jax", "matplotlib", "pandas", "scipy"):
        startup.load_tensorflow()
        if with_probability:
            importlib.import_module("tensorflow_probability")
        gc.freeze()  # Later garbage collections, including the one at exit, skip TensorFlow's objects.
