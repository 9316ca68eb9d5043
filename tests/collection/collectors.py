"""A Collector with a NumPy actor, for tests that need no policy."""

import numpy as np

from tf_agents_lite.collection.collector import Collector
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.settings import SACSettings


def start_collector(env, state=None, steps=0, action_offset=0.0, on_episode=lambda episode: None, **settings):
    """The action depends on the step count and `action_offset`, which stands for the policy's weights."""

    def act(inputs, steps):
        action = np.full((len(inputs["observation"]), 1), np.sin(steps) / 2 + action_offset, np.float32)
        return {"vector": action, "action": action}

    collector = Collector(EnvFactory(env), SACSettings.parse(settings), 0, on_episode)
    collector.set_state(state)
    collector.start(act, steps)
    return collector


def collect_steps(collector, start, stop):
    return [tuple(collector.step(steps)) for steps in range(start, stop)]
