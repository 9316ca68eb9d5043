"""Every private TensorFlow and Keras call of the library. `public_api` has the counterparts, and `api` selects one."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.lite.python.convert import convert_graphdef
from tensorflow.lite.python.interpreter_wrapper import _pywrap_tensorflow_interpreter_wrapper as interpreter_wrapper
from tensorflow.python.eager import context, execute, executor
from tensorflow.python.framework import ops

from tf_agents_lite.backend import function_cache, startup

HAS_ASYNC_QUEUE = True
# An explicit device saves one placement operation per input.
_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"
_BUILTIN_OPS_WITHOUT_DELEGATES = 3  # XNNPACK would repack the weights, which are inputs, at every call.

convert_to_numpy = ops.EagerTensor._numpy


def is_runtime_initialized(has_library_started: bool) -> bool:
    return context.context_safe() is not None and context.context()._initialized


def bind_function(concrete: Any, uses_xla: bool) -> Callable[[list[tf.Tensor]], list[tf.Tensor]]:
    """Returns a function from flat inputs to flat outputs that bypasses `tf.function`: 25 microseconds against 80."""
    name = function_cache.deduplicate_function(concrete, concrete._inference_function).cached_definition.signature.name
    output_count, captured, eager = len(concrete.structured_outputs), list(concrete.captured_inputs), context.context()
    # The options configure Grappler, which XLA does not use, and cost a microsecond to pass.
    options = () if uses_xla else sum(eager.function_call_options.as_attrs().items(), ())
    return lambda tensors: execute.execute(name, output_count, tensors + captured, options, eager) or []


def build_input_converter(
    examples: Mapping[str, np.ndarray], in_place: bool
) -> Callable[[Mapping[str, np.ndarray]], list[tf.Tensor]]:
    """Returns a function from arrays like `examples` to tensors in key order, which it reuses if `in_place`."""
    names, tensor_class = sorted(examples), ops.EagerTensor
    if not in_place:
        return lambda inputs: [tensor_class(inputs[name], _HOST) for name in names]
    buffers = {name: _allocate_aligned(examples[name]) for name in names}
    tensors = [tf.experimental.dlpack.from_dlpack(buffer.__dlpack__()) for buffer in buffers.values()]

    def overwrite_tensors(inputs: Mapping[str, np.ndarray]) -> list[tf.Tensor]:
        for name, buffer in buffers.items():
            buffer[...] = inputs[name]
        return tensors

    return overwrite_tensors


def _allocate_aligned(example: np.ndarray) -> np.ndarray:
    """TensorFlow's kernels assume 64-byte alignment."""
    memory = np.empty(example.nbytes + 64, np.uint8)
    return np.ndarray(example.shape, example.dtype, memory, offset=-memory.ctypes.data % 64)


class AsyncQueue:
    """Runs the operations of the Python thread that created it, in order, on a native thread."""

    def __init__(self) -> None:
        self._context = context.context()
        self._async_executor, self._sync_executor = executor.new_executor(enable_async=True), self._context.executor

    def submit_call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            self._context.executor = self._async_executor  # This attribute is thread-local.
            return function(*arguments)
        finally:
            self._context.executor = self._sync_executor

    def wait_until_idle(self) -> None:
        try:
            self._async_executor.wait()
        finally:  # Otherwise every later call would raise the same error.
            self._async_executor.clear_error()


def add_optimization_barrier(tensor: tf.Tensor) -> tf.Tensor:
    return xla.optimization_barrier(tensor)[0]


@contextlib.contextmanager
def release_custom_gradients() -> Iterator[None]:
    """On exit, unregisters the custom gradients that the block added to the graph that is being traced.

    `tf.custom_gradient` registers every call permanently, which keeps the graph alive. All threads share one registry.
    """
    registry = ops._gradient_registry._registry
    previous_names = set(registry)
    yield
    if new_names := {name for name in set(registry) - previous_names if name.startswith("CustomGradient-")}:
        graph = tf.compat.v1.get_default_graph().as_graph_def()
        for node in itertools.chain(graph.node, *(function.node_def for function in graph.library.function)):
            if node.op == "IdentityN" and (name := node.attr["_gradient_op_type"].s.decode()) in new_names:
                registry.pop(name, None)


def can_run_in_tflite(network: Any) -> bool:
    """Whether `TFLiteInterpreter` can run `network`. User-defined layers may use any operation."""
    return all(type(layer).__module__.startswith("tf_agents_lite.") for layer in network._flatten_layers())


class TFLiteInterpreter:
    """Converts a concrete function without variables, and runs it on one thread.

    The public converter writes a SavedModel or logs a warning, and `tf.lite.Interpreter` warns that it is deprecated.
    """

    def __init__(self, function: Any) -> None:
        with startup.suppress_stderr():
            # The interpreter does not copy the model, so it must stay referenced.
            self._model = convert_graphdef(function.graph.as_graph_def(), function.inputs, function.outputs)
        wrapper = interpreter_wrapper.CreateWrapperFromBuffer(
            self._model, _BUILTIN_OPS_WITHOUT_DELEGATES, [], [], False, False, 1, False, False, False, False
        )
        wrapper.AllocateTensors()
        self.input_indices: list[int] = wrapper.InputIndices().tolist()
        self.output_indices: list[int] = wrapper.OutputIndices().tolist()
        self.set_tensor, self.invoke = wrapper.SetTensor, wrapper.Invoke
        self.get_tensor = functools.partial(wrapper.GetTensor, subgraph_index=0)
