"""Converts named observation tensors to network inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import MASK, STATE, Arrays, SpaceSpec
from tf_agents_lite.networks.encoders import EncoderLike, ImageDetection, ImageSpec, build_encoder, detect_images
from tf_agents_lite.networks.layers import LayerNorm
from tf_agents_lite.networks.normalizer import Normalizer


class Features(NamedTuple):
    """A batch of observations, preprocessed once for all of an agent's networks.

    `batch.observation` and `batch.next_observation` are Features. Pass them to `policy.distribution` and to critics.

    Attributes:
        vector: float32 [batch, width]: the normalised Box leaves that are not images, then the one-hot discrete
            leaves. With `observation_stack`, one such vector per step, newest first.
        raw: The newest vector before normalisation.
        images: One tensor per image leaf, in the environment's layout.
        mask: [batch, mask_size], 1 for each allowed action; None without action masks.
        state: [batch, state_size], the policy's state before this step; None if it has no state.
    """

    vector: tf.Tensor
    raw: tf.Tensor
    images: tuple[tf.Tensor, ...] = ()
    mask: tf.Tensor | None = None
    state: tf.Tensor | None = None


def map_tensors(function: Callable[..., tf.Tensor], *batches: Any) -> Any:
    """Applies `function` to each tensor of one or more Features, for example to slice or concatenate them."""
    return tf.nest.map_structure(lambda *tensors: None if tensors[0] is None else function(*tensors), *batches)


def has_images(space_spec: SpaceSpec, encoder: EncoderLike, image_detection: ImageDetection = "bounds") -> bool:
    return bool(detect_images(space_spec, encoder, image_detection))


def depends_on_image_detection(space_spec: SpaceSpec, encoder: EncoderLike) -> bool:
    """Whether the values of `image_detection` give different policies."""
    return any(not image_spec.has_pixel_bounds for image_spec in detect_images(space_spec, encoder, "shape"))


def check_encoder_is_used(space_spec: SpaceSpec, encoder: EncoderLike) -> None:
    """Raises a UsageError if `encoder` selects an image encoder and no observation leaf could be its input."""
    if encoder not in ("auto", "flatten") and not has_images(space_spec, encoder):
        raise UsageError(
            f"encoder={encoder!r:.80} applies only to images, and the observation space {space_spec.observation_space} "
            "has none: an image is a uint8 Box with 2 to 4 axes, or another Box with 3 or 4. Remove `encoder`. To "
            "change the network for vector observations, set hidden_sizes or override build_policy."
        )


class Preprocessor(keras.Layer):
    """Flattens, one-hot encodes, normalises and stacks. It has no trainable weights.

    For each earlier step, the stack's part of the policy's state holds the raw vector and a presence flag. So zeros
    start an episode, and stored states stay valid when the normaliser changes.
    """

    def __init__(
        self,
        space_spec: SpaceSpec,
        encoder: EncoderLike,
        normalize: bool,
        stack: int,
        image_detection: ImageDetection = "bounds",
    ) -> None:
        super().__init__()
        self.image_specs = detect_images(space_spec, encoder, image_detection, normalize)
        image_names = {image_spec.leaf.name for image_spec in self.image_specs}
        vector_leaves = [leaf for leaf in space_spec.observations if leaf.name not in image_names]
        self.continuous_leaves = [leaf for leaf in vector_leaves if leaf.is_box]
        self.discrete_leaves = [leaf for leaf in vector_leaves if not leaf.is_box]
        self.leaf_widths = [leaf.size for leaf in self.continuous_leaves]
        self.continuous_width = sum(self.leaf_widths)
        self.leaf_widths += [int(leaf.choices.sum()) for leaf in self.discrete_leaves]
        self.raw_width = sum(self.leaf_widths)
        if stack > 1 and not self.raw_width:
            raise UsageError(
                f"observation_stack={stack} stacks vector observations, and there are only images. "
                "Stack frames with gymnasium.wrappers.FrameStackObservation."
            )
        self.stack, self.normalizes = stack, normalize
        self.state_size = (stack - 1) * (self.raw_width + 1)
        self.normalizer = Normalizer(self.continuous_width) if normalize and self.continuous_leaves else None
        image_leaves = [image_spec.leaf for image_spec in self.image_specs if image_spec.is_standardized]
        self.image_normalizers = {leaf.name: Normalizer(leaf.size) for leaf in image_leaves}
        self.normalized_leaves = [*(self.continuous_leaves if normalize else ()), *image_leaves]
        self.built = True

    def compute_features(self, inputs: Mapping[str, tf.Tensor]) -> Features:
        raw, state = self.flatten(inputs), inputs.get(STATE)
        vectors = [self.normalize(raw)]
        if self.stack > 1:
            assert state is not None
            for slot in tf.split(state[:, : self.state_size], self.stack - 1, 1):
                vectors.append(self.normalize(slot[:, :-1]) * slot[:, -1:])
        images = tuple(self._normalize_image(inputs[spec.leaf.name], spec) for spec in self.image_specs)
        return Features(tf.concat(vectors, 1), raw, images, inputs.get(MASK), state)

    def flatten(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        parts = [tf.reshape(tf.cast(inputs[leaf.name], tf.float32), [-1, leaf.size]) for leaf in self.continuous_leaves]
        for leaf in self.discrete_leaves:
            # For each one-hot column, the element that it encodes and the value that sets it.
            element_indices = np.repeat(np.arange(leaf.size), leaf.choices)
            column_values = np.concatenate([*map(np.arange, leaf.start, leaf.start + leaf.choices, strict=True)])
            observed_values = tf.gather(tf.reshape(inputs[leaf.name], [-1, leaf.size]), element_indices, axis=1)
            parts.append(tf.cast(tf.equal(observed_values, column_values), tf.float32))
        return tf.concat(parts, 1) if parts else tf.zeros([tf.shape(inputs[self.image_specs[0].leaf.name])[0], 0])

    def normalize(self, raw: tf.Tensor) -> tf.Tensor:
        if not self.discrete_leaves:
            return raw if self.normalizer is None else self.normalizer(raw)
        continuous, one_hot = raw[:, : self.continuous_width], raw[:, self.continuous_width :]
        if self.normalizes:  # One-hot columns get a mean square of 1 too, or a wide leaf would have little influence.
            choices = np.concatenate([leaf.choices for leaf in self.discrete_leaves])
            one_hot *= np.repeat(choices**0.5, choices)
        if not self.continuous_leaves:  # TFLite infers the wrong batch size for an empty slice.
            return one_hot
        return tf.concat([continuous if self.normalizer is None else self.normalizer(continuous), one_hot], 1)

    def _normalize_image(self, image: tf.Tensor, image_spec: ImageSpec) -> tf.Tensor:
        if not image_spec.is_standardized:
            return image
        leaf = image_spec.leaf
        return tf.reshape(self.image_normalizers[leaf.name](tf.reshape(image, [-1, leaf.size])), [-1, *leaf.shape])

    def compute_next_state(self, features: Features) -> tf.Tensor:
        """Returns the stack's part of the state after these observations."""
        assert features.state is not None
        slots = tf.concat([features.raw, tf.ones_like(features.raw[:, :1]), features.state], 1)
        return slots[:, : self.state_size]

    def concatenate_continuous(self, inputs: Arrays) -> np.ndarray:
        """Returns the columns that `normalizer` covers, from a NumPy batch."""
        return np.concatenate([inputs[leaf.name].reshape(-1, leaf.size) for leaf in self.continuous_leaves], 1)

    def update(self, inputs: Arrays, frozen: bool = False, robust: bool = False) -> None:
        """Applies `Normalizer.update` to a batch that holds at least `normalized_leaves`."""
        if self.normalizer is not None:
            self.normalizer.update(self.concatenate_continuous(inputs), frozen, robust)
        for name, normalizer in self.image_normalizers.items():
            normalizer.update(inputs[name].reshape(-1, *normalizer.mean.shape), frozen, robust)


class FeatureExtractor(keras.Model):
    """One network's trainable view of Features: layer-normalised segments, and an encoder per image."""

    def __init__(self, preprocessor: Preprocessor, encoder: EncoderLike, segments: Sequence[int] | str) -> None:
        super().__init__(autocast=False)
        widths = list(preprocessor.leaf_widths if isinstance(segments, str) else segments)
        if widths and sum(widths) != preprocessor.raw_width:
            raise UsageError(
                f"layer_norm_segments={widths} add up to {sum(widths)}, but the vector observation is "
                f"{preprocessor.raw_width} wide. Pass widths that sum to {preprocessor.raw_width}."
            )
        if 1 in widths:
            raise UsageError(f"Layer-normalising a segment of width 1 erases it. Change layer_norm_segments={widths}.")
        self.segment_widths = tuple(widths * preprocessor.stack)
        self.norms = [LayerNorm(width) for width in self.segment_widths]
        self.encoders = [build_encoder(image_spec, encoder) for image_spec in preprocessor.image_specs]
        self.width = preprocessor.raw_width * preprocessor.stack + sum(encoder.width for encoder in self.encoders)
        self.built = True

    def call(self, features: Features) -> tf.Tensor:
        parts = [features.vector] if features.vector.shape[1] else []
        if self.norms:
            segments = tf.split(features.vector, list(self.segment_widths), 1)
            parts = [norm(segment) for norm, segment in zip(self.norms, segments, strict=True)]
        parts += [encoder(image) for encoder, image in zip(self.encoders, features.images, strict=True)]
        return tf.concat(parts, 1)
