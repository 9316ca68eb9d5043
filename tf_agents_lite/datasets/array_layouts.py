"""Splits columns of arrays into episodes, in the layouts that common libraries and scripts save."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.spaces import list_leaves
from tf_agents_lite.datasets.episodes import Episode, list_arrays, map_arrays, slice_arrays

type Columns = dict[str, Any]

_FLAGS = ("terminations", "truncations", "dones")
_STEP_COLUMNS = ("actions", "rewards", "action_masks", "next_observations")


def split_episodes(columns: Columns, observation_space: spaces.Space | None, origin: str) -> list[Episode]:
    if "next_observations" in columns:
        shapes = [map_arrays(np.shape, columns[name]) for name in ("observations", "next_observations")]
        if shapes[0] != shapes[1]:
            raise UsageError(f"observations have shape {shapes[0]}, but next_observations have shape {shapes[1]}.")
    if _has_episode_axis(columns, observation_space):
        columns = _flatten_episode_axis(columns, origin)
    elif _has_previous_actions(columns):
        steps = {name: columns[name][1:] for name in ("actions", "rewards")}
        columns = steps | {
            "observations": columns["observations"],
            "terminations": columns["discount"][1:] == 0,
            "episode_lengths": np.array([len(steps["actions"])]),
        }
    row_counts = {name: set(map(len, list_arrays(column))) for name, column in columns.items()}
    step_count, observation_count = max(row_counts["actions"]), max(row_counts["observations"])
    if not step_count:
        raise UsageError("it is empty: there is no step to learn from. Record at least one.")
    ends = _find_episode_ends(columns, step_count, observation_count, origin)
    # With one extra observation per episode, each episode's last row is its final observation.
    has_final = int(observation_count == step_count + len(ends) and len(ends) > 0)
    if (
        len(row_counts["observations"]) > 1
        or not (has_final or observation_count == step_count)
        or any(row_counts[name] != {step_count} for name in _STEP_COLUMNS if name in columns)
    ):
        names = [name for name in ("observations", *_STEP_COLUMNS) if name in columns]
        counts = ", ".join(f"{name} {' and '.join(map(str, row_counts[name]))}" for name in names)
        raise UsageError(
            f"the lengths differ: {counts}. Save one row per step. If observations include each episode's final "
            "one, add episode_lengths."
        )
    ends = ends or [step_count]
    terminated, truncated, done = (_get_episode_flags(columns, name, ends) for name in _FLAGS)
    if "terminations" not in columns:
        terminated = done & ~truncated
    episodes = []
    for index, (start, stop) in enumerate(itertools.pairwise([0, *ends])):
        observation_slice = slice(start + has_final * index, stop + has_final * (index + 1))
        observations = slice_arrays(columns["observations"], observation_slice)
        steps = {name: slice_arrays(columns[name], slice(start, stop)) for name in _STEP_COLUMNS if name in columns}
        if "next_observations" in steps:
            final_observation = slice_arrays(steps["next_observations"], slice(-1, None))
            observations = map_arrays(lambda *parts: np.concatenate(parts), observations, final_observation)
        actions, rewards, masks, _ = map(steps.get, _STEP_COLUMNS)
        episodes.append(Episode(observations, actions, rewards, bool(terminated[index]), masks))
    return episodes


def _has_episode_axis(columns: Columns, observation_space: spaces.Space | None) -> bool:
    """Whether arrays are [episodes, steps, ...] rather than [steps, ...]. Raises a UsageError if both fit."""
    observations, actions = list_arrays(columns["observations"]), list_arrays(columns["actions"])
    shape, action_rank = actions[0].shape[:2], min(array.ndim for array in actions)
    if action_rank < 2 or 0 in shape or any(array.shape[:2] != shape for array in actions):
        return False
    allowed_shapes = [shape, (shape[0], shape[1] + 1)] if shape[1] > 1 else [shape]
    if not any(all(array.shape[:2] == allowed for array in observations) for allowed in allowed_shapes):
        return False
    if observation_space is not None:
        leaves = list_leaves(observation_space, "observation")
        return all(np.ndim(leaf.select_value(columns["observations"])) == len(leaf.shape) + 2 for leaf in leaves)
    if (rank := max(array.ndim for array in observations)) < 3:
        return False
    if shape[1] == 1:  # From a vector environment of size 1, unless the observation is a one-channel image.
        return action_rank > 2 or rank == 3
    scalar_shapes = [columns[name].shape for name in ("rewards", "episode_starts", *_FLAGS) if name in columns]
    episode_counts = [len(columns[name]) for name in ("episode_lengths", "episode_returns") if name in columns]
    if shape in [scalar_shape[:2] for scalar_shape in scalar_shapes] or shape[0] in episode_counts:
        return True
    if action_rank == 2 and (scalar_shapes or episode_counts or rank == 4):
        return False
    raise UsageError(
        f"observations have shape {observations[0].shape} and actions {actions[0].shape}, so the first axis could "
        "count episodes or steps. Pass observation_space or env, or add episode_lengths."
    )


def _flatten_episode_axis(columns: Columns, origin: str) -> Columns:
    """Removes the padding of [episodes, steps, ...] arrays, and concatenates the episodes."""
    observations, actions = list_arrays(columns["observations"]), list_arrays(columns["actions"])
    episode_count, max_length = actions[0].shape[:2]
    if max_length == 1:
        return map_arrays(lambda array: array[:, 0] if array.shape[1:2] == (1,) else array, columns)
    if "episode_lengths" in columns:
        lengths = _read_integers(columns, "episode_lengths")
        if len(lengths) != episode_count or lengths.min() < 1 or lengths.max() > max_length:
            raise UsageError(
                f"episode_lengths should be {episode_count} values from 1 to {max_length}: {lengths!s:.80}."
            )
    else:
        lengths = _infer_lengths(columns, observations, actions)
        log_warning(
            f"{origin}: read as {episode_count:,} episodes of up to {max_length:,} steps, {lengths.sum():,} in total. "
            "If the axes are [steps, environments], swap them."
        )

    def flatten_array(array: np.ndarray) -> np.ndarray:
        if array.ndim < 2 or len(array) != episode_count or array.shape[1] < max_length:
            return array
        return array[np.arange(array.shape[1]) < lengths[:, None] + array.shape[1] - max_length]

    return map_arrays(flatten_array, columns) | {"episode_lengths": lengths[lengths > 0]}


def _infer_lengths(columns: Columns, observations: list[np.ndarray], actions: list[np.ndarray]) -> np.ndarray:
    """An episode ends at its first flag, or else before the trailing steps that hold only zeros or NaN."""
    shape = actions[0].shape[:2]

    def find_nonzero(arrays: list[np.ndarray]) -> np.ndarray:
        masks = [((array != 0) & (array == array)).any(tuple(range(2, array.ndim))) for array in arrays]
        return np.any([np.zeros(shape, bool), *(mask[:, : shape[1]] for mask in masks)], 0)

    def select_columns(*names: str) -> list[np.ndarray]:
        return [columns[name] for name in names if name in columns and columns[name].shape[:2] == shape]

    is_end = find_nonzero(select_columns(*_FLAGS))
    is_end[:, :-1] |= find_nonzero(select_columns("episode_starts"))[:, 1:]
    lengths = (find_nonzero(observations + actions) * np.arange(1, shape[1] + 1)).max(1)
    is_repeated = np.all([(array[:, -1] == array[:, -2]).reshape(shape[0], -1).all(1) for array in observations], 0)
    is_padded = is_repeated | ~find_nonzero(observations)[:, -1]
    if (is_end[:, :-1].any(1) & ~is_padded).any():
        raise UsageError(
            f"the first two axes are {shape}, and steps follow an episode end, so they could be [steps, environments] "
            "or [environments, steps]. Concatenate the environments along one axis, truncating each one's last step."
        )
    return np.where(is_end.any(1), is_end.argmax(1) + 1, lengths)


def _has_previous_actions(columns: Columns) -> bool:
    """Dreamer, DrQ-v2 and ExORL store the action that led to each observation, with zeros beside the first."""
    if "next_observations" in columns or not {"discount", "rewards"} <= columns.keys():
        return False
    actions = columns["actions"]
    is_vector = isinstance(actions, np.ndarray) and actions.ndim == 2 and actions.dtype.kind == "f"
    return is_vector and not actions[:1].any() and not columns["rewards"][:1].any()


def _find_episode_ends(columns: Columns, step_count: int, observation_count: int, origin: str) -> list[int]:
    """Returns the exclusive end of each episode, or an empty list if no column marks one."""
    ends: list[int] = []
    for name in (*_FLAGS, "episode_starts", "episode_ends", "episode_lengths", "episode_ids", "indices"):
        if name not in columns or (name == "indices" and observation_count == step_count):
            continue
        values = columns[name].ravel() if name in (*_FLAGS, "episode_ids") else _read_integers(columns, name)
        is_per_step = len(values) == step_count
        if name == "episode_ids" and is_per_step:
            offsets = np.append(np.flatnonzero(values[1:] != values[:-1]) + 1, step_count)
        elif name == "episode_lengths":
            offsets = values.cumsum()
        elif is_per_step and np.isin(values, (0, 1)).all():
            offsets = np.flatnonzero(values) + (name != "episode_starts")
            ends += offsets.tolist()
            continue
        elif name in _FLAGS:  # It may have one flag per episode.
            continue
        elif name == "indices" or (name == "episode_starts" and values[:1].tolist() == [0]):
            offsets = np.append(values[int(name == "episode_starts") :], step_count)
        else:
            offsets = values + (values[-1:].tolist() == [step_count - 1]) if name == "episode_ends" else values[:0]
        if offsets[-1:].tolist() != [step_count] or (np.diff(offsets, prepend=0) <= 0).any():
            raise UsageError(f"{name} does not divide the {step_count:,} steps into episodes: {values!s:.80}.")
        ends += offsets.tolist()
    if "next_observations" in columns and observation_count == step_count:
        ends += _find_discontinuities(columns, ends, step_count, origin)
    return sorted({*ends, step_count} - {0}) if ends else []


def _find_discontinuities(columns: Columns, ends: list[int], step_count: int, origin: str) -> list[int]:
    """Finds the resets that no flag marks, as in D4RL's `qlearning_dataset`, which omits the timeouts."""
    offsets: set[int] = set()

    def compare_arrays(observations: np.ndarray, next_observations: np.ndarray) -> None:
        differs = (observations[1:] != next_observations[:-1].astype(observations.dtype, copy=False)).any(
            tuple(range(1, observations.ndim))
        )
        offsets.update((np.flatnonzero(differs) + 1).tolist())

    map_arrays(compare_arrays, columns["observations"], columns["next_observations"])
    if 2 * len(offsets := offsets - set(ends)) < step_count - len(ends):
        return list(offsets)
    if offsets:
        log_warning(
            f"{origin}: next_observations mostly differ from the following observations, and are read only at episode "
            "ends. If the rows are shuffled transitions, add truncations of all ones."
        )
    return []


def _get_episode_flags(columns: Columns, name: str, ends: list[int]) -> np.ndarray:
    flags = columns.get(name, np.zeros(len(ends))).ravel()
    if len(flags) not in (ends[-1], len(ends)) or not np.isin(flags, (0, 1)).all():
        raise UsageError(f"{name} should hold one 0 or 1 per step ({ends[-1]:,}), not {flags!s:.80}.")
    return (flags if len(flags) == len(ends) else flags[np.array(ends) - 1]).astype(bool)


def _read_integers(columns: Columns, name: str) -> np.ndarray:
    values = columns[name].ravel().astype(float)
    if not ((np.abs(values) < 2**40) & (values == values.round())).all():
        raise UsageError(f"{name} should hold step counts or indices, not {values!s:.80}.")
    return values.astype(np.int64)
