"""Distributions over the library's action vectors [batch, action_size]. Sampling takes one seed per row."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tf_agents_lite import noise

# Its exponential is exactly 0, yet 0 times it is not NaN, as it would be for -inf.
FORBIDDEN_LOGIT = -1e30
# atanh is infinite on the bounds, where recorded actions often lie.
_MAX_SQUASHED_ACTION = 1 - 1e-6

type Reduction = Literal["sum", "mean"]


class Distribution:
    """`log_prob` and `entropy` are sums over the action's dimensions, shape [batch]."""

    size: int

    def mode(self) -> tf.Tensor:
        raise NotImplementedError

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def log_prob(self, action: tf.Tensor) -> tf.Tensor | None:
        return None

    def log_prob_per_dimension(self, action: tf.Tensor) -> tf.Tensor | None:
        """Returns [batch, action_size]: a term for each continuous dimension, then for each discrete branch."""
        return None

    def entropy(self, continuous_reduction: Reduction = "sum") -> tf.Tensor | None:
        """Returns None if there is no closed form. Discrete branches are always summed."""
        return None

    def sample_with_log_prob(self, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        action = self.sample(seeds)
        return action, self.log_prob(action)

    def sample_uniformly(self, seeds: tf.Tensor) -> tf.Tensor:
        """Samples uniformly from the allowed actions."""
        return 2 * noise.uniform(seeds, self.size) - 1


class Gaussian(Distribution):
    def __init__(self, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self.mean, self.log_std, self.size = mean, log_std, mean.shape[-1]

    def mode(self) -> tf.Tensor:
        return self.mean

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        return self.mean + tf.exp(self.log_std) * self.sample_noise(seeds)

    def sample_noise(self, seeds: tf.Tensor) -> tf.Tensor:
        return noise.normal(seeds, self.size)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(Gaussian.log_prob_per_dimension(self, action), -1)

    def log_prob_per_dimension(self, action: tf.Tensor) -> tf.Tensor:
        return self._compute_log_densities((action - self.mean) * tf.exp(-self.log_std))

    def entropy(self, continuous_reduction: Reduction = "sum") -> tf.Tensor | None:
        reduce = tf.reduce_sum if continuous_reduction == "sum" else tf.reduce_mean
        return reduce(tfp.distributions.Normal(self.mean, tf.exp(self.log_std)).entropy(), -1)

    def _compute_log_densities(self, standard: tf.Tensor) -> tf.Tensor:
        """Takes the standardised sample, which stays precise when the mean is far above the standard deviation."""
        return tfp.distributions.Normal(0.0, 1.0).log_prob(standard) - self.log_std


class SquashedGaussian(Gaussian):
    """tanh of a Gaussian."""

    def mode(self) -> tf.Tensor:
        return tf.tanh(self.mean)

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        return tf.tanh(super().sample(seeds))

    def sample_with_log_prob(self, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        standard = self.sample_noise(seeds)
        unsquashed = self.mean + tf.exp(self.log_std) * standard
        log_density = tf.reduce_sum(self._compute_log_densities(standard), -1)
        return tf.tanh(unsquashed), log_density - tf.reduce_sum(_compute_tanh_log_jacobian(unsquashed), -1)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        unsquashed = _invert_tanh(action)
        return super().log_prob(unsquashed) - tf.reduce_sum(_compute_tanh_log_jacobian(unsquashed), -1)

    def log_prob_per_dimension(self, action: tf.Tensor) -> tf.Tensor:
        unsquashed = _invert_tanh(action)
        return super().log_prob_per_dimension(unsquashed) - _compute_tanh_log_jacobian(unsquashed)

    def entropy(self, continuous_reduction: Reduction = "sum") -> None:
        return None


def _invert_tanh(action: tf.Tensor) -> tf.Tensor:
    return tf.atanh(tf.clip_by_value(action, -_MAX_SQUASHED_ACTION, _MAX_SQUASHED_ACTION))


def _compute_tanh_log_jacobian(unsquashed: tf.Tensor) -> tf.Tensor:
    """log(1 - tanh(x)^2), in a stable form. `tfp.bijectors.Tanh` would keep every traced graph in its cache."""
    return 2.0 * (np.log(2.0) - unsquashed - tf.math.softplus(-2.0 * unsquashed))


class Deterministic(Distribution):
    """tanh of the network's output. Sampling explores: it perturbs a dimension before or after the tanh."""

    def __init__(self, unsquashed: tf.Tensor, noise_std: float, resample_probability: float) -> None:
        self.unsquashed, self.size = unsquashed, unsquashed.shape[-1]
        self._noise_std, self._resample_probability = noise_std, resample_probability

    def mode(self) -> tf.Tensor:
        return tf.tanh(self.unsquashed)

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        standard = noise.normal(seeds, self.size)
        is_resampled = noise.uniform(noise.fork(seeds, "resample"), self.size) < self._resample_probability
        noisy = tf.clip_by_value(self.mode() + self._noise_std * standard, -1.0, 1.0)
        return tf.where(is_resampled, tf.tanh(self.unsquashed + standard), noisy)


class Categorical(Distribution):
    """Independent branches, from logits and a mask that are both [batch, sum of branch sizes].

    `logits` becomes [batch, branches, largest branch size]. A branch whose mask allows is_empty ignores the mask.
    """

    def __init__(self, logits: tf.Tensor, branches: Sequence[int], mask: tf.Tensor | None = None) -> None:
        self.size, self._max_branch_size = len(branches), max(branches)
        exists = np.arange(self._max_branch_size) < np.array(branches)[:, None]

        def split_branches(flat: tf.Tensor) -> tf.Tensor:
            if not exists.all():
                flat = tf.gather(flat, np.cumsum(exists) - 1, axis=1)
            return tf.reshape(flat, [-1, *exists.shape])

        self._allowed = tf.constant(exists)
        if mask is not None:
            allowed = split_branches(tf.cast(mask, tf.float32)) * exists > 0
            is_empty = ~tf.reduce_any(allowed, -1, keepdims=True)
            self._allowed = allowed | (is_empty & exists)
        self.logits = split_branches(logits)
        if mask is not None or not exists.all():
            self.logits = tf.where(self._allowed, self.logits, FORBIDDEN_LOGIT)

    def mode(self) -> tf.Tensor:
        return self._find_argmax(self.logits)

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        return self._find_argmax(
            tf.nn.log_softmax(self.logits) - tf.math.log(-tf.math.log(self._sample_uniform_noise(seeds)))
        )

    def sample_uniformly(self, seeds: tf.Tensor) -> tf.Tensor:
        return self._find_argmax(tf.where(self._allowed, self._sample_uniform_noise(seeds), 0.0))

    def log_prob(self, action: tf.Tensor) -> tf.Tensor | None:
        return tf.reduce_sum(self._select_entries(tf.nn.log_softmax(self.logits), action), [1, 2])

    def log_prob_per_dimension(self, action: tf.Tensor) -> tf.Tensor | None:
        return tf.reduce_sum(self._select_entries(tf.nn.log_softmax(self.logits), action), 2)

    def entropy(self, continuous_reduction: Reduction = "sum") -> tf.Tensor | None:
        return tf.reduce_sum(tfp.distributions.Categorical(self.logits).entropy(), -1)

    def _select_entries(self, table: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Returns `table`, which is shaped like `logits`, with zeros except at each branch's index in `action`."""
        return tf.where(tf.equal(action[..., None], np.arange(self._max_branch_size, dtype=np.float32)), table, 0.0)

    def _sample_uniform_noise(self, seeds: tf.Tensor) -> tf.Tensor:
        return tf.reshape(
            noise.uniform(seeds, self.size * self._max_branch_size), [-1, self.size, self._max_branch_size]
        )

    @staticmethod
    def _find_argmax(scores: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.argmax(scores, -1, tf.int32), tf.float32)


class EpsilonGreedy(Categorical):
    """`logits` are Q-values. An action's Q-value is the sum over its branches."""

    def __init__(self, values: tf.Tensor, branches: Sequence[int], mask: tf.Tensor | None, epsilon: tf.Tensor) -> None:
        super().__init__(values, branches, mask)
        self._epsilon = epsilon

    def value(self, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._select_entries(self.logits, action), [1, 2])

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        explore = noise.uniform(noise.fork(seeds, "explore"), 1) < self._epsilon
        return tf.where(explore, self.sample_uniformly(seeds), self.mode())

    def log_prob(self, action: tf.Tensor) -> None:
        return None

    def log_prob_per_dimension(self, action: tf.Tensor) -> None:
        return None

    def entropy(self, continuous_reduction: Reduction = "sum") -> None:
        return None


class Hybrid(Distribution):
    """Continuous dimensions and discrete branches, independent of each other."""

    def __init__(self, continuous: Gaussian, discrete: Categorical) -> None:
        self.continuous, self.discrete, self.size = continuous, discrete, continuous.size + discrete.size

    def mode(self) -> tf.Tensor:
        return tf.concat([self.continuous.mode(), self.discrete.mode()], -1)

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        return tf.concat([self.continuous.sample(seeds), self.discrete.sample(noise.fork(seeds, "discrete"))], -1)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        continuous, discrete = tf.split(action, [self.continuous.size, self.discrete.size], -1)
        return self.continuous.log_prob(continuous) + self.discrete.log_prob(discrete)

    def log_prob_per_dimension(self, action: tf.Tensor) -> tf.Tensor:
        continuous, discrete = tf.split(action, [self.continuous.size, self.discrete.size], -1)
        terms = self.continuous.log_prob_per_dimension(continuous), self.discrete.log_prob_per_dimension(discrete)
        return tf.concat(terms, -1)

    def entropy(self, continuous_reduction: Reduction = "sum") -> tf.Tensor | None:
        continuous = self.continuous.entropy(continuous_reduction)
        return None if continuous is None else continuous + self.discrete.entropy()
