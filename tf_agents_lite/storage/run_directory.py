"""The layout of a run directory, its lock, and the configuration that the run was started with."""

import contextlib
import itertools
import json
import os
import pathlib
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self

import yaml

from tf_agents_lite.core.errors import UsageError, check_format_version
from tf_agents_lite.core.files import (
    LOCK_FILE,
    PARTIAL_SUFFIX,
    PathLike,
    lock_directory,
    resolve_local_path,
    write_text_atomic,
)
from tf_agents_lite.settings.base import MUTABLE_ON_RESUME
from tf_agents_lite.settings.files import Config, format_yaml, parse_yaml, read_config, read_yaml
from tf_agents_lite.storage import format_1
from tf_agents_lite.storage.checkpoints import Checkpoints

MARKER_FILE = "run.json"
# A directory that has only these entries counts as empty.
IGNORED_ENTRIES = {LOCK_FILE, MARKER_FILE + PARTIAL_SUFFIX, ".DS_Store", "lost+found", ".ipynb_checkpoints"}
# Demonstrations may move, so their checksum is compared instead. RunSession compares `eval_env` and `init_from`.
_NOT_COMPARED = MUTABLE_ON_RESUME | {"total_steps", "demonstrations", "eval_env", "init_from"}


def is_run_directory(path: pathlib.Path) -> bool:
    return (path / MARKER_FILE).is_file()


def read_config_file(path: PathLike | None, behavior: str | None = None) -> Config:
    """Extends `read_config`: a run's config.yaml is migrated, and marked as such."""
    config = read_config(path, behavior)
    if path is not None and (file := resolve_local_path(path)).name == "config.yaml" and is_run_directory(file.parent):
        config.settings = format_1.migrate_settings(config.settings)
        config.run_dir = file.parent
        config.has_checkpoints = bool(RunDirectory(file.parent).checkpoints.list_steps())
    return config


def check_storable(config: Mapping[str, Any]) -> None:
    """Raises a UsageError unless config.yaml and checkpoints would reproduce `env_kwargs` exactly."""
    env_kwargs = config.get("env_kwargs")
    try:
        if json.loads(json.dumps(env_kwargs)) != env_kwargs:
            raise ValueError("a tuple, a NaN or a key that is not a string would be read back changed")
        parse_yaml(_format_config(config).encode())
    except (TypeError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(
            f"env_kwargs cannot be stored in the run directory: {error}. Use a small number of JSON values (lists, "
            "string keys), or pass a function that creates the environment."
        ) from None


def list_config_differences(stored: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    """Describes each value of `config` that prevents resuming a run that was stored with `stored`."""

    def is_compatible(name: str, value: Any) -> bool:
        if name in ("schedule_steps", "env", "env_class") and None in (stored[name], value):  # An object has no id.
            return True
        if name == "env_kwargs" and config.get("env") is None and not value:  # The object was created with them.
            return True
        return value >= stored[name] if name == "schedule_steps" else value == stored[name]

    names = [name for name in config if name in stored and name not in _NOT_COMPARED]
    names = [name for name in names if not is_compatible(name, config[name])]
    if "agent" in names:
        names = ["agent"]
    # The values of env_kwargs may be secrets, and error messages end up in logs.
    return [
        "env_kwargs differ" if name == "env_kwargs" else f"{name} is {stored[name]!r} there and {config[name]!r} here"
        for name in names
    ]


def _format_config(config: Mapping[str, Any]) -> str:
    return format_yaml(json.loads(json.dumps(config)))  # JSON converts subclasses such as np.float64.


class RunDirectory:
    def __init__(self, path: PathLike) -> None:
        self.path = resolve_local_path(path)
        self.config_path = self.path / "config.yaml"
        self.export_path = self.path / "export"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.read_run_id()  # Validates the format version.

    @classmethod
    def open_existing(cls, path: PathLike) -> Self:
        directory = cls(path)
        if not directory.is_started:
            cause = "is not a run directory" if directory.path.exists() else "does not exist"
            raise UsageError(f"{directory.path} {cause}. Pass the run_dir of a training run.")
        return directory

    @property
    def is_started(self) -> bool:
        return is_run_directory(self.path) and self.config_path.is_file()

    def read_run_id(self) -> str | None:
        """Returns what distinguishes this run from a later one at the same path, or None if there is no run."""
        if not is_run_directory(self.path):
            return None
        try:
            marker = dict(json.loads((self.path / MARKER_FILE).read_bytes()))
        except ValueError, TypeError:
            marker = {}
        check_format_version(marker.get(format_1.RUN_VERSION), format_1.VERSION, self.path / MARKER_FILE)
        return marker.get("run_id", "")

    def read_config(self) -> dict[str, Any]:
        return format_1.migrate_settings(read_yaml(self.config_path))

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_text_atomic(self.config_path, _format_config(config))

    def check_config(self, config: Mapping[str, Any]) -> None:
        """Raises a UsageError if the directory has unrelated files, or a run that `config` cannot resume."""
        if not is_run_directory(self.path):
            if self.path.is_file() or (self.path.exists() and set(os.listdir(self.path)) - IGNORED_ENTRIES):
                raise UsageError(f"{self.path} is not empty and is not a run directory. Use {self.find_unused_path()}.")
        elif self.is_started and (differences := list_config_differences(self.read_config(), config)):
            raise UsageError(
                f"{self.path} has a run with other settings: {'; '.join(differences)}. Resume it with its own "
                f"(tfal-train --run_dir=DIR alone, or load_agent), or start a new run in {self.find_unused_path()}."
            )

    def find_unused_path(self) -> pathlib.Path:
        paths = (self.path.with_name(f"{self.path.name}_{number}") for number in itertools.count(2))
        return next(path for path in paths if not path.exists())

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Creates the run directory if needed, and locks it. The operating system releases a dead process's lock."""
        message = (
            f"{self.path} is locked: another process is training in it. Stop it, or use {self.find_unused_path()}."
        )
        with lock_directory(self.path, message):
            if not is_run_directory(self.path):
                marker = {format_1.RUN_VERSION: format_1.VERSION, "run_id": uuid.uuid4().hex}
                write_text_atomic(self.path / MARKER_FILE, json.dumps(marker))
            self.checkpoints.directory.mkdir(exist_ok=True)
            yield
