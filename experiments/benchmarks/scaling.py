"""Takes the scaling figures of docs/performance.md, on a Ray cluster that it starts on loopback. Each line is JSON.

python -m experiments.benchmarks.scaling --measure=collection
"""

import collections
import functools
import json
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from absl import flags

import tf_agents_lite as tfal
from experiments.benchmarks.loopback_cluster import loopback_cluster
from tf_agents_lite.cli import main as binary
from tf_agents_lite.core.transitions import stack_steps

FLAGS = flags.FLAGS
STEP_SECONDS = 0.02
# Per environment: the steps before timing starts, and those that are timed.
UNTIMED_STEPS, TIMED_STEPS = 128, 256


class SlowEnv(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("Pendulum-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(STEP_SECONDS)
        return super().step(action)


def print_results(**results: Any) -> None:
    print(json.dumps({name: round(v, 2) if isinstance(v, float) else v for name, v in results.items()}), flush=True)


def profile_training(agent_class: Any, env: Any, **arguments: Any) -> dict[str, float]:
    """Times the training loop, and separately the learner's updates and message handling."""
    seconds: dict[str, float] = collections.defaultdict(float)
    recorded_steps = []

    def call_timed(name: str, clock: Callable[[], float], function: Callable[[Any], Any], argument: Any) -> Any:
        start = clock()
        result = function(argument)
        seconds[name] += clock() - start
        return result

    class TimedAgent(agent_class):
        def learn(self, step: Any) -> bool:
            recorded_steps.append(step)
            has_changed = call_timed("learn", time.perf_counter, super().learn, step)
            if len(recorded_steps) == UNTIMED_STEPS:
                seconds.clear()
                seconds["all"] = -time.perf_counter()
            elif len(recorded_steps) == UNTIMED_STEPS + TIMED_STEPS:
                seconds["all"] += time.perf_counter()
            return has_changed

    agent = TimedAgent(env, **arguments)
    settings, collector = agent.settings, agent.update_scheduler.collector
    # Thread time excludes the wait for the workers.
    collector.step = functools.partial(call_timed, "messages", time.thread_time, collector.step)
    agent.train((UNTIMED_STEPS + TIMED_STEPS) * settings.num_envs, progress=False)
    steps = TIMED_STEPS * settings.num_envs
    max_step_rate = steps / (seconds["learn"] + seconds["messages"])
    return {
        "steps_per_second": steps / seconds["all"],
        "weights_kilobytes": len(pickle.dumps(agent.policy.get_weights())) / 1000,
        "fragment_kilobytes": len(pickle.dumps(stack_steps(recorded_steps[: settings.fragment_steps])))
        / settings.num_envs
        / 1000,
        "update_microseconds_per_step": 1e6 * seconds["learn"] / steps,
        "message_microseconds_per_step": 1e6 * seconds["messages"] / steps,
        "learner_steps_per_second": max_step_rate,
        "workers_at_the_limit": max_step_rate * STEP_SECONDS,
    }


def measure_collection() -> None:
    # PPO updates once before timing starts. SAC starts its updates early, so that they are compiled by then.
    cases: dict[Any, dict[str, Any]] = {tfal.PPO: {"rollout_steps": UNTIMED_STEPS}, tfal.SAC: {"warmup_steps": 8}}
    with loopback_cluster(1) as cluster:
        for agent_class, settings in cases.items():
            for workers in 1, 4:
                results = profile_training(
                    agent_class, SlowEnv, ray_address=cluster.address, ray_workers=workers, eval_every=0, **settings
                )
                print_results(agent=agent_class.name, workers=workers, **results)


def measure_images() -> None:
    settings: dict[str, Any] = dict(preset="atari", num_envs=1, warmup_steps=32, replay_capacity=10_000)
    with loopback_cluster(1) as cluster:
        results = profile_training(tfal.DQN, "ALE/Pong-v5", ray_address=cluster.address, ray_workers=1, **settings)
        print_results(agent="dqn", workers=1, **results)


def measure_learning() -> None:
    """Trains with four workers, one of which is killed half-way."""
    runs = (tfal.PPO, "CartPole-v1", 40_960), (tfal.SAC, "Pendulum-v1", 8_000)
    with loopback_cluster(1) as cluster:
        for agent_class, env, total in runs:
            alive = [True]

            def kill_worker(agent: Any, _: Any, alive: list[bool] = alive, total: int = total) -> None:
                if agent.steps >= total / 2 and alive and alive.pop():
                    sys.modules["ray"].kill(agent.update_scheduler.collector.workers[-1])

            agent = agent_class(env, ray_address=cluster.address, ray_workers=4, eval_every=0)
            agent.train(total, callback=kill_worker, progress=False)
            score = tfal.evaluate(agent.policy, episodes=10).mean_return
            print_results(agent=agent_class.name, env=env, steps=agent.steps, updates=agent.updates, mean_return=score)


def measure_sweep() -> None:
    """Both sides include starting Python, and exporting. Only the sweep also evaluates and plots."""
    job = ["--agent=sac", "--env=Pendulum-v1", "--total_steps=4000", "--config.eval_every=0"]

    def time_binary(binary_name: str, *arguments: str) -> float:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", f"experiments.{binary_name}", *job, *arguments], check=True, capture_output=True
        )
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as directory:
        sequential_seconds = sum(
            time_binary("train", f"--seed={seed}", f"--run_dir={directory}/{seed}") for seed in range(4)
        )
        sweep_seconds = time_binary("sweep", "--seeds=0,1,2,3", f"--sweep_dir={directory}/sweep")
    print_results(one_after_another=sequential_seconds, sweep=sweep_seconds, sooner=sequential_seconds / sweep_seconds)


MEASUREMENTS = {
    "collection": measure_collection,
    "images": measure_images,
    "learning": measure_learning,
    "sweep": measure_sweep,
}


def define_flags() -> None:
    flags.DEFINE_multi_enum("measure", list(MEASUREMENTS), list(MEASUREMENTS), "What to measure; it can be repeated.")


def run_benchmark() -> None:
    for name in FLAGS.measure:
        MEASUREMENTS[name]()


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
