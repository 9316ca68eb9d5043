"""Recorded episodes, validated against one pair of spaces and concatenated."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.spaces import MASK, Arrays, Leaf, SpaceSpec, assemble_nest, list_leaves
from tf_agents_lite.datasets.episodes import Episode, Recording, check_memory_limit, prefix_errors
from tf_agents_lite.envs.precision import find_precision_loss

MAX_CHOICES = 100_000
_PRECISION_CHECK_ROWS = 2000


class Demonstrations:
    """Validated episodes in memory, as `load_demonstrations` returns them. `len()` is the number of steps.

    Pass it to `BC`, or to an off-policy agent as `demonstrations=`.

    Attributes:
        episodes: Each `Episode`, with `observations`, `actions`, `rewards`, `terminated` and `masks`. Images are
            uint8, other Box observations are float32, and discrete values are int64.
        observation_space: The space that the observations were validated against.
        action_space: The space that the actions were validated against.
        lengths: The number of steps of each episode.
        path: The file or directory that was loaded, or None for arrays or a list of sources.
        inputs: The concatenated observations and masks, keyed as a policy's inputs.
        vectors: The encoded action for each row of `inputs`; zeros for a final observation.
        starts: Each episode's first index in `inputs`, followed by the total number of rows.
    """

    def __init__(self, recordings: Sequence[Recording], space_spec: SpaceSpec, path: str | None = None) -> None:
        self.space_spec, self.path = space_spec, path
        self.observation_space: spaces.Space = space_spec.observation_space
        self.action_space: spaces.Space = space_spec.action_space
        self.origin = path or recordings[0].origin
        self.description = recordings[0].description
        self._observation_leaves = list_leaves(space_spec.observation_space, "observation")
        episodes_by_recording = [self._validate_recording(recording) for recording in recordings]
        episodes = [episode for group in episodes_by_recording for episode in group]
        self.inputs: Arrays = {
            name: np.concatenate([episode.observations[name] for episode in episodes])
            for name in episodes[0].observations
        }
        self.starts = np.cumsum([0, *(_count_rows(episode.observations) for episode in episodes)])
        self.lengths: np.ndarray = np.array([_count_rows(episode.actions) for episode in episodes])
        self.vectors = np.zeros((self.starts[-1], space_spec.action_size), np.float32)
        for start, length, episode in zip(self.starts, self.lengths, episodes, strict=False):
            self.vectors[start : start + length] = space_spec.encode_actions(episode.actions)
        self.episodes: list[Episode] = [self._build_view(index, episode) for index, episode in enumerate(episodes)]
        views = iter(self.episodes)
        self.recordings = [
            recording._replace(episodes=[next(views) for _ in group])
            for recording, group in zip(recordings, episodes_by_recording, strict=True)
        ]

    def __len__(self) -> int:
        return int(self.lengths.sum())

    def __repr__(self) -> str:
        return (
            f"Demonstrations({len(self):,} transitions in {len(self.episodes):,} episodes, "
            f"observation_space={self.observation_space}, action_space={self.action_space})"
        )

    @functools.cached_property
    def checksum(self) -> int:
        """A CRC-32 of the observations and actions, which a resumed run compares with the one that it stored."""
        arrays = [self.lengths, self.vectors, *(self.inputs[leaf.name] for leaf in self.space_spec.observations)]
        return functools.reduce(lambda total, array: zlib.crc32(array.ravel().data, total), arrays, 0)

    def describe_change(self) -> str:
        """Returns a note for the error about a changed `checksum`: why an upgrade may have changed it, or ""."""
        notes = " ".join(dict.fromkeys(filter(None, (recording.upgrade_note for recording in self.recordings))))
        return notes and f"{notes} If such a release started this run, train it again in a new run_dir."

    def _validate_recording(self, recording: Recording) -> list[Episode]:
        """Returns the non-empty episodes, with observations and actions keyed by leaf name."""
        episodes, forbidden_count = [], 0
        with prefix_errors(recording.origin):
            _check_discrete_spaces(self._observation_leaves, recording.observation_space)
            _check_discrete_spaces(self.space_spec.actions, recording.action_space)
            for index, raw_episode in enumerate(recording.episodes):
                with prefix_errors(f"episode {index}"):
                    episode = self._validate_episode(raw_episode)
                    step_count, row_count = _count_rows(episode.actions), _count_rows(episode.observations)
                    if self.space_spec.masked:
                        episode.observations[MASK] = self._read_masks(raw_episode, step_count, row_count)
                        forbidden_count += self._unmask_actions(episode, recording.has_strict_masks)
                if step_count:
                    episodes.append(episode)
            if not episodes:
                raise UsageError("it is empty: there is no step to learn from. Record at least one.")
        for leaf in self.space_spec.observations:
            values = max((leaf.select_value(episode.observations) for episode in recording.episodes), key=len)
            if values.dtype == np.float64 and (loss := find_precision_loss(leaf.name, values[:_PRECISION_CHECK_ROWS])):
                log_warning(f"{recording.origin}: {loss}")
        if forbidden_count:
            log_warning(
                f"{recording.origin}: masks forbid {forbidden_count:,} of the recorded actions, which are kept as "
                "allowed."
            )
        return episodes

    def _validate_episode(self, episode: Episode) -> Episode:
        observations = {leaf.name: _read_leaf(leaf, episode.observations) for leaf in self._observation_leaves}
        actions = {leaf.name: _read_leaf(leaf, episode.actions) for leaf in self.space_spec.actions}
        for leaf in self.space_spec.actions:
            _check_bounds(leaf, actions[leaf.name])
        step_count, step_arrays = _count_rows(actions), dict(actions)
        if episode.rewards is not None:
            with np.errstate(over="ignore"):
                step_arrays["rewards"] = np.asarray(episode.rewards, np.float32).ravel()
            _check_finite("rewards", step_arrays["rewards"])
        row_counts = set(map(len, observations.values()))
        if set(map(len, step_arrays.values())) != {step_count} or row_counts not in ({step_count}, {step_count + 1}):
            counts = ", ".join(f"{name} {len(array)}" for name, array in (observations | step_arrays).items())
            raise UsageError(f"the lengths differ: {counts}. Each step needs one of each.")
        return episode._replace(observations=observations, actions=actions, rewards=step_arrays.get("rewards"))

    def _read_masks(self, episode: Episode, step_count: int, row_count: int) -> np.ndarray:
        check_memory_limit(4 * row_count * self.space_spec.mask_size)
        masks, recorded_masks = np.ones((row_count, self.space_spec.mask_size), np.int32), episode.masks
        if recorded_masks is None and self.space_spec.mask_in_observation:
            recorded_masks = episode.observations[MASK]
        if recorded_masks is not None:
            mask_count = len(recorded_masks) if isinstance(recorded_masks, np.ndarray) else row_count
            if mask_count not in (step_count, row_count):
                raise UsageError(f"the lengths differ: {mask_count} action masks for {step_count} steps.")
            masks[:mask_count] = self.space_spec.convert_mask(recorded_masks, (mask_count,))
        return masks

    def _unmask_actions(self, episode: Episode, is_strict: bool) -> int:
        """Allows each recorded action, whose loss would otherwise be infinite. Returns how many were forbidden."""
        space_spec, masks = self.space_spec, episode.observations[MASK]
        choices = space_spec.encode_actions(episode.actions)[:, space_spec.continuous_size :].astype(int)
        indices = np.arange(len(choices))[:, None], choices + np.cumsum([0, *space_spec.branches[:-1]])
        forbidden_steps = np.flatnonzero(~masks[indices].all(1))
        if is_strict and len(forbidden_steps):
            raise UsageError(
                f"the action at step {forbidden_steps[0]} is forbidden by its mask. Write 1 for allowed actions."
            )
        masks[indices] = 1
        return len(forbidden_steps)

    def _build_view(self, index: int, episode: Episode) -> Episode:
        """Returns `episode` with the structure of its spaces, sharing memory with `inputs`."""
        start, stop = self.starts[index : index + 2]
        observations = {leaf.path: self.inputs[leaf.name][start:stop] for leaf in self._observation_leaves}
        actions = {leaf.path: episode.actions[leaf.name] for leaf in self.space_spec.actions}
        return episode._replace(
            observations=assemble_nest(self.observation_space, observations),
            actions=assemble_nest(self.action_space, actions),
            masks=self.inputs[MASK][start:stop] if self.space_spec.masked else None,
        )


def _count_rows(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _read_leaf(leaf: Leaf, value: Any) -> np.ndarray:
    """Returns the validated array of one leaf of `value`, in the leaf's dtype."""
    for key in leaf.path:
        if key not in (value if isinstance(value, Mapping) else range(len(value)) if isinstance(value, tuple) else ()):
            raise UsageError(
                f"the space has an entry {key!r} for {leaf.name}, and the data has none. Check the spaces."
            )
        value = value[key]
    if not isinstance(value, np.ndarray) or not value.ndim:
        raise UsageError(f"{leaf.name} is not one array in the data, but its space is {leaf.space}. Check the spaces.")
    if leaf.size == 1 and value.size == len(value):
        value = value.reshape(-1, *leaf.shape)
    if value.shape[1:] != leaf.shape:
        raise UsageError(
            f"{leaf.name} has shape {value.shape[1:]} in the data, but {leaf.shape} in the space {leaf.space}. "
            "Use demonstrations and spaces from one environment."
        )
    _check_finite(leaf.name, value)
    with np.errstate(over="ignore"):
        array = leaf.convert_value(value)
    if error := leaf.find_error(array):
        raise UsageError(f"{error}: its values range from {value.min()} to {value.max()}. Check the data and spaces.")
    return array


def _check_finite(name: str, array: np.ndarray) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        step = np.argwhere(~np.isfinite(array))[0, 0]
        raise UsageError(f"{name} holds NaN or infinity at step {step}. Repair or drop that episode.")


def _check_bounds(leaf: Leaf, actions: np.ndarray) -> None:
    if leaf.is_box:
        tolerance = 1e-6 * np.abs(actions)  # A bound and an action may have been rounded differently.
        is_outside = (actions + tolerance < leaf.space.low) | (actions - tolerance > leaf.space.high)
        if is_outside.any():
            index = tuple(np.argwhere(is_outside)[0])
            raise UsageError(
                f"{leaf.name} is {actions[index]:g} at step {index[0]}, outside the range of {leaf.space}. "
                "Clip the actions as the environment does, or pass a wider action_space."
            )


def _check_discrete_spaces(expected_leaves: Sequence[Leaf], recorded_space: spaces.Space | None) -> None:
    """A source's discrete spaces must equal the expected ones; its values alone would not reveal a difference."""
    for leaf in expected_leaves:
        if not leaf.is_box and leaf.choices.sum(dtype=float) > MAX_CHOICES:
            raise UsageError(f"{leaf.name} has over {MAX_CHOICES:,} choices. If it is a quantity, use a Box space.")
        try:
            recorded = list_leaves(leaf.select_value(recorded_space), leaf.name)[0]
        except UsageError, IndexError:  # The source has no such space; `_read_leaf` validates the values.
            continue
        if recorded.is_box != leaf.is_box or not (leaf.is_box or np.array_equal(recorded.choices, leaf.choices)):
            raise UsageError(
                f"{leaf.name} was recorded in the space {recorded.space}, not {leaf.space}. "
                "Use demonstrations and spaces from one environment."
            )
