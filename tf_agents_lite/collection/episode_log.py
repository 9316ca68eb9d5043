"""The seeds and actions of the episodes in progress, from which a resumed run restores them."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from tf_agents_lite.core.spaces import Arrays, SpaceSpec
from tf_agents_lite.envs.base import MAX_SEED, UNKNOWN_CHECKSUM, EpisodeState, StepResult, compute_checksums

# A longer episode is not restored, which bounds the memory of one that never ends.
MAX_RESTORED_STEPS = 100_000
# Most episodes end before a checkpoint needs them, so the latest steps are kept as they are, within these limits.
MAX_UNENCODED_STEPS, MAX_UNENCODED_BYTES = 2048, 8 << 20


class EpisodeLog:
    """It is kept outside the environments, so it stays valid when one of them fails, hangs or dies.

    Args:
        space_spec: Of the environments.
        episodes: The current state of each environment.
    """

    def __init__(self, space_spec: SpaceSpec, episodes: Sequence[EpisodeState]) -> None:
        self._leaves, self._count = space_spec.actions, len(episodes)
        fields = [(leaf.name, leaf.dtype, (self._count, *leaf.shape)) for leaf in self._leaves]
        self._dtype = np.dtype([*fields, ("checksums", np.uint32, (self._count,))])
        self._seeds = [episode["seed"] for episode in episodes]
        # Environment i's episode started `_step_count - _starts[i]` steps ago.
        self._step_count, self._starts = 0, [-episode["length"] for episode in episodes]
        self._inputs: Arrays = {}
        records = np.zeros(-min(self._starts), self._dtype)
        for index, episode in enumerate(episodes):
            if length := episode["length"]:
                records["checksums"][-length:, index] = episode.get("checksums", UNKNOWN_CHECKSUM)
                for leaf in self._leaves:
                    actions = episode["actions"][leaf.name].view(leaf.dtype)
                    records[leaf.name][-length:, index] = actions.reshape(length, *leaf.shape)
                for name, array in (episode["inputs"] or {}).items():
                    self._inputs.setdefault(name, array.repeat(self._count, 0))[index] = array[0]
        # The steps of the longest episode: the earlier ones as `_dtype` records, the later as (inputs, actions).
        self._records = collections.deque((record.tobytes() for record in records), MAX_RESTORED_STEPS)
        self._unencoded: collections.deque[tuple[Arrays, Arrays]] = collections.deque()
        self._max_unencoded: int | None = None

    @classmethod
    def from_seed(cls, space_spec: SpaceSpec, count: int, seed: int) -> EpisodeLog:
        """Returns the log of environments on which `reset(seed)` has just been called."""
        seeds = [(seed + index) % MAX_SEED for index in range(count)]
        return cls(space_spec, [EpisodeState(seed=seed, length=0, actions={}, inputs=None) for seed in seeds])

    def add_step(self, inputs: Arrays, actions: Arrays, step_result: StepResult) -> None:
        """Keeps references to the arrays, which the caller must not modify."""
        if self._max_unencoded is None:
            byte_count = sum(array.nbytes for array in (*inputs.values(), *actions.values()))
            self._max_unencoded = min(MAX_UNENCODED_STEPS, MAX_UNENCODED_BYTES // byte_count)
        self._unencoded.append((inputs, actions))
        if len(self._unencoded) > self._max_unencoded:
            self._records.append(self._encode_step(*self._unencoded.popleft()))
        self._inputs = step_result.inputs
        self._step_count += 1
        if step_result.final_infos:
            for index in step_result.final_infos:
                self._seeds[index] = (self._seeds[index] + self._count) % MAX_SEED
                self._starts[index] = self._step_count
            for _ in range(len(self._records) + len(self._unencoded) - (self._step_count - min(self._starts))):
                (self._records or self._unencoded).popleft()

    def get_state(self) -> list[EpisodeState] | None:
        """Returns None if an episode is longer than MAX_RESTORED_STEPS."""
        if self._step_count - min(self._starts) > MAX_RESTORED_STEPS:
            return None
        encoded = [*self._records, *itertools.starmap(self._encode_step, self._unencoded)]
        records, episodes = np.frombuffer(b"".join(encoded), self._dtype), []
        for index, (seed, start) in enumerate(zip(self._seeds, self._starts, strict=True)):
            length = self._step_count - start
            steps = records[len(records) - length :]
            actions = {
                leaf.name: np.frombuffer(steps[leaf.name][:, index].tobytes(), np.uint8) for leaf in self._leaves
            }
            inputs = {name: array[index : index + 1] for name, array in self._inputs.items()} if length else None
            checksums = steps["checksums"][:, index].copy()
            episodes.append(EpisodeState(seed=seed, length=length, actions=actions, inputs=inputs, checksums=checksums))
        return episodes

    def _encode_step(self, inputs: Arrays, actions: Arrays) -> bytes:
        checksums = np.array(compute_checksums(inputs, self._count), np.uint32)
        return b"".join([*[actions[leaf.name].tobytes() for leaf in self._leaves], checksums.data])
