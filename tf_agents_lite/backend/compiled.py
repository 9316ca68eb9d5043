"""Traces functions of named tensors, for low-overhead calls with NumPy arrays."""

import functools
import os
import weakref
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tf_agents_lite.backend import executor, runtime
from tf_agents_lite.backend.api import get_api
from tf_agents_lite.core.spaces import Arrays

Tensors = dict[str, tf.Tensor]


def has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


def should_train_with_xla(convolutional: bool, jit_compile: bool = True) -> bool:
    """On a CPU, XLA is faster for dense networks, and three times slower than oneDNN for convolutions."""
    return jit_compile and (has_gpu() or not convolutional)


def should_act_with_xla(convolutional: bool, encoder: str, batch_size: int = 1, jit_compile: bool = True) -> bool:
    """On a small batch, XLA's low overhead outweighs its slower convolutions, except in deep or custom encoders."""
    return jit_compile and (not convolutional or (batch_size <= 8 and encoder in ("auto", "simple", "nature_cnn")))


def build_batch_specs(
    layout: Mapping[str, tuple[tuple[int, ...], np.dtype]], batch_size: int | None
) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec((batch_size, *shape), dtype, name) for name, (shape, dtype) in layout.items()}


class CompiledFunction:
    """Traces `function` once, for `specs` or else for the shapes of the first call. Later calls are not checked."""

    _reuses_input_tensors = False

    def __init__(
        self,
        function: Callable[[Tensors], Tensors],
        xla: bool,
        specs: dict[str, tf.TensorSpec] | None = None,
        device: str | None = None,
    ) -> None:
        self.function = tf.function(function, jit_compile=xla, autograph=False)
        self._xla, self._specs = xla, specs
        self._device_scope = functools.partial(tf.device, device) if device else None
        self._is_ready = False

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        return self.launch(inputs, in_background=False)()

    def launch(self, inputs: Mapping[str, np.ndarray], in_background: bool) -> Callable[[], Arrays]:
        """Returns a function that waits for the outputs. A thread's launches run in order, in the background or not."""
        if self._device_scope is None:
            return self._launch(inputs, in_background)
        with self._device_scope():
            return self._launch(inputs, in_background)

    def _launch(self, inputs: Mapping[str, np.ndarray], in_background: bool) -> Callable[[], Arrays]:
        if not self._is_ready:
            self._trace(inputs)
            in_background = False  # So that a compilation error is raised by the call that caused it.
        if in_background and self._has_async_queue:
            outputs = executor.submit_call(self._execute, self._convert_inputs(inputs))
        else:
            executor.wait_until_idle()
            outputs = self._execute(self._convert_inputs(inputs))
        return lambda: dict(zip(self._output_names, map(self._convert_output, outputs), strict=True))

    def _trace(self, inputs: Mapping[str, np.ndarray]) -> None:
        runtime.check_not_forked()
        specs = self._specs or {name: tf.TensorSpec(array.shape, array.dtype) for name, array in inputs.items()}
        concrete, api = self.function.get_concrete_function(dict(sorted(specs.items()))), get_api()
        self._convert_inputs = api.build_input_converter(
            {name: inputs[name] for name in specs}, self._reuses_input_tensors
        )
        self._execute, self._convert_output = api.bind_function(concrete, self._xla), api.convert_to_numpy
        self._output_names, self._has_async_queue = sorted(concrete.structured_outputs), api.HAS_ASYNC_QUEUE
        _traced_functions.add(self)
        self._is_ready = True  # Last, since another thread may be calling this function too.


class InPlaceFunction(CompiledFunction):
    """Overwrites one set of input tensors at each call: allocating them is up to a tenth of a step of PPO.

    Requires XLA, whose outputs never alias an input; the host, since other devices cache their copy of a tensor; and a
    caller that reads each result before its next call.
    """

    _reuses_input_tensors = True


def _invalidate_traced_functions() -> None:
    """Sends each function's next call through `check_not_forked`, so that calls in the parent need no check."""
    for function in _traced_functions:
        function._is_ready = False


_traced_functions: weakref.WeakSet[CompiledFunction] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_invalidate_traced_functions)
