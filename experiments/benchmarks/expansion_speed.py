"""Milliseconds per training step of STEVE at its presets' sizes: acting, sampling, and one update of every network.

python -m experiments.benchmarks.expansion_speed [--baseline="python other.py time"]
"""

import shlex
import statistics
import subprocess

from absl import flags

from experiments.benchmarks.libraries import TFAL, Worker
from tf_agents_lite.cli import main as binary

FLAGS = flags.FLAGS
STEPS = {"small": 150, "paper": 25}


def define_flags() -> None:
    flags.DEFINE_string("baseline", None, "A command that takes `small` or `paper`, and prints milliseconds.")
    binary.define_count("rounds", 3, "Timed rounds of each variant.")


def run_benchmark() -> None:
    with Worker(TFAL, None) as auto_worker, Worker(TFAL, None) as float32_worker:
        workers = {"auto": auto_worker, "float32": float32_worker}
        for size, steps in STEPS.items():
            options = dict(preset=f"steve_{size}", updates_per_step=1, warmup_steps=600, model_pretrain_updates=0)
            for precision, worker in workers.items():
                worker.build("STEVE", "HalfCheetah-v5", options | {"precision": precision})
                worker.send_request("train", 620)
            times: dict[str, list[float]] = {}
            for _ in range(FLAGS.rounds):
                for precision, worker in workers.items():
                    times.setdefault(precision, []).append(1e3 * worker.send_request("train", steps)["seconds"] / steps)
                if FLAGS.baseline:
                    process = subprocess.run([*shlex.split(FLAGS.baseline), size], capture_output=True, check=True)
                    times.setdefault("baseline", []).append(float(process.stdout.split()[-1]))
            for name, values in times.items():
                print(f"{size}, {name}: {statistics.median(values):.1f} ms ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
