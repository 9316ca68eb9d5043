"""The layout of a sweep: a directory for each grid point, and in it a run directory for each seed."""

import contextlib
import json
import os
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

from tf_agents_lite.core.errors import UsageError, check_format_version
from tf_agents_lite.core.files import (
    PARTIAL_SUFFIX,
    lock_directory,
    resolve_local_path,
    translate_write_errors,
    write_text_atomic,
)
from tf_agents_lite.storage.run_directory import IGNORED_ENTRIES

FORMAT_VERSION = 1
MARKER_FILE = "sweep.json"
_FORMAT_KEY = "tf_agents_lite_sweep_format"

# Maps a grid point's directory name to the arguments that determine its results, apart from seed and total_steps.
type Descriptions = Mapping[str, dict[str, Any]]


class SweepDirectory:
    def __init__(self, path: str) -> None:
        self.path = resolve_local_path(path)

    def get_run_dir(self, point_name: str, seed: int) -> pathlib.Path:
        return self.path / point_name / f"seed_{seed}"

    @contextlib.contextmanager
    def lock(self, descriptions: Descriptions) -> Iterator[None]:
        """Locks the directory, and checks that each grid point's description equals that of its existing runs."""
        self._read_descriptions()
        with lock_directory(
            self.path, f"Another sweep is running in {self.path}. Wait, or choose another --sweep_dir."
        ):
            stored = self._read_descriptions()
            for name, description in descriptions.items():
                self._check_description(name, stored.get(name, description), description)
            if (merged := stored | dict(descriptions)) != stored:
                write_text_atomic(
                    self.path / MARKER_FILE, json.dumps({_FORMAT_KEY: FORMAT_VERSION, "settings": merged}, indent=1)
                )
            with translate_write_errors(self.path):
                for name in descriptions:
                    (self.path / name).mkdir(exist_ok=True)
            yield

    def _read_descriptions(self) -> dict[str, Any]:
        marker = self.path / MARKER_FILE
        if not marker.is_file():
            if self.path.is_file() or (
                self.path.exists() and set(os.listdir(self.path)) - IGNORED_ENTRIES - {MARKER_FILE + PARTIAL_SUFFIX}
            ):
                raise UsageError(f"{self.path} is not empty and is not a sweep directory. Choose another --sweep_dir.")
            return {}
        try:
            content = json.loads(marker.read_bytes())
            version, settings = content[_FORMAT_KEY], {name: dict(entry) for name, entry in content["settings"].items()}
        except ValueError, KeyError, TypeError, AttributeError:
            version, settings = None, {}
        check_format_version(version, FORMAT_VERSION, marker)
        return settings

    def _check_description(self, name: str, stored: dict[str, Any], requested: dict[str, Any]) -> None:
        differences = [
            f"{key} is {stored.get(key, 'unset')!r} there and {requested.get(key, 'unset')!r} here"
            for key in stored | requested
            if stored.get(key) != requested.get(key)
        ]
        # If no run has started, as after a misspelt environment id, the description may change.
        if differences and any((self.path / name).glob("seed_*/config.yaml")):
            raise UsageError(
                f"{self.path / name} holds runs with other settings: {'; '.join(differences)}. "
                "Use the same flags to resume, or choose another --sweep_dir."
            )
