"""Parses a sweep's `--grid` and `--seeds`, and names the directory of each combination."""

import hashlib
import itertools
import math
import re
from collections.abc import Sequence

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.validation import validate_integer
from tf_agents_lite.settings import AGENT_SETTINGS
from tf_agents_lite.settings.base import MAX_COUNT, parse_number

MAX_TRIALS = 1000
_MAX_NAME_LENGTH = 120

# One value for each name of the grid, as unparsed text.
type Point = dict[str, str]


def parse_seeds(text: str) -> list[int]:
    seeds = []
    for part in text.strip("[] ").split(","):
        seeds.append(validate_integer("Each of --seeds, written as in --seeds=0,1,2,", parse_number(part.strip()), 0))
    if len(set(seeds)) < len(seeds) or max(seeds) > MAX_COUNT:
        raise UsageError(f"--seeds must be distinct and at most {MAX_COUNT:,}; received {text!r:.80}.")
    return seeds


def parse_grid(axes: Sequence[str], seed_count: int) -> list[Point]:
    """Returns every combination, with sorted names so that the order of the flags does not rename directories."""
    grid: dict[str, list[str]] = {}
    for axis in axes:
        name, values = _parse_axis(axis)
        if grid.setdefault(name, values) != values:
            raise UsageError(f"--grid sets {name} twice. List all of its values in one flag.")
    if (trial_count := seed_count * math.prod(map(len, grid.values()))) > MAX_TRIALS:
        raise UsageError(
            f"The grid and the seeds make {trial_count:,} trials, and a sweep holds at most {MAX_TRIALS:,}. "
            "Pass fewer values, or split it into several sweeps."
        )
    names = sorted(grid)
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*(grid[name] for name in names))]


def format_label(point: Point) -> str:
    return ",".join(f"{name}={value}" for name, value in point.items()) or "default"


def format_directory_name(point: Point) -> str:
    """Returns one portable path component. A label that had to be sanitized or truncated gets a digest."""
    text = format_label(point)
    sanitized = re.sub(r"[^A-Za-z0-9_.,=+-]+", "-", text)[:_MAX_NAME_LENGTH]
    return (
        sanitized if sanitized == text else f"{sanitized.rstrip('-')}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    )


def _parse_axis(axis: str) -> tuple[str, list[str]]:
    name, separator, text = axis.partition("=")
    name = name.strip().removeprefix("config.").replace("-", "_")
    if not (separator and name.isidentifier() and text.isprintable()):
        raise UsageError(f"--grid={axis!r:.80} should be NAME=VALUE,VALUE, as in --grid=learning_rate=1e-3,3e-4.")
    if name == "seed":
        raise UsageError("Seeds are not part of the grid. Pass them as --seeds=0,1,2.")
    values = _split_values(text, name)
    if len(values) == 1 and values[0][:1] == "[" and values[0][-1] == "]":
        # Brackets around all the values, unless they are the one value of a setting that is a list.
        inner = _split_values(values[0][1:-1], name)
        if not _is_list_setting(name) or inner[0].startswith(("[", "(")):
            values = inner
    if "" in values or len({value.casefold() for value in values}) < len(values):
        raise UsageError(f"--grid has an empty or duplicate value for {name}; received {text!r:.80}.")
    return name, values


def _split_values(text: str, name: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    values, start, depth = [], 0, 0
    for index, character in enumerate(text):
        depth += (character in "[(") - (character in "])")
        if depth < 0:
            break
        if character == "," and not depth:
            values.append(text[start:index].strip())
            start = index + 1
    if depth:
        raise UsageError(f"The brackets in --grid's {name} do not match. Write lists as in [64,64],[256,256].")
    return [*values, text[start:].strip()]


def _is_list_setting(name: str) -> bool:
    return any(isinstance(cls.get_default_values().get(name), tuple) for cls in AGENT_SETTINGS.values())
