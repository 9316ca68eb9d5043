import pathlib

import gymnasium as gym
import numpy as np

# PPO on GridEnv(0, 1), written when any Box of three axes was an image. Never regenerate it.
RELEASED_RUN = pathlib.Path(__file__).parent.parent / "data/unbounded_image_run"


class GridEnv(gym.Env):
    """Every element is `offset` plus or minus `amplitude`, with noise. The reward is 1 for the sign's action."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, offset=5000.0, amplitude=5.0):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (20, 20, 1))
        self.offset, self.amplitude = offset, amplitude

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1, 1])
        noise = self.np_random.normal(size=self.observation_space.shape)
        return np.float32(self.offset + self.amplitude * self.sign + noise), {}

    def step(self, action):
        reward = float(action == (self.sign > 0))
        return self.reset()[0], reward, True, False, {}
