"""Connects an agent to its run directory: the lock, config.yaml, checkpoints, metric files and the export."""

import contextlib
import pathlib
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.files import PathLike, resolve_local_path
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.policies.keras_policy import Policy, has_matching_shapes
from tf_agents_lite.serving import export, model_directory
from tf_agents_lite.storage import format_1
from tf_agents_lite.storage.run_directory import RunDirectory, check_storable, list_config_differences
from tf_agents_lite.training.metrics import MetricFiles, Row
from tf_agents_lite.training.state import RunState, StateRegistry


class Checkpointable(Protocol):
    policy: Policy
    registry: StateRegistry
    run_state: RunState

    @property
    def settings(self) -> Any: ...
    @property
    def replay(self) -> Any: ...
    def check_trainable(self) -> None: ...
    def get_config(self) -> dict[str, Any]: ...
    def get_state(self) -> dict[str, Any]: ...
    def set_state(self, state: dict[str, Any]) -> None: ...


class RunSession:
    """While `directory` is None, nothing is stored."""

    def __init__(self, agent: Checkpointable) -> None:
        self._agent = agent
        self.directory: RunDirectory | None = None
        self._run_id: str | None = None
        self._metric_files: MetricFiles | None = None
        self._config: dict[str, Any] = {}
        self._saved_position: tuple[int, ...] = ()
        self._is_export_stale = False

    def select_directory(self, run_dir: PathLike | None) -> RunDirectory | None:
        is_current = run_dir is None or (self.directory and resolve_local_path(run_dir) == self.directory.path)
        return self.directory if is_current or run_dir is None else RunDirectory(run_dir)

    @contextlib.contextmanager
    def open(self, directory: RunDirectory | None, total_steps: int) -> Iterator[bool]:
        """Locks `directory` and restores its latest checkpoint. Yields False, unlocked, if nothing remains to do."""
        run_state = self._agent.run_state
        if directory is None or self._is_finished(directory, total_steps):
            self._resolve_schedule(total_steps)
            yield directory is None
            return
        with directory.lock():
            directory.check_config(self._agent.get_config())
            if directory.checkpoints.get_latest_step() > run_state.steps:
                self.restore(directory)
                log_warning(f"Resuming {directory.path} from step {run_state.steps:,}.")
            self._agent.check_trainable()
            self._resolve_schedule(total_steps)
            self._write_config(directory, total_steps)
            directory.checkpoints.discard_after(run_state.steps)
            if directory.checkpoints.get_latest_step() < run_state.steps or not run_state.steps:
                self._saved_position = () if run_state.steps else self._get_position()
            self.directory, self._run_id = directory, directory.read_run_id()
            self._is_export_stale |= run_state.steps < total_steps
            with contextlib.closing(MetricFiles(directory.path, run_state.history)) as self._metric_files:
                yield True

    def restore(self, directory: RunDirectory) -> None:
        """Loads the latest usable checkpoint of `directory`, and selects that directory."""
        agent = self._agent
        checkpoint = directory.checkpoints.restore(agent.replay, lambda stored: self._validate(stored, directory))
        agent.policy.set_weights(checkpoint["policy"]["weights"])
        agent.registry.set_arrays(checkpoint["networks"], directory.path)
        agent.set_state(checkpoint["agent"])
        agent.policy.description["steps"] = agent.run_state.steps
        agent.run_state.schedule_steps = agent.settings.schedule_steps or directory.read_config().get("schedule_steps")
        self.directory, self._run_id, self._saved_position = directory, directory.read_run_id(), self._get_position()

    def save_checkpoint(self, is_provisional: bool = False) -> None:
        """Writes a checkpoint if anything has changed. The next call replaces a provisional one regardless."""
        agent, position = self._agent, self._get_position()
        if self.directory is None or position == self._saved_position or not agent.run_state.steps:
            return
        agent.policy.description["steps"] = steps = agent.run_state.steps
        policy, networks = agent.policy.get_snapshot(), agent.registry.get_arrays()
        for key, arrays in (networks | {"policy": policy["weights"]}).items():
            if not all(np.isfinite(array).all() for array in arrays):
                raise UsageError(
                    f"{key} has NaN or infinity at step {steps:,}, and was not saved. Lower learning_rate."
                )
        parts = {"policy": policy, "networks": networks, "agent": agent.get_state(), "config": self._config}
        self._get_verified_directory().checkpoints.save(steps, parts, agent.replay, agent.settings.keep_checkpoints)
        if not is_provisional:
            self._saved_position = position

    def save_if_best(self, score: float) -> None:
        if self.directory:
            self._get_verified_directory().checkpoints.save_if_best(score, self._agent.policy.get_snapshot)

    def write_metrics(self, row: Row) -> None:
        """`row` must already be in the history."""
        if self.directory and self._metric_files:
            self._get_verified_directory()
            self._metric_files.add(row)

    def export_policy(self) -> None:
        if self.directory and (self._is_export_stale or not self._is_exported(self.directory.export_path)):
            export.export_policy(self._agent.policy, self._get_verified_directory().export_path)
            self._is_export_stale = False

    def _get_position(self) -> tuple[int, ...]:
        run_state = self._agent.run_state
        return run_state.steps, run_state.updates, len(run_state.history)

    def _get_verified_directory(self) -> RunDirectory:
        assert self.directory is not None
        if self.directory.read_run_id() != self._run_id:
            raise UsageError(
                f"The run directory {self.directory.path} was moved, deleted or replaced during training. "
                "In Python, call train again, with any unused run_dir, to save the state that is in memory."
            )
        return self.directory

    def _is_exported(self, export_path: pathlib.Path) -> bool:
        return model_directory.read_latest_steps(export_path) == self._agent.run_state.steps

    def _is_finished(self, directory: RunDirectory, total_steps: int) -> bool:
        """Validates `directory` without writing to it, and returns whether it has reached `total_steps`."""
        run_state, config = self._agent.run_state, self._agent.get_config()
        check_storable(config)
        directory.check_config(config)
        stored_steps = directory.checkpoints.get_latest_step()
        is_own_run = directory is self.directory and directory.read_run_id() == self._run_id
        if stored_steps and run_state.steps and not is_own_run:
            raise UsageError(
                f"{directory.path} has a run, and this agent was trained elsewhere. Use "
                f"{directory.find_unused_path()} for this agent, or load_agent to continue that run."
            )
        if stored_steps >= total_steps and stored_steps > run_state.steps:
            self.restore(directory)
        return stored_steps == run_state.steps >= total_steps and self._is_exported(directory.export_path)

    def _resolve_schedule(self, total_steps: int) -> None:
        run_state, settings = self._agent.run_state, self._agent.settings
        end = run_state.schedule_steps or total_steps
        for name in "learning_rate", "clip_range":
            is_linear = getattr(settings, f"{name}_schedule", None) == "linear"
            if is_linear and total_steps > max(end, run_state.steps) and not getattr(settings, f"final_{name}", 0):
                raise UsageError(
                    f"{name} decays to zero at schedule_steps={end:,}, so later steps would learn nothing. Extend it: "
                    f"--config.schedule_steps={total_steps}, or load_agent(run_dir, schedule_steps={total_steps})."
                )
        run_state.schedule_steps = end

    def _write_config(self, directory: RunDirectory, total_steps: int) -> None:
        config = self._agent.get_config() | {"total_steps": total_steps}
        stored = directory.read_config() if directory.is_started else {}
        if directory.checkpoints.list_steps():  # A resumed run ignores init_from.
            config["init_from"] = stored.get("init_from")
        settings = self._agent.settings
        if not (settings.eval_every and settings.eval_episodes):
            config["eval_env"] = config["eval_env"] or stored.get("eval_env")
        for name in "init_from", "eval_env":
            if stored.get(name) and not config[name]:
                raise UsageError(
                    f"The run in {directory.path} was started with {name}={stored[name]}. Pass {name} again, or "
                    f"start a new run in {directory.find_unused_path()}."
                )
        if (
            config["eval_env"]
            and "eval_env" in stored
            and config["eval_env"] != (stored["eval_env"] or stored.get("env"))
        ):
            directory.checkpoints.discard_best()  # Returns from different environments are not comparable.
        directory.write_config(config)
        self._config = directory.read_config()

    def _validate(self, checkpoint: dict[str, Any], directory: RunDirectory) -> None:
        policy, snapshot = self._agent.policy, checkpoint["policy"]
        if differences := list_config_differences(checkpoint.get("config", {}), self._agent.get_config()):
            raise UsageError(
                f"{directory.config_path} was edited, and differs from the checkpoint: {'; '.join(differences)}. "
                "Revert it to resume, or change settings in a new run_dir, with init_from."
            )
        difference = SpaceSpec.from_json(snapshot[format_1.SPACE_SPEC]).find_difference(policy.space_spec)
        if difference or not has_matching_shapes(policy, snapshot["weights"]):
            raise UsageError(
                f"The run in {directory.path} does not match this agent: {difference or 'its policy has other layers'}."
                " Resume it with the same environment and code, or use a new run_dir."
            )
