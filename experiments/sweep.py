"""Trains several seeds of several settings in parallel, and compares them. The same command again resumes.

tfal-sweep --agent=ppo --env=CartPole-v1 --total_steps=5000 --seeds=0,1 --grid=learning_rate=1e-3,3e-4 --sweep_dir=DIR
"""

import contextlib
import itertools
import json
import pathlib
import signal
import sys
from typing import Any

from absl import flags
from absl.testing import flagsaver

from tf_agents_lite.agents.job import Job
from tf_agents_lite.cli import main as binary
from tf_agents_lite.cli import training
from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.processes import get_cpu_count
from tf_agents_lite.core.signals import TERMINATION_SIGNALS
from tf_agents_lite.settings.base import MUTABLE_ON_RESUME, parse_number
from tf_agents_lite.sweeps import comparability, grid, launch, scores
from tf_agents_lite.sweeps.directory import SweepDirectory
from tf_agents_lite.sweeps.trial import Trial
from tf_agents_lite.training import plotting

FLAGS = flags.FLAGS
# What the grid can vary besides settings.
GRID_FLAGS = ("agent", "env", "preset")


def define_flags() -> None:
    training.define_flags()
    flags.DEFINE_string("sweep_dir", None, "The output directory: a run directory for each trial, tables and plots.")
    flags.DEFINE_string("seeds", "0,1,2", "Each grid point is trained once with each seed.")
    flags.DEFINE_multi_string(
        "grid",
        [],
        "NAME=VALUE,VALUE for a setting, agent, env or preset; repeat it for every combination of several. "
        "Lists go in brackets: hidden_sizes=[64,64],[256,256].",
    )
    binary.define_count("episodes", 10, "Episodes in each trial's final evaluation, whose seeds all trials share.")
    binary.define_count("threads", 1, "Compute threads per trial, locally and on Ray.")
    binary.define_count("parallel", None, "Concurrent local trials. The default is the usable CPUs / --threads.")
    flags.DEFINE_string("ray_address", None, "HOST:PORT of a running Ray cluster, whose nodes all share --sweep_dir.")


def build_point_job(settings: dict[str, Any], point: grid.Point, run_dir: str | None) -> Job:
    with flagsaver.flagsaver(**{name: value for name, value in point.items() if name in GRID_FLAGS}):
        varied = {name: value for name, value in point.items() if name not in GRID_FLAGS}
        return training.build_job(settings | varied, run_dir)


def describe_job(job: Job) -> dict[str, Any]:
    """Returns the arguments that must not change when a sweep is run again."""
    mutable_names = MUTABLE_ON_RESUME - {"eval_max_steps"} | {"seed", "total_steps", "schedule_steps"}
    description = {name: value for name, value in job.merge_config_file().items() if name not in mutable_names}
    for name, value in description.items():
        with contextlib.suppress(ValueError):
            description[name] = parse_number(value)  # 1e-3 equals 0.001.
    return json.loads(json.dumps(description | {"agent": job.agent, "threads": FLAGS.threads}, default=str))


def run_trials(trials: list[Trial]) -> dict[str, str]:
    """Returns the error message of each failed trial, by its run directory."""
    if FLAGS.ray_address is not None:
        completed = launch.run_on_ray(trials, FLAGS.ray_address, FLAGS.threads)
    else:
        completed = launch.run_locally(trials, FLAGS.parallel or get_cpu_count() // FLAGS.threads or 1)
    errors = {}
    with contextlib.closing(completed):
        for count, (trial, error) in enumerate(completed, 1):
            if result := trial.read_result():
                status = f"return {result['mean_return']:.6g} at step {result['steps']:,}"
            else:
                errors[trial.run_dir] = error or "It stopped before total_steps."
                status = f"failed. {errors[trial.run_dir]} See {trial.log_path}"
            print(f"[{count}/{len(trials)}] {trial.setting} seed {trial.seed}: {status}", flush=True)
    return errors


def write_report(directory: pathlib.Path, trials: list[Trial], errors: dict[str, str]) -> None:
    returns: dict[str, list[float]] = {trial.setting: [] for trial in trials}
    finished_runs: dict[str, list[pathlib.Path]] = {}
    rows = []
    for trial in trials:
        if result := trial.read_result() or {}:
            returns[trial.setting].append(result["mean_return"])
            finished_runs.setdefault(trial.setting, []).append(pathlib.Path(trial.run_dir))
        path, error = pathlib.Path(trial.run_dir).relative_to(directory), errors.get(trial.run_dir)
        rows.append([trial.setting, trial.seed, result.get("steps"), result.get("mean_return"), str(path), error])
    seed_count = len(trials) // len(returns)
    summaries = [scores.summarize_scores(label, values, seed_count - len(values)) for label, values in returns.items()]
    scores.write_csv(directory / "trials.csv", ["setting", "seed", "steps", "mean_return", "run_dir", "error"], rows)
    scores.write_csv(directory / "results.csv", scores.Summary._fields, summaries)
    print(f"\n{scores.format_table(summaries)}\n", flush=True)
    try:
        if finished_runs:
            scores.plot_intervals(summaries, directory / "results.png")
            plotting.plot_runs(finished_runs, directory / "curves.png")
    except UsageError as plot_error:
        log_warning(f"A plot was skipped. {plot_error}")
    print(f"The results are in {directory}")


def run_sweep(settings: dict[str, Any]) -> None:
    directory, seeds = SweepDirectory(binary.get_required_flag("sweep_dir")), grid.parse_seeds(FLAGS.seeds)
    points = {grid.format_directory_name(point): point for point in grid.parse_grid(FLAGS.grid, len(seeds))}
    if "seed" in settings:
        raise UsageError("A sweep sets each trial's seed. Use --seeds=0,1,2 instead of --config.seed.")
    if FLAGS.ray_address is not None and FLAGS.parallel:
        raise UsageError("With --ray_address, the cluster's CPUs determine the concurrency. Remove --parallel.")
    if FLAGS.ray_address is not None and "ray_address" in settings:
        raise UsageError(
            "Trials on Ray could reserve every CPU and leave none for their own ray_workers. "
            "Pass --ray_address or --config.ray_address, not both."
        )
    jobs = {name: build_point_job(settings, point, None) for name, point in points.items()}
    descriptions = {name: describe_job(job) for name, job in jobs.items()}
    if not all(description.keys() & {"env", "eval_env"} for description in descriptions.values()):
        raise UsageError("A sweep compares policies by their returns, so --env is required, also for bc.")
    for number in TERMINATION_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup's SIG_IGN is kept.
            signal.signal(number, lambda number, _: sys.exit(128 + number))  # Unwinding waits for the trials to save.
    with directory.lock(descriptions):
        trials, default_schedule_trials = [], []
        for (name, point), seed in itertools.product(points.items(), seeds):
            run_dir = str(directory.get_run_dir(name, seed))
            job = build_point_job(settings | {"seed": seed}, point, run_dir)
            job.total_steps = jobs[name].total_steps  # A started run must not supply its own total.
            trials.append(Trial(grid.format_label(point), seed, job, run_dir, FLAGS.episodes, FLAGS.threads))
            if "schedule_steps" not in jobs[name].merge_config_file():
                default_schedule_trials.append(trials[-1])
        comparability.check_trial_lengths(trials)
        comparability.align_schedules(default_schedule_trials)
        unfinished = [trial for trial in trials if not trial.read_result()]
        print(f"{len(trials) - len(unfinished)} of {len(trials)} trials are already finished.", flush=True)
        errors = run_trials(unfinished) if unfinished else {}
        write_report(directory.path, trials, errors)
    if errors:
        raise UsageError(f"{len(errors)} of {len(trials)} trials failed. The same command again retries only those.")


def main() -> None:
    binary.run_binary(run_sweep, __doc__, define_flags, training.format_settings_help)


if __name__ == "__main__":
    main()
