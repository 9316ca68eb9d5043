"""Argument validation."""

import annotationlib
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from tf_agents_lite.core.errors import UsageError


def validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Returns `value` as an int. An integral float such as 1e6 is accepted."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and minimum <= value < 2**63 and float(value).is_integer()):
        raise UsageError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def check_keywords(function: Callable[..., Any], keywords: Mapping[str, Any], name: str) -> None:
    """Validates a call in advance, so that a TypeError from inside `function` keeps its traceback."""
    # Evaluating the annotations fails for names that are imported only under TYPE_CHECKING.
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    try:
        signature.bind_partial(**keywords)
    except TypeError as error:
        parameters = ", ".join(signature.parameters) or "none"
        raise UsageError(f"env_kwargs do not match {name}: {error}. Its arguments are: {parameters}.") from None
