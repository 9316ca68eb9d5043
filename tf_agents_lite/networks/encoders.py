"""Detects image observations, and encodes them as feature vectors."""

import math
from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.backend import precision
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.imports import import_user_object
from tf_agents_lite.core.spaces import UNBOUNDED, Leaf, SpaceSpec
from tf_agents_lite.networks.initializers import build_orthogonal_initializer, seed_user_layers
from tf_agents_lite.networks.layers import Dense

# A name, `module:function`, a Keras model, or a function from (height, width, channels) to one.
type EncoderLike = str | keras.Model | Callable[[tuple[int, int, int]], keras.Model]
# `bounds`: a Box holds pixels only if its bounds lie within PIXEL_RANGE. `shape`, the rule of older runs: any Box does.
ImageDetection = Literal["bounds", "shape"]

PIXEL_RANGE = (-1, 255)
MINIMUM_SIDES = {"simple": 20, "nature_cnn": 36, "resnet": 15}
RELU_GAIN = math.sqrt(2)


class ImageSpec:
    """An observation leaf that is an image: HW, HWC or CHW, or a stack of HWC or CHW frames.

    Args:
        leaf: A Box.
        standardize: Whether the preprocessor standardises the elements if the bounds are not those of pixels.
    """

    def __init__(self, leaf: Leaf, standardize: bool = False) -> None:
        self.leaf = leaf
        stacked = len(leaf.shape) == 4
        frame = (*leaf.shape, 1) if len(leaf.shape) == 2 else leaf.shape[-3:]
        channels_first = frame[0] < frame[2]
        self._stacked_shape = (leaf.shape[0] if stacked else 1, *frame)
        self._order = [0, 3, 4, 1, 2] if channels_first else [0, 2, 3, 1, 4]
        height, width = frame[1:] if channels_first else frame[:2]
        self.shape = (height, width, leaf.size // (height * width))
        high = float(np.max(leaf.space.high))
        self.scale = 1 / high if 0 < high < UNBOUNDED else 1.0
        self.has_pixel_bounds = bool(np.min(leaf.space.low) >= PIXEL_RANGE[0]) and high <= PIXEL_RANGE[1]
        self.is_standardized = standardize and not self.has_pixel_bounds

    def convert_to_pixels(self, observation: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """Returns [batch, height, width, channels], with the space's upper bound at 1 unless it is standardised."""
        channels_last = tf.transpose(tf.reshape(observation, [-1, *self._stacked_shape]), self._order)
        pixels = tf.cast(tf.reshape(channels_last, [-1, *self.shape]), dtype)
        return pixels if self.is_standardized else pixels * self.scale


def detect_images(
    space_spec: SpaceSpec, encoder: EncoderLike, image_detection: ImageDetection, normalize: bool = False
) -> list[ImageSpec]:
    """Returns the leaves that get an encoder. The others are flattened, as a float matrix always is.

    `auto` also flattens a grid that is too small for any of its encoders, and one that does not hold pixels.
    """
    if encoder == "flatten":
        return []
    image_specs = [
        ImageSpec(leaf, normalize and image_detection == "bounds")
        for leaf in space_spec.observations
        if leaf.is_box and len(leaf.shape) in ((2, 3, 4) if leaf.dtype == np.uint8 else (3, 4))
    ]
    if encoder != "auto":
        return image_specs
    return [
        spec
        for spec in image_specs
        if min(spec.shape[:2]) >= MINIMUM_SIDES["simple"] and (spec.has_pixel_bounds or image_detection == "shape")
    ]


class Convolution(keras.Layer):
    """Computes in the dtype of its input."""

    def __init__(self, channels: int, filters: int, kernel_size: int, stride: int = 1, padding: str = "VALID") -> None:
        super().__init__(autocast=False)
        self.stride, self.padding = stride, padding
        kernel_shape = (kernel_size, kernel_size, channels, filters)
        self.kernel = self.add_weight(kernel_shape, build_orthogonal_initializer(RELU_GAIN), name="kernel")
        self.bias = self.add_weight((filters,), "zeros", name="bias")
        self.built = True

    def call(self, images: tf.Tensor) -> tf.Tensor:
        result = tf.nn.conv2d(images, tf.cast(self.kernel, images.dtype), self.stride, self.padding)
        return tf.nn.bias_add(result, tf.cast(self.bias, images.dtype))


class Encoder(keras.Model):
    """Takes an image in the environment's layout, and returns [batch, width]."""

    width: int

    def __init__(self, image_spec: ImageSpec) -> None:
        super().__init__(autocast=False)
        self.image_spec = image_spec
        self.built = True

    def _convert_to_pixels(self, observation: tf.Tensor) -> tf.Tensor:
        convert = precision.fuse_with_xla(self.image_spec.convert_to_pixels)
        return convert(observation, precision.get_convolution_dtype())


class StridedEncoder(Encoder):
    """Unpadded convolutions, each (filters, kernel size, stride), then one dense layer."""

    def __init__(self, image_spec: ImageSpec, stages: list[tuple[int, int, int]], units: int) -> None:
        super().__init__(image_spec)
        height, width, channels = image_spec.shape
        self.convolutions = []
        for filters, size, stride in stages:
            self.convolutions.append(Convolution(channels, filters, size, stride))
            height, width, channels = (height - size) // stride + 1, (width - size) // stride + 1, filters
        self.dense, self.width = Dense(height * width * channels, units, RELU_GAIN), units

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        images = self._convert_to_pixels(observation)
        for convolution in self.convolutions:
            images = tf.nn.relu(convolution(images))
        return tf.nn.relu(self.dense(_flatten(images)))


class ResidualEncoder(Encoder):
    """IMPALA's stages: a convolution, a max-pool and two residual blocks."""

    def __init__(self, image_spec: ImageSpec) -> None:
        super().__init__(image_spec)
        height, width, channels = image_spec.shape
        self.stages = []
        for filters in 16, 32, 32:
            residual = [Convolution(filters, filters, 3, padding="SAME") for _ in range(4)]
            for last in residual[1::2]:  # Blocks start near the identity, or six of them would amplify the features.
                last.kernel.assign(0.1 * last.kernel)
            self.stages.append([Convolution(channels, filters, 3), *residual])
            height, width, channels = (height - 1) // 2, (width - 1) // 2, filters
        self.dense, self.width = Dense(height * width * channels, 256), 256

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        images = self._convert_to_pixels(observation)
        for entry, *residual in self.stages:
            images = tf.nn.max_pool2d(entry(images), 3, 2, "SAME")
            for first, second in zip(residual[::2], residual[1::2], strict=True):
                images += second(tf.nn.relu(first(tf.nn.relu(images))))
        return tf.nn.relu(self.dense(_flatten(tf.nn.relu(images))))


class UserEncoder(Encoder):
    """Passes float32 channels-last pixels to a copy of the user's model, which always runs in inference mode."""

    def __init__(self, image_spec: ImageSpec, encoder: Any) -> None:
        super().__init__(image_spec)
        if isinstance(encoder, keras.Model):  # Each image of each network trains its own weights.
            self.model = keras.models.clone_model(encoder)
        else:
            self.model = (import_user_object(encoder) if isinstance(encoder, str) else encoder)(image_spec.shape)
        if not isinstance(self.model, keras.Layer):
            raise UsageError(f"The encoder function must return a Keras model, not {self.model!r:.80}.")
        leaf = image_spec.leaf
        try:
            self.width = self.call(tf.zeros((1, *leaf.shape), leaf.dtype)).shape[1]
        except ValueError as error:
            raise UsageError(f"The encoder cannot take {leaf.name} as {image_spec.shape} pixels: {error}") from error
        if dtypes := {weight.dtype for weight in self.model.trainable_weights} - {"float32"}:
            raise UsageError(
                f"The encoder has {', '.join(sorted(dtypes))} weights, from Keras's floatx or dtype policy, and "
                "training requires float32. Build its layers with dtype='float32', or pass a function that builds it."
            )
        if isinstance(encoder, keras.Model) and encoder.built:
            self.model.set_weights(encoder.get_weights())

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        outputs = self.model(self.image_spec.convert_to_pixels(observation), training=False)
        return _flatten(tf.cast(outputs, tf.float32))  # A mixed-precision model returns 16-bit floats.


def _flatten(images: tf.Tensor) -> tf.Tensor:
    return tf.reshape(images, [-1, math.prod(images.shape[1:])])


def build_encoder(image_spec: ImageSpec, encoder: EncoderLike) -> Encoder:
    height, width, _ = image_spec.shape
    side = min(height, width)
    if encoder == "auto":
        encoder = "nature_cnn" if side >= 64 else "simple"
    if not (isinstance(encoder, str) and encoder in MINIMUM_SIDES):
        with seed_user_layers():
            return UserEncoder(image_spec, encoder)
    if side < MINIMUM_SIDES[encoder]:
        raise UsageError(
            f"{image_spec.leaf.name} is {height}x{width}, but encoder={encoder!r} needs at least "
            f"{MINIMUM_SIDES[encoder]} pixels a side. Use larger images, or encoder=auto."
        )
    if encoder == "resnet":
        return ResidualEncoder(image_spec)
    if encoder == "simple":
        return StridedEncoder(image_spec, [(16, 8, 4), (32, 4, 2)], 256)
    return StridedEncoder(image_spec, [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512)
