"""Plots learning curves. Runs that differ only in their seed become one curve with a 95% t interval.

tfal-plot --runs=runs --output=curves.png
"""

import glob
import os
import pathlib
from typing import Any

from absl import flags

from tf_agents_lite.cli import main as binary
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.files import resolve_local_path
from tf_agents_lite.settings.base import MUTABLE_ON_RESUME
from tf_agents_lite.storage.run_directory import MARKER_FILE, RunDirectory, is_run_directory
from tf_agents_lite.training.plotting import plot_runs

FLAGS = flags.FLAGS
_IGNORED_SETTINGS = MUTABLE_ON_RESUME | {"seed", "total_steps"}
_MAX_LABEL_SETTINGS = 3


def define_flags() -> None:
    flags.DEFINE_list("runs", None, "Comma-separated run directories, their parents, globs or metrics.csv files.")
    flags.DEFINE_string("output", "curves.png", "A .png, .svg or .pdf file.")
    flags.DEFINE_enum("x", "step", ["step", "seconds"], "The horizontal axis: step or seconds.")
    flags.DEFINE_string("metric", None, "A column of metrics.csv; by default episode_return, or else a loss.")
    flags.DEFINE_bool("force", False, "Replace the output if it exists.")


def find_runs(pattern: str) -> list[pathlib.Path]:
    paths = [pattern] if resolve_local_path(pattern).exists() else sorted(glob.glob(os.path.expanduser(pattern)))
    runs = []
    for path in map(resolve_local_path, paths):
        runs += [path] if path.is_file() else sorted(marker.parent for marker in path.rglob(MARKER_FILE))
    if not runs:
        raise UsageError(f"There is no run at or under {pattern}. Pass the run_dir of a training run.")
    return runs


def group_by_settings(runs: list[pathlib.Path]) -> dict[str, list[pathlib.Path]]:
    """A label has the agent, the environment, and the settings that distinguish it from its peers."""
    configs: list[dict[str, Any]] = []
    run_groups: list[list[pathlib.Path]] = []
    for run in filter(is_run_directory, runs):
        config = {
            name: value for name, value in RunDirectory(run).read_config().items() if name not in _IGNORED_SETTINGS
        }
        if config not in configs:
            configs.append(config)
            run_groups.append([])
        run_groups[configs.index(config)].append(run)
    groups = {}
    for config, directories in zip(configs, run_groups, strict=True):
        peers = [other for other in configs if _format_title(other) == _format_title(config)]
        differing = [name for name in config if any(other.get(name) != config[name] for other in peers)]
        label = " ".join([_format_title(config), *(f"{name}={config[name]}" for name in differing)])
        if len(differing) > _MAX_LABEL_SETTINGS or label in groups:
            label = f"{_format_title(config)} as in {os.path.relpath(directories[0])}"
        groups[label] = directories
    return groups | {os.path.relpath(path): [path] for path in runs if not is_run_directory(path)}


def _format_title(config: dict[str, Any]) -> str:
    return " on ".join(str(config[name]) for name in ("agent", "env") if config.get(name))


def plot_curves() -> None:
    runs = list(dict.fromkeys(run for pattern in binary.get_required_flag("runs") for run in find_runs(pattern)))
    output = resolve_local_path(FLAGS.output)
    if output.exists() and not FLAGS.force:
        raise UsageError(f"{output} exists. Choose another --output, or replace it with --force.")
    plot_runs(group_by_settings(runs), output, FLAGS.x, FLAGS.metric)
    print(f"The plot is in {output}")


def main() -> None:
    binary.run_binary(plot_curves, __doc__, define_flags)


if __name__ == "__main__":
    main()
