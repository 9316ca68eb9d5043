"""Scores default agents under changes of units and outliers. Results go to docs/results/robustness.csv.

python -m experiments.benchmarks.robustness --only='tf_agents_lite DQN'
"""

import concurrent.futures
import itertools
import json
import os
import pathlib
import re
import subprocess
import sys
from typing import Any

from absl import flags

from experiments.benchmarks.libraries import SB3, TFAL, get_peers_python, store_results
from experiments.benchmarks.robustness_tasks import TASKS, TRANSFORMATIONS
from tf_agents_lite.cli import main as binary
from tf_agents_lite.core.processes import build_thread_limits, get_cpu_count

FLAGS = flags.FLAGS
LIBRARIES = TFAL, SB3, f"{SB3} + VecNormalize"
AGENTS = "SAC", "TD3", "STEVE", "DQN", "PPO"
CASE_COLUMNS = "library", "agent", "task", "transformation", "seed"


def define_flags() -> None:
    flags.DEFINE_string("only", "", "A pattern that 'LIBRARY AGENT TASK TRANSFORMATION' must match.")
    flags.DEFINE_list("seeds", ["0", "1", "2"], "One run each.")
    binary.define_count("parallel", None, "Worker processes, each with one thread. The default is one per core.")
    flags.DEFINE_string("peers_python", None, "An interpreter with the peer libraries; by default they are installed.")


def list_cases(library: str, seeds: list[int]) -> list[dict[str, Any]]:
    """A reward offset changes the optimal policy of a task that can terminate, so that case is omitted."""
    return [
        dict(zip(CASE_COLUMNS, (library, agent, task, transformation, seed), strict=True))
        for seed, agent, task, transformation in itertools.product(seeds, AGENTS, TASKS, TRANSFORMATIONS)
        if (library == TFAL or agent != "STEVE")
        and not (TASKS[task].can_terminate and "reward_offset" in TRANSFORMATIONS[transformation])
    ]


def run_cases(python: str, cases: list[dict[str, Any]]) -> None:
    command = [python, str(pathlib.Path(__file__).with_name("robustness_worker.py"))]
    pipe, variables = subprocess.PIPE, os.environ | build_thread_limits(1)
    process: Any
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=variables) as process:
        for case in cases:
            print(json.dumps(case), file=process.stdin, flush=True)
            store_results("robustness", [row := json.loads(process.stdout.readline())], CASE_COLUMNS)
            print(*row.values(), flush=True)


def run_benchmark() -> None:
    worker_count = FLAGS.parallel or get_cpu_count()
    for library in LIBRARIES:
        cases = list_cases(library, list(map(int, FLAGS.seeds)))
        if cases := [case for case in cases if re.search(FLAGS.only, " ".join(list(case.values())[:-1]))]:
            python = sys.executable if library == TFAL else get_peers_python(FLAGS.peers_python)
            with concurrent.futures.ThreadPoolExecutor(worker_count) as pool:
                for future in [pool.submit(run_cases, python, cases[i::worker_count]) for i in range(worker_count)]:
                    future.result()


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
