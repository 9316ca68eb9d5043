"""Checks that two runs ended in bit-identical states."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tf_agents_lite.core.files import PathLike
from tf_agents_lite.storage.archive import load_archive
from tf_agents_lite.storage.format_1 import REPLAY_SEGMENTS, SEGMENT_COLUMNS
from tf_agents_lite.storage.run_directory import RunDirectory

_WALL_CLOCK_KEYS = ("seconds", "steps_per_second")


def run_differences(one: PathLike, other: PathLike) -> list[str]:
    """Compares the latest checkpoints of two runs: weights, optimizers, replay, metrics and episodes in progress.

    Args:
        one: A run directory.
        other: Another run directory.

    Returns:
        The paths of the values that differ, such as `networks/critics/0`. Timings are ignored.

    Raises:
        UsageError: If a directory is not a run, or has no readable checkpoint.
    """
    first, second = _load_final_state(one), _load_final_state(other)
    return sorted(path for path in first.keys() | second.keys() if first.get(path) != second.get(path))


def _load_final_state(run_dir: PathLike) -> dict[str, Any]:
    directory = RunDirectory.open_existing(run_dir)
    checkpoints = directory.checkpoints
    state = checkpoints.read_newest(lambda path: load_archive(path, ["policy", "networks", "agent", REPLAY_SEGMENTS]))
    # Segment boundaries depend on when the checkpoints were written, so the segments are concatenated.
    segments = [
        load_archive(checkpoints.get_segment_path(each))[SEGMENT_COLUMNS] for each in state.pop(REPLAY_SEGMENTS)
    ]
    if segments:
        capacity = directory.read_config()["replay_capacity"]
        state["replay"] = {name: np.concatenate([each[name] for each in segments])[-capacity:] for name in segments[0]}
    return dict(_flatten(state, ""))


def _flatten(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in _WALL_CLOCK_KEYS:
                yield from _flatten(child, f"{path}/{key}".lstrip("/"))
    else:
        yield path, value.tobytes() if isinstance(value, np.ndarray) else value
