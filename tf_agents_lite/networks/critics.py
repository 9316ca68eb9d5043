"""Value networks, and ensembles whose members stay separate: on a CPU that is twice as fast as stacking them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.networks.layers import MLP
from tf_agents_lite.networks.preprocessing import FeatureExtractor, Features, map_tensors


class Critic(keras.Model):
    """Q(observation, action), or V(observation) when `action_size` is 0. Returns [batch]."""

    def __init__(
        self, feature_extractor: FeatureExtractor, action_size: int, hidden_sizes: Sequence[int], **mlp_options: Any
    ) -> None:
        super().__init__(autocast=False)
        self.feature_extractor = feature_extractor
        self.body = MLP(feature_extractor.width + action_size, hidden_sizes, 1, **mlp_options)
        self.built = True

    @classmethod
    def from_settings(cls, feature_extractor: FeatureExtractor, action_size: int, settings: Any) -> Critic:
        """Creates a Q-network from an actor-critic's settings."""
        sizes = settings.hidden_sizes if settings.critic_hidden_sizes is None else settings.critic_hidden_sizes
        options = {"activation": settings.activation, "normalization": settings.critic_normalization}
        return cls(
            feature_extractor,
            action_size,
            sizes,
            renorm_warmup=getattr(settings, "renorm_warmup_updates", 0),
            **options,
        )

    def call(self, features: Features, action: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        inputs = self.feature_extractor(features)
        return self.body(inputs if action is None else tf.concat([inputs, action], 1), training=training)[:, 0]


class Ensemble(keras.Model):
    """Networks of the same shape. Calling it stacks their outputs: [members, batch, ...]."""

    def __init__(self, members: Sequence[keras.Model]) -> None:
        super().__init__(autocast=False)
        self.members = list(members)
        self.built = True

    def call(self, *inputs: Any, training: bool = False) -> tf.Tensor:
        return tf.stack([member(*inputs, training=training) for member in self.members])

    def sample_members(self, count: int, seed: tf.Tensor) -> list[Callable[..., tf.Tensor]]:
        """Returns `count` distinct members, sampled with a scalar seed, or all if `count` is 0. Only those run."""
        if not 0 < count < len(self.members):
            return list(self.members)

        def call_member(index: tf.Tensor, *inputs: Any) -> tf.Tensor:
            return tf.switch_case(index, [functools.partial(member, *inputs) for member in self.members])

        indices = tf.math.top_k(noise.uniform(seed, len(self.members)), count).indices
        return [functools.partial(call_member, index) for index in tf.unstack(indices)]


def apply_members_to_slices(members: Sequence[Callable[..., tf.Tensor]], *inputs: Any) -> tf.Tensor:
    """Applies each member to one slice of the batch. Its order is random, so this is a random assignment."""
    boundaries = np.linspace(0, tf.nest.flatten(inputs)[0].shape[0], len(members) + 1).astype(int)
    outputs = []
    for member, start, stop in zip(members, boundaries, boundaries[1:], strict=False):
        outputs.append(member(*map_tensors(operator.itemgetter(slice(start, stop)), inputs)))
    return tf.concat(outputs, 0)
