"""Long runs: random SIGKILLs, drift in memory and speed, and the cost of checkpoints.

python -m experiments.benchmarks.reliability --measure=kills
"""

import functools
import gc
import operator
import pathlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import psutil
from absl import flags

import tf_agents_lite as tfal
from experiments.benchmarks.libraries import TFAL, Worker
from tf_agents_lite.cli import main as binary
from tf_agents_lite.storage.run_directory import RunDirectory
from tf_agents_lite.training.comparison import run_differences

FLAGS = flags.FLAGS
KILLS_PER_AGENT = 6


def measure_kills(directory: pathlib.Path) -> None:
    """SIGKILL at random moments, every other one while a checkpoint is half written."""
    tfal.record_demonstrations(
        lambda observation: int(observation[2] > 0), "CartPole-v1", directory / "dataset", episodes=10
    )
    small_flags = [
        "--config.hidden_sizes=32,32",
        "--config.batch_size=32",
        "--config.eval_every=1000",
        "--config.eval_episodes=1",
    ]
    replay = [*small_flags, "--config.warmup_steps=100", "--config.replay_capacity=1500"]
    runs = {
        "sac": ["--env=Hopper-v5", *replay],
        "steve": ["--env=Pendulum-v1", "--config.model_pretrain_updates=50", *replay],
        "ppo": [
            "--env=CartPole-v1",
            "--config.memory_size=16",
            "--config.rollout_steps=128",
            "--config.num_envs=2",
            *small_flags,
        ],
        "dqn": ["--env=Taxi-v4", *replay],
        "bc": [f"--demonstrations={directory / 'dataset'}", *small_flags[:2]],
    }
    generator = random.Random(0)
    for agent, arguments in runs.items():
        command = [sys.executable, "-m", "experiments.train", f"--agent={agent}", *arguments, "--total_steps=3000"]
        reference_run, killed_run = directory / f"{agent}-reference", directory / f"{agent}-killed"
        subprocess.run([*command, f"--run_dir={reference_run}"], check=True, capture_output=True)
        command += [f"--run_dir={killed_run}", "--config.checkpoint_every=70"]
        checkpoints, kill_count, partial_count = RunDirectory(killed_run).checkpoints, 0, 0
        for index, step in enumerate(sorted(generator.sample(range(100, 2400), KILLS_PER_AGENT))):
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            target_step = max(step, checkpoints.get_latest_step() + 1)
            while process.poll() is None and checkpoints.get_latest_step() < target_step:
                time.sleep(0.005)
            time.sleep(generator.uniform(0, 0.02))
            while index % 2 and process.poll() is None and not any(killed_run.glob("checkpoints/**/*.partial")):
                pass
            process.kill()
            kill_count += process.wait() != 0
            partial_count += any(killed_run.glob("checkpoints/**/*.partial"))
        subprocess.run(command, check=True, capture_output=True)
        print(
            f"{agent}: {kill_count} kills, {partial_count} mid-checkpoint; "
            f"differences: {run_differences(reference_run, killed_run) or 'none'}",
            flush=True,
        )


def measure_endurance(name: str, env: str, total: int, round_steps: int, directory: pathlib.Path) -> None:
    """Memory and traces in each fifth of a long run, and then its speed against a new run's.

    The two are interleaved, since the machine's own speed can drift by more than any slowdown.
    """
    from tf_agents_lite.backend.compiled import CompiledFunction

    agent = getattr(tfal, name)(env, eval_every=total // 10)
    for fifth in range(1, 6):
        last = agent.train(fifth * total // 5, directory / name)[-1]
        programs = [value for value in gc.get_objects() if type(value) is CompiledFunction]
        trace_count = max(program.function.experimental_get_tracing_count() for program in programs)
        replay = agent.replay.count * agent.replay.row_bytes if agent.replay else 0
        print(
            f"{name} step {agent.steps:,}: {(psutil.Process().memory_info().rss - replay) / 1e6:.0f} MB apart from "
            f"replay, return {last['eval_return']:.0f}, {len(programs)} programs, traced at most {trace_count} time",
            flush=True,
        )
    with Worker(TFAL, None) as new_run:
        new_run.build(name, env, {})
        new_run.send_request("train", 4000)  # Past the warm-up and all compilation.
        rate = operator.itemgetter("steps_per_second")
        ratios = [
            rate(agent.train(agent.steps + round_steps)[-1])
            / rate(new_run.send_request("train", round_steps)["result"])
            for _ in range(15)
        ]
    print(f"{name}: {np.median(ratios):.2f} of a new run's speed ({min(ratios):.2f} to {max(ratios):.2f})")


def measure_checkpoint_cost(directory: pathlib.Path) -> None:
    """With a full replay of a million steps: one checkpoint against the training between two of them."""
    for name, env, options in ("SAC", "Humanoid-v5", {}), ("DQN", "PongNoFrameskip-v4", {"preset": "atari"}):
        agent = getattr(tfal, name)(env, warmup_steps=1000, eval_every=0, schedule_steps=10**7, **options)
        agent.train(1100)
        replay, period = agent.replay, agent.settings.checkpoint_every
        start = time.perf_counter()
        agent.train(2100)
        interval_seconds = (time.perf_counter() - start) / 1000 * period
        rows, seconds = replay.get_rows(0, 1000), []
        rows = {column: np.array(values) for column, values in rows.items()}
        run = RunDirectory(directory / name)
        with run.lock():
            for step, count in enumerate([replay.capacity, period], 1):  # Collecting a million steps would take hours.
                for _ in range(count // 1000):
                    replay.append_rows(rows)
                start = time.perf_counter()
                parts = {
                    "policy": agent.policy.get_snapshot(),
                    "networks": agent.registry.get_arrays(),
                    "agent": agent.get_state(),
                }
                run.checkpoints.save(step, parts, replay, keep_count=1)
                seconds.append(time.perf_counter() - start)
        print(
            f"{name} on {env}: replay of {replay.capacity * replay.row_bytes / 1e9:.1f} GB; a checkpoint takes "
            f"{seconds[1]:.2f} s, {seconds[1] / interval_seconds:.2%} of the {interval_seconds:.0f} s between two",
            flush=True,
        )


MEASUREMENTS: dict[str, Callable[[pathlib.Path], None]] = {
    "kills": measure_kills,
    "ppo_endurance": functools.partial(measure_endurance, "PPO", "Hopper-v5", 1_000_000, 4096),
    "sac_endurance": functools.partial(measure_endurance, "SAC", "HalfCheetah-v5", 200_000, 300),
    "checkpoint_cost": measure_checkpoint_cost,
}


def define_flags() -> None:
    flags.DEFINE_enum("measure", "kills", list(MEASUREMENTS), f"One of {', '.join(MEASUREMENTS)}.")


def run_benchmark() -> None:
    binary.load_tensorflow()
    with tempfile.TemporaryDirectory() as directory:
        MEASUREMENTS[FLAGS.measure](pathlib.Path(directory))


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
