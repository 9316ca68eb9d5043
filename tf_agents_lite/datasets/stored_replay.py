"""Reads the replay buffer in a run's newest checkpoint as demonstrations."""

import pathlib

import numpy as np

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import MASK, SpaceSpec, assemble_nest
from tf_agents_lite.datasets.episodes import Episode, Recording, filter_description, nest_observations
from tf_agents_lite.networks.heads import decode_action
from tf_agents_lite.replay.buffer import NEXT_PREFIX, ReplayBuffer
from tf_agents_lite.storage.checkpoints import load_archive
from tf_agents_lite.storage.run_directory import RunDirectory


def read_replay(path: pathlib.Path) -> Recording:
    directory = RunDirectory.open_existing(path)
    stored = directory.checkpoints.read_newest(lambda file: load_archive(file, ["policy", "agent"]))
    if "replay" not in stored["agent"]:
        raise UsageError("this run's agent has no replay buffer. Record its policy with tfal-record instead.")
    space_spec = SpaceSpec.from_json(stored["policy"]["interface"])
    layout = {leaf.name: (leaf.shape, leaf.dtype) for leaf in space_spec.observations}
    if space_spec.masked:
        layout[MASK] = (space_spec.mask_size,), np.dtype(np.int32)
    capacity = directory.read_config().get("replay_capacity")
    replay = ReplayBuffer(layout, space_spec.action_size, capacity, 1, stored["agent"]["replay"]["frame_stack"])
    directory.checkpoints.restore(replay, lambda _: None)
    episodes = []
    for ids in replay.iterate_episodes():
        steps = replay.get_transitions(ids)
        inputs = {name: np.concatenate([steps[name], steps[NEXT_PREFIX + name][-1:]]) for name in layout}
        decoded = decode_action(space_spec, steps["action"])
        actions = assemble_nest(
            space_spec.action_space, {leaf.path: decoded[leaf.name].numpy() for leaf in space_spec.actions}
        )
        observations, terminated = nest_observations(space_spec, inputs), not steps["discount"][-1]
        episodes.append(Episode(observations, actions, steps["reward"], terminated, inputs.get(MASK)))
    description = filter_description(stored["policy"]["description"])
    return Recording(
        str(path), episodes, space_spec.observation_space, space_spec.action_space, description=description
    )
