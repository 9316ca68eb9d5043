"""Selects the reader for a source of demonstrations, and determines its spaces."""

import os
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.files import resolve_local_path
from tf_agents_lite.core.spaces import SpaceSpec, assemble_nest, list_leaves
from tf_agents_lite.datasets import arrays, minari_dataset, mlagents_demo, stored_replay
from tf_agents_lite.datasets.demonstrations import Demonstrations
from tf_agents_lite.datasets.episodes import Recording, infer_float_box, map_arrays, prefix_errors
from tf_agents_lite.storage.run_directory import is_run_directory

type DemonstrationSource = str | os.PathLike[str] | Mapping[str, Any] | Demonstrations | Sequence[DemonstrationSource]

_FILE_SUFFIXES = (".demo", ".npz")
_SOURCES = "a Minari dataset, a .demo or .npz file, a directory of such files, or an off-policy agent's run directory"
# Float actions are inferred to be discrete only if each choice has this many rows on average.
_MIN_ROWS_PER_CHOICE = 10


def load_demonstrations(
    source: DemonstrationSource,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
) -> Demonstrations:
    """Reads demonstrations into memory and validates them. Nothing in a file is unpickled, imported or run.

    Example:
        >>> demonstrations = tfal.load_demonstrations("expert.npz", action_space=env.action_space)
        >>> tfal.BC(demonstrations).train(total_steps=5_000)

    Args:
        source: The directory of a Minari dataset; an ML-Agents `.demo` file, a `.npz` file, or a directory of them;
            the run directory of an off-policy agent; a dict of arrays with the keys of a `.npz` file; or a list of
            any of these. Arrays need `observations` and `actions`, and may have `rewards`, `terminations`,
            `truncations`, `episode_starts`, `episode_lengths`, `next_observations` and `action_masks`.
        observation_space: Overrides the space that the source stores, or that is inferred from its arrays. It also
            determines whether the first axis of the arrays counts episodes or steps.
        action_space: Overrides the stored or inferred action space. Pass it for arrays, which do not show the
            environment's bounds.

    Returns:
        The episodes of all sources, with their spaces.

    Raises:
        UsageError: If a source is missing, damaged, empty, ambiguous or larger than a third of the machine's memory,
            or if its values do not fit the spaces.
    """
    for name, space in ("observation_space", observation_space), ("action_space", action_space):
        if not isinstance(space, spaces.Space | None):
            raise UsageError(f"{name} must be a Gymnasium space, such as env.{name}, not {space!r:.80}.")
    if isinstance(source, Demonstrations):
        observation_space = source.observation_space if observation_space is None else observation_space
        action_space = source.action_space if action_space is None else action_space
    recordings = _read_source(source, observation_space)
    if observation_space is None:
        observation_space = _merge_spaces(recordings, "observation")
    if action_space is None:
        action_space = _merge_spaces(recordings, "action")
    masked = any(episode.masks is not None for recording in recordings for episode in recording.episodes)
    with prefix_errors(recordings[0].origin):
        space_spec = SpaceSpec(observation_space, action_space, masked)
    return Demonstrations(recordings, space_spec, get_source_path(source))


def load_for_spaces(space_spec: SpaceSpec, source: DemonstrationSource) -> Demonstrations:
    """Reads demonstrations into an environment's spaces. If only the environment has masks, all actions are allowed."""
    if isinstance(source, Demonstrations) and source.space_spec.to_json() == space_spec.to_json():
        return source
    return Demonstrations(_read_source(source, space_spec.observation_space), space_spec, get_source_path(source))


def get_source_path(source: DemonstrationSource) -> str | None:
    """Returns the absolute path that config.yaml stores for `source`, if it has one."""
    if isinstance(source, Demonstrations):
        return source.path
    return str(resolve_local_path(source)) if isinstance(source, str | os.PathLike) else None


def _read_source(source: Any, observation_space: spaces.Space | None, origin: str = "The arrays") -> list[Recording]:
    if isinstance(source, Demonstrations):
        return source.recordings
    if isinstance(source, Mapping):
        with prefix_errors(origin):
            return [arrays.read_arrays(source, origin, observation_space)]
    if isinstance(source, list | tuple) and source:
        return [
            recording
            for index, part in enumerate(source)
            for recording in _read_source(part, observation_space, f"The arrays at index {index}")
        ]
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"Demonstrations are {_SOURCES}, or arrays as {{'observations': ..., 'actions': ...}}, not {source!r:.80}."
        )
    path = resolve_local_path(source)
    try:
        return _read_path(path, observation_space)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions."
        ) from None


def _read_path(path: pathlib.Path, observation_space: spaces.Space | None) -> list[Recording]:
    with prefix_errors(path):
        if not path.exists():
            raise UsageError(f"it does not exist. Pass {_SOURCES}.")
        if is_run_directory(path):
            return [stored_replay.read_replay(path)]
        if data_directory := minari_dataset.find_data_directory(path):
            return [minari_dataset.read_dataset(data_directory, str(path))]
        if path.is_file():
            if not path.stat().st_size:
                raise UsageError("the file is empty. Copy or record it again.")
            if (suffix := path.suffix.lower()) not in _FILE_SUFFIXES:
                raise UsageError(f"the file format {suffix!r} is not supported. Pass {_SOURCES}.")
            return [mlagents_demo.read_demo(path) if suffix == ".demo" else arrays.read_npz(path, observation_space)]
        files = [file for file in path.iterdir() if file.suffix.lower() in _FILE_SUFFIXES and file.name[0] != "."]
        if not files:
            raise UsageError(f"the directory holds no demonstrations. Pass {_SOURCES}.")
    return [recording for file in sorted(files) for recording in _read_path(file, observation_space)]


def _merge_spaces(recordings: Sequence[Recording], role: str) -> spaces.Space:
    """Returns the stored observation or action space with the widest bounds, or else one inferred from the values."""
    stored = [(each.origin, space) for each in recordings if (space := getattr(each, f"{role}_space")) is not None]
    if not stored:
        return _infer_space(recordings, role)
    first_origin, first_space = stored[0]
    merged: dict[Any, Any] = {}
    for origin, space in stored:
        with prefix_errors(origin):
            leaves = {leaf.path: leaf.space for leaf in list_leaves(space, role)}
            if merged and _strip_bounds(merged) != _strip_bounds(leaves):
                raise UsageError(
                    f"its {role} space is {space}, but {first_origin} has {first_space}. Load them separately."
                )
        merged = {path: _merge_bounds(merged.get(path, leaf), leaf) for path, leaf in leaves.items()}
    return _build_space(assemble_nest(first_space, merged))


def _strip_bounds(leaves: Mapping[Any, Any]) -> dict[Any, Any]:
    return {path: (leaf.shape, leaf.dtype) if isinstance(leaf, spaces.Box) else leaf for path, leaf in leaves.items()}


def _merge_bounds(first: Any, second: Any) -> spaces.Space:
    if first == second:
        return first
    return spaces.Box(np.minimum(first.low, second.low), np.maximum(first.high, second.high), dtype=first.dtype)


def _infer_space(recordings: Sequence[Recording], role: str) -> spaces.Space:
    nests = [getattr(episode, f"{role}s") for recording in recordings for episode in recording.episodes]
    origin, infer_leaf = recordings[0].origin, _infer_action_space if role == "action" else _infer_observation_space
    try:
        space = _build_space(map_arrays(infer_leaf, *nests))
    except KeyError, IndexError, TypeError, ValueError:
        raise UsageError(
            f"{origin}: the {role}s do not fit one space. Check their shapes, or pass {role}_space."
        ) from None
    if role == "action":
        log_warning(f"{origin}: inferred the action space {space}. If that is wrong, pass action_space or env.")
    return space


def _build_space(nest: Any) -> spaces.Space:
    if isinstance(nest, dict):
        return spaces.Dict({key: _build_space(part) for key, part in nest.items()})
    return spaces.Tuple(map(_build_space, nest)) if isinstance(nest, tuple) else nest


def _infer_observation_space(*episode_arrays: np.ndarray) -> spaces.Space:
    first = episode_arrays[0]
    if first.ndim == 1 and first.dtype.kind != "f":
        return _infer_action_space(*episode_arrays)
    if first.dtype == np.uint8:
        return spaces.Box(0, 255, first.shape[1:], np.uint8)
    return infer_float_box(*episode_arrays)


def _infer_action_space(*episode_arrays: np.ndarray) -> spaces.Space:
    """Integers are discrete, as is one float column of 0, 1, ..., n. Other floats get the range of the data."""
    actions = np.concatenate(episode_arrays)
    is_scalar = actions.shape[1:] in ((), (1,))
    if actions.dtype.kind == "f":
        values = np.unique(actions) if is_scalar else np.zeros(0)
        if not 1 < len(values) <= len(actions) / _MIN_ROWS_PER_CHOICE or (values != np.arange(len(values))).any():
            with np.errstate(over="ignore"):
                actions = np.nan_to_num(actions.astype(np.float32))  # Validation reports the step of a NaN.
            return spaces.Box(np.asarray(actions.min(0)), np.asarray(actions.max(0)))
    actions = actions.astype(float).clip(-1e9, 1e9).astype(np.int64)  # Validation applies MAX_CHOICES.
    start = np.minimum(actions.min(0), 0)
    counts = actions.max(0) - start + 1
    return (
        spaces.Discrete(counts.item(), start=start.item()) if is_scalar else spaces.MultiDiscrete(counts, start=start)
    )
