"""Random numbers as pure functions of one int64 seed per row.

TensorFlow's stateless generators take one seed per call, so a row's draw would depend on the rows that a server
batched with it. This is SplitMix64 (Steele, Lea and Flood, 2014), which gives the same bits with and without XLA.
"""

import zlib

import numpy as np
import tensorflow as tf

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


def _mix_bits(bits: tf.Tensor) -> tf.Tensor:
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, np.uint64(shift))) * np.uint64(multiplier)
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, np.uint64(31)))


def _generate_bits(seeds: tf.Tensor, width: int) -> tf.Tensor:
    start = _mix_bits(tf.bitcast(seeds, tf.uint64))
    return _mix_bits(start[..., None] + np.arange(1, width + 1, dtype=np.uint64) * _STRIDE)


def fork(seeds: tf.Tensor, purpose: str) -> tf.Tensor:
    """Derives seeds for an independent random stream. Draws from the same seeds are correlated, so fork for each use.

    Args:
        seeds: An int64 tensor of any shape, such as `batch.seeds`.
        purpose: Labels the stream. The same seeds and label always give the same result.

    Returns:
        int64 seeds with the shape of `seeds`.

    Example:
        `noise.normal(noise.fork(batch.seeds, "target smoothing"), action_size)`
    """
    return tf.bitcast(_mix_bits(tf.bitcast(seeds, tf.uint64) + np.uint64(zlib.crc32(purpose.encode()) << 32)), tf.int64)


def split(seeds: tf.Tensor, count: int) -> tf.Tensor:
    """Returns `count` independent seeds per seed, with shape [..., count]."""
    return tf.bitcast(_generate_bits(seeds, count), tf.int64)


def uniform(seeds: tf.Tensor, width: int) -> tf.Tensor:
    """Samples uniformly from the open interval (0, 1).

    Args:
        seeds: An int64 tensor of any shape. A row's values depend only on its own seed.
        width: The number of values per seed.

    Returns:
        A float32 tensor of shape [*seeds.shape, width].
    """
    high_bits = tf.cast(tf.bitwise.right_shift(_generate_bits(seeds, width), np.uint64(41)), tf.int32)
    return (tf.cast(high_bits, tf.float32) + 0.5) * 2.0**-23


def normal(seeds: tf.Tensor, width: int) -> tf.Tensor:
    """Samples from the standard normal distribution.

    Args:
        seeds: An int64 tensor of any shape. A row's values depend only on its own seed.
        width: The number of values per seed.

    Returns:
        A float32 tensor of shape [*seeds.shape, width].
    """
    return tf.math.ndtri(uniform(seeds, width))
