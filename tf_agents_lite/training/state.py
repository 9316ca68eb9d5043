"""What a checkpoint contains besides replay: the run's counters, and every variable that an update changes."""

import dataclasses
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.ops.optimizer import Adam
from tf_agents_lite.storage import format_1
from tf_agents_lite.training.metrics import Averages, History

_STATEFUL = keras.Layer | keras.Optimizer | keras.Metric | Adam | keras.Variable | tf.Variable
_NOT_SEARCHED = type | types.ModuleType | types.FunctionType | gym.Env | gym.Space | tf.Graph | tf.Tensor
_MAX_NESTING = 16


@dataclasses.dataclass
class RunState:
    """The progress of a run.

    Attributes:
        rng: Samples and shuffles batches.
        schedule_steps: The step at which schedules end. Unless it is a setting, the first `train` call determines it.
        warm_started: After `init_from`, the keys of the networks that were copied besides the policy.
    """

    rng: np.random.Generator
    schedule_steps: int | None
    steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    warm_started: list[str] | None = None
    history: History = dataclasses.field(default_factory=History)
    averages: Averages = dataclasses.field(default_factory=Averages)

    @property
    def is_warm_started(self) -> bool:
        return self.warm_started is not None

    def needs_warmup(self, key: str) -> bool:
        """Whether `init_from` copied a trained policy, but not the network `key`."""
        return self.warm_started is not None and key not in self.warm_started

    def get_state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "updates": self.updates,
            "seconds": self.seconds,
            "history": self.history,
            format_1.WARM_STARTED: self.warm_started,
            format_1.METRIC_SUMS: self.averages.totals,
            format_1.RNG_STATE: self.rng.bit_generator.state,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.steps, self.updates, self.seconds = state["steps"], state["updates"], state["seconds"]
        self.history[:], self.averages.totals = state["history"], state[format_1.METRIC_SUMS]
        self.warm_started, self.rng.bit_generator.state = state[format_1.WARM_STARTED], state[format_1.RNG_STATE]


class StateRegistry:
    """Finds an agent's models, optimizers and variables, and gives each a checkpoint key.

    The key of an attribute of `owner` is its name. Inside lists, dicts and other objects it is a path, such as
    `heads/0`. Components call `register`, so that their keys do not depend on where they are held.
    """

    def __init__(self, owner: object) -> None:
        self._owner = owner
        self._registered: dict[str, Any] = {}

    def register[T](self, key: str, value: T) -> T:
        self._registered[key] = value
        return value

    def find_entries(self) -> dict[str, Any]:
        attributes = vars(self._owner)
        entries = {key: value for key, value in attributes.items() if isinstance(value, _STATEFUL)} | self._registered
        handle_ids = _get_handle_ids(entries.values())
        for key, value in _find_nested(attributes, "", {id(self._owner)}):
            if not (nested_ids := _get_handle_ids([value])) <= handle_ids:
                entries[key], handle_ids = value, handle_ids | nested_ids
        return entries

    def get_handle_ids(self) -> set[int]:
        """Identifies the resource of every checkpointed variable."""
        return _get_handle_ids(self.find_entries().values())

    def check_optimizers(self) -> None:
        """Raises a UsageError if an optimizer trains a variable that would not be checkpointed."""
        entries, handle_ids = self.find_entries(), self.get_handle_ids()
        for key, optimizer in entries.items():
            if isinstance(optimizer, Adam) and not _get_handle_ids(optimizer.weights) <= handle_ids:
                raise UsageError(
                    f"{key} trains variables that are not reachable from the agent's attributes, so no checkpoint "
                    "would contain them. In build(), assign their model to an attribute."
                )

    def get_arrays(self) -> dict[str, list[np.ndarray]]:
        """The policy is excluded, because a checkpoint stores it as a snapshot."""
        return {key: [variable.numpy() for variable in variables] for key, variables in self._iterate_variables()}

    def set_arrays(self, arrays_by_key: Mapping[str, list[np.ndarray]], origin: object) -> None:
        for key, variables in self._iterate_variables():
            if key not in arrays_by_key and "/" in key:
                log_warning(f"{origin} predates checkpoints of nested models, so {key} keeps its initial values.")
                continue
            arrays = arrays_by_key.get(key, [])
            shapes, expected_shapes = ([tuple(part.shape) for part in parts] for parts in (arrays, variables))
            if shapes != expected_shapes:
                raise UsageError(
                    f"Checkpoint in {origin}: {key} has shapes {shapes!r:.200}, expected {expected_shapes!r:.200}. "
                    "Build the agent with the same code."
                )
            for variable, array in zip(variables, arrays, strict=True):
                variable.assign(array)

    def _iterate_variables(self) -> Iterator[tuple[str, list[Any]]]:
        return ((key, _list_variables(value)) for key, value in self.find_entries().items() if key != "policy")


def check_assigned_variables(graph: Any, handle_ids: set[int]) -> None:
    """Raises a UsageError if the traced `graph` may assign a variable that is not among `handle_ids`."""
    for handle, placeholder in graph.captures:
        if handle.dtype == tf.resource and id(handle) not in handle_ids:
            for operation in placeholder.consumers():
                if _may_assign(operation, placeholder):
                    raise UsageError(
                        f"The update's operation {operation.name} changes a variable that no checkpoint could restore. "
                        "Create and build its model or optimizer in build(), and assign it to an attribute."
                    )


def _may_assign(operation: tf.Operation, handle: tf.Tensor) -> bool:
    attributes = operation.node_def.attr
    if "_read_only_resource_inputs" in attributes:  # A function call, a branch or a loop.
        return not any(operation.inputs[index] is handle for index in attributes["_read_only_resource_inputs"].list.i)
    return "Assign" in operation.type or operation.type.startswith(
        ("ResourceApply", "ResourceScatter", "ResourceSparse")
    )


def _list_variables(value: Any) -> list[Any]:
    if isinstance(value, keras.Variable | tf.Variable):
        return [value]
    return value.weights if isinstance(value, keras.Layer) else value.variables


def _get_handle_ids(values: Iterable[Any]) -> set[int]:
    variables = (variable for value in values for variable in _list_variables(value))
    return {id((variable.value if isinstance(variable, keras.Variable) else variable).handle) for variable in variables}


def _find_nested(value: Any, path: str, visited_ids: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _STATEFUL):
        yield path, value
        return
    if isinstance(value, Mapping):
        children: Iterable[tuple[Any, Any]] = value.items()
    elif isinstance(value, list | tuple) and not isinstance(value, History):
        children = enumerate(value)
    elif hasattr(value, "__dict__") and not isinstance(value, _NOT_SEARCHED) and not _is_infrastructure(value):
        children = vars(value).items()
    else:
        return
    if id(value) not in visited_ids and path.count("/") < _MAX_NESTING:
        visited_ids.add(id(value))
        for key, child in list(children):
            yield from _find_nested(child, f"{path}/{key}" if path else key, visited_ids)


def _is_infrastructure(value: Any) -> bool:
    """Schedulers and traced functions refer to variables that are not training state, such as the actor's copies."""
    module = type(value).__module__
    return module.startswith(("tf_agents_lite.", "tensorflow.")) and not isinstance(value, tf.Module)
