"""Reads demonstrations from named arrays, in memory or in a .npz file."""

import pathlib
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_agents_lite.core.errors import UsageError, format_suggestion, log_warning
from tf_agents_lite.core.spaces import MAX_NESTING
from tf_agents_lite.datasets.array_layouts import split_episodes
from tf_agents_lite.datasets.episodes import Recording, check_memory_limit, list_arrays, map_arrays

_NESTED_COLUMNS = ("observations", "actions", "next_observations")
# Each column's keys, in groups of falling precedence. `states` beside `observations` is a simulator's state.
_COLUMN_KEYS = {
    "observations": ("observations obs", "observation ob", "states state"),
    "actions": ("actions", "action acts act acs"),
    "next_observations": ("next_observations next_obs", "next_observation obs_next obs2", "next_states next_state"),
    "rewards": ("rewards", "reward rews rew"),
    "terminations": ("terminations terminals terminated", "terminal termination terminateds is_terminal"),
    "truncations": ("truncations timeouts truncated", "timeout truncation truncateds"),
    "dones": ("dones", "done is_last"),
    "action_masks": ("action_masks", "action_mask"),
    "episode_starts": ("episode_starts", "episode_start is_first"),
    "episode_ends": ("episode_ends",),
    "episode_lengths": ("episode_lengths", "ep_lens ep_lengths traj_lengths traj_lens", "lengths lens"),
    "episode_ids": ("episode_ids", "episode_id episode_index episode_idx traj_ids traj_id", "episodes episode"),
    "episode_returns": ("episode_returns", "ep_rets ep_returns"),
    "indices": ("indices",),
    "discount": ("discount",),
}
_KEYS = {
    key: (column, rank)
    for column, groups in _COLUMN_KEYS.items()
    for rank, group in enumerate(groups)
    for key in group.split()
}
# Under any other key, a scalar is metadata about the file, such as `episode=7` or `reward=200.0`.
_NON_SCALAR_KEYS = ("observations", "obs", "actions", "rewards", "terminations", "truncations", "dones")
_UPGRADE_NOTE = "Earlier releases ignored episode boundaries in arrays, other than terminations and truncations."


def read_npz(path: pathlib.Path, observation_space: spaces.Space | None) -> Recording:
    with open(path, "rb") as file:
        try:
            check_memory_limit(sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()))
            return read_arrays(np.lib.npyio.NpzFile(file, allow_pickle=False), str(path), observation_space)
        except UsageError:
            raise
        except Exception as error:  # zipfile and NumPy raise many types for a damaged file.
            raise UsageError(
                f"it is truncated, damaged or not a .npz file ({error!s:.200}). Write it again with numpy.savez."
            ) from None


def read_arrays(arrays: Mapping[str, Any], origin: str, observation_space: spaces.Space | None) -> Recording:
    """`observation_space`, if known, determines whether the arrays have an episode axis."""
    episodes = split_episodes(_read_columns(arrays, origin), observation_space, origin)
    return Recording(origin, episodes, has_strict_masks=True, upgrade_note=_UPGRADE_NOTE * (len(episodes) > 1))


def _read_columns(arrays: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Returns the arrays by column, with `observations/image` nested. No other entry is read."""
    candidates = []
    for key in arrays:
        head, *path = str(key).split("/")
        column, rank = _KEYS.get(head := head.strip().lower(), ("", 0))
        if column and len(path) <= (MAX_NESTING if column in _NESTED_COLUMNS else 0):
            candidates.append((rank, head, key, [column, *path]))
    entries, ranks, used_keys = [], dict[str, int](), set()
    for rank, head, key, path in sorted(candidates, key=lambda candidate: candidate[0]):
        if rank > ranks.get(path[0], rank):
            continue
        value = _read_entry(arrays, key)
        if value is None:
            used_keys.add(key)
        elif head in _NON_SCALAR_KEYS or not (np.isscalar(value) or getattr(value, "shape", None) == ()):
            entries.append((path, _convert_entry(key, value, path[0] in _NESTED_COLUMNS)))
            ranks[path[0]] = rank
            used_keys.add(key)
    columns = _nest_entries(entries) if entries else {}
    for column in "observations", "actions":
        if not list_arrays(columns.get(column, ())):
            raise UsageError(
                f"it has no {column!r}; its keys are {list(arrays)!r:.200}. Name the arrays observations and actions, "
                "and optionally rewards, terminations and truncations."
            )
    if ignored_keys := [str(key) for key in arrays if key not in used_keys]:
        suggestions = [format_suggestion(key, _COLUMN_KEYS.keys() - {*columns, key}) for key in ignored_keys[:20]]
        log_warning(f"{origin}: ignoring the keys {ignored_keys!r:.200}.{''.join(dict.fromkeys(suggestions))}")
    return columns


def _read_entry(arrays: Mapping[str, Any], key: str) -> Any:
    try:
        return arrays[key]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise UsageError(
            f"{key} holds Python objects, which are never unpickled. Save arrays of numbers: concatenate episodes of "
            "unequal lengths and add episode_lengths, and save a Dict's entries as observations/KEY."
        ) from None


def _convert_entry(key: str, value: Any, is_nested: bool) -> Any:
    def convert_array(part: Any) -> np.ndarray:
        try:
            array = np.asarray(part)
        except ValueError:
            raise UsageError(f"{key} has rows of unequal lengths. Pass one array with a row per step.") from None
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise UsageError(f"{key} should be numbers with a row per step, not {part!r:.80}.")
        return array

    return map_arrays(convert_array, value) if is_nested else convert_array(value)


def _nest_entries(entries: list[tuple[list[str], Any]], name: str = "") -> Any:
    if not all(path for path, _ in entries):
        if len(entries) > 1:
            raise UsageError(f"it has {name} twice, under two keys or both as one array and in parts. Keep one.")
        return entries[0][1]
    groups: dict[str, list[tuple[list[str], Any]]] = {}
    for path, value in entries:
        groups.setdefault(path[0], []).append((path[1:], value))
    parts = {key: _nest_entries(group, key) for key, group in groups.items()}
    tuple_keys = list(map(str, range(len(parts))))
    return tuple(parts[key] for key in tuple_keys) if set(parts) == set(tuple_keys) else parts
