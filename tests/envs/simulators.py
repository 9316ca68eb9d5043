"""Environments for tests that span processes, in a module that those processes can import without TensorFlow."""

import json
import os
import pathlib
import random
import time

import gymnasium as gym
import numpy as np
import psutil


def wait_until(condition, seconds=180):
    """The timeout only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition did not become true before the timeout."
        time.sleep(0.05)
    return value


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_steps(batched_env, step_count):
    """Returns (inputs, first, step result) for each step, with actions that depend only on the step."""
    steps = []
    for step in range(step_count):
        inputs, first = batched_env.observe()
        leaves = batched_env.space_spec.actions
        actions = {leaf.name: np.full((batched_env.count, *leaf.shape), step / 1000, leaf.dtype) for leaf in leaves}
        steps.append((inputs, first, batched_env.step(actions)))
    return steps


class Numbered(gym.Env):
    """Observes a random episode number, the step in the episode and the process id. Episodes last 25 steps."""

    observation_space = gym.spaces.Box(0, 2**24, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, show_process=False, on_third_step=None):
        self._process_id, self._on_third_step = os.getpid() * show_process, on_third_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._episode, self._time = self.np_random.integers(2**20), 0
        return self._observe(), {}

    def step(self, action):
        self._time += 1
        if self._on_third_step and self._time == 3:
            self._on_third_step()
        return self._observe(), float(action[0]), False, self._time == 25, {"time": self._time}

    def _observe(self):
        return np.array([self._episode, self._time, self._process_id], np.float32)


class GlobalRandom(Numbered):
    """Observes draws from `np.random` and `random`, one of them made by the constructor."""

    def __init__(self):
        super().__init__()
        self._constant = np.random.uniform()

    def _observe(self):
        return np.float32([np.random.normal(), random.random(), self._constant])


class StepMask(gym.Env):
    """From step `first_mask_step` on, `step` returns a mask that allows one action. `reset` returns none."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(3)

    def __init__(self, first_mask_step=1):
        self.first_mask_step, self.step_count = first_mask_step, 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        reward = -float(self.time >= self.first_mask_step and action != self.time % 3)  # -1 for a forbidden action.
        self.time, self.step_count = self.time + 1, self.step_count + 1
        info = {"action_mask": np.eye(3, dtype=np.int8)[self.time % 3]} if self.time >= self.first_mask_step else {}
        return np.float32([self.time]), reward, False, self.time == 6, info


class Gated(gym.Wrapper):
    """CartPole. At step 300 it writes its process's ancestors to `directory`, and waits for a file `open` there."""

    def __init__(self, directory):
        super().__init__(gym.make("CartPole-v1"))
        self._directory, self._steps = pathlib.Path(directory), 0

    def step(self, action):
        self._steps += 1
        if self._steps == 300:
            path = self._directory / str(os.getpid())
            path.write_text(json.dumps([parent.pid for parent in psutil.Process().parents()]))
            path.rename(path.with_suffix(".json"))
            wait_until((self._directory / "open").exists)
        return super().step(action)
