"""Small environments with known optimal policies, and settings for fast agents."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

import tf_agents_lite as tfal

OFF_POLICY = dict(warmup_steps=20, batch_size=8, replay_capacity=1000)
MODEL = dict(OFF_POLICY, model_pretrain_updates=3, transition_hidden_sizes=[8], reward_hidden_sizes=[8], horizon=2)
SMALL_SETTINGS = {
    "SAC": OFF_POLICY,
    "DDPG": OFF_POLICY,
    "TD3": OFF_POLICY,
    "DQN": OFF_POLICY,
    "MVE": MODEL,
    "STEVE": MODEL,
    "PPO": dict(rollout_steps=32, batch_size=16, epochs=2),
}


def make_small_agent(agent, env=None, **settings):
    env = env or ("CartPole-v1" if agent == "DQN" else "Pendulum-v1")
    return getattr(tfal, agent)(env, **dict(hidden_sizes=[8], eval_every=0) | SMALL_SETTINGS[agent] | settings)


class Counting(gym.Env):
    """Observes 100 * episode + step, in one array that it overwrites, and its reward is the step's number."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, length=3, terminates=False):
        self.length, self.terminates = length, terminates
        self.episode, self.array, self.closed = 0, np.zeros(1, np.float32), False

    def reset(self, *, seed=None, options=None):
        self.episode, self.count = self.episode + 1, 0
        self.array[:] = 100 * self.episode
        return self.array, {}

    def step(self, action):
        self.count += 1
        self.array += 1
        done = self.count == self.length
        return self.array, self.count, done and self.terminates, done and not self.terminates, {"success": done}

    def close(self):
        self.closed = True


class Spaces(gym.Env):
    """Any spaces, with seeded random observations. It fails on an action outside its space."""

    def __init__(self, observation_space=None, action_space=None, length=7):
        self.observation_space = Box(-1, 1, (3,)) if observation_space is None else observation_space
        self.action_space = Box(-1, 1, (2,)) if action_space is None else action_space
        self.length, self.actions = length, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.count += 1
        return self.observation_space.sample(), self.np_random.normal(), self.count == self.length, False, {}


class Faulty(Spaces):
    """Injects the fault named by `fault` from step `fault_step` on."""

    def __init__(self, fault, fault_step=50):
        super().__init__()
        self.fault, self.fault_step = fault, fault_step

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if len(self.actions) >= self.fault_step:
            if self.fault == "crash":
                raise ZeroDivisionError("the simulator broke")
            observation = {"observation": observation * np.nan, "shape": observation[:2]}.get(self.fault, observation)
            reward = {"reward": np.inf, "huge": 1e30}.get(self.fault, reward)
        return observation, reward, *rest


class Thermostat(gym.Env):
    """Has unnormalised float64 observations in the thousands, and actions in [300, 500]."""

    observation_space = Box(1000, 3000, (2,), np.float64)
    action_space = Box(300, 500, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = self.np_random.uniform(1950, 2050)
        return np.array([self.reading, 1800.0]), {}

    def step(self, action):
        error = (action[0] - 400) - 1.5 * (self.reading - 2000)
        return np.array([self.reading, 1800.0]), -abs(error) / 10, True, False, {}


class Recall(gym.Env):
    """The last reward is 1 if the action equals the first observation's cue. A random policy scores 0.5."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)

    def __init__(self, delay=4):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.count = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.count += 1
        done = self.count > self.delay
        return np.float32([0, self.count == self.delay]), float(done and action == self.cue), done, False, {}


class Quadrants(gym.Env):
    """The reward is 1 for selecting the quadrant of a noisy image with a bright square. A random policy scores 0.25."""

    observation_space = Box(0, 255, (24, 24, 1), np.uint8)
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.quadrant = self.np_random.integers(4)
        self.image = self.np_random.integers(0, 40, (24, 24, 1), np.uint8)
        row, column = 12 * np.array(divmod(self.quadrant, 2)) + self.np_random.integers(0, 7, 2)
        self.image[row : row + 5, column : column + 5] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.quadrant), True, False, {}


class Masked(gym.Env):
    """Allows two of five actions, and returns the mask in `mask_source`: info, observation or method."""

    action_space = Discrete(5)

    def __init__(self, mask_source="info"):
        self.mask_source, self.observation_space = mask_source, Box(-1, 1, (2,))
        if mask_source == "observation":
            self.observation_space = gym.spaces.Dict(position=Box(-1, 1, (2,)), action_mask=gym.spaces.MultiBinary(5))
        if mask_source == "method":
            self.action_masks = lambda: self.mask.astype(bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self._observe()

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        self.count += 1
        observation, info = self._observe()
        return observation, float(action), self.count == 4, False, info

    def _observe(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0, 0])) * np.int8(self.count < 4)
        position = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        if self.mask_source == "observation":
            return {"position": position, "action_mask": self.mask}, {}
        return position, {"action_mask": self.mask} if self.mask_source == "info" else {}


class ThreeLives(Spaces):
    """Each life lasts two steps and has a total reward of 10."""

    def reset(self, **options):
        return super().reset(**options)[0], {"lives": 3}

    def step(self, action):
        observation = super().step(action)[0]
        return observation, 10.0 * (self.count % 2), self.count == 6, False, {"lives": 3 - self.count // 2}


class Drifting(Spaces):
    """Ignores its seed, so it cannot be restored by replaying actions."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(np.random.default_rng().integers(2**31)))
