"""Demonstrations as one policy's inputs: split for validation, split into sequences, or added to a replay buffer."""

import numpy as np

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import MASK, STATE, Arrays
from tf_agents_lite.datasets.demonstrations import Demonstrations
from tf_agents_lite.networks.preprocessing import Preprocessor
from tf_agents_lite.replay import sequences
from tf_agents_lite.replay.buffer import ReplayBuffer


class Examples:
    """Gathers rows of the demonstrations with the policy's state: its observation stack, and zeros for an LSTM."""

    def __init__(self, demonstrations: Demonstrations, preprocessor: Preprocessor, state_size: int) -> None:
        self.demonstrations, self._stack_size, self._state_size = demonstrations, preprocessor.stack, state_size
        space_spec, starts = demonstrations.space_spec, demonstrations.starts
        self._input_names = [leaf.name for leaf in space_spec.observations] + [MASK] * space_spec.masked
        self._episode_steps = np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))
        if self._stack_size > 1:
            vectors = preprocessor.flatten(demonstrations.inputs).numpy()
            self._stack_entries = np.pad(vectors, [(0, 0), (0, 1)], constant_values=1)

    def get_inputs(self, indices: np.ndarray) -> Arrays:
        inputs = {name: self.demonstrations.inputs[name].take(indices, 0) for name in self._input_names}
        if self._state_size:
            state = inputs[STATE] = np.zeros((len(indices), self._state_size), np.float32)
            for lag in range(1, self._stack_size):
                has_lag, width = self._episode_steps[indices] >= lag, self._stack_entries.shape[1]
                state[has_lag, (lag - 1) * width : lag * width] = self._stack_entries[indices[has_lag] - lag]
        return inputs

    def take(self, indices: np.ndarray) -> Arrays:
        """Returns a batch for cloning, in which padding has a weight of 0."""
        is_step = indices != sequences.PADDING
        indices = indices * is_step
        targets = {"action": self.demonstrations.vectors[indices], "weight": is_step.astype(np.float32)}
        return self.get_inputs(indices) | targets

    def split(self, validation_fraction: float, rng: np.random.Generator) -> tuple[list[range], list[range]]:
        """Returns the index ranges for training, and those for validation.

        Consecutive steps are correlated, so complete episodes are held out. If that yields too few steps without
        exceeding half of the data, as with one episode, the end of the longest episode is held out too.
        """
        starts, lengths = self.demonstrations.starts, self.demonstrations.lengths
        step_count = len(self.demonstrations)
        target_count = (
            min(max(1, round(validation_fraction * step_count)), step_count // 2) if validation_fraction else 0
        )
        training: list[range] = []
        validation: list[range] = []
        validation_count = 0
        for index in rng.permutation(len(lengths)):
            is_held_out = validation_count < target_count and validation_count + lengths[index] <= step_count / 2
            (validation if is_held_out else training).append(range(starts[index], starts[index] + lengths[index]))
            validation_count += lengths[index] * is_held_out
        if validation_count < target_count / 2:
            training.sort(key=len)
            longest, missing_count = training.pop(), target_count - validation_count
            training.append(longest[:-missing_count])
            validation.append(longest[-missing_count:])
        return training, validation

    def fill(self, replay: ReplayBuffer, frame_stack: int, clip_rewards: bool) -> None:
        """Adds every step whose next observation is known, or is not needed because the episode terminated."""
        demonstrations = self.demonstrations
        for recording in demonstrations.recordings:
            if any(episode.rewards is None for episode in recording.episodes):
                raise UsageError(
                    f"{recording.origin}: a replay buffer needs rewards, and there are none. Add them, or use BC."
                )
        row_count = len(demonstrations) + frame_stack * len(demonstrations.episodes)
        if row_count > replay.capacity:
            raise UsageError(
                f"{demonstrations.origin}: the demonstrations do not fit in replay_capacity={replay.capacity:,}. "
                f"Set it to well over {row_count:,}."
            )
        for index, episode in enumerate(demonstrations.episodes):
            start, stop = demonstrations.starts[index : index + 2]
            observed_count = stop - start - 1 - episode.has_placeholder_observation
            step_count = demonstrations.lengths[index] if episode.terminated else observed_count
            if step_count and episode.rewards is not None:
                indices = np.minimum(start + np.arange(step_count + 1), stop - 1)
                rewards = (np.sign(episode.rewards) if clip_rewards else episode.rewards)[:step_count]
                actions = demonstrations.vectors[indices[:-1]]
                replay.add_episode(self.get_inputs(indices), actions, rewards, episode.terminated)


def split_runs(ranges: list[range], length: int) -> np.ndarray:
    """Returns row indices of shape [sequences, length]. No sequence spans two of `ranges`."""
    return np.concatenate(
        [sequences.split_sequences(np.arange(span.start, span.stop)[None], length) for span in ranges]
    )
