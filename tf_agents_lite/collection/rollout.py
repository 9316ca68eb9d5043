"""The steps of one on-policy rollout, flattened for learning."""

from collections.abc import Sequence

import numpy as np

from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.ops import returns
from tf_agents_lite.replay import sequences


class Rollout:
    """Arrays have shape [time, environments]; `columns` holds the same steps flattened in that order."""

    def __init__(self, steps: Sequence[Step]) -> None:
        inputs, first, action, reward, terminated, done, valid, next_inputs = zip(*steps, strict=True)
        self.first, self.reward, self.terminated, self.done, self.valid = map(
            np.array, (first, reward, terminated, done, valid)
        )
        self.columns = {name: np.concatenate([row[name] for row in inputs]) for name in inputs[0]}
        self.columns |= {"action": np.concatenate(action), "first": self.first.ravel()}
        self.continues = np.zeros_like(self.first)
        self.continues[:-1] = ~(self.done[:-1] | self.first[1:])
        # At a truncation or the rollout's end, the next observation is in no row, and needs its own value estimate.
        self.cuts = ~self.continues & ~self.terminated & self.valid
        cut_indices = np.argwhere(self.cuts)
        self.cut_inputs = {
            name: np.array([next_inputs[time][name][env] for time, env in cut_indices]) for name in inputs[0]
        }

    def split_sequences(self, length: int) -> np.ndarray:
        return sequences.split_sequences(np.arange(self.reward.size).reshape(self.reward.shape).T, length)

    def select_rows(self, indices: np.ndarray) -> Arrays:
        """Returns the rows at `indices`. Padding has weight 0."""
        batch = {name: array.take(indices, 0) for name, array in self.columns.items()}
        if "weight" in batch:
            batch["weight"] *= indices != sequences.PADDING
        return batch

    def compute_advantages(
        self, values: np.ndarray, cut_values: np.ndarray, discount: float, gae_lambda: float
    ) -> np.ndarray:
        next_values = np.roll(values, -1, 0) * self.continues
        next_values[self.cuts] = cut_values
        return returns.compute_generalized_advantages(
            self.reward, values, next_values, self.continues, discount, gae_lambda
        )

    def find_complete_episode_steps(self) -> np.ndarray:
        """Returns a mask of the steps whose episode ends in this rollout."""
        reaches_end = returns.compute_discounted_sums(
            self.done[::-1], self.continues[::-1], np.zeros(self.done.shape[1])
        )
        return reaches_end[::-1] > 0
