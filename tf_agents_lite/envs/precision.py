"""Detects an observation whose variation is lost in the conversion to float32."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.spaces import Leaf, SpaceSpec

SAMPLE_COUNT = 256
MIN_STEP_COUNT = 32
MAX_LEAF_SIZE = 20_000
# Less variation than this, in the feature's units, counts as a signal only if it is uncorrelated between steps.
MIN_SIGNAL_RANGE = 1e-4
# Variation below this fraction of the value is a solver's error.
MIN_RELATIVE_RANGE = 1e-9


def find_precision_loss(name: str, values: np.ndarray) -> str | None:
    """Describes the first feature that fluctuates, but over less than two float32 spacings.

    A constant, a constant with numerical noise and a drift in one direction, such as a clock, are accepted.

    Args:
        name: Of the observation leaf.
        values: Consecutive observations in their original dtype, with time as the first axis.
    """
    if len(values) < MIN_STEP_COUNT or np.can_cast(values.dtype, np.float32):
        return None
    values = values.reshape(len(values), -1).astype(np.float64)
    with np.errstate(all="ignore"):  # NaN and infinity have their own check.
        magnitude, value_range, changes = np.abs(values).max(0), np.ptp(values, axis=0), np.diff(values, axis=0)
        spacing = np.spacing(magnitude.astype(np.float32))
        is_rounded = (value_range < 2 * spacing) & (values != values.astype(np.float32)).any(0)
        fewer, more = np.sort([(changes > 0).sum(0), (changes < 0).sum(0)], axis=0)
        fluctuates = (fewer >= 4) & (fewer >= 0.6 * more)
        is_uncorrelated = np.abs(changes).mean(0) > 0.5 * (values - values[0]).std(0)
        is_small_signal = is_uncorrelated & (magnitude >= 10) & (value_range >= MIN_RELATIVE_RANGE * magnitude)
        indices = np.flatnonzero(is_rounded & fluctuates & ((value_range >= MIN_SIGNAL_RANGE) | is_small_signal))
    if not indices.size:
        return None
    index = indices[0]
    return (
        f"Element {index} of {name} varies by {value_range[index]:.3g} around {values[0, index]:.9g}, where the "
        f"precision of float32 is {spacing[index]:.3g}. The policy's inputs are float32, so that variation is lost. "
        "Subtract the offset from the observation, or round the element to float32 if its variation is irrelevant."
    )


class PrecisionMonitor:
    """Applies `find_precision_loss` once, to the first steps of a batch of environments."""

    def __init__(self, space_spec: SpaceSpec, count: int, strict: bool) -> None:
        leaves = [leaf for leaf in space_spec.observations if leaf.dtype == np.float32 and leaf.size <= MAX_LEAF_SIZE]
        self._samples: list[tuple[Leaf, list[np.ndarray]]] = [(leaf, []) for leaf in leaves]
        self._strict, self._remaining_steps = strict, max(MIN_STEP_COUNT, SAMPLE_COUNT // count)
        self._env_count = min(count, SAMPLE_COUNT // MIN_STEP_COUNT)

    def add_step(self, select_batch: Callable[[Leaf], Any]) -> bool:
        """Records the unconverted batch of each leaf. Returns whether more steps are needed."""
        for leaf, batches in self._samples:
            batches.append(np.array(select_batch(leaf)[: self._env_count]))
        self._remaining_steps -= 1
        if self._remaining_steps:
            return True
        for leaf, batches in self._samples:
            if message := find_precision_loss(leaf.name, np.concatenate(np.stack(batches, 1))):
                if self._strict:
                    raise UsageError(message)
                log_warning(message)
        return False
