"""The replay buffer: an append-only log that stores each observation once.

A row holds an observation, the step that led to it, and the id of the previous row of its episode. An episode starts
with rows that are not steps. A frame stack is stored as its newest frame, and is rebuilt from the previous rows.
Rows are immutable, so a checkpoint only writes the new ones.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.processes import get_memory_limit
from tf_agents_lite.core.spaces import MASK, STATE, Arrays
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.replay.reward_transform import RewardTransform
from tf_agents_lite.replay.sampler import Sampler

NEXT_PREFIX = "next_"
DEFAULT_CAPACITY = 1_000_000
DEFAULT_BYTES = 8 * 10**9
NO_ROW = -1

type Layout = Mapping[str, tuple[tuple[int, ...], Any]]


class ReplayBuffer:
    """A ring buffer whose row ids increase without bound; row `id` is stored at index `id % capacity`.

    Args:
        inputs: The shape and dtype of each of the policy's inputs.
        action_size: Width of an action vector.
        capacity: Number of rows to keep, or None for the default.
        num_envs: Number of environments whose steps are interleaved.
        frame_stack: If above 1, each observation is a stack of that many frames.
        sampler: Selects the transitions of `sample_batch`; by default, uniform single steps.
    """

    def __init__(
        self,
        inputs: Layout,
        action_size: int,
        capacity: int | None,
        num_envs: int,
        frame_stack: int = 1,
        sampler: Sampler | None = None,
    ) -> None:
        self.sampler = sampler or Sampler()
        # Rewards are stored in the environment's units, and transformed when they are read.
        self.reward_transform: RewardTransform | None = None
        self._input_names, self._frame_stack = list(inputs), frame_stack
        self._stacked_names = {name for name in inputs if frame_stack > 1 and name not in (STATE, MASK)}
        layout = {name: (shape[name in self._stacked_names :], dtype) for name, (shape, dtype) in inputs.items()}
        layout |= {"action": ((action_size,), np.float32), "reward": ((), np.float32), "terminated": ((), bool)}
        # `needs` is the id of the oldest row that a step reads, and NO_ROW for a row that is not a step.
        layout |= {"previous": ((), np.int64), "needs": ((), np.int64)}
        self.row_bytes = 8 + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())
        self.capacity = capacity or min(DEFAULT_CAPACITY, DEFAULT_BYTES // self.row_bytes)
        if (byte_count := self.capacity * self.row_bytes) > 0.9 * (memory_limit := get_memory_limit()):
            raise UsageError(
                f"replay_capacity={self.capacity:,} needs {byte_count / 1e9:,.1f} GB, and this machine has "
                f"{memory_limit / 1e9:.1f} GB. Set it to {int(0.7 * memory_limit // self.row_bytes):,} or less."
            )
        if self.capacity < (min_capacity := 2 * num_envs * (frame_stack + 1)):
            raise UsageError(
                f"replay_capacity={self.capacity} is too small for num_envs={num_envs}. Use at least {min_capacity}."
            )
        self._columns = {name: np.empty((self.capacity, *shape), dtype) for name, (shape, dtype) in layout.items()}
        self._next_ids = np.empty(self.capacity, np.int64)
        self._latest_ids = np.full(num_envs, NO_ROW)
        self.clear()

    @property
    def oldest(self) -> int:
        return max(0, self.count - self.capacity)

    @property
    def has_steps(self) -> bool:
        """Whether `sample_batch` can be called."""
        return any(len(self.list_step_ids(start, self.count)) for start in (self.count - 1, 0))

    def clear(self, first_id: int = 0) -> None:
        """Discards every row. With a `first_id` above 0, append `capacity` rows before reading any."""
        self.count, self._skipped_stop = first_id, 0

    def add_step(self, step: Step) -> None:
        for index in step.first.nonzero()[0].tolist():
            self._latest_ids[index] = self._start_episode({name: array[index] for name, array in step.inputs.items()})
        rows = {"action": step.action, "reward": step.reward, "terminated": step.terminated, **step.next_inputs}
        for name in self._stacked_names:
            if not np.array_equal(rows[name][step.valid, :-1], step.inputs[name][step.valid, 1:]):
                raise UsageError(
                    f"{name} is not a sliding stack of frames. Make FrameStackObservation the outermost wrapper."
                )
            rows[name] = rows[name][:, -1]
        if np.count_nonzero(step.valid) == len(step.valid):
            self._latest_ids = self._append_steps(rows, self._latest_ids)
        else:
            rows = {name: array[step.valid] for name, array in rows.items()}
            self._latest_ids[step.valid] = self._append_steps(rows, self._latest_ids[step.valid])

    def add_episode(self, inputs: Arrays, action: np.ndarray, reward: np.ndarray, terminated: bool) -> None:
        """Adds a recorded episode, whose `inputs` have one more row than `action`."""
        start_id = self._start_episode({name: array[0] for name, array in inputs.items()})
        rows = {name: array[1:, -1] if name in self._stacked_names else array[1:] for name, array in inputs.items()}
        previous = start_id + np.arange(len(action))
        rows |= {"action": action, "reward": reward, "terminated": terminated & (previous == previous[-1])}
        self.append_rows(rows | {"previous": previous, "needs": previous - self._frame_stack + 1})

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Arrays:
        return self.sampler.sample_batch(self, batch_size, rng)

    def is_step(self, ids: np.ndarray) -> np.ndarray:
        """For each row, whether it is a step whose observations are all still stored."""
        return self._columns["needs"][ids % self.capacity] >= self.oldest

    def list_step_ids(self, start: int, stop: int) -> np.ndarray:
        ids = np.arange(max(start, self.oldest), stop)
        return ids[self.is_step(ids)]

    def get_transitions(self, ids: np.ndarray, n_step: int = 1, discount: float = 1.0) -> Arrays:
        """Returns the steps `ids`, each extended by up to `n_step - 1` more steps of its episode.

        `reward` is their discounted sum, after `reward_transform`. `discount` weights the value of the `next_` inputs;
        it is 0 after a termination, but not after a truncation.
        """
        columns = self._columns
        indices = last_indices = ids % self.capacity
        step_indices, step_weights, weight = [indices], [], np.float32(discount)
        for _ in range(n_step - 1):
            next_ids = self._next_ids[last_indices]
            has_next = next_ids != NO_ROW
            last_indices = np.where(has_next, next_ids % self.capacity, last_indices)
            step_indices.append(last_indices)
            step_weights.append(has_next * weight)
            weight = np.where(has_next, weight * np.float32(discount), weight)  # type: ignore[assignment]
        rewards = columns["reward"].take(index_table := np.array(step_indices))
        if self.reward_transform:
            rewards = self.reward_transform(rewards, columns["terminated"].take(index_table))
        reward = rewards[0]
        for step_weight, step_reward in zip(step_weights, rewards[1:], strict=True):
            reward = reward + step_weight * step_reward
        batch = {
            "action": columns["action"].take(indices, 0),
            "reward": reward,
            "discount": weight * ~columns["terminated"][last_indices],
        }
        previous_indices = columns["previous"][indices] % self.capacity
        for name in self._input_names:
            batch[name] = self._read_input(name, previous_indices)
            batch[NEXT_PREFIX + name] = self._read_input(name, last_indices)
        return batch

    def get_rewards(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rewards of the steps `ids` as they were added, and whether each step terminated."""
        return self._columns["reward"][ids % self.capacity], self._columns["terminated"][ids % self.capacity]

    def iterate_episodes(self) -> Iterator[np.ndarray]:
        """Yields the step ids of each episode, in order."""
        ids = self.list_step_ids(0, self.count)
        remaining_ids = set(ids.tolist())
        for row_id in ids.tolist():
            episode_ids = []
            while row_id in remaining_ids:
                remaining_ids.remove(row_id)
                episode_ids.append(row_id)
                row_id = int(self._next_ids[row_id % self.capacity])
            if episode_ids:
                yield np.array(episode_ids)

    def get_rows(self, start: int, stop: int) -> Arrays:
        indices = self._get_indices(start, stop)
        return {name: column[indices] for name, column in self._columns.items()}

    def append_rows(self, rows: Arrays) -> None:
        """Appends rows in the format of `get_rows`."""
        previous, start = rows["previous"], self.count
        self.count += len(previous)
        indices = self._get_indices(start, self.count)
        if self._skipped_stop:
            rows = rows | {"needs": np.where(rows["needs"] < self._skipped_stop, NO_ROW, rows["needs"])}
        for name, column in self._columns.items():
            column[indices] = rows[name]
        self._next_ids[indices] = NO_ROW
        if len(linked := (previous >= self.oldest).nonzero()[0]):
            self._next_ids[previous[linked] % self.capacity] = start + linked

    def skip_rows(self, row_count: int) -> None:
        """Appends placeholders for lost rows. Neither they nor a later step that would read them can be sampled."""
        # A placeholder is its own previous row, so a frame stack that reaches one gets its id as `needs`.
        ids = np.arange(self.count, self.count + row_count)
        placeholders: dict[str, Any] = dict.fromkeys(self._columns, 0)
        placeholders.update(previous=ids, needs=NO_ROW)
        self.append_rows(placeholders)
        self._skipped_stop = self.count

    def get_state(self) -> dict[str, Any]:
        return {"latest": self._latest_ids.copy(), "frame_stack": self._frame_stack}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._latest_ids = state["latest"].copy()

    def _get_indices(self, start: int, stop: int) -> slice | np.ndarray:
        first_index = start % self.capacity
        wraps = first_index + stop - start > self.capacity
        return np.arange(start, stop) % self.capacity if wraps else slice(first_index, first_index + stop - start)

    def _start_episode(self, inputs: Arrays) -> int:
        previous = np.arange(self.count - 1, self.count + self._frame_stack - 1)
        previous[0] = NO_ROW
        no_step: dict[str, Any] = {"action": 0, "reward": 0, "terminated": False, "needs": NO_ROW}
        self.append_rows(inputs | no_step | {"previous": previous})
        return self.count - 1

    def _append_steps(self, rows: Arrays, previous: np.ndarray) -> np.ndarray:
        oldest_ids = previous
        for _ in range(self._frame_stack - 1):
            oldest_ids = self._columns["previous"][oldest_ids % self.capacity]
        rows["previous"], rows["needs"] = previous, oldest_ids
        self.append_rows(rows)
        return np.arange(self.count - len(previous), self.count)

    def _read_input(self, name: str, indices: np.ndarray) -> np.ndarray:
        if name not in self._stacked_names:
            return self._columns[name].take(indices, 0)
        frame_indices = [indices]
        for _ in range(self._frame_stack - 1):
            frame_indices.insert(0, self._columns["previous"][frame_indices[0]] % self.capacity)
        return self._columns[name].take(np.stack(frame_indices, 1), 0)
