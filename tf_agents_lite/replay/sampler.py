"""Uniform sampling of n-step transitions."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from tf_agents_lite.core.spaces import Arrays

if TYPE_CHECKING:
    from tf_agents_lite.replay.buffer import ReplayBuffer

# Rejection sampling is slow only when nearly every row was skipped; the steps are then enumerated instead.
MAX_REJECTION_ROUNDS = 200


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Selects the steps of a batch with equal probability, and extends each to `n_step` steps."""

    n_step: int = 1
    discount: float = 1.0

    def sample_batch(self, buffer: ReplayBuffer, batch_size: int, rng: np.random.Generator) -> Arrays:
        return buffer.get_transitions(self.sample_step_ids(buffer, batch_size, rng), self.n_step, self.discount)

    def sample_step_ids(self, buffer: ReplayBuffer, batch_size: int, rng: np.random.Generator) -> np.ndarray:
        """Requires `buffer.has_steps`."""
        oldest = buffer.oldest
        row_count = buffer.count - oldest
        ids = oldest + (rng.random(batch_size) * row_count).astype(np.int64)
        for _ in range(MAX_REJECTION_ROUNDS):
            if not len(rejected := np.flatnonzero(~buffer.is_step(ids))):
                return ids
            ids[rejected] = oldest + (rng.random(len(rejected)) * row_count).astype(np.int64)
        return rng.choice(buffer.list_step_ids(oldest, buffer.count), batch_size)
