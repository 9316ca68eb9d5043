"""Generates tf_agents_lite/settings/keywords.py from the settings classes. `make keywords` runs it."""

import json
import pathlib
import subprocess
import sys
import textwrap
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tf_agents_lite.settings import AGENT_SETTINGS
from tf_agents_lite.settings.base import Settings

OUTPUT_PATH = pathlib.Path(__file__).parents[1] / "tf_agents_lite/settings/keywords.py"
HEADER = '''"""Each agent's settings as a TypedDict, so that editors complete them and type checkers check them.

Generated from the settings classes by `make keywords`. Do not edit.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from tf_agents_lite.settings.resolution import RunArguments
'''
# Constructors replace a Keras model or a function with a name before the settings are validated.
INPUT_TYPES = {"encoder": "str | Callable[..., object]"}


def format_input_type(annotation: Any) -> str:
    """Returns the source of the type that a caller may pass for a field: any sequence for a tuple, with no bounds."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return format_input_type(arguments[0])
    if origin is Union:
        return " | ".join(map(format_input_type, arguments))
    if origin is Literal:
        return f"Literal{json.dumps(arguments)}"
    if origin is tuple:
        return f"Sequence[{format_input_type(arguments[0])}]"
    return {bool: "bool", int: "int", float: "float", str: "str", type(None): "None"}[annotation]


def format_fields(settings_class: type[Settings]) -> list[str]:
    """Returns each field's declaration, with its description as an attribute docstring."""
    return [
        f"    {name}: {INPUT_TYPES.get(name) or format_input_type(field.annotation)}\n"
        + textwrap.fill(f'"""{field.description}"""', 120, initial_indent="    ", subsequent_indent="    ")
        for name, field in settings_class.model_fields.items()
    ]


def get_typed_dict_name(settings_class: type[Settings]) -> str:
    return settings_class.__name__.removesuffix("Settings") + "Keywords"


def format_typed_dict(settings_class: type[Settings]) -> str:
    """A TypedDict cannot redeclare a key, so the base is the nearest ancestor whose fields are all unchanged."""
    fields, base_name = format_fields(settings_class), "RunArguments"
    for base in settings_class.__mro__[1:]:
        if issubclass(base, Settings) and (inherited := set(format_fields(base))) <= set(fields):
            fields, base_name = [field for field in fields if field not in inherited], get_typed_dict_name(base)
            break
    declaration = f"class {get_typed_dict_name(settings_class)}({base_name}, total=False):"
    return "\n".join([declaration, f'    """The fields of `{settings_class.__name__}`."""', "", *fields])


def generate_source() -> str:
    classes = dict.fromkeys(
        base for leaf in AGENT_SETTINGS.values() for base in reversed(leaf.__mro__) if issubclass(base, Settings)
    )
    source = "\n".join([HEADER, *map(format_typed_dict, classes)])
    command = [sys.executable, "-m", "ruff", "format", "--line-length=120", "-"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_source(), encoding="utf-8")
