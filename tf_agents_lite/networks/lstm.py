"""An LSTM that resets its state at episode starts inside a sequence."""

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.networks.initializers import build_orthogonal_initializer
from tf_agents_lite.networks.layers import Dense


class LSTM(keras.Layer):
    """Its state is [batch, 2 * units]: the output, then the cell."""

    def __init__(self, input_size: int, units: int) -> None:
        super().__init__()
        self.units = units
        self.input_projection = Dense(input_size, 4 * units)
        self.input_projection.bias.assign(np.repeat([0.0, 1.0, 0.0, 0.0], units))  # A forget-gate bias of 1.
        self.recurrent_kernel = self.add_weight(
            (units, 4 * units), build_orthogonal_initializer(), name="recurrent_kernel"
        )
        self.built = True

    def call(self, inputs: tf.Tensor, state: tf.Tensor, first: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the state after each row.

        Without `first`, each row is one step. With `first` [sequences, length], the rows are those sequences
        concatenated: each starts from its first row's state, and from zeros wherever `first` is true.
        """
        projection, kernel = self.input_projection(inputs), tf.convert_to_tensor(self.recurrent_kernel)

        def apply_cell(state: tf.Tensor, projection: tf.Tensor) -> tf.Tensor:
            output, cell = tf.split(state, 2, 1)
            input_gate, forget_gate, candidate, output_gate = tf.split(projection + tf.matmul(output, kernel), 4, 1)
            cell = tf.sigmoid(forget_gate) * cell + tf.sigmoid(input_gate) * tf.tanh(candidate)
            return tf.concat([tf.sigmoid(output_gate) * tf.tanh(cell), cell], 1)

        if first is None:
            return apply_cell(state, projection)
        sequence_count, length = first.shape
        projections = tf.transpose(tf.reshape(projection, [sequence_count, length, -1]), [1, 0, 2])
        keep_masks = 1 - tf.cast(tf.transpose(first), tf.float32)[..., None]
        states = tf.scan(
            lambda state, step: apply_cell(state * step[1], step[0]), (projections, keep_masks), state[::length]
        )
        return tf.reshape(tf.transpose(states, [1, 0, 2]), [sequence_count * length, 2 * self.units])
