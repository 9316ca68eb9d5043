"""Maps a hidden layer to an action distribution, and an action vector to the environment's units."""

from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.networks.layers import Dense
from tf_agents_lite.ops import distributions

HeadType = Literal["gaussian", "squashed", "deterministic", "values"]


class Head(keras.Layer):
    """One linear layer outputs the means, the log standard deviations if `squashed`, and the logits or Q-values."""

    def __init__(
        self,
        input_size: int,
        space_spec: SpaceSpec,
        head_type: HeadType,
        gain: float,
        log_std_bounds: tuple[float, float],
        initial_log_std: float,
        exploration: tuple[float, float],
    ) -> None:
        super().__init__()
        size = space_spec.continuous_size
        self.head_type, self.branches = head_type, tuple(space_spec.branches)
        self.log_std_bounds, self.exploration = log_std_bounds, exploration
        self.widths = (size, size if head_type == "squashed" else 0, space_spec.mask_size)
        self.dense = Dense(input_size, sum(self.widths), gain)
        if head_type == "gaussian" and size:
            self.log_std = self.add_weight((size,), keras.initializers.Constant(initial_log_std), name="log_std")
        if head_type == "values":
            self.epsilon = self.add_weight((), "ones", trainable=False, name="epsilon")
        self.built = True

    def distribution(self, hidden: tf.Tensor, mask: tf.Tensor | None) -> distributions.Distribution:
        outputs = self.dense(hidden)
        if self.head_type == "values":
            return distributions.EpsilonGreedy(outputs, self.branches, mask, tf.convert_to_tensor(self.epsilon))
        if self.head_type == "deterministic":
            return distributions.Deterministic(outputs, *self.exploration)
        size, log_std_size, _ = self.widths
        if not size:
            return distributions.Categorical(outputs, self.branches, mask)
        low, high = self.log_std_bounds
        continuous: distributions.Gaussian
        if self.head_type == "squashed":
            log_std = low + 0.5 * (high - low) * (tf.tanh(outputs[:, size : 2 * size]) + 1)
            continuous = distributions.SquashedGaussian(outputs[:, :size], log_std)
        else:
            continuous = distributions.Gaussian(outputs[:, :size], tf.clip_by_value(self.log_std, low, high))
        if not self.branches:
            return continuous
        logits = outputs[:, size + log_std_size :]
        return distributions.Hybrid(continuous, distributions.Categorical(logits, self.branches, mask))


def decode_action(space_spec: SpaceSpec, action: tf.Tensor) -> dict[str, tf.Tensor]:
    """Converts action vectors to the environment's units, keyed by leaf name."""
    outputs, continuous_index, discrete_index = {}, 0, space_spec.continuous_size
    for leaf in space_spec.actions:
        if leaf.is_box:
            columns = slice(continuous_index, continuous_index := continuous_index + leaf.size)
            value = action[:, columns] * np.float32(space_spec.half_range[columns]) + np.float32(
                space_spec.middle[columns]
            )
            limit = np.finfo(np.float32).max
            low, high = (np.float32(bound[columns].clip(-limit, limit)) for bound in (space_spec.low, space_spec.high))
            value = tf.minimum(tf.maximum(value, low), high)
            value = value if leaf.dtype.kind == "f" else tf.cast(tf.round(value), tf.int64)
        else:
            columns = slice(discrete_index, discrete_index := discrete_index + leaf.size)
            value = tf.cast(action[:, columns], tf.int64) + leaf.start
        outputs[leaf.name] = tf.reshape(value, [tf.shape(action)[0], *leaf.shape])
    return outputs
