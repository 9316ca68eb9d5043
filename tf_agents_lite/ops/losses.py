"""The agents' losses, as pure functions. Tensors have shape [batch] unless a docstring gives another."""

from typing import Any

import tensorflow as tf


def compute_td_target(reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
    """y = reward + discount * V(s'), with no gradient. `discount` is 0 after a termination."""
    return tf.stop_gradient(reward + discount * next_value)


def compute_critic_loss(q_values: tf.Tensor, targets: tf.Tensor, scale: float = 1.0) -> tf.Tensor:
    """The sum over critics of mean(scale * (Q - y)^2), for `q_values` [critics, batch]."""
    return tf.reduce_sum(tf.reduce_mean(scale * tf.square(q_values - targets), 1))


def compute_q_loss(q_values: tf.Tensor, targets: tf.Tensor, use_huber: bool) -> tf.Tensor:
    """mean(e^2 / 2) for e = |Q - y|. Huber's loss has e - 1/2 instead where e >= 1."""
    errors = tf.abs(q_values - targets)
    half_squares = 0.5 * tf.square(errors)
    return tf.reduce_mean(tf.where(errors < 1, half_squares, errors - 0.5) if use_huber else half_squares)


def compute_soft_actor_loss(log_prob: tf.Tensor, q_values: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """mean(alpha * log pi(a|s) - min_i Q_i(s, a)), for `q_values` [critics, batch]."""
    return tf.reduce_mean(temperature * log_prob - tf.reduce_min(q_values, 0))


def compute_temperature_loss(temperature: tf.Tensor, entropy: tf.Tensor, target_entropy: float) -> tf.Tensor:
    """alpha * (entropy - target_entropy), for scalars."""
    return temperature * (entropy - target_entropy)


def compute_clipped_surrogate(ratio: tf.Tensor, advantage: tf.Tensor, clip_range: Any) -> tf.Tensor:
    """min(r * A, clip(r, 1 - epsilon, 1 + epsilon) * A), which PPO maximises."""
    return tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range) * advantage)


def compute_clipped_value_loss(
    values: tf.Tensor, old_values: tf.Tensor, targets: tf.Tensor, clip_range: Any
) -> tf.Tensor:
    """max((V - y)^2, (V_old + clip(V - V_old, -epsilon, epsilon) - y)^2)."""
    clipped_values = old_values + tf.clip_by_value(values - old_values, -clip_range, clip_range)
    return tf.maximum(tf.square(values - targets), tf.square(clipped_values - targets))
