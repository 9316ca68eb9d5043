"""Makes rewards independent of their units, without changing the optimal policy.

Values are learned in normalised units: Q = offset + scale * Q'. The Bellman equation of Q' has the reward

    r' = (r - offset * (1 - d)) / scale,  where d is the discount, or 0 at a termination.

This is potential-based shaping (Ng et al., 1999) with a constant potential, so it is exact whether or not episodes
terminate. `offset` minimises the mean square of r': without terminations it centres the rewards (Naik et al., 2024).
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

# This many of the largest rewards, and of the smallest, may be outliers.
MAX_OUTLIER_COUNT = 2
# They are clipped at this multiple of the other rewards' range beyond that range.
OUTLIER_MARGIN = 1.0
# The scale is large enough that a rare reward is at most this multiple of the normalised magnitude.
MAX_REWARD_RATIO = 10.0
# The units change only when the estimated scale is off by this factor, because a change disturbs learned values.
MAX_SCALE_RATIO = 20.0
# Relative to the rewards, a smaller variation is float32 rounding.
_RESOLUTION = 1e-6


class ValueUnits(NamedTuple):
    """A value in the environment's units is `offset + scale * normalized_value`."""

    offset: float = 0.0
    scale: float = 1.0


@dataclasses.dataclass
class _Summary:
    """The moments and range of a set of rewards, except for its extremes, which are kept as they are."""

    extremes: list[float] = dataclasses.field(default_factory=list)
    count: int = 0
    mean: float = 0.0
    variance: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    def update(self, rewards: np.ndarray) -> None:
        values, k = np.sort(np.concatenate([self.extremes, rewards])), MAX_OUTLIER_COUNT
        if len(values) <= 2 * k:
            self.extremes = values.tolist()
            return
        self.extremes, inner = [*values[:k].tolist(), *values[-k:].tolist()], values[k:-k]
        weight, shift = len(inner) / (self.count + len(inner)), float(inner.mean()) - self.mean
        self.variance = (1 - weight) * (self.variance + weight * shift**2) + weight * float(inner.var())
        self.count, self.mean = self.count + len(inner), self.mean + weight * shift
        self.low, self.high = min(self.low, float(inner[0])), max(self.high, float(inner[-1]))

    def get_width(self) -> float:
        """Returns the range, or the magnitude of a constant. It is 0 only if nearly all rewards are 0."""
        return self.high - self.low or abs(self.high) if self.count else 0.0


class RewardTransform:
    """Estimates the units from all rewards so far, and applies them.

    Terminal rewards have their own summary, so a first bonus at a goal is not mistaken for an outlier. A reward that
    occurs more than MAX_OUTLIER_COUNT times is not clipped, in earlier transitions either.

    Args:
        discount: Of the values.
        allow_offset: Whether values are bootstrapped at truncations, without which the offset must be 0.
        magnitude: The root mean square of the normalised rewards when the units are estimated.

    Attributes:
        units: None until a reward is not zero. Until the first `update` rewards are unchanged, and then they are 0.
    """

    def __init__(self, discount: float, allow_offset: bool = True, magnitude: float = 1.0) -> None:
        self._magnitude = magnitude
        # Arrays and lists of two are indexed by `terminated`.
        self._offset_weights = np.array([1 - discount, 1.0]) * allow_offset
        self._summaries = [_Summary(), _Summary()]
        self.set_units(None)

    def __call__(self, reward: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        if not any(summary.extremes for summary in self._summaries):
            return reward
        low, high, shift = self._table.take(terminated, 1)
        return ((np.minimum(np.maximum(reward, low), high) - shift) * self._factor).astype(np.float32)

    def update(self, reward: np.ndarray, terminated: np.ndarray) -> bool:
        """Adds rewards in the environment's units to the statistics, and returns whether `units` changed."""
        for summary, is_terminal in zip(self._summaries, (False, True), strict=True):
            summary.update(reward[terminated == is_terminal].astype(np.float64))
        previous, estimate = self.units, self._estimate_units()
        is_current = previous is not None and (
            estimate is None
            or (
                previous.scale < MAX_SCALE_RATIO * estimate.scale
                and self._compute_scale(previous.offset) < MAX_SCALE_RATIO * previous.scale
            )
        )
        self.set_units(previous if is_current else estimate)
        return self.units != previous

    def set_units(self, units: ValueUnits | None) -> None:
        self.units = units
        offset, scale = units or ValueUnits()
        # A reward beyond this limit changes the units at the next update, and must not cause divergence before that.
        shift, limit = offset * self._offset_weights, scale * self._magnitude * MAX_REWARD_RATIO * MAX_SCALE_RATIO
        low, high = self._compute_bounds()
        self._table = np.array([np.maximum(low, shift - limit), np.minimum(high, shift + limit), shift])
        self._factor = 1 / scale if units else 0.0

    def get_state(self) -> dict[str, Any]:
        return {"units": self.units, "summaries": list(map(dataclasses.asdict, self._summaries))}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._summaries = [_Summary(**fields) for fields in state["summaries"]]
        self.set_units(state["units"] and ValueUnits(*state["units"]))

    def _compute_bounds(self) -> np.ndarray:
        """Returns the lowest and the highest reward that is not an outlier: [2, 2]."""
        bounds = np.array([[-math.inf] * 2, [math.inf] * 2])
        for index, summary in enumerate(self._summaries):
            width = max(each.get_width() for each in self._summaries[: index + 1])
            if summary.count and width:
                bounds[:, index] = summary.low - OUTLIER_MARGIN * width, summary.high + OUTLIER_MARGIN * width
        return bounds

    def _list_groups(self) -> np.ndarray:
        """Returns the count, mean, variance, lowest, highest and offset weight of each group of rewards."""
        groups: list[tuple[float, ...]] = []
        for summary, weight, bounds in zip(
            self._summaries, self._offset_weights, self._compute_bounds().T, strict=True
        ):
            groups += [(1, value, 0, value, value, weight) for value in np.clip(summary.extremes, *bounds)]
            if summary.count:
                groups.append((summary.count, summary.mean, summary.variance, summary.low, summary.high, weight))
        return np.reshape(groups, (-1, 6)).T

    def _compute_scale(self, offset: float) -> float:
        count, mean, variance, low, high, weight = self._list_groups()
        root_mean_square = math.sqrt(np.average(variance + (mean - offset * weight) ** 2, weights=count))
        largest = float(np.abs([low, high] - offset * weight).max())
        return max(root_mean_square, largest / MAX_REWARD_RATIO) / self._magnitude

    def _estimate_units(self) -> ValueUnits | None:
        count, mean, *_, weight = self._list_groups()
        if not len(count) or not (uncentred_scale := self._compute_scale(0.0)):
            return None
        offset = float((count * mean * weight).sum() / max((count * weight**2).sum(), 1e-300))
        scale = self._compute_scale(offset)
        # A constant reward is kept: before the first termination, a cost per step is what drives exploration.
        return ValueUnits(offset, scale) if scale > _RESOLUTION * uncentred_scale else ValueUnits(0.0, uncentred_scale)
