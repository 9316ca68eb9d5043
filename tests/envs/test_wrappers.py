import contextlib

import gymnasium as gym
import pytest
from gymnasium import wrappers

from tf_agents_lite.envs.factory import EnvFactory


class InvertedAction(gym.Wrapper):
    def step(self, action):
        return super().step(-action)


class Labelled(gym.Wrapper):
    label = "overrides neither reset nor step"


class DoubledReward(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class InvertedVectorAction(gym.vector.VectorWrapper):
    def step(self, actions):
        return super().step(-actions)


def make_wrapped_env():
    env = wrappers.RecordEpisodeStatistics(DoubledReward(Labelled(gym.make("Pendulum-v1"))))
    return wrappers.NormalizeReward(wrappers.ClipAction(wrappers.RepeatAction(InvertedAction(env), 2)))


@pytest.mark.parametrize("vector_class", [None, gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_only_wrappers_that_a_client_needs_are_named(vector_class):
    def make_env():
        return wrappers.vector.RecordEpisodeStatistics(InvertedVectorAction(vector_class([make_wrapped_env])))

    expected = ("InvertedVectorAction",) * bool(vector_class) + ("ClipAction", "RepeatAction", "InvertedAction")
    with contextlib.closing(EnvFactory(make_env if vector_class else make_wrapped_env).open()) as batched_env:
        assert batched_env.env_metadata.wrappers == expected


def test_wrapper_that_only_overrides_reset_is_named():
    class FixedStart(wrappers.TimeLimit):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=0)

    assert EnvFactory(FixedStart(gym.make("Pendulum-v1"), 5)).open().env_metadata.wrappers == ("FixedStart",)
