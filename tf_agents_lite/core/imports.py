"""Imports of optional dependencies and of modules that the user names."""

import importlib
import os
import shlex
import sys
from types import ModuleType
from typing import Any

from tf_agents_lite.core.errors import UsageError, format_suggestion


def check_import_trusted(key: str, reference: Any, origin: object) -> None:
    """A file may name a module, but only the user's own flag or argument imports it."""
    if isinstance(reference, str) and ":" in reference:
        flag = "config.encoder" if key == "encoder" else key
        raise UsageError(
            f"{origin} names the {key} {reference!r}, and a file is never allowed to import code. If you trust it, "
            f"pass {shlex.quote(f'--{flag}={reference}')}, or in Python {key}={reference!r}."
        )


def import_optional(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or raises a UsageError with the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs {error.name}, which comes with the {extra!r} extra. "
            f'In the project\'s directory, run: pip install ".[{extra}]"'
        ) from None


def import_user_module(name: str) -> ModuleType:
    """Imports a module that the user named in a flag or an argument. Never pass a name read from a file."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is not a module name. Write it as in an import, such as my_package.my_module.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The user's module was found, and one of its own imports failed.
        raise UsageError(
            f"There is no module {name!r}. Install it, or run from the directory that contains it (no .py in the name)."
        ) from None


def import_user_object(reference: str) -> Any:
    """Resolves `module:name`, under the rule of `import_user_module`."""
    module_name, _, name = reference.partition(":")
    module = import_user_module(module_name)
    if not hasattr(module, name):
        raise UsageError(f"Module {module_name!r} has no {name!r}.{format_suggestion(name, dir(module))}")
    return getattr(module, name)
