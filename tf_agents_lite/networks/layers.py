"""Dense and normalisation layers, and the multilayer perceptron."""

import itertools
from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.backend import precision
from tf_agents_lite.networks.initializers import build_orthogonal_initializer


class Dense(keras.layers.Dense):
    """A linear layer that obeys the `precision` setting, with an orthogonal kernel and a zero bias."""

    def __init__(self, input_size: int, units: int, gain: float = 1.0) -> None:
        super().__init__(units, kernel_initializer=build_orthogonal_initializer(gain), autocast=False)
        self.build((None, input_size))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return precision.matmul(inputs, tf.convert_to_tensor(self.kernel)) + self.bias


class Affine(keras.Layer):
    """The learned scale and shift of a normalisation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = self.add_weight((width,), "ones", name="scale")
        self.shift = self.add_weight((width,), "zeros", name="shift")
        self.built = True


class LayerNorm(Affine):
    """Keras's own layer uses a fused operation that TFLite lacks and XLA expands poorly."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        centred = inputs - tf.reduce_mean(inputs, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return centred * tf.math.rsqrt(variance + 1e-5) * self.scale + self.shift


class BatchRenorm(Affine):
    """Batch renormalisation (Ioffe, 2017), which is plain batch normalisation for its first `warmup` calls."""

    MOMENTUM = 0.99
    EPSILON = 1e-3

    def __init__(self, width: int, warmup: int) -> None:
        super().__init__(width)
        self.warmup = warmup
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.variance = self.add_weight((width,), "ones", trainable=False, name="variance")
        self.calls = self.add_weight((), "zeros", dtype="int64", trainable=False, name="calls")

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        running_inverse_std = tf.math.rsqrt(self.variance + self.EPSILON)
        if not training:
            return (inputs - self.mean) * (running_inverse_std * self.scale) + self.shift
        mean = tf.reduce_mean(inputs, 0)
        variance = tf.reduce_mean(tf.square(inputs - tf.stop_gradient(mean)), 0)
        batch_inverse_std = tf.math.rsqrt(variance + self.EPSILON)
        is_warm = self.calls >= self.warmup
        ratio = tf.where(is_warm, tf.clip_by_value(running_inverse_std / batch_inverse_std, 1 / 3, 3.0), 1.0)
        offset = tf.where(is_warm, tf.clip_by_value((mean - self.mean) * running_inverse_std, -5.0, 5.0), 0.0)
        self.mean.assign_add((1 - self.MOMENTUM) * (mean - self.mean))
        self.variance.assign_add((1 - self.MOMENTUM) * (variance - self.variance))
        self.calls.assign_add(1)
        gain = batch_inverse_std * tf.stop_gradient(ratio) * self.scale
        return (inputs - mean) * gain + (tf.stop_gradient(offset) * self.scale + self.shift)


class MLP(keras.Model):
    """Hidden layers, and a linear output layer if `output_size` is set. `width` is the width of the output.

    Layer normalisation comes before each activation. Batch normalisation comes before each linear layer, as in CrossQ.
    """

    def __init__(
        self,
        input_size: int,
        hidden_sizes: Sequence[int],
        output_size: int | None = None,
        activation: str = "relu",
        normalization: str = "none",
        gain: float = 1.0,
        renorm_warmup: int = 0,
    ) -> None:
        super().__init__()
        widths = [input_size, *hidden_sizes]
        self.activation = getattr(tf.nn, activation)
        self.hidden = [Dense(fan_in, fan_out, gain) for fan_in, fan_out in itertools.pairwise(widths)]
        self.layer_norms = [LayerNorm(width) for width in hidden_sizes if normalization == "layer"]
        self.batch_norms = [BatchRenorm(width, renorm_warmup) for width in widths if normalization == "batch"]
        self.last = Dense(widths[-1], output_size) if output_size else None
        self.width = output_size or widths[-1]
        self.built = True

    def call(
        self, values: tf.Tensor, training: bool = False, dropout: float = 0.0, seeds: tf.Tensor | None = None
    ) -> tf.Tensor:
        if self.batch_norms:
            values = self.batch_norms[0](values, training=training)
        for index, layer in enumerate(self.hidden):
            values = layer(values)
            values = self.activation(self.layer_norms[index](values) if self.layer_norms else values)
            if self.batch_norms:
                values = self.batch_norms[index + 1](values, training=training)
            if dropout:
                keep_mask = noise.uniform(noise.fork(seeds, f"dropout {index}"), layer.units) >= dropout
                values = tf.where(keep_mask, values / (1 - dropout), 0.0)
        return values if self.last is None else self.last(values)
