import json

import pytest

from tf_agents_lite import UsageError
from tf_agents_lite.agents.job import Job
from tf_agents_lite.storage.run_directory import RunDirectory
from tf_agents_lite.sweeps.comparability import align_schedules, check_trial_lengths
from tf_agents_lite.sweeps.trial import Trial


@pytest.fixture
def make_trials(tmp_path):
    """Builds one trial for each run, which is None if it has not started, or else its step count and config."""

    def make(total_steps, *runs):
        trials = []
        for seed, run in enumerate(runs):
            trials.append(Trial("default", seed, Job("ppo", {}, total_steps), str(tmp_path / str(seed)), 1, 1))
            if run:
                (step_count, config), directory = run, RunDirectory(trials[-1].run_dir)
                with directory.lock():
                    directory.write_config({"total_steps": step_count, "schedule_steps": step_count} | config)
                (directory.path / "checkpoints" / f"{step_count}.npz").touch()
                trials[-1].result_path.write_text(json.dumps({"steps": step_count, "episodes": 1, "mean_return": 0}))
        return trials

    return make


@pytest.mark.parametrize("other_run", [None, (100, {}), (150, {})], ids=["new", "at total", "past total"])
def test_trial_past_total_steps_is_rejected(make_trials, other_run):
    with pytest.raises(UsageError, match="--total_steps=200"):
        check_trial_lengths(make_trials(100, (200, {}), other_run))


@pytest.mark.parametrize(
    "runs",
    [[(50, {}), None], [(104, {"total_steps": 100}), None], [(200, {}), (200, {})]],
    ids=["extended", "overshoot", "finished together"],
)
def test_trials_that_end_at_one_step_count_are_accepted(make_trials, runs):
    check_trial_lengths(make_trials(100, *runs))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"exploration_fraction": 0.1}, {"schedule_steps": 100}),
        ({"entropy_weight_schedule": "linear"}, {"schedule_steps": 100}),
        ({"learning_rate_schedule": "constant"}, {}),
    ],
)
def test_new_trial_inherits_schedule_steps(make_trials, config, expected):
    trials = make_trials(200, (100, config), None)
    align_schedules(trials)
    assert [trial.job.arguments for trial in trials] == [{}, expected]


def test_different_schedules_are_rejected(make_trials):
    config = {"exploration_fraction": 0.1}
    with pytest.raises(UsageError, match=r"schedule_steps, \[100, 200\]"):
        align_schedules(make_trials(200, (100, config), (200, config)))
