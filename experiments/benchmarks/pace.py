"""Steps per second of the `sac` suite's variants, interleaved. Results go to docs/results/pace.csv.

    python -m experiments.benchmarks.pace

An update costs the same throughout a run, so `report` can estimate the seconds of curves that were not timed.
"""

import contextlib
import statistics

from absl import flags

from experiments.benchmarks.learning import LOCOMOTION, TIMED_VARIANTS, Variant
from experiments.benchmarks.libraries import Worker, store_results
from tf_agents_lite.cli import main as binary

FLAGS = flags.FLAGS
ROUND_COUNT, ROUND_STEPS = 5, 400
STEPS_TO_COMPILE = 12


def measure_startup(worker: Worker, variant: Variant, env: str) -> dict[str, float]:
    """Imports, builds, warms up and compiles."""
    seconds = worker.build(variant.agent, env, variant.options)["seconds"]
    steps = worker.send_request("get_warmup_steps", None)["result"] + STEPS_TO_COMPILE
    return {"start_steps": steps, "start_seconds": round(seconds + worker.send_request("train", steps)["seconds"], 1)}


def run_benchmark() -> None:
    for env in LOCOMOTION:
        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(Worker(variant.library, FLAGS.peers_python)) for variant in TIMED_VARIANTS]
            startups = [
                measure_startup(worker, variant, env) for worker, variant in zip(workers, TIMED_VARIANTS, strict=True)
            ]
            rounds = [
                [worker.send_request("train", ROUND_STEPS)["seconds"] for worker in workers] for _ in range(ROUND_COUNT)
            ]
        rows = [
            {
                "label": variant.label,
                "env": env,
                **startup,
                "steps_per_second": round(ROUND_STEPS / statistics.median(times)),
            }
            for variant, startup, times in zip(TIMED_VARIANTS, startups, zip(*rounds, strict=True), strict=True)
        ]
        store_results("pace", rows, ("label", "env"))
        print(*rows, sep="\n", flush=True)


def define_flags() -> None:
    flags.DEFINE_string("peers_python", None, "An interpreter with the peer libraries; by default they are installed.")


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
