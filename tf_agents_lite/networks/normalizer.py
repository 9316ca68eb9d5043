"""Running standardisation."""

import keras
import numpy as np
import tensorflow as tf

CLIP = 5.0
_EPSILON = 1e-8
# The standardised size of a formerly constant feature's largest deviation. A uniform one gets a variance near 1.
_MAX_STANDARDIZED_DEVIATION = 2.0
# Robust statistics clip a value that is this many standard deviations from the running mean, and is also...
_OUTLIER_DEVIATIONS = 20.0
# ...this many times the range of the batch's central 98% outside that range.
_OUTLIER_MARGIN = 5.0
# Relative to a feature's mean, a smaller variation is float32 rounding.
_RESOLUTION = 2.0**-22


class Normalizer(keras.Layer):
    """Keeps exact statistics in float64, and applies them in float32. Calling it never changes them."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def add_statistic(name: str, shape: tuple[int, ...], initializer: str, dtype: str) -> keras.Variable:
            return self.add_weight(shape, initializer, dtype=dtype, trainable=False, autocast=False, name=name)

        self.count = add_statistic("count", (), "zeros", "int64")
        self.mean = add_statistic("mean", (width,), "zeros", "float64")
        self.variance = add_statistic("variance", (width,), "ones", "float64")
        # The mean, its float32 rounding error, and the inverse standard deviation.
        self.transform = add_statistic("transform", (3, width), "zeros", "float32")
        self._assign_statistics(np.zeros(width), np.ones(width))
        self.built = True

    def update(self, batch: np.ndarray, frozen: bool = False, robust: bool = False) -> None:
        """Merges `batch` [batch, width] into the statistics (Chan, Golub and LeVeque, 1979).

        If `frozen`, as after a warm start, only the scales of features with zero variance change.
        If `robust`, outliers are clipped first, the result is independent of each feature's scale, and a feature that
        has never varied is mapped to 0 whatever its value.
        """
        if not batch.size:
            return
        batch = self._clip_outliers(batch.astype(np.float64)) if robust else batch
        if frozen:
            self._rescale_constant_features(batch)
            return
        batch = batch.astype(np.float64)
        count, mean, variance = int(self.count.numpy()), self.mean.numpy(), self.variance.numpy()
        weight, shift = len(batch) / (count + len(batch)), batch.mean(0) - mean
        self.count.assign(count + len(batch))
        variance = (1 - weight) * (variance + weight * shift**2) + weight * batch.var(0)
        self._assign_statistics(mean + weight * shift, variance, robust)

    def find_constant_features(self) -> np.ndarray:
        """Returns the indices of the features that have never varied, in frozen updates either."""
        has_initial_scale = np.isin(self.transform.numpy()[2], np.array([0, _EPSILON**-0.5], np.float32))
        return np.flatnonzero((self.variance.numpy() == 0) & has_initial_scale)

    def _clip_outliers(self, batch: np.ndarray) -> np.ndarray:
        rank = max(1, len(batch) // 100) if len(batch) >= 8 else 0
        low, high = np.sort(batch, 0)[[rank, -1 - rank]]
        low, high = low - _OUTLIER_MARGIN * (high - low), high + _OUTLIER_MARGIN * (high - low)
        has_varied = low < high
        if self.count.numpy():
            mean, distance = self.mean.numpy(), _OUTLIER_DEVIATIONS * np.sqrt(self.variance.numpy())
            low, high, has_varied = (
                np.minimum(low, mean - distance),
                np.maximum(high, mean + distance),
                has_varied | (distance > 0),
            )
        # The first change of a constant feature may be a rare event, and nothing indicates that it is an outlier.
        return np.where(has_varied, np.minimum(np.maximum(batch, low), high), batch)

    def _rescale_constant_features(self, batch: np.ndarray) -> None:
        """Scales each by its largest deviation so far, which needs no further state and never saturates.

        The variance stays 0, which marks the feature. So does the centre, unless the first new values are far from
        it, as when a sensor that was off starts to read.
        """
        if not (indices := np.flatnonzero(self.variance.numpy() == 0)).size:
            return
        transform, values = self.transform.numpy(), batch[:, indices].astype(np.float64)
        centre, scale = transform[0, indices].astype(np.float64), transform[2, indices]
        is_unscaled, low, high = np.isin(indices, self.find_constant_features()), values.min(0), values.max(0)
        is_far = np.maximum(low - centre, centre - high) > high - low
        is_moved = is_unscaled & is_far & ((low < high) | (centre == self.mean.numpy()[indices]))
        centre = np.where(is_moved, np.float32((low + high) / 2), centre)
        deviations = np.abs(values - centre).max(0)
        new_scale = np.minimum(
            _MAX_STANDARDIZED_DEVIATION / np.maximum(deviations, 1e-30), np.where(is_unscaled, np.inf, scale)
        )
        transform[0, indices], transform[2, indices] = centre, np.where(deviations > 0, new_scale, scale)
        self.transform.value.assign(transform)

    def _assign_statistics(self, mean: np.ndarray, variance: np.ndarray, robust: bool = False) -> None:
        rounded, scale = mean.astype(np.float32), (variance + _EPSILON) ** -0.5
        if robust:
            scale = (variance > 0) * (variance + (_RESOLUTION * mean) ** 2 + 1e-60) ** -0.5
        self.mean.value.assign(mean)
        self.variance.value.assign(variance)
        self.transform.value.assign(np.array([rounded, mean - rounded, scale], np.float32))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self.standardize(values), -CLIP, CLIP)

    def standardize(self, values: tf.Tensor) -> tf.Tensor:
        mean, rounding_error, scale = tf.unstack(tf.convert_to_tensor(self.transform))
        # Scaling each term keeps a graph optimiser from adding the two parts of the mean together again.
        return (values - mean) * scale - rounding_error * scale

    def destandardize(self, standardized: tf.Tensor) -> tf.Tensor:
        mean, _, scale = tf.unstack(tf.convert_to_tensor(self.transform))
        return standardized / tf.where(scale > 0, scale, np.inf) + mean
