"""The training loop: it runs a scheduler's steps, and reports, evaluates, checkpoints and exports between them."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tf_agents_lite.backend.devices import describe_device
from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.signals import DeferredSignals, Interrupted
from tf_agents_lite.envs.base import BatchedEnv
from tf_agents_lite.evaluation.episodes import check_compatible, run_episodes
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.storage.run_directory import RunDirectory
from tf_agents_lite.training.environments import Environments
from tf_agents_lite.training.metrics import Row
from tf_agents_lite.training.progress import Progress
from tf_agents_lite.training.schedulers import UpdateScheduler
from tf_agents_lite.training.session import RunSession

CHECKPOINT_SECONDS = 600
PROGRESS_SECONDS = 0.1

type Callback = Callable[[Any, Row], Any]


class Learner(Protocol):
    """What the loop needs of an agent."""

    policy: Policy
    environments: Environments
    update_scheduler: UpdateScheduler

    @property
    def settings(self) -> Any: ...
    def on_train_begin(self) -> None: ...
    def on_report_begin(self) -> Row: ...


def run_training(
    learner: Learner,
    session: RunSession,
    directory: RunDirectory | None,
    total_steps: int,
    callback: Callback | None,
    progress: Progress,
) -> None:
    """Trains until `total_steps`. After an exception or a signal, it saves the last consistent state first."""
    loop = _Loop(learner, session, total_steps, callback, progress)
    run_state = learner.update_scheduler.run_state
    with loop.signals, session.open(directory, total_steps) as has_work:
        if run_state.steps >= total_steps:
            log_warning(f"Step {run_state.steps:,} is already reached. Pass a larger total_steps to continue.")
        if has_work:
            loop.run()
            session.export_policy()


def _get_next_multiple(steps: int, period: int) -> float:
    return (steps // period + 1) * period if period else math.inf


class _Loop:
    """One `train` call. What is due follows from the stored state alone, so a resumed run repeats a lost report."""

    def __init__(
        self, learner: Learner, session: RunSession, total_steps: int, callback: Callback | None, progress: Progress
    ) -> None:
        self._learner, self._session, self._total_steps = learner, session, total_steps
        self._callback, self._progress = callback, progress
        self._scheduler, self._settings = learner.update_scheduler, learner.settings
        self._run_state = self._scheduler.run_state
        self.signals = DeferredSignals(on_timeout=lambda: self._is_running and self._save(is_provisional=True))
        self._eval_env: BatchedEnv | None = None
        self._is_running = False
        self._timed_at = self._saved_at = time.monotonic()

    def run(self) -> None:
        run_state = self._run_state
        if run_state.steps >= self._total_steps and not self._is_report_due():
            self._save()
            return
        with contextlib.ExitStack() as cleanup:
            self._progress.print_line(describe_device())
            self._open_evaluation(cleanup)
            cleanup.callback(self._scheduler.pause)
            self._learner.on_train_begin()
            self._scheduler.start()
            self._progress.start(run_state.steps, self._total_steps)
            cleanup.callback(self._progress.close)
            self._is_running = True
            try:
                self._run_steps()
                self._progress.update(run_state.steps, final=True)
            except BaseException as error:
                self._save_after_error(error)
                raise
            self._save()
        if not run_state.updates and (name := self._settings.first_update_setting):
            log_warning(
                f"The policy is untrained: the run ended at step {run_state.steps:,}, before the first update. "
                f"Increase total_steps, or decrease {name}={getattr(self._settings, name)}."
            )

    def _open_evaluation(self, cleanup: contextlib.ExitStack) -> None:
        if self._settings.eval_every and self._settings.eval_episodes:
            self._learner.environments.warn_if_not_evaluating()
            if batched_env := self._learner.environments.open_evaluation():
                self._eval_env = cleanup.enter_context(contextlib.closing(batched_env))
                check_compatible(self._learner.policy, batched_env)

    def _run_steps(self) -> None:
        run_state, scheduler, signals = self._run_state, self._scheduler, self.signals
        save_step = _get_next_multiple(run_state.steps, self._settings.checkpoint_every)
        while not (self._is_report_due() and self._report()) and run_state.steps < self._total_steps:
            if run_state.steps >= save_step or time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                self._save()
                save_step = _get_next_multiple(run_state.steps, self._settings.checkpoint_every)
            self._progress.update(run_state.steps)
            signals.raise_if_received()
            stop_step = min(*self._get_report_steps(), save_step, self._total_steps)
            deadline = time.monotonic() + PROGRESS_SECONDS
            while run_state.steps < stop_step and signals.received is None and time.monotonic() < deadline:
                scheduler.run_step()
            scheduler.wait_for_updates()
            now = time.monotonic()
            run_state.seconds, self._timed_at = run_state.seconds + now - self._timed_at, now
            self._learner.policy.description["steps"] = run_state.steps

    def _get_last_report(self) -> Row:
        return self._run_state.history[-1] if self._run_state.history else {"step": 0, "seconds": 0.0}

    def _get_report_steps(self) -> tuple[float, float]:
        """Returns the steps of the next report and of the next evaluation."""
        periods = self._settings.report_every, self._settings.eval_every if self._eval_env else 0
        report_step, eval_step = (_get_next_multiple(int(self._get_last_report()["step"]), each) for each in periods)
        return report_step, eval_step

    def _is_report_due(self) -> bool:
        steps = self._run_state.steps
        if steps < self._total_steps:
            return steps >= min(self._get_report_steps())
        return steps < self._total_steps + self._settings.num_envs and self._get_last_report()["step"] < steps

    def _report(self) -> bool:
        """Returns whether the callback requests a stop."""
        run_state, last_report = self._run_state, self._get_last_report()
        with self._scheduler.lock:
            metrics = self._learner.on_report_begin()
        # The evaluation can fail or be interrupted, so it runs before anything changes.
        if self._eval_env and run_state.steps >= min(self._get_report_steps()[1], self._total_steps):
            metrics |= self._evaluate(self._eval_env)
        rate = (run_state.steps - last_report["step"]) / max(run_state.seconds - last_report["seconds"], 1e-9)
        row = {"step": run_state.steps, "seconds": run_state.seconds, "steps_per_second": rate}
        with self._scheduler.lock:
            row |= {"updates": run_state.updates, **run_state.averages.pop_means(), **metrics}
            run_state.history.append(row)
        try:
            return self._run_callback(row)
        finally:
            self._session.write_metrics(row)
            self._progress.report(row)

    def _evaluate(self, batched_env: BatchedEnv) -> Row:
        result = run_episodes(
            self._learner.policy,
            batched_env,
            self._settings.eval_episodes,
            max_steps=self._settings.eval_max_steps,
            on_step=lambda *_: self.signals.raise_if_received(),
        )
        self._session.save_if_best(result.mean_return)
        metrics = {"eval_return": result.mean_return, "eval_length": result.mean_length}
        return metrics | {f"eval_info_{name}": value for name, value in result.info.items()}

    def _run_callback(self, row: Row) -> bool:
        if self._callback is None:
            return False
        result = self._callback(self._learner, metrics := dict(row))
        for name, value in (metrics | result if isinstance(result, dict) else metrics).items():
            try:
                row[str(name)] = value if isinstance(value, int) and not isinstance(value, bool) else float(value)
            except TypeError, ValueError:
                raise UsageError(f"The callback's metric {name!r} must be a number, not {value!r:.80}.") from None
        # Other truthy values are accidents, such as the result of `file.write` in a lambda.
        return isinstance(result, bool | np.bool_) and bool(result)

    def _save(self, is_provisional: bool = False) -> bool:
        """Returns whether the state was consistent. The signal watchdog calls this from its own thread."""
        with self._scheduler.lock:
            self._scheduler.wait_for_updates()
            if self._scheduler.is_consistent:
                self._session.save_checkpoint(is_provisional)
                self._saved_at = time.monotonic()
            return self._scheduler.is_consistent

    def _save_after_error(self, error: BaseException) -> None:
        try:
            is_saved = self._save() and self._session.directory and self._run_state.steps
        except Exception as save_error:
            if isinstance(error, Interrupted):
                log_warning(f"The run was not saved: {save_error}")
            elif str(save_error) != str(error):
                error.add_note(f"The run was not saved: {save_error}")
            return
        if is_saved:
            cause = "Interrupted" if self.signals.received else "Stopped by an error"
            log_warning(f"{cause} at step {self._run_state.steps:,}, and saved. Run the same again to resume.")
