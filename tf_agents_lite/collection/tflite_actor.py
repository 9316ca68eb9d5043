"""Acts with a small policy in TFLite's interpreter, where a call costs a tenth of what it does in TensorFlow.

The policy's graph is split in two. The random draws depend only on the step, and need operations that
TFLite lacks, so TensorFlow computes them for many steps at once. TFLite runs the rest, with the weights as inputs.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.backend import executor
from tf_agents_lite.backend.api import get_api
from tf_agents_lite.backend.compiled import CompiledFunction, Tensors
from tf_agents_lite.collection.actor import sample_exploration_action
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.policies.keras_policy import Policy

STEPS_PER_DRAW = 256
# Above these, XLA's faster matrix products, or not copying the weights, outweigh its overhead per call.
MAX_PRODUCTS_PER_CALL = 600_000
MAX_WEIGHTS_COPIED_PER_CALL = 2500


def is_supported(policy: Policy, batch_size: int, calls_per_change: float) -> bool:
    """Whether TFLite can run this policy, and is faster than XLA."""
    if policy.has_images or not (policy.architecture.jit_compile and get_api().can_run_in_tflite(policy)):
        return False
    size = policy.count_params()
    is_small = size * batch_size <= MAX_PRODUCTS_PER_CALL and size <= MAX_WEIGHTS_COPIED_PER_CALL * calls_per_change
    has_builtin_activation = policy.body.activation in (tf.nn.relu, tf.nn.tanh, tf.nn.elu, tf.nn.swish)
    return is_small and has_builtin_activation and calls_per_change >= 4


class TFLiteActor:
    """Equivalent to `CompiledActor`, with the same random draws."""

    def __init__(self, policy: Policy, seed: int, random_steps: int = 0) -> None:
        self._policy, self._seed, self._random_steps = policy, seed, random_steps
        self._interpreter: Any = None
        self._weights = CompiledFunction(self._read_weights, xla=True)
        self._new_weights: Callable[[], Arrays] | None = None
        self.refresh()
        self._draws_by_step: dict[int, tuple[np.ndarray, ...]] = {}

    def __call__(self, inputs: Arrays, step: int) -> Arrays:
        if self._interpreter is None:
            self._build_interpreter(inputs)
        interpreter = self._interpreter
        if self._new_weights:
            for index, weight in self._new_weights().items():
                interpreter.set_tensor(int(index), weight)
            self._new_weights = None
        if step not in self._draws_by_step:
            self._precompute_draws(step)
        for index, draw in zip(self._draw_indices, self._draws_by_step[step], strict=True):
            interpreter.set_tensor(index, draw)
        for name, index in self._input_indices.items():
            interpreter.set_tensor(index, inputs[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in self._output_indices.items()}

    def launch(self, inputs: Arrays, step: int) -> Callable[[], Arrays]:
        return self(inputs, step).copy

    def refresh(self) -> None:
        """Call when the weights change. They are read behind a running update, or else at the next action."""
        if self._interpreter and executor.is_busy():
            self._new_weights = self._weights.launch({}, in_background=True)
        else:
            self._new_weights = functools.partial(self._weights, {})

    def _read_weights(self, _: Tensors) -> Tensors:
        return {
            str(index): tf.transpose(weight.value)
            for index, weight in zip(self._weight_indices, self._policy.weights, strict=True)
        }

    def _precompute_draws(self, first_step: int) -> None:
        steps = first_step + self._batch_size * np.arange(STEPS_PER_DRAW)
        draws = self._draws({"counters": np.stack([steps, np.full_like(steps, self._seed)], 1)})
        tables = [draws[str(index)] for index in self._draw_indices]
        self._draws_by_step = dict(zip(steps.tolist(), zip(*tables, strict=True), strict=True))

    def _build_interpreter(self, inputs: Arrays) -> None:
        policy, self._batch_size = self._policy, len(next(iter(inputs.values())))

        def act(counters: tf.Tensor, *tensors: tf.Tensor) -> Tensors:
            # TFLite needs transposed kernels, and would otherwise transpose them at every call.
            weights = map(tf.transpose, tensors[len(inputs) :])
            with keras.StatelessScope(list(zip(policy.weights, weights, strict=True))):
                return sample_exploration_action(
                    policy, dict(zip(inputs, tensors, strict=False)), counters, self._random_steps
                )

        specs = [tf.TensorSpec([2], tf.int64), *(tf.TensorSpec(array.shape, array.dtype) for array in inputs.values())]
        specs += [tf.TensorSpec(weight.shape[::-1], weight.dtype) for weight in policy.weights]
        function = tf.compat.v1.wrap_function(act, specs)
        counters, *tensors = function.inputs[: len(specs)]
        draws, outputs = _find_boundary_tensors(tensors, counters), function.structured_outputs
        interpreter = get_api().TFLiteInterpreter(function.prune([*tensors, *draws], list(outputs.values())))

        indices = iter(interpreter.input_indices)
        self._input_indices = dict(zip(inputs, indices, strict=False))
        self._weight_indices = [next(indices) for _ in policy.weights]
        self._draw_indices = list(indices)
        self._output_indices = dict(zip(outputs, interpreter.output_indices, strict=True))

        named_draws = {str(index): draw for index, draw in zip(self._draw_indices, draws, strict=True)}
        draw_one, dtypes = (
            function.prune(counters, named_draws),
            {name: draw.dtype for name, draw in named_draws.items()},
        )
        self._draws = CompiledFunction(
            lambda batch: tf.map_fn(draw_one, batch["counters"], fn_output_signature=dtypes), xla=True
        )
        self._interpreter = interpreter


def _find_boundary_tensors(others: Iterable[tf.Tensor], source: tf.Tensor) -> list[tf.Tensor]:
    """Returns the tensors that depend only on `source` and feed an operation that depends on `others`."""
    dependent_ops, source_ops = {tensor.op for tensor in others}, {source.op}
    boundary: Tensors = {}
    for operation in source.graph.get_operations():  # In topological order.
        if any(tensor.op in dependent_ops for tensor in operation.inputs):
            dependent_ops.add(operation)
            boundary |= {tensor.name: tensor for tensor in operation.inputs if tensor.op in source_ops}
        elif any(tensor.op in source_ops for tensor in operation.inputs):
            source_ops.add(operation)
    return list(boundary.values())
