"""Image detection, constant features and Keras settings, through the agents' documented API."""

import shutil

import gymnasium as gym
import keras
import numpy as np

import tf_agents_lite as tfal
from tests.networks.grid_env import RELEASED_RUN, GridEnv
from tests.toy_envs import make_small_agent


class PriceEnv(gym.Env):
    """The second feature is 101 or 103, and determines the rewarded action."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rewarded_action = self.np_random.integers(2)
        return np.float32([self.np_random.normal(), 101 + 2 * self.rewarded_action]), {}

    def step(self, action):
        reward = float(action == self.rewarded_action)
        return self.reset()[0], reward, True, False, {}


def test_released_run_with_an_unbounded_image_resumes_and_warm_starts(tmp_path):
    run_dir = shutil.copytree(RELEASED_RUN / "run", tmp_path / "run")
    with tfal.load_agent(run_dir, env=GridEnv(0.0, 1.0)) as agent:
        stored_weights = agent.policy.get_weights()
        assert agent.policy.has_images and agent.train(48)[-1]["step"] == 48
    for source in RELEASED_RUN / "run", RELEASED_RUN / "run/export":
        with tfal.PPO(GridEnv(0.0, 1.0), init_from=source, eval_episodes=0) as agent:
            for actual, expected in zip(agent.policy.get_weights(), stored_weights, strict=True):
                np.testing.assert_array_equal(actual, expected)


def test_feature_that_was_constant_during_cloning_is_learned():
    random = np.random.default_rng(0)
    observations = np.float32(np.column_stack([random.normal(size=200), np.full(200, 100)]))
    demonstrations = {"observations": observations, "actions": random.integers(2, size=200)}
    clone = tfal.BC(demonstrations, env=PriceEnv, hidden_sizes=[16], eval_episodes=0)
    clone.train(5)
    settings = dict(rollout_steps=128, batch_size=32, learning_rate=1e-2, eval_episodes=0)
    with tfal.PPO(PriceEnv, init_from=clone.policy, **settings) as agent:
        agent.train(2048)
    expected = clone.policy.preprocessor.normalize(observations)
    np.testing.assert_array_equal(agent.policy.preprocessor.normalize(observations), expected)
    assert tfal.evaluate(agent.policy, PriceEnv, episodes=50).mean_return > 0.9


def test_agent_trains_in_float32_under_a_global_mixed_precision_policy():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        with make_small_agent("SAC", eval_episodes=0) as agent:
            assert np.isfinite(agent.train(24)[-1]["critic_loss"])
    finally:
        keras.config.set_dtype_policy("float32")
    assert {layer.compute_dtype for layer in [*agent.policy.layers, *agent.critics.layers]} == {"float32"}
