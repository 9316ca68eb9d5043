"""Adam as in its paper and in PyTorch. Keras's adds epsilon before bias correction, and is slow to trace."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.backend import precision
from tf_agents_lite.core.errors import UsageError

Metrics = dict[str, tf.Tensor]
Loss = tuple[tf.Tensor, Metrics]
_MAX_PACKED_SIZE = 4096  # Determines the layout of the moments, so it is part of the checkpoint format.


class Adam:
    """The Adam optimizer, with gradient clipping. `Agent.build_optimizer` creates one from the agent's settings.

    Args:
        weights: The variables to train.
        learning_rate: The initial step size.
        betas: The decay rates of the first and second moments.
        epsilon: Added to the denominator, after bias correction.
        max_gradient_norm: Gradients are clipped to this global norm; 0 disables clipping.

    Attributes:
        learning_rate: A `tf.Variable`. Assigning to it takes effect at the next update, with no retracing.
    """

    def __init__(
        self,
        weights: Iterable[keras.Variable],
        learning_rate: float,
        betas: tuple[float, float],
        epsilon: float,
        max_gradient_norm: float,
    ) -> None:
        self.weights = [weight.value if isinstance(weight, keras.Variable) else weight for weight in weights]
        self._betas, self._epsilon, self._max_gradient_norm = betas, epsilon, max_gradient_norm
        self.learning_rate = tf.Variable(learning_rate, dtype=tf.float32)
        self.iterations = tf.Variable(0, dtype=tf.int64)
        # Each variable adds to the cost of a call, so small weights share one pair of flat moments.
        self._sizes = [math.prod(weight.shape) for weight in self.weights]
        packed = [index for index, size in enumerate(self._sizes) if size <= _MAX_PACKED_SIZE]
        self._groups = [[index] for index, size in enumerate(self._sizes) if size > _MAX_PACKED_SIZE] + [packed] * bool(
            packed
        )
        totals = [sum(self._sizes[index] for index in group) for group in self._groups]
        self._first_moments, self._second_moments = (
            [tf.Variable(np.zeros(total, np.float32)) for total in totals] for _ in range(2)
        )
        self.variables = [self.learning_rate, self.iterations, *self._first_moments, *self._second_moments]

    def minimize(
        self,
        name: str,
        loss_function: Callable[[], Loss],
        rate_scale: Any = 1.0,
        only: Iterable[keras.Variable] | None = None,
    ) -> Metrics:
        """Takes one gradient step.

        Args:
            name: The loss's name among the metrics.
            loss_function: Returns `(loss, metrics)`.
            rate_scale: Multiplies the learning rate.
            only: If not None, all other weights get a gradient of zero.

        Returns:
            The metrics and the loss.

        Raises:
            UsageError: If `loss_function` does not return a pair.
        """
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.weights if only is None else [weight.value for weight in only])
            result = loss_function()
        if not (isinstance(result, tuple) and len(result) == 2):
            raise UsageError(f"{name} must return (loss, metrics), such as `return loss, {{}}`.")
        loss, metrics = result
        gradients = tape.gradient(loss, self.weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        precision.fuse_with_xla(self.apply_gradients)(
            [tf.convert_to_tensor(gradient) for gradient in gradients], rate_scale
        )
        return {name: loss, **metrics}

    def reset_moments(self) -> None:
        """Zeroes the moments and the step count."""
        for variable in self.iterations, *self._first_moments, *self._second_moments:
            variable.assign(tf.zeros_like(variable))

    def apply_gradients(self, gradients: list[tf.Tensor], rate_scale: Any = 1.0) -> None:
        gradients = [tf.concat([tf.reshape(gradients[index], [-1]) for index in group], 0) for group in self._groups]
        if self._max_gradient_norm:
            norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(gradient)) for gradient in gradients]))
            clip_factor = tf.minimum(1.0, self._max_gradient_norm / (norm + 1e-6))
            gradients = [gradient * clip_factor for gradient in gradients]
        beta_1, beta_2 = self._betas
        count = tf.cast(self.iterations.assign_add(1), tf.float32)
        correction_1, correction_2 = (-tf.math.expm1(count * math.log(max(beta, 1e-30))) for beta in self._betas)
        # Both corrections are folded into two scalars, which avoids a division of every weight.
        rate = self.learning_rate * rate_scale * tf.sqrt(correction_2) / correction_1
        epsilon = self._epsilon * tf.sqrt(correction_2)
        for group, gradient, first, second in zip(
            self._groups, gradients, self._first_moments, self._second_moments, strict=True
        ):
            mean = beta_1 * first + (1 - beta_1) * gradient
            square = beta_2 * second + (1 - beta_2) * tf.square(gradient)
            first.assign(mean, read_value=False)
            second.assign(square, read_value=False)
            steps = tf.split(rate * mean / (tf.sqrt(square) + epsilon), [self._sizes[index] for index in group])
            for weight, step in zip((self.weights[index] for index in group), steps, strict=True):
                weight.assign_sub(tf.reshape(step, weight.shape), read_value=False)


def apply_polyak_update(target: Iterable[keras.Variable], source: Iterable[keras.Variable], rate: float) -> None:
    """target += rate * (source - target) for trainable weights. Non-trainable ones are copied."""
    for old, new in zip(target, source, strict=True):
        is_averaged = rate < 1 and new.trainable
        old.value.assign(old.value + rate * (new.value - old.value) if is_averaged else new.value, read_value=False)
