"""The interface of a batch of environments, which every backend implements."""

import dataclasses
import numbers
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import Arrays, Leaf, SpaceSpec

MAX_SEED = 2**31 - 1
UNKNOWN_CHECKSUM = 0


@dataclasses.dataclass(frozen=True)
class EnvMetadata:
    """The properties of an environment other than its spaces."""

    wrappers: tuple[str, ...] = ()  # Those that may change observations, actions or dynamics, outermost first.
    preprocessing: str | None = None  # What the library does to observations outside the policy.
    frame_stack: int = 1  # If above 1, every observation leaf has that many frames, oldest first.
    time_limit: int | None = None


class StepResult(NamedTuple):
    """One step of each environment."""

    inputs: Arrays  # The next observation; where an episode ended, its final observation.
    reward: np.ndarray
    terminated: np.ndarray
    done: np.ndarray  # Terminated or truncated.
    valid: np.ndarray  # False where a vector environment spent the step on a reset.
    lives: np.ndarray
    final_infos: dict[int, dict[str, float]]  # The numbers in `info`, where an episode ended.


class EpisodeState(TypedDict):
    """What restores a deterministic environment's episode in progress. Checkpoints store these keys."""

    seed: int
    length: int
    actions: Arrays  # The bytes of each leaf's `length` actions.
    inputs: Arrays | None  # The current observation as a batch of one, unless `length` is 0.
    checksums: NotRequired[np.ndarray]  # Of the observation before each action.


class BatchedEnv:
    """Call `reset` once, then alternate `observe` and `step`. `observe` resets the episodes that ended."""

    space_spec: SpaceSpec
    env_metadata: EnvMetadata
    count: int
    # Whether episode k of environment i has the seed `seed + i + k * count`, and actions may be replayed into it.
    is_restorable = False

    def reset(self, seed: int) -> None:
        """Abandons the episodes in progress. Environment i starts its next episode with `seed + i`."""
        raise NotImplementedError

    def observe(self) -> tuple[Arrays, np.ndarray]:
        """Returns the inputs to act on, and which of them start an episode. The arrays are never mutated later."""
        raise NotImplementedError

    def step(self, actions: Arrays) -> StepResult:
        raise NotImplementedError

    def restore_episodes(self, episodes: Sequence[EpisodeState]) -> bool:
        """Replays the episodes until an observation differs, and returns whether none did."""
        return False

    def monitor_precision(self, strict: bool) -> None:
        """Checks the next observations for a signal that float32 rounds away, and raises if `strict`, else warns."""
        raise NotImplementedError

    def close(self) -> None:
        """Closes the environments that the library created, and never a user's instance."""


def compute_checksums(inputs: Arrays, count: int) -> list[int]:
    """Returns the CRC-32 of each environment's inputs."""
    checksums: Iterable[int] = [1] * count
    for array in inputs.values():
        checksums = map(zlib.crc32, np.ascontiguousarray(array), checksums, strict=True)
    return list(checksums)


def extract_numbers(info: Mapping[str, Any]) -> dict[str, float]:
    scalars = {key: value[()] if isinstance(value, np.ndarray) else value for key, value in info.items()}
    return {str(key): float(value) for key, value in scalars.items() if isinstance(value, numbers.Real | np.bool_)}


def build_named_arrays(space_spec: SpaceSpec, count: int, select_batch: Callable[[Leaf], Any]) -> Arrays:
    """Converts and checks the batch of `count` values that `select_batch` returns for each observation leaf."""
    inputs = {}
    try:
        for leaf in space_spec.observations:
            batch = inputs[leaf.name] = leaf.convert_value(select_batch(leaf))
            if batch.shape != (count, *leaf.shape):
                raise UsageError(f"{leaf.name} has shape {batch.shape[1:]}, but its space has shape {leaf.shape}.")
    except UsageError as error:
        raise UsageError(f"The environment's observation does not match its observation_space: {error}") from None
    return inputs


def stack_observations(space_spec: SpaceSpec, observations: Sequence[Any]) -> Arrays:
    """Copies one observation per environment, which may reuse its array, into named arrays."""
    return build_named_arrays(
        space_spec,
        len(observations),
        lambda leaf: list(map(leaf.select_value, observations)) if leaf.path else observations,
    )


def replace_rows(inputs: Arrays, indices: Any, replacements: Arrays) -> Arrays:
    """Returns a copy of `inputs` with `replacements` at `indices`."""
    inputs = {name: array.copy() for name, array in inputs.items()}
    for name, array in replacements.items():
        inputs[name][indices] = array
    return inputs


def concatenate_batches(batches: Sequence[Any], axis: int = 0) -> Any:
    """Concatenates arrays, or nested dicts of arrays."""
    if isinstance(batches[0], dict):
        return {name: concatenate_batches([batch[name] for batch in batches], axis) for name in batches[0]}
    return np.concatenate(batches, axis)
