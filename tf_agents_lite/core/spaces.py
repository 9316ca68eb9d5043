"""Gymnasium spaces as named tensors: the description shared by training, exports and clients."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_agents_lite.core.errors import UsageError

Arrays = dict[str, np.ndarray]

MASK = "action_mask"
STATE = "state"
MAX_NESTING = 20
# Some environments use the largest float for an infinite bound.
UNBOUNDED = 1e30


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One tensor of an observation or action, at `path` in nested Dicts and Tuples."""

    name: str
    path: tuple[Any, ...]
    space: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def is_box(self) -> bool:
        return isinstance(self.space, spaces.Box)

    @functools.cached_property
    def choices(self) -> np.ndarray:
        """For a discrete leaf, the number of values of each element."""
        if isinstance(self.space, spaces.MultiBinary):
            return np.full(self.size, 2)
        return np.ravel(self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec).astype(np.int64)

    @functools.cached_property
    def start(self) -> np.ndarray:
        """For a discrete leaf, the minimum of each element."""
        return np.ravel(getattr(self.space, "start", np.zeros(self.size))).astype(np.int64)

    def select_value(self, value: Any) -> Any:
        for key in self.path:
            try:
                value = value[key]
            except KeyError, IndexError, TypeError:
                raise UsageError(f"{self.name} is missing: expected a Dict or Tuple with an entry {key!r}.") from None
        return value

    def convert_value(self, value: Any) -> np.ndarray:
        """Casts `value` to this leaf's dtype. Raises UsageError if an integer cast would change it."""
        try:
            array = np.asarray(value)
        except ValueError:
            raise UsageError(f"{self.name} has rows of unequal lengths; expected shape {self.shape}.") from None
        if array.dtype == self.dtype:
            return array
        if array.dtype.kind not in "biuf":
            raise UsageError(f"{self.name} should be numbers of shape {self.shape}, received {value!r:.80}.")
        if self.dtype.kind == "f":
            return array.astype(self.dtype)
        with np.errstate(invalid="ignore"):
            result = array.astype(self.dtype)
        if not np.array_equal(result, array):
            raise UsageError(f"{self.name} should be integers in {self.space}. Pass it as the environment returns it.")
        return result

    def find_error(self, batch: np.ndarray) -> str | None:
        """Returns why a batch of values is invalid, or None."""
        if self.is_box:
            is_finite = self.dtype.kind != "f" or np.count_nonzero(np.isfinite(batch)) == batch.size
            return None if is_finite else f"{self.name} contains NaN or infinity"
        index = batch.reshape(len(batch), self.size) - self.start
        return (
            f"{self.name} is outside {self.space}" if np.count_nonzero((index < 0) | (index >= self.choices)) else None
        )


def list_leaves(space: spaces.Space, root: str) -> list[Leaf]:
    """Names the tensors of a space: `root`, or `root_<key>` in lower case, digits and underscores."""
    leaves: dict[str, Leaf] = {}
    for path, subspace in _iterate_leaf_spaces(space, root, ()):
        name = base = "_".join([root, *(re.sub(r"[^a-z0-9]", "_", str(key).lower()) for key in path)])
        suffix = 1
        while name in leaves:
            suffix += 1
            name = f"{base}_{suffix}"
        dtype: type = np.int64
        if isinstance(subspace, spaces.Box):
            is_bytes = root == "observation" and subspace.dtype == np.uint8
            is_integer = root == "action" and np.dtype(subspace.dtype).kind != "f"
            dtype = np.uint8 if is_bytes else np.int64 if is_integer else np.float32
        leaves[name] = Leaf(name, path, subspace, tuple(map(int, subspace.shape)), np.dtype(dtype))
    return list(leaves.values())


def _iterate_leaf_spaces(
    space: spaces.Space, root: str, path: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if len(path) > MAX_NESTING:
        raise UsageError(f"The {root} space is nested over {MAX_NESTING} levels deep. Flatten it with a wrapper.")
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _iterate_leaf_spaces(space[key], root, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space.spaces):
            yield from _iterate_leaf_spaces(subspace, root, (*path, index))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise UsageError(
            f"The {root} space contains {space!r:.80}, which is not supported. Wrap the environment so that it uses "
            "Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple."
        )


def assemble_nest(space: spaces.Space, values: Mapping[tuple[Any, ...], Any], path: tuple[Any, ...] = ()) -> Any:
    """Nests `values`, keyed by leaf path, as the Dicts and Tuples of `space` are."""
    if isinstance(space, spaces.Dict):
        return {key: assemble_nest(subspace, values, (*path, key)) for key, subspace in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble_nest(subspace, values, (*path, index)) for index, subspace in enumerate(space.spaces))
    return values[path]


class SpaceSpec:
    """A policy's observation and action spaces, as named tensors.

    Inside the library an action is one float32 vector: the continuous dimensions, scaled so that bounds lie at
    -1 and 1, then one index per discrete branch.

    Args:
        observation_space: A Box, Discrete, MultiDiscrete or MultiBinary, alone or nested in Dicts and Tuples.
        action_space: The same types of space.
        masked: Whether the environment provides action masks. An `action_mask` key in a Dict observation implies it.

    Attributes:
        observations: One `Leaf` per observation tensor, excluding the mask.
        actions: One `Leaf` per action tensor.
        continuous_size: The number of continuous action dimensions.
        branches: The number of choices in each discrete action branch.
        action_size: The width of the action vector, `continuous_size + len(branches)`.
        mask_size: The width of an action mask, `sum(branches)`.
        masked: Whether the policy requires an action mask.
        low: The lower bound of each continuous dimension, in the environment's units.
        high: The upper bound of each continuous dimension.
        bounded: Whether all these bounds are finite.

    Raises:
        UsageError: If a space is empty, or contains an unsupported type.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, masked: bool = False) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.actions = list_leaves(action_space, "action")
        self.branches = [int(count) for leaf in self.actions if not leaf.is_box for count in leaf.choices]
        self.mask_size = sum(self.branches)
        self.mask_in_observation = (
            bool(self.branches) and isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces
        )
        self.masked = bool(self.branches) and (masked or self.mask_in_observation)
        self.observations = [
            leaf
            for leaf in list_leaves(observation_space, "observation")
            if leaf.size and not (self.mask_in_observation and leaf.path[0] == MASK)
        ]
        if not self.observations or not sum(leaf.size for leaf in self.actions):
            raise UsageError(f"The spaces must not be empty, received {observation_space} and {action_space}.")

        boxes = [leaf.space for leaf in self.actions if leaf.is_box]
        self.low = np.concatenate([np.zeros(0), *(box.low.ravel() for box in boxes)])
        self.high = np.concatenate([np.zeros(0), *(box.high.ravel() for box in boxes)])
        bounded = (np.abs(self.low) < UNBOUNDED) & (np.abs(self.high) < UNBOUNDED)
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.middle, self.half_range = (high + low) / 2, (high - low) / 2
        self.bounded = bool(bounded.all())
        self.continuous_size = len(self.low)
        self.action_size = self.continuous_size + len(self.branches)
        self._branch_starts = np.cumsum([0, *self.branches[:-1]])

    def build_inputs(self, observation: Any, mask: Any = None) -> tuple[Arrays, bool]:
        """Returns a batch of named arrays, and whether `observation` was a batch already."""
        inputs: Arrays = {}
        batch_shape = None
        for leaf in self.observations:
            array = leaf.convert_value(leaf.select_value(observation))
            if batch_shape is None:
                batch_shape = array.shape[:1] if array.ndim > len(leaf.shape) else ()
            if array.shape != batch_shape + leaf.shape:
                raise UsageError(
                    f"{leaf.name} has shape {array.shape}, but its space has shape {leaf.shape}. "
                    "Pass one observation, or a batch with a leading axis."
                )
            inputs[leaf.name] = array if batch_shape else array[None]
        if self.masked:
            if mask is None and self.mask_in_observation:
                mask = observation.get(MASK)
            inputs[MASK] = self.convert_mask(mask, batch_shape or ())
        elif mask is not None:
            raise UsageError("This policy was built without action masks, so it cannot apply one. Pass mask=None.")
        return inputs, bool(batch_shape)

    def convert_mask(self, mask: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        """Takes one array, or one per branch as Gymnasium's `sample` does, and returns [batch, mask_size]."""
        if mask is None:
            raise UsageError(f"This policy needs an action mask: {self.mask_size} values, 1 for each allowed action.")
        try:
            if isinstance(mask, Mapping):
                mask = tuple(leaf.select_value(mask) for leaf in self.actions if not leaf.is_box)
            if isinstance(mask, tuple | list) and mask and np.ndim(mask[0]) > len(batch_shape):
                mask = np.concatenate([np.reshape(branch, (*batch_shape, -1)) for branch in mask], -1)
            array = np.asarray(mask, np.float32)
        except TypeError, ValueError:
            raise UsageError(
                f"The action mask should be {self.mask_size} zeros and ones, received {mask!r:.80}."
            ) from None
        if array.shape != (*batch_shape, self.mask_size):
            raise UsageError(
                f"The action mask has shape {array.shape}, but branches {self.branches} need "
                f"{(*batch_shape, self.mask_size)}."
            )
        allowed = array == 1
        if np.count_nonzero(allowed) != np.count_nonzero(array):
            raise UsageError("The action mask should contain 1 for an allowed action and 0 for a forbidden one.")
        return allowed.astype(np.int32).reshape(-1, self.mask_size)

    def find_observation_error(self, inputs: Arrays) -> str | None:
        """Returns why a batch of observations is invalid, or None."""
        for leaf in self.observations:
            if validation_error := leaf.find_error(inputs[leaf.name]):
                return validation_error
        return None

    def find_mask_error(self, mask: np.ndarray) -> str | None:
        """Returns which branch of a batch of masks allows no action, or None."""
        allowed = np.add.reduceat(mask, self._branch_starts, axis=1)
        if np.count_nonzero(allowed) == allowed.size:
            return None
        row, branch = np.argwhere(allowed == 0)[0]
        return f"the action mask allows nothing in branch {branch} (row {row})"

    def find_action_error(self, outputs: Arrays, mask: np.ndarray | None) -> str | None:
        """Returns why a batch of finite actions is outside the action space or forbidden by `mask`, or None."""
        for leaf in self.actions:
            values = outputs[leaf.name]
            if leaf.is_box:
                with np.errstate(over="ignore"):  # A policy clips in float32.
                    value, low, high = map(np.float32, (values, leaf.space.low, leaf.space.high))
                if np.any((value < low) | (value > high)):
                    return f"{leaf.name} is outside {leaf.space}"
            elif validation_error := leaf.find_error(values):
                return validation_error
        if mask is not None:
            indices = self.encode_actions(outputs)[:, self.continuous_size :].astype(int) + self._branch_starts
            if not np.take_along_axis(mask, indices, 1).all():
                return "the action is forbidden by the action mask"
        return None

    def build_action(self, outputs: Arrays, row: int | slice) -> Any:
        """Converts one row, or a slice, of a policy's named outputs to the argument of `env.step`."""
        values = {}
        for leaf in self.actions:
            value = outputs[leaf.name][row].astype(leaf.space.dtype)
            if leaf.is_box and leaf.dtype != leaf.space.dtype:  # A bound may lie between two float32 values.
                value = np.clip(value, leaf.space.low, leaf.space.high)
            if not leaf.path:
                return value
            values[leaf.path] = value
        return assemble_nest(self.action_space, values)

    def iterate_actions(self, outputs: Arrays) -> Iterable[Any]:
        """Returns the result of `build_action` for each row."""
        if self.actions[0].path:
            return [self.build_action(outputs, row) for row in range(len(outputs[self.actions[0].name]))]
        batch = self.build_action(outputs, slice(None))
        return map(batch.__getitem__, range(len(batch)))

    def encode_actions(self, actions: Arrays) -> np.ndarray:
        """Returns the action vectors for a batch of environment actions, keyed by leaf name."""
        flat = [(leaf, np.reshape(actions[leaf.name], (-1, leaf.size))) for leaf in self.actions if leaf.size]
        continuous = np.concatenate([flat[0][1][:, :0], *(batch for leaf, batch in flat if leaf.is_box)], 1)
        scaled = (continuous - self.middle) / np.where(self.half_range > 0, self.half_range, 1)
        indices = [batch - leaf.start for leaf, batch in flat if not leaf.is_box]
        return np.concatenate([scaled, *indices], 1, dtype=np.float32)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "masked": self.masked,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> SpaceSpec:
        return cls(
            space_from_json(stored["observation_space"]), space_from_json(stored["action_space"]), stored["masked"]
        )

    def find_difference(self, other: SpaceSpec, for_acting: bool = False) -> str | None:
        """Returns why a policy with these spaces is incompatible with `other`, or None. Ignores observation bounds.

        If `for_acting`, `other` may allow a wider range of actions, and offer masks that the policy ignores.
        """

        def get_layout(leaf: Leaf) -> tuple[Any, ...]:
            if not leaf.is_box:
                return leaf.name, leaf.shape, leaf.choices.tolist(), leaf.start.tolist()
            return leaf.name, leaf.shape, leaf.dtype

        if list(map(get_layout, self.observations)) != list(map(get_layout, other.observations)):
            return f"observation space {self.observation_space} against {other.observation_space}"
        is_compatible = list(map(get_layout, self.actions)) == list(map(get_layout, other.actions))
        if is_compatible:
            bounds, other_bounds = np.array([-self.low, self.high]), np.array([-other.low, other.high])
            is_compatible = bool(
                np.all(np.isclose(bounds, other_bounds, rtol=1e-6, atol=0) | (for_acting & (bounds < other_bounds)))
            )
        if not is_compatible:
            return f"action space {self.action_space} against {other.action_space}"
        if self.masked != other.masked and (self.masked or not for_acting):
            return "action masks against none" if self.masked else "no action masks against masks"
        return None


def space_to_json(space: Any) -> dict[str, Any]:
    """Strict JSON: an infinite bound is null, and a bound that is the same everywhere is one number."""

    def encode_bound(values: np.ndarray) -> Any:
        json_values = np.where(np.isfinite(values), values.astype(object), np.array(None))
        return json_values.flat[0] if values.size and (values == values.flat[0]).all() else json_values.tolist()

    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, space_to_json(space[key])] for key in sorted(space.spaces, key=str)]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(subspace) for subspace in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **sizes, "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    bounds = {"low": encode_bound(space.low), "high": encode_bound(space.high)}
    return {"type": "Box", "shape": list(space.shape), **bounds, "dtype": str(space.dtype)}


def space_from_json(stored: Mapping[str, Any]) -> spaces.Space:
    def decode_bound(name: str, infinity: float) -> np.ndarray:
        values = np.array(stored[name], object)
        return np.full(stored["shape"], np.where(np.equal(values, np.array(None)), infinity, values), stored["dtype"])

    match stored["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(subspace)) for key, subspace in stored["spaces"]])
        case "Tuple":
            return spaces.Tuple([space_from_json(subspace) for subspace in stored["spaces"]])
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"], dtype=stored["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["nvec"], start=stored["start"], dtype=stored["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(stored["n"])
    return spaces.Box(
        decode_bound("low", -np.inf), decode_bound("high", np.inf), tuple(stored["shape"]), stored["dtype"]
    )
