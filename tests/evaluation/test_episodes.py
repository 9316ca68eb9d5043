import gymnasium as gym
import numpy as np
import pytest

import tf_agents_lite as tfal
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.evaluation.episodes import build_env_factory
from tf_agents_lite.policies.base import BasePolicy


class ActionReward(gym.Env):
    """The reward is the action. An episode has `seed + 1` steps."""

    observation_space = action_space = gym.spaces.Box(-1e6, 1e6, (1,))

    def reset(self, *, seed=None, options=None):
        self.remaining_steps = 1 if seed is None else seed + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.remaining_steps -= 1
        return np.zeros(1, np.float32), float(action[0]), self.remaining_steps == 0, False, {"last": action[0]}


class Counter(BasePolicy):
    """Takes the actions 1, 2, 3 and so on, by its state."""

    space_spec, state_size = SpaceSpec(ActionReward.observation_space, ActionReward.action_space), 1

    def __init__(self, **description):
        self.description = description

    def run_signature(self, inputs):
        return {"action": inputs["state"] + 1, "state": inputs["state"] + 1}


@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_each_episode_has_its_own_seed_and_an_initial_state(mode):
    env = gym.vector.SyncVectorEnv([ActionReward] * 2, autoreset_mode=mode) if mode else ActionReward
    result = tfal.evaluate(Counter(), env, episodes=3, seed=1)
    assert (result.returns, result.lengths, result.info, result.capped) == ([3, 6, 10], [2, 3, 4], {"last": 3}, 0)
    assert result.mean_return == pytest.approx(19 / 3)


def test_an_endless_episode_stops_at_the_cap_with_a_warning(caplog):
    result = tfal.evaluate(Counter(), ActionReward, episodes=1, seed=10**6)
    assert (result.lengths, result.capped) == ([10_000], 1)
    assert "cap of 10,000 steps" in caplog.text


@pytest.mark.parametrize(
    ("policy", "arguments", "message"),
    [
        (Counter(), {}, "does not name an environment"),
        (Counter(env="my_module:make"), {}, "--env=my_module:make"),
        (Counter(wrappers=["FlattenObservation"]), {"env": "CartPole-v1"}, "does not fit.*FlattenObservation"),
        (Counter(), {"env": ActionReward, "episodes": 0}, "episodes must be"),
        (Counter(env="Pendulum-v1", env_kwargs_keys=["g"]), {}, "env_kwargs g, .*--env_kwargs"),
        (object(), {"env": ActionReward}, "Expected a policy"),
    ],
)
def test_invalid_arguments_raise_usage_error(policy, arguments, message):
    with pytest.raises(tfal.UsageError, match=message):
        tfal.evaluate(policy, **arguments)


@pytest.mark.parametrize(
    ("description", "env_kwargs", "gravity"),
    [({"env_kwargs": {"g": 3}}, None, 3), ({}, {"g": 4}, 4), ({}, {}, 10)],
)
def test_env_kwargs_come_from_the_argument_or_the_description(description, env_kwargs, gravity):
    policy = Counter(env="Pendulum-v1", env_kwargs_keys=["g"], **description)
    assert build_env_factory(policy, None, env_kwargs).open().envs[0].unwrapped.g == gravity
