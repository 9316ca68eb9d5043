"""The precision of matrix products in an update. Weights, losses, targets, acting and exports are always float32."""

import contextlib
import contextvars
import functools
import math
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tf_agents_lite.backend.api import get_api
from tf_agents_lite.backend.compiled import has_gpu

# The smallest dimension of a kernel that is multiplied in bfloat16. Below `auto`'s, the casts cost more than they save.
_MIN_BFLOAT16_DIMENSIONS = {"auto": 128, "bfloat16": 16}


class _Mode(NamedTuple):
    min_bfloat16_dimension: float
    uses_xla_on_cpu: bool = False
    fuses_with_xla: bool = False


_mode = contextvars.ContextVar("precision", default=_Mode(math.inf))  # noqa: B039


@functools.cache
def processor_has_bfloat16() -> bool:
    cpu_info = pathlib.Path("/proc/cpuinfo")
    return cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()


@contextlib.contextmanager
def use_precision(precision: str, uses_xla: bool, jit_compile: bool = True) -> Iterator[None]:
    """Applies the settings `precision` and `jit_compile` to the layers that this thread traces inside the block.

    `uses_xla` says whether XLA compiles the enclosing function.
    """
    is_reduced = precision == "bfloat16" or (precision == "auto" and processor_has_bfloat16() and not has_gpu())
    min_dimension = _MIN_BFLOAT16_DIMENSIONS[precision] if is_reduced else math.inf
    mode = _Mode(min_dimension, uses_xla and not has_gpu(), jit_compile and not uses_xla)
    with _mode.set(mode), get_api().release_custom_gradients():
        yield


def fuse_with_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles elementwise operations in an update that, because of its convolutions, is not compiled entirely."""
    return tf.function(function, jit_compile=True, autograph=False) if _mode.get().fuses_with_xla else function


def get_convolution_dtype() -> tf.DType:
    return tf.float32 if _mode.get().min_bfloat16_dimension == math.inf else tf.bfloat16


def matmul(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """[batch, inputs] @ [inputs, outputs], with a float32 result."""
    min_dimension, uses_xla_on_cpu, _ = _mode.get()
    dtype = tf.bfloat16 if min(kernel.shape) >= min_dimension else tf.float32
    if uses_xla_on_cpu and kernel.shape[1] == 1 and kernel.shape[0] >= 128 and min_dimension == math.inf:
        # XLA fuses this sum with the previous layer, which is faster only if that is wide and in float32.
        return tf.reduce_sum(tf.cast(inputs, tf.float32) * kernel[:, 0], 1, keepdims=True)
    if uses_xla_on_cpu and kernel.shape[1] > 1 and (dtype == tf.float32 or processor_has_bfloat16()):
        return _multiply_with_fast_kernel(tf.cast(inputs, tf.float32), kernel, dtype)
    return tf.cast(tf.matmul(tf.cast(inputs, dtype), tf.cast(kernel, dtype)), tf.float32)


def _multiply_with_fast_kernel(inputs: tf.Tensor, kernel: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Keeps a layer's forward product and both backward products on XLA's fast CPU kernel.

    It needs a float32 result and an untransposed left operand, which plain casts and the default gradient do not give.
    """

    def multiply(left: tf.Tensor, right: tf.Tensor, transpose_right: bool = False) -> tf.Tensor:
        left, right = _round_to_dtype(left, dtype), _round_to_dtype(right, dtype)
        return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=tf.float32, adj_y=transpose_right)

    @tf.custom_gradient
    def forward(inputs: tf.Tensor, kernel: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # Transposing the narrow operand and the result moves less data. XLA cannot run that form in bfloat16.
            if kernel.shape[0] > 4 * kernel.shape[1] and dtype == tf.float32:
                kernel_gradient = _transpose_unfused(multiply(_transpose_unfused(upstream), inputs))
            else:
                kernel_gradient = multiply(_transpose_unfused(_round_to_dtype(inputs, dtype)), upstream)
            return multiply(upstream, kernel, transpose_right=True), kernel_gradient

        return multiply(inputs, kernel), backward

    return forward(inputs, kernel)


def _round_to_dtype(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """A bfloat16 is the high 16 bits of a float32. Rounding ties away from zero is cheaper than XLA's ties to even."""
    if values.dtype == dtype:
        return values
    high_bits = tf.bitwise.right_shift(tf.bitcast(values, tf.uint32) + 0x8000, 16)
    return tf.bitcast(tf.cast(high_bits, tf.uint16), tf.bfloat16)


def _transpose_unfused(matrix: tf.Tensor) -> tf.Tensor:
    """XLA would fold a transpose into the next product, or recompute `matrix` in an order that it cannot vectorise."""
    add_barrier = get_api().add_optimization_barrier
    return tf.reshape(add_barrier(tf.reshape(tf.transpose(add_barrier(matrix)), [-1])), matrix.shape[::-1])
