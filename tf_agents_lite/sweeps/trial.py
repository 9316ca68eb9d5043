"""One run of a sweep. It runs in a subprocess, which is started the same way locally and on a Ray node."""

import contextlib
import dataclasses
import json
import os
import pathlib
import signal
import subprocess
import sys
import threading
import time
import traceback
from typing import Any

import filelock

from tf_agents_lite.agents.job import Job
from tf_agents_lite.core import processes
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.files import write_text_atomic
from tf_agents_lite.storage.checkpoints import Checkpoints

# How long a trial may take to save a checkpoint after its sweep has exited.
GRACE_SECONDS = 60


@dataclasses.dataclass
class Trial:
    """`setting` labels the point of the grid, and `episodes` are those of the final evaluation."""

    setting: str
    seed: int
    job: Job
    run_dir: str
    episodes: int
    threads: int
    working_dir: str = dataclasses.field(default_factory=os.getcwd)
    search_path: list[str] = dataclasses.field(default_factory=processes.get_search_path)

    @property
    def log_path(self) -> pathlib.Path:
        """It is outside the run directory, which must be empty at the start."""
        return pathlib.Path(f"{self.run_dir}.log")

    @property
    def result_path(self) -> pathlib.Path:
        return pathlib.Path(self.run_dir, "result.json")

    def get_checkpoint_step(self) -> int:
        """Returns the step of the latest checkpoint, or 0."""
        return Checkpoints(pathlib.Path(self.run_dir, "checkpoints")).get_latest_step()

    def read_result(self) -> dict[str, Any] | None:
        """Returns the `steps` and `mean_return` of the final evaluation, or None if it is missing or stale."""
        try:
            stored = json.loads(self.result_path.read_bytes())
            result = {"steps": int(stored["steps"]), "mean_return": float(stored["mean_return"])}
            required_steps = max(self.job.total_steps, self.get_checkpoint_step())
            is_current = result["steps"] >= required_steps and stored["episodes"] == self.episodes
        except OSError, ValueError, KeyError, TypeError:
            return None
        return result if is_current else None


def run_trial(trial: Trial, stdin: int = subprocess.PIPE) -> str | None:
    """Returns the trial's error message, or None. The trial saves a checkpoint and exits at the end of `stdin`."""
    if not trial.log_path.parent.is_dir():
        return (
            f"The trial's node cannot access {trial.log_path.parent}. Put --sweep_dir on storage that all nodes share."
        )
    command = processes.build_python_command(
        _train_and_evaluate, json.dumps(dataclasses.asdict(trial)), trial.search_path
    )
    with open(trial.log_path, "a+b") as log:
        start = log.tell()
        with subprocess.Popen(
            command,
            stdin=stdin,
            stdout=log,
            stderr=log,
            cwd=trial.working_dir if os.path.isdir(trial.working_dir) else None,
            env=os.environ | processes.build_thread_limits(trial.threads) | {"PYTHONUNBUFFERED": "1"},
            start_new_session=True,  # A terminal's signals reach only the sweep, which then closes `stdin`.
        ) as process:
            status = process.wait()
        if status == 0:
            return None
        log.seek(max(start, os.fstat(log.fileno()).st_size - 4096))
        lines = log.read().decode(errors="replace").strip().splitlines()
    if status < 0:
        return f"The process was killed by signal {-status}."
    return lines[-1].removeprefix("error: ") if lines else f"The process exited with status {status}."


def _terminate_at_end_of_input() -> None:
    processes.wait_for_end_of_input()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def _train_and_evaluate(description: str) -> None:
    threading.Thread(target=_terminate_at_end_of_input, daemon=True).start()
    fields = json.loads(description)
    trial = Trial(**fields | {"job": Job(**fields["job"])})
    try:
        with filelock.FileLock(
            trial.log_path.with_name(f".seed_{trial.seed}.lock")
        ):  # An earlier attempt may be saving.
            result = _evaluate_agent(trial.job.run(trial.run_dir, progress=False), trial.episodes)
            write_text_atomic(trial.result_path, json.dumps(result))
    except Exception as error:
        message = str(error)
        if not isinstance(error, UsageError):
            traceback.print_exc()
            message = f"{type(error).__name__}: {message}"
        # `run_trial` reports the log's last line.
        sys.exit(" ".join(["error:", message, *getattr(error, "__notes__", [])]).replace("\n", " "))


def _evaluate_agent(agent: Any, episodes: int) -> dict[str, Any]:
    from tf_agents_lite.evaluation.episodes import run_episodes

    with contextlib.closing(agent.environments.open_evaluation()) as batched_env:
        evaluation = run_episodes(agent.policy, batched_env, episodes, max_steps=agent.settings.eval_max_steps)
    return {
        "steps": agent.steps,
        "episodes": episodes,
        "mean_return": evaluation.mean_return,
        "returns": evaluation.returns,
    }
