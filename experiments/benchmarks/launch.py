"""Times `tfal-train`: its rate beside Python's, and its launch to a good Pendulum policy beside SBX's.

python -m experiments.benchmarks.launch
"""

import csv
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from absl import flags

from experiments.benchmarks.libraries import SBX, TFAL, Worker, store_results
from experiments.benchmarks.speed import Case, get_options
from tf_agents_lite.cli import main as binary

FLAGS = flags.FLAGS
SEEDS = range(3)
# Each is timed over three periods of this many steps, after one that includes compilation.
CASES = Case("SAC", "HalfCheetah-v5", 1, 600), Case("PPO", "CartPole-v1", 1, 16_384)
type Cell = tuple[str, str, str]  # The quantity, the entry point, and the result.


def time_train_binary(*arguments: str) -> tuple[float, list[dict[str, str]]]:
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        command = [sys.executable, "-m", "experiments.train", *arguments, f"--run_dir={directory}"]
        subprocess.run(command, check=True, capture_output=True)
        with open(f"{directory}/metrics.csv", newline="") as file:
            return time.perf_counter() - start, list(csv.DictReader(file))


def measure_rates(case: Case, seed: int) -> Iterator[Cell]:
    settings, quantity = get_options(case, TFAL) or {}, f"{case}: steps per second"
    arguments = f"--agent={case.agent}", f"--env={case.env}", f"--preset={settings['preset']}", f"--seed={seed}"
    _, metrics = time_train_binary(*arguments, f"--total_steps={4 * case.steps}", f"--config.report_every={case.steps}")
    yield quantity, "tfal-train", f"{statistics.median(float(row['steps_per_second']) for row in metrics[1:]):,.0f}"
    with Worker(TFAL, None) as worker:
        worker.build(case.agent, case.env, settings, seed=seed)
        seconds = [worker.send_request("train", case.steps)["seconds"] for _ in range(4)]
    yield quantity, "Python", f"{case.steps / statistics.median(seconds[1:]):,.0f}"


def measure_pendulum(seed: int) -> Iterator[Cell]:
    quantity = "Pendulum-v1: seconds from launch (return)"
    seconds, metrics = time_train_binary(
        "--env=Pendulum-v1", "--total_steps=4000", "--config.eval_episodes=10", f"--seed={seed}"
    )
    yield quantity, "tfal-train, to an export", f"{seconds:.1f} ({float(metrics[-1]['eval_return']):.0f})"
    with Worker(SBX, FLAGS.peers_python) as worker:
        seconds, score = worker.build("SAC", "Pendulum-v1", dict(learning_rate=1e-3), seed=seed)["seconds"], -1e9
        while score <= -200:
            seconds += worker.send_request("train", 500)["seconds"]
            score = worker.send_request("evaluate", 10)["result"]
    yield quantity, "SBX, to a policy", f"{seconds:.1f} ({score:.0f})"


def define_flags() -> None:
    flags.DEFINE_string("peers_python", None, "An interpreter with the peer libraries; by default they are installed.")


def run_benchmark() -> None:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for seed in SEEDS:
        for quantity, entry_point, value in (
            *(cell for case in CASES for cell in measure_rates(case, seed)),
            *measure_pendulum(seed),
        ):
            rows.setdefault((quantity, entry_point), {"measure": quantity, "through": entry_point})[f"seed {seed}"] = (
                value
            )
    store_results("binary", list(rows.values()), ("measure",))
    print(*rows.values(), sep="\n")


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
