"""The records that readers of demonstrations return, and helpers for nested arrays."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.processes import get_memory_limit
from tf_agents_lite.core.spaces import MASK, Arrays, SpaceSpec, assemble_nest, list_leaves

# The entries of a policy's description that demonstrations carry, and their types.
DESCRIPTION_TYPES = {"env": str, "env_kwargs": dict, "env_kwargs_keys": list, "wrappers": list, "preprocessing": str}


class Episode(NamedTuple):
    """One recorded episode. Every array has time as its first axis.

    Attributes:
        observations: An array, or a dict or tuple of arrays for a Dict or Tuple space. It has one row per step,
            followed by the final observation if the source has one.
        actions: One row per step, in the environment's units, nested as the action space is.
        rewards: One per step, or None if the source has none.
        terminated: Whether the episode reached a terminal state, as opposed to being truncated.
        masks: For each observation, 1 for each allowed action, with the branches concatenated; or None.
        has_placeholder_observation: Whether the row after the last step is something other than the final
            observation. Old `.demo` files store the next episode's first observation there.
    """

    observations: Any
    actions: Any
    rewards: np.ndarray | None = None
    terminated: bool = False
    masks: np.ndarray | None = None
    has_placeholder_observation: bool = False


class Recording(NamedTuple):
    """The content of one source. A space is None if the format does not store it."""

    origin: str
    episodes: list[Episode]
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    has_strict_masks: bool = False  # Whether an action that its mask forbids is an error.
    description: Mapping[str, Any] = {}
    upgrade_note: str = ""  # How earlier releases read this source differently, if they may have.


@contextlib.contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    """Prepends `prefix` to the message of any UsageError."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{prefix}: {error}") from None


def check_memory_limit(byte_count: int) -> None:
    """Allows a third of the memory: loading briefly holds two copies, and training needs the rest."""
    limit = get_memory_limit() // 3
    if byte_count > limit:
        raise UsageError(
            f"it declares {byte_count / 1e9:,.1f} GB of data, and the limit is a third of this machine's memory, "
            f"{limit / 1e9:.1f} GB. If the file is not damaged, use fewer episodes."
        )


def filter_description(description: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in description.items() if isinstance(value, DESCRIPTION_TYPES.get(name, ()))}


def infer_float_box(*arrays: np.ndarray) -> spaces.Box:
    """Returns an unbounded Box for batches of observations, unless they look like images: only a bounded Box is one."""
    shape = arrays[0].shape[1:]
    for low in 0, -1:
        if len(shape) >= 3 and all(array.min(initial=0) >= low and array.max(initial=0) <= 1 for array in arrays):
            return spaces.Box(low, 1, shape)
    return spaces.Box(-np.inf, np.inf, shape)


def map_arrays(function: Callable[..., Any], *nests: Any) -> Any:
    """Applies `function` to the corresponding arrays of nested dicts and tuples of the same structure."""
    if isinstance(nests[0], Mapping):
        return {key: map_arrays(function, *(nest[key] for nest in nests)) for key in nests[0]}
    if isinstance(nests[0], tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(*nests, strict=True))
    return function(*nests)


def list_arrays(nest: Any) -> list[np.ndarray]:
    arrays: list[np.ndarray] = []
    map_arrays(arrays.append, nest)
    return arrays


def slice_arrays(nest: Any, index: Any) -> Any:
    return map_arrays(lambda array: array[index], nest)


def nest_observations(space_spec: SpaceSpec, inputs: Arrays) -> Any:
    """Converts a batch of a policy's inputs into a copy with the structure and dtypes of the observation space."""
    row_count, mask_offset, values = len(inputs[space_spec.observations[0].name]), 0, {}
    for leaf in list_leaves(space_spec.observation_space, "observation"):
        if space_spec.mask_in_observation and leaf.path[0] == MASK:
            array = inputs[MASK][:, mask_offset : (mask_offset := mask_offset + leaf.size)]
        else:
            array = inputs[leaf.name] if leaf.size else np.zeros(0)
        values[leaf.path] = array.reshape(row_count, *leaf.shape).astype(leaf.space.dtype)
    return assemble_nest(space_spec.observation_space, values)
