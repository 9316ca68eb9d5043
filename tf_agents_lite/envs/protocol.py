"""Diagnostics for environments that depart from Gymnasium's API."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_agents_lite.core.errors import UsageError

OLD_API_REMEDY = (
    "Port an environment that has the old gym API to Gymnasium, or wrap it in shimmy.GymV21CompatibilityV0."
)
SECOND_INSTANCE_NOTE = (
    "This is not the first instance of the environment. If only one can be open at a time, set num_envs=1, and set "
    "eval_every=0 or pass a different eval_env. If one can be open per process, set env_workers equal to num_envs."
)
_RESET_RULE = "The environment's reset() must accept the keywords seed and options, and return (observation, info)"
_STEP_RULE = "The environment's step() must return (observation, reward, terminated, truncated, info)"
_SCALAR_RULE = "The environment's reward, terminated and truncated must each be one value"
_SCALAR_REMEDY = "Reduce an array with one entry per agent, for example with sum() or all()."


def translate_api_error(error: Exception) -> None:
    """Raises a UsageError if `error`, from a call of `reset` or `step` or a wrapper's, indicates a wrong API."""
    if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
        raise UsageError(f"{_RESET_RULE}: {error}. {OLD_API_REMEDY}") from error
    if "values to unpack (expected 5, got 4)" in str(error):
        raise UsageError(f"{_STEP_RULE}: {error}. {OLD_API_REMEDY}") from error
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    module = traceback.tb_frame.f_globals.get("__name__", "") if traceback else ""
    # These messages are generic, so they identify the cause only where Gymnasium processes the returned values.
    if module.startswith(("gymnasium.wrappers.", "gymnasium.vector.")):
        if re.search(r"truth value of an array|array element with a sequence", str(error)):
            raise UsageError(f"{_SCALAR_RULE}: {error} {_SCALAR_REMEDY}") from error
        if re.search(r"values to unpack \(expected 2\b", str(error)):
            raise UsageError(f"{_RESET_RULE}: {error}. {OLD_API_REMEDY}") from error


def split_results(results: Sequence[Any], method: str) -> tuple[Any, ...]:
    """Transposes the environments' results of `reset` or `step` into one tuple per field."""
    size, sample = 2 if method == "reset" else 5, results[0]
    if not (isinstance(sample, (tuple, list)) and len(sample) == size and isinstance(sample[-1], dict)):
        raise UsageError(f"{_RESET_RULE if size == 2 else _STEP_RULE}, not {sample!r:.80}. {OLD_API_REMEDY}")
    return tuple(zip(*results, strict=True))


def convert_scalar(name: str, value: Any) -> float:
    """Converts a reward or a flag, which may be an array of one element."""
    if isinstance(value, (int, float, np.bool_)):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{_SCALAR_RULE}, but {name} is {value!r:.80}. {_SCALAR_REMEDY}")
    return float(array.item())


def convert_flags(name: str, flags: Sequence[Any]) -> np.ndarray:
    return np.array([flag is not None and convert_scalar(name, flag) for flag in flags], bool)
