import contextlib

import gymnasium as gym
import numpy as np
import pytest

from tests.collection.collectors import collect_steps, start_collector
from tests.envs.simulators import run_steps
from tests.toy_envs import Thermostat
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.envs.precision import find_precision_loss

TIME = np.arange(256)
NOISE = np.random.default_rng(0).uniform(-1, 1, 256)
LOST = {
    "noise": 3e8 + NOISE,
    "negative offset": -1e6 + 0.01 * np.sign(NOISE),
    "latitude": 48.85 + 1e-6 * NOISE,
    "random walk": 1e9 + NOISE.cumsum(),
    "constant per episode": 1e9 + NOISE[TIME // 10],
    "integer": 2**40 + (NOISE > 0),
}
ACCEPTED = {
    "constant": np.full(256, 1e9 + 0.1),
    "constant with solver error": 1800 + 1e-9 * NOISE,
    "unit quaternion": 1 - 1e-8 * NOISE**2,
    "clock": 1.7e9 + 0.02 * TIME,
    "clock that restarts": 1.7e9 + TIME % 5,
    "slow random walk": 300 + 1e-7 * NOISE.cumsum(),
    "slow oscillation": 300 + 1e-6 * np.sin(TIME / 10),
    "resolved signal": 1e6 + NOISE,
    "tiny signal": 1e-12 * NOISE,
    "rounded by the user": np.float32(1e9 + 40 * NOISE).astype(float),
    "overflow": 1e300 * NOISE,
}


class Offset(Thermostat):
    observation_space = gym.spaces.Box(0, np.inf, (2,), np.float64)

    def step(self, action):
        observation, *other_values = super().step(action)
        return observation + np.array([1e12, 0]), *other_values


@pytest.mark.parametrize("name", [*LOST, *ACCEPTED])
def test_only_a_fluctuation_below_float32_precision_is_reported(name):
    message = find_precision_loss("position", np.stack([TIME, (LOST | ACCEPTED)[name]], 1))
    assert message.startswith("Element 1 of position") if name in LOST else message is None


@pytest.mark.parametrize("is_vector", [False, True])
def test_new_run_is_refused_and_resumed_run_gets_a_warning(is_vector, caplog):
    def make_env():
        return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([Offset], autoreset_mode="Disabled"))

    env = make_env if is_vector else Offset
    with pytest.raises(UsageError, match=r"around 1e\+12.*float32.*Subtract the offset"):
        collect_steps(start_collector(env), 0, 256)
    collect_steps(start_collector(env, steps=1), 1, 600)
    assert caplog.text.count("Subtract the offset") == 1


@pytest.mark.parametrize("env", [Thermostat, "Reacher-v5", "InvertedDoublePendulum-v5", "Pusher-v5", "Humanoid-v5"])
def test_ordinary_float64_environment_is_accepted(env, caplog):
    with contextlib.closing(EnvFactory(env).open()) as batched_env:
        batched_env.monitor_precision(strict=False)
        run_steps(batched_env, 256)
    assert "float32" not in caplog.text
