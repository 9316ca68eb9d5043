"""Slower counterparts of `private_api` that use only TensorFlow's documented API.

There is no `AsyncQueue`, so updates run synchronously, and no `TFLiteInterpreter`, so collection uses TensorFlow.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

HAS_ASYNC_QUEUE = False

add_optimization_barrier = tf.identity
release_custom_gradients = contextlib.nullcontext


def convert_to_numpy(tensor: tf.Tensor) -> np.ndarray:
    return np.asarray(tensor.numpy())


def is_runtime_initialized(has_library_started: bool) -> bool:
    """TensorFlow has no public test, so this detects only the library's own use."""
    return has_library_started


def bind_function(concrete: Any, uses_xla: bool) -> Callable[[list[tf.Tensor]], list[tf.Tensor]]:
    (specs,), _ = concrete.structured_input_signature
    return lambda tensors: tf.nest.flatten(concrete(tf.nest.pack_sequence_as(specs, tensors)))


def build_input_converter(
    examples: Mapping[str, np.ndarray], in_place: bool
) -> Callable[[Mapping[str, np.ndarray]], list[tf.Tensor]]:
    names = sorted(examples)
    return lambda inputs: [tf.constant(inputs[name]) for name in names]


def can_run_in_tflite(network: Any) -> bool:
    return False
