"""Targets and advantages, as pure functions of arrays."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_agents_lite.core.errors import UsageError, format_suggestion

METHODS = ("mve", "mean", "lambda", "steve", "steve_cov")


def compute_generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    continues: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE: A[t] = r[t] + discount * V'[t] - V[t] + discount * gae_lambda * continues[t] * A[t+1].

    All arrays are [time, environments]. `next_values` is 0 after a termination, and `continues` says whether
    step t+1 belongs to the same episode as step t.
    """
    td_errors, decays = rewards + discount * next_values - values, discount * gae_lambda * continues
    return compute_discounted_sums(td_errors[::-1], decays[::-1], np.zeros(td_errors.shape[1]))[::-1]


def compute_discounted_sums(terms: np.ndarray, decays: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """S[t] = terms[t] + decays[t] * S[t-1] along the first axis, from S[-1] = `initial`.

    A parallel prefix scan: each pass doubles the summed span, so there are log(time) NumPy calls.
    """
    sums, decays = terms.astype(np.float64), decays.astype(np.float64)
    sums[0] += decays[0] * initial
    span = 1
    while span < len(sums):
        sums[span:] += decays[span:] * sums[:-span]
        decays[span:] = decays[span:] * decays[:-span]
        span *= 2
    return sums


class Expansion(NamedTuple):
    """Targets [B, starts], and for start 0 the weight of each rollout length [B, H+1]."""

    targets: tf.Tensor
    weights: tf.Tensor


def value_expansion(
    rewards: tf.Tensor | ArrayLike,
    dones: tf.Tensor | ArrayLike,
    values: tf.Tensor | ArrayLike,
    discount: float = 0.99,
    method: str = "steve",
    td_lambda: float = 0.75,
) -> tf.Tensor:
    """Computes critic targets from a model ensemble's rollouts (Feinberg et al., 2018; Buckman et al., 2018).

    Step 0 is a real transition, and steps 1..H are predicted.

    The candidate target from step i to step j, for each combination of members, is

        sum over k = i..j of discount^(k-i) * alive(i, k) * reward[k] + discount^(j-i+1) * alive(i, j+1) * value[j]

    where alive(i, k) is the product of 1 - done[m] over m = i..k-1.

    Args:
        rewards: [B, H+1, T, R], for T transition and R reward members.
        dones: [B, H+1, T], the probability that each step ends the episode.
        values: [B, H+1, T, Q], of the state after each step, for Q critics.
        discount: The discount factor, from 0 to 1.
        method: `mve` takes the longest candidate, `mean` their average, `lambda` TD(lambda)'s mixture,
            `steve` weights them by inverse variance, and `steve_cov` by inverse covariance.
        td_lambda: The decay of `lambda`'s weights, from 0 to 1.

    Returns:
        float32 [B, H+1]: the target for each start step.

    Raises:
        UsageError: If `method` is unknown, the shapes do not match, or `discount` or `td_lambda` is out of range.

    Example:
        `value_expansion(np.ones((1, 3, 2, 2)), np.zeros((1, 3, 2)), np.full((1, 3, 2, 2), 10), 0.9)` is 10 everywhere.
    """
    rewards, dones, values = (tf.cast(tensor, tf.float32) for tensor in (rewards, dones, values))
    if method not in METHODS:
        raise UsageError(
            f"Unknown method={method!r}.{format_suggestion(method, METHODS)} Choose from {', '.join(METHODS)}."
        )
    expected_shape = dones.shape.concatenate([None])
    if dones.shape.rank != 3 or not all(
        expected_shape.is_compatible_with(tensor.shape) for tensor in (rewards, values)
    ):
        raise UsageError(
            f"Expected rewards [B, H+1, T, R], dones [B, H+1, T] and values [B, H+1, T, Q], "
            f"not {rewards.shape}, {dones.shape} and {values.shape}."
        )
    if not (0 <= discount <= 1 and 0 <= td_lambda <= 1):
        raise UsageError(f"discount={discount} and td_lambda={td_lambda} must both lie between 0 and 1.")
    batch_last = tf.transpose(rewards, [1, 2, 3, 0]), tf.transpose(dones, [1, 2, 0]), tf.transpose(values, [1, 2, 3, 0])
    return compute_expansion(*batch_last, discount, method, td_lambda, starts=dones.shape[1]).targets


def compute_expansion(
    rewards: tf.Tensor,
    dones: tf.Tensor,
    values: tf.Tensor,
    discount: float,
    method: str,
    td_lambda: float,
    starts: int,
    pessimistic: bool = False,
) -> Expansion:
    """`value_expansion` for the first `starts` start steps, on tensors whose batch axis is last, where it vectorises.

    If `pessimistic`, a candidate's mean uses the minimum over critics, and its variance still uses all of them.
    """
    steps = list(zip(tf.unstack(rewards), tf.unstack(dones), tf.unstack(values), strict=True))
    targets, weights = [], []
    for start in range(starts):
        reward_sum, continuation = 0.0, 1.0
        reward_parts, value_parts = [], []
        for reward, done, value in steps[start:]:
            reward_sum = reward_sum + continuation * reward
            continuation = continuation * discount * (1 - done[:, None])
            reward_parts.append(reward_sum)
            value_parts.append(continuation * value)
        reward_part, value_part = tf.stack(reward_parts), tf.stack(value_parts)
        reduce_critics = tf.reduce_min if pessimistic else tf.reduce_mean
        means = tf.reduce_mean(tf.reduce_mean(reward_part, 2) + reduce_critics(value_part, 2), 1)
        weights.append(tf.ones_like(means) * _compute_candidate_weights(reward_part, value_part, method, td_lambda))
        targets.append(tf.reduce_sum(weights[-1] * means, 0))
    return Expansion(tf.stack(targets, 1), tf.transpose(weights[0]))


def _compute_candidate_weights(
    reward_part: tf.Tensor, value_part: tf.Tensor, method: str, td_lambda: float
) -> tf.Tensor:
    """From the two parts of each candidate, [lengths, T, R or Q, B], to weights [lengths, B or 1] that sum to 1."""
    lengths, transitions, reward_members = reward_part.shape[:3]
    if method == "mean":
        return tf.fill([lengths, 1], 1 / lengths)
    if method in ("mve", "lambda"):
        tail_weights = (1.0 if method == "mve" else td_lambda) ** np.arange(lengths)
        return tf.constant(tail_weights - np.append(tail_weights[1:], 0), tf.float32)[:, None]

    # A candidate's deviation is the sum of three uncorrelated ones, so the T*R*Q combinations are never built.
    reward_mean, value_mean = (tf.reduce_mean(part, 2, keepdims=True) for part in (reward_part, value_part))
    by_transition = reward_mean + value_mean
    deviations = (
        reward_part - reward_mean,
        value_part - value_mean,
        by_transition - tf.reduce_mean(by_transition, 1, keepdims=True),
    )
    if method == "steve":
        precisions = 1 / (sum(tf.reduce_mean(tf.square(part), [1, 2]) for part in deviations) + 1e-8)
    else:  # In float64: the ridge term is below float32's resolution for large values.
        float64_parts = [tf.cast(part, tf.float64) for part in deviations]
        covariance = sum(tf.reduce_mean(part[:, None] * part[None], [2, 3]) for part in float64_parts)
        scatter = tf.transpose(covariance, [2, 0, 1]) * (transitions * reward_members * value_part.shape[2])
        solution = tf.linalg.solve(scatter + 1e-3 * np.eye(lengths), tf.ones_like(scatter[..., :1]))
        precisions = tf.transpose(solution[..., 0])
    return tf.cast(precisions / tf.reduce_sum(precisions, 0), tf.float32)


def td_k_loss(q_values: tf.Tensor, targets: tf.Tensor, dones: tf.Tensor) -> tf.Tensor:
    """Half the squared error of each start step [B, H+1], weighted by its reach probability; dones is [B, H+1, T]."""
    reach_probability = tf.reduce_mean(tf.math.cumprod(1 - dones, 1, exclusive=True), 2)
    return tf.reduce_mean(0.5 * tf.stop_gradient(reach_probability) * tf.square(q_values - tf.stop_gradient(targets)))
