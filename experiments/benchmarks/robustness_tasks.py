"""Three small control tasks, and the changes of units that the robustness benchmark applies to them.

It also runs in the peers' environment, so it imports only Gymnasium and NumPy.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

OUTLIER_STEP = 333


class Task(gym.Env):
    """An action is one number in [-1, 1], or one of five evenly spaced values."""

    observation_size: int
    episode_length: int
    can_terminate = False

    def __init__(self, is_discrete: bool) -> None:
        self.is_discrete = is_discrete
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.observation_size,), np.float32)
        self.action_space = gym.spaces.Discrete(5) if is_discrete else gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.state = 0, self.sample_initial_state()
        return np.array(self.state, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.time += 1
        reward, terminated = self.advance(int(action) / 2 - 1 if self.is_discrete else float(np.clip(action[0], -1, 1)))
        return np.array(self.state, np.float32), float(reward), terminated, self.time == self.episode_length, {}

    def select_reference_action(self) -> Any:
        control = np.clip(self.compute_reference_control(), -1, 1)
        return round(2 * control + 2) if self.is_discrete else np.array([control], np.float32)

    def sample_initial_state(self) -> tuple[float, ...]:
        raise NotImplementedError

    def advance(self, control: float) -> tuple[float, bool]:
        raise NotImplementedError

    def compute_reference_control(self) -> float:
        raise NotImplementedError


class Tracking(Task):
    """The state is a position and its target. The reward is minus their distance."""

    observation_size, episode_length = 2, 20

    def sample_initial_state(self) -> tuple[float, ...]:
        return tuple(self.np_random.uniform(-1, 1, 2))

    def advance(self, control: float) -> tuple[float, bool]:
        self.state = float(np.clip(self.state[0] + 0.3 * control, -1.5, 1.5)), self.state[1]
        return -abs(self.state[0] - self.state[1]), False

    def compute_reference_control(self) -> float:
        return (self.state[1] - self.state[0]) / 0.3


class Inventory(Task):
    """The state is the stock and the expected demand. The reward is sales less purchases and storage."""

    observation_size, episode_length = 2, 25

    def sample_initial_state(self) -> tuple[float, ...]:
        return self.np_random.uniform(0, 2), self.np_random.uniform(0.2, 1.4)

    def advance(self, control: float) -> tuple[float, bool]:
        order, demand = control + 1, self.state[1] * self.np_random.uniform(0.8, 1.2)
        sales = min(self.state[0] + order, demand)
        stock = min(self.state[0] + order - sales, 3.0)
        self.state = stock, self.np_random.uniform(0.2, 1.4)
        return 2 * sales - 0.5 * order - 0.6 * stock, False

    def compute_reference_control(self) -> float:
        return 1.1 * self.state[1] - self.state[0] - 1


class Balance(Task):
    """An unstable position terminates the episode outside [-1, 1]. Staying alive is the only signal."""

    observation_size, episode_length, can_terminate = 1, 30, True

    def sample_initial_state(self) -> tuple[float, ...]:
        return (self.np_random.uniform(-0.5, 0.5),)

    def advance(self, control: float) -> tuple[float, bool]:
        self.state = (1.3 * self.state[0] + 0.4 * control + self.np_random.normal(0, 0.05),)
        return 1.0, abs(self.state[0]) > 1

    def compute_reference_control(self) -> float:
        return -1.3 * self.state[0] / 0.4


TASKS = {task.__name__: task for task in (Tracking, Inventory, Balance)}
TRANSFORMATIONS: dict[str, dict[str, float]] = {
    "none": {},
    "reward x 1e-4": {"reward_scale": 1e-4},
    "reward x 1e4": {"reward_scale": 1e4},
    "reward + 1000": {"reward_offset": 1000},
    "reward outlier": {"reward_outlier": 1e6},
    "observation x 1e-6 + 1e-3": {"observation_scale": 1e-6, "observation_offset": 1e-3},
    "observation x 1e6 + 1e9": {"observation_scale": 1e6, "observation_offset": 1e9},
    "observation outlier": {"observation_outlier": 1e6},
}


class ChangedUnits(gym.Wrapper):
    """An outlier is added once, at step OUTLIER_STEP of the instance."""

    def __init__(
        self,
        env: Task,
        reward_scale: float = 1,
        reward_offset: float = 0,
        reward_outlier: float = 0,
        observation_scale: float = 1,
        observation_offset: float = 0,
        observation_outlier: float = 0,
    ) -> None:
        super().__init__(env)
        self._reward = reward_scale, reward_offset, reward_outlier
        self._observation = observation_scale, observation_offset, observation_outlier
        self._step_count = 0

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        return self.convert_observation(observation), info

    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        self._step_count += 1
        is_outlier, (scale, offset, outlier) = self._step_count == OUTLIER_STEP, self._reward
        return (
            self.convert_observation(observation, is_outlier),
            scale * float(reward) + offset + is_outlier * outlier,
            *rest,
        )

    def convert_observation(self, observation: np.ndarray, is_outlier: bool = False) -> np.ndarray:
        scale, offset, outlier = self._observation
        return (scale * observation.astype(float) + offset + is_outlier * outlier).astype(np.float32)


def compute_score(env: ChangedUnits, select_action: Callable[[np.ndarray], Any], episode_count: int = 30) -> float:
    """Returns the policy's return in the task's own units: 0 for random actions, and 1 for the reference controller."""
    task: Any = env.unwrapped

    def compute_return(select: Callable[[np.ndarray], Any]) -> float:
        total = 0.0
        for seed in range(1000, 1000 + episode_count):
            (observation, _), done = task.reset(seed=seed), False
            while not done:
                observation, reward, terminated, truncated, _ = task.step(select(env.convert_observation(observation)))
                total, done = total + reward, terminated or truncated
        return total

    task.action_space.seed(0)
    random_return = compute_return(lambda _: task.action_space.sample())
    reference_return = compute_return(lambda _: task.select_reference_action())
    return (compute_return(select_action) - random_return) / (reference_return - random_return)
