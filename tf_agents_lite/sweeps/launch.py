"""Runs trials in parallel, locally or on Ray. Both yield each trial as it exits, with its error message or None."""

import concurrent.futures
import os
from collections.abc import Generator, Sequence

from tf_agents_lite.core.cluster import connect_to_cluster
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.sweeps.trial import Trial, run_trial

# Ray retries a trial whose node was lost. A trial that fails by itself is not retried.
MAX_RETRIES = 10

type CompletedTrials = Generator[tuple[Trial, str | None]]


def run_locally(trials: Sequence[Trial], process_count: int) -> CompletedTrials:
    read_descriptor, write_descriptor = os.pipe()
    pool = concurrent.futures.ThreadPoolExecutor(process_count)
    try:
        running = {pool.submit(run_trial, trial, read_descriptor): trial for trial in trials}
        for future in concurrent.futures.as_completed(running):
            error = future.exception()
            yield running[future], f"{error}" if error else future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        os.close(write_descriptor)  # Trials that are still running read end-of-file, save a checkpoint and exit.
        pool.shutdown()
        os.close(read_descriptor)


def run_on_ray(trials: Sequence[Trial], address: str, thread_count: int) -> CompletedTrials:
    ray = connect_to_cluster(address)
    max_cpu_count = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    if max_cpu_count < thread_count:
        raise UsageError(
            f"Each trial needs {thread_count} CPUs, and no node at {address} has more than {max_cpu_count:g}. "
            "Lower --threads, or add a node."
        )
    task = ray.remote(num_cpus=thread_count, max_retries=MAX_RETRIES, scheduling_strategy="SPREAD")(run_trial)
    running = {task.remote(trial): trial for trial in trials}
    try:
        while running:
            (reference,), _ = ray.wait(list(running))
            try:
                message = ray.get(reference)
            except ray.exceptions.RayError as error:
                message = f"The Ray task failed: {str(error).strip().splitlines()[-1]}"
            yield running.pop(reference), message
    finally:
        for reference in running:
            ray.cancel(reference, force=True)
