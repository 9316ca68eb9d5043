"""Keeps a sweep's trials comparable when it is run again with other seeds, grid values or `total_steps`."""

from collections.abc import Sequence

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.storage.run_directory import RunDirectory
from tf_agents_lite.sweeps.trial import Trial


def check_trial_lengths(trials: Sequence[Trial]) -> None:
    """Raises UsageError if a trial is already past `total_steps`, unless all have finished at one step count."""
    if len({(trial.read_result() or {}).get("steps", trial.run_dir) for trial in trials}) == 1:
        return
    for trial in trials:
        if not (directory := RunDirectory(trial.run_dir)).is_started:
            continue
        # A batch of environments can overshoot the stored total, which is the same for every seed.
        step_count = min(trial.get_checkpoint_step(), directory.read_config()["total_steps"])
        if step_count > trial.job.total_steps:
            raise UsageError(
                f"{trial.run_dir} has trained for {step_count:,} steps, so it is not comparable with trials of "
                f"total_steps={trial.job.total_steps}. Pass --total_steps={step_count}, or choose another --sweep_dir."
            )


def align_schedules(trials: Sequence[Trial]) -> None:
    """Gives new trials the `schedule_steps` of the started ones, which keep that of their first `total_steps`.

    Args:
        trials: Those for which the user has not set `schedule_steps`. The new ones' jobs are modified.

    Raises:
        UsageError: If the started trials already differ in it.
    """
    directories = [RunDirectory(trial.run_dir) for trial in trials]
    configs = [directory.read_config() for directory in directories if directory.is_started]
    lengths = {
        config["schedule_steps"]
        for config in configs
        if "linear" in config.values() or "exploration_fraction" in config  # Otherwise it has no effect.
    }
    if len(lengths) > 1:
        raise UsageError(
            f"The trials were started with different schedule_steps, {sorted(lengths)}, so they are not comparable. "
            "Select the --seeds and --grid values that share one, or choose another --sweep_dir."
        )
    for trial, directory in zip(trials, directories, strict=True):
        if not directory.is_started and lengths - {trial.job.total_steps}:
            (trial.job.arguments["schedule_steps"],) = lengths
            log_warning(f"{trial.run_dir} uses schedule_steps={min(lengths)}, like the trials that have started.")
