"""One step of each environment, as agents learn from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_agents_lite.core.spaces import Arrays


class Step(NamedTuple):
    """One step of each environment, as an agent learns from it. `inputs` are named as in the export."""

    inputs: Arrays
    first: np.ndarray  # Whether `inputs` start an episode; if not, they are the last step's `next_inputs`.
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    valid: np.ndarray  # False for a step that only reset the environment.
    next_inputs: Arrays  # At an episode's end, its final observation.


def stack_steps(steps: Sequence[Step]) -> dict[str, Any]:
    """Returns each field as arrays of shape [time, environments, ...], for a checkpoint or a message."""
    return {
        field: {name: np.array([value[name] for value in values]) for name in values[0]}
        if isinstance(values[0], dict)
        else np.array(values)
        for field, values in zip(Step._fields, zip(*steps, strict=True), strict=False)
    }


def unstack_steps(stacked: dict[str, Any]) -> list[Step]:
    def select_time(values: Any, time: int) -> Any:
        return {name: array[time] for name, array in values.items()} if isinstance(values, dict) else values[time]

    return [
        Step(**{field: select_time(values, time) for field, values in stacked.items()})
        for time in range(len(stacked.get("reward", ())))
    ]
