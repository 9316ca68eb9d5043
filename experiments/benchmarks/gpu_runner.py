"""Checks and times the updates that `gpu_programs.py` stored, on a GPU. It needs only JAX, and prints a CSV table.

python experiments/benchmarks/gpu_runner.py build/gpu/*.npz > docs/results/gpu.csv
"""

import csv
import re
import sys
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

CALL_COUNT = 50


def load_program(text: str, arguments: list[np.ndarray], backend: str) -> Callable[[], list[Any]]:
    """Copies `arguments` to the device, and returns a function that runs the program and waits for its results."""
    device = jax.devices(backend)[0]
    device_arguments = jax.device_put(arguments, device)
    # Without its aliases, a call does not modify its arguments.
    text = re.sub(r"mhlo.input_output_alias = \[.*?\], ", "", text)
    loaded = device.client.compile_and_load(text, xla_client.DeviceList((device,)), xla_client.CompileOptions())
    return lambda: jax.block_until_ready(loaded.execute(device_arguments))


def compute_distance(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    return float(np.sqrt(sum(np.square(left - right).sum() for left, right in zip(first, second, strict=True))))


def measure_program(path: str) -> dict[str, str]:
    stored = np.load(path)
    text, updates = str(stored["program"]), int(stored["updates"])
    arguments = [stored[name] for name in stored.files if name.startswith("arr_")]
    call = load_program(text, arguments, "gpu")
    seconds = timeit.repeat(call, number=1, repeat=1 + CALL_COUNT)[1:]
    on_gpu, on_cpu = jax.device_get((call(), load_program(text, arguments, "cpu")()))

    # The results are the metrics and then the new variables, each of which names the argument that it replaces.
    aliases = re.findall(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>", text)
    replaced = {int(result): arguments[int(argument)] for argument, result in aliases}
    metrics = np.concatenate(on_gpu[: min(replaced)])
    before, cpu, gpu = zip(
        *((old, on_cpu[index], on_gpu[index]) for index, old in replaced.items() if old.ndim > 1), strict=True
    )
    low, median, high = 1e3 * np.percentile(seconds, [10, 50, 90]) / updates
    return {
        "agent": str(stored["label"]),
        "task": str(stored["env"]),
        "updates per call": str(updates),
        "ms per update": f"{median:.3f} ({low:.3f} to {high:.3f})",
        "metrics differ by": f"{np.linalg.norm(metrics - stored['metrics']) / np.linalg.norm(stored['metrics']):.0e}",
        "steps differ by": f"{compute_distance(list(gpu), list(cpu)) / compute_distance(list(cpu), list(before)):.0e}",
    }


def main() -> None:
    jax.config.update("jax_enable_x64", True)  # Counters and seeds are 64 bits wide.
    print(f"On {jax.devices('gpu')[0].device_kind}, with JAX {jax.__version__}.", file=sys.stderr)
    rows = [measure_program(path) for path in sys.argv[1:]]
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    main()
