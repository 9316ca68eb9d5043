"""Installs the peers, starts a worker for a library, and stores results as tables in docs/results/."""

import csv
import json
import pathlib
import subprocess
import sys
import tempfile
import venv
from typing import Any, Self

import filelock

ROOT = pathlib.Path(__file__).parents[2]
RESULTS_DIRECTORY = ROOT / "docs" / "results"
TFAL, SB3, SBX, SIMULATOR = "tf_agents_lite", "stable_baselines3", "sbx", "simulator"
# SBX's tensorflow-probability conflicts with this project's, so the peers have their own virtual environment.
PEERS = (
    "torch==2.13.0 stable-baselines3==2.9.2 sbx-rl==0.28.0 jax==0.10.2 gymnasium[mujoco] ale-py opencv-python-headless"
)


def get_peers_python(override: str | None) -> str:
    if override:
        return override
    directory = ROOT / "build" / "peers"
    if not (directory / "installed").exists():
        venv.create(directory, with_pip=True)
        subprocess.run([directory / "bin/python", "-m", "pip", "install", *PEERS.split()], check=True)
        (directory / "installed").touch()
    return str(directory / "bin/python")


class Worker:
    """A process that runs worker.py. It does nothing between requests, so several can be interleaved."""

    def __init__(self, library: str, peers_python: str | None) -> None:
        self.library = library
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        python = sys.executable if library == TFAL else get_peers_python(peers_python)
        command = [python, "-P", str(pathlib.Path(__file__).with_name("worker.py"))]
        pipe = subprocess.PIPE
        self._process: Any = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, text=True, cwd=tempfile.gettempdir()
        )

    def build(self, agent: str, env: str, options: dict[str, Any], num_envs: int = 1, seed: int = 0) -> dict[str, Any]:
        return self.send_request(
            "build", dict(library=self.library, agent=agent, env=env, num_envs=num_envs, seed=seed, options=options)
        )

    def send_request(self, method: str, argument: Any) -> dict[str, Any]:
        print(json.dumps([method, argument]), file=self._process.stdin, flush=True)
        if response := self._process.stdout.readline():
            return json.loads(response)
        self._log.seek(0)
        raise RuntimeError(f"{self.library} failed:\n{self._log.read()}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._process.communicate()
        self._log.close()


def read_results(name: str) -> list[dict[str, str]]:
    path = RESULTS_DIRECTORY / f"{name}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def store_results(name: str, rows: list[dict[str, Any]], key: tuple[str, ...]) -> None:
    """Replaces the stored rows that have the same `key` as one of `rows`."""
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    replaced = {tuple(str(row[column]) for column in key) for row in rows}
    with filelock.FileLock(pathlib.Path(tempfile.gettempdir(), "tfal-results.lock")):
        retained = [row for row in read_results(name) if tuple(row[column] for column in key) not in replaced]
        with open(RESULTS_DIRECTORY / f"{name}.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows([*retained, *rows])
