"""Times a loaded policy's act(), and Stable-Baselines3's predict() for the same network.

python -m experiments.benchmarks.latency --peers_python=/path/to/python/with/stable_baselines3
"""

import functools
import inspect
import json
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from absl import flags

import tf_agents_lite as tfal
from tf_agents_lite.cli import main as binary
from tf_agents_lite.core.errors import UsageError

FLAGS = flags.FLAGS
BATCH_SIZES = (1, 256)

_TANH = {"activation": "tanh", "normalize_observations": False}
# This library's architecture, then Stable-Baselines3's algorithm and policy whose defaults are the same network.
NETWORKS: dict[str, tuple[dict[str, Any], list[str] | None]] = {
    "vector 64x64": ({"hidden_sizes": (64, 64), **_TANH}, ["PPO", "MlpPolicy"]),
    "vector 256x256": (
        {"hidden_sizes": (256, 256), "action_head": "squashed", "normalize_observations": False},
        ["SAC", "MlpPolicy"],
    ),
    "image Nature CNN": ({"hidden_sizes": (), "encoder": "nature_cnn"}, ["PPO", "CnnPolicy"]),
    "recurrent 64x64 + LSTM 128": ({"hidden_sizes": (64, 64), "memory_size": 128, **_TANH}, None),
}


def define_flags() -> None:
    flags.DEFINE_string("peers_python", None, "A Python that has stable-baselines3; optional.")
    flags.DEFINE_float("seconds", 1.0, "The duration of each measurement.", lower_bound=0)


# The next four functions also run in the peer's Python, which is sent their source.


def build_spaces(network: str) -> tuple[gym.Space, gym.Space]:
    """Returns spaces of HalfCheetah's sizes, or of Pong's."""
    if network.startswith("image"):
        return gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6)
    return gym.spaces.Box(-10, 10, (17,)), gym.spaces.Box(-1, 1, (6,))


def sample_observations(space: gym.Space, batch_size: int) -> np.ndarray:
    space.seed(0)
    return space.sample() if batch_size == 1 else np.stack([space.sample() for _ in range(batch_size)])


def time_calls(call: Callable[[], Any], seconds: float) -> list[float]:
    """Returns the median and the 99th percentile in seconds, after three warm-up calls."""
    import time

    times: list[float] = []
    total = 0.0
    while len(times) < 8 or total < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        total += times[-1] * (len(times) > 3)
    return np.percentile(times[3:], [50, 99]).tolist()


def time_peer(network: str, algorithm: str, policy: str, batch_size: int, seconds: float) -> float:
    """Returns the lower median of PyTorch's default thread count and one thread."""
    import stable_baselines3
    import torch

    env: Any = gym.Env()
    env.observation_space, env.action_space = build_spaces(network)
    model = getattr(stable_baselines3, algorithm)(policy, env, device="cpu")
    call = functools.partial(model.predict, sample_observations(env.observation_space, batch_size), deterministic=True)
    medians = []
    for threads in 1, torch.get_num_threads():
        torch.set_num_threads(threads)
        medians.append(time_calls(call, seconds)[0])
    return min(medians)


def measure_peer_medians(python: str, seconds: float) -> dict[tuple[str, int], float]:
    cases: list[Any] = [
        (name, *peer, batch_size) for name, (_, peer) in NETWORKS.items() if peer for batch_size in BATCH_SIZES
    ]
    functions: list[Any] = [build_spaces, sample_observations, time_calls, time_peer]
    script = [
        "from __future__ import annotations",
        "import functools, json, gymnasium as gym, numpy as np",
        *map(inspect.getsource, functions),
        f"print(json.dumps([time_peer(*case, {seconds}) for case in {cases}]))",
    ]
    try:
        process = subprocess.run([python, "-c", "\n".join(script)], stdout=subprocess.PIPE, text=True, check=True)
    except OSError, subprocess.CalledProcessError:
        raise UsageError(f"{python} could not time Stable-Baselines3. Pass a Python that has it installed.") from None
    return {(case[0], case[-1]): median for case, median in zip(cases, json.loads(process.stdout), strict=True)}


def run_benchmark() -> None:
    peers = measure_peer_medians(FLAGS.peers_python, FLAGS.seconds) if FLAGS.peers_python else {}
    binary.load_tensorflow()
    from tf_agents_lite.core.spaces import SpaceSpec
    from tf_agents_lite.policies.keras_policy import Architecture, Policy

    print("| policy | batch | median, µs | 99th percentile, µs | actions/s | SB3 median, µs | ratio to SB3 |")
    print("| --- |" + " ---: |" * 6)
    for name, (architecture, _) in NETWORKS.items():
        with tempfile.TemporaryDirectory() as directory:
            live = Policy(SpaceSpec(*build_spaces(name)), Architecture(**architecture))
            policy = tfal.load_policy(tfal.export_policy(live, directory))
        for batch_size in BATCH_SIZES:
            observation = sample_observations(policy.observation_space, batch_size)
            call = functools.partial(policy.act, observation, policy.act(observation).state)
            median, percentile_99 = time_calls(call, FLAGS.seconds)
            peer = peers.get((name, batch_size))
            peer_columns = f"{peer * 1e6:,.0f} | {median / peer:.2f}" if peer else "|"
            timing_columns = f"{median * 1e6:,.0f} | {percentile_99 * 1e6:,.0f} | {batch_size / median:,.0f}"
            print(f"| {name} | {batch_size} | {timing_columns} | {peer_columns} |", flush=True)


def main() -> None:
    binary.run_binary(run_benchmark, __doc__, define_flags)


if __name__ == "__main__":
    main()
