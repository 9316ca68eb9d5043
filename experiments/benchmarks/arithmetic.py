"""Counts the floating-point operations in the benchmarks' matrix products, at Stable-Baselines3's default sizes."""

import itertools

import gymnasium as gym
from gymnasium.spaces import flatdim

# Multiplications for one image in nature_cnn's three convolutions and its dense layer.
NATURE_CNN_MULTIPLICATIONS = 20 * 20 * 32 * 256 + 9 * 9 * 64 * 512 + 7 * 7 * 64 * 576 + 3136 * 512


def _count_weights(*widths: int) -> int:
    return sum(fan_in * fan_out for fan_in, fan_out in itertools.pairwise(widths))


def count_operations_per_step(agent: str, env: str, num_envs: int) -> float:
    """Counts the updates' operations only.

    A network counts once for a forward pass, twice with its input's gradient, and three times when it is trained.
    A pass takes a multiplication and an addition for each weight and batch element.
    """
    if "NoFrameskip" in env:
        return 2 * 4 * 3 * NATURE_CNN_MULTIPLICATIONS
    with gym.make(env) as instance:
        input_size, action_size = flatdim(instance.observation_space), flatdim(instance.action_space)
    if agent == "PPO":
        return 2 * 10 * 3 * (_count_weights(input_size, 64, 64, action_size) + _count_weights(input_size, 64, 64, 1))
    if agent == "DQN":
        return 2 * 32 * (1 + 3) * _count_weights(input_size, 64, 64, action_size) / 4 / num_envs
    if agent == "SAC":
        actor, critic = (
            _count_weights(input_size, 256, 256, 2 * action_size),
            _count_weights(input_size + action_size, 256, 256, 1),
        )
        return 2 * 256 * ((1 + 3) * actor + 2 * (1 + 3 + 2) * critic) / num_envs
    actor, critic = (
        _count_weights(input_size, 400, 300, action_size),
        _count_weights(input_size + action_size, 400, 300, 1),
    )
    return 2 * 256 * (actor + 2 * (1 + 3) * critic + (3 * actor + 2 * critic) / 2) / num_envs
