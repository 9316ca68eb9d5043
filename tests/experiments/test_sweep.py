import contextlib
import csv
import itertools
import json
import pathlib
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from experiments import sweep as sweep_binary
from experiments.benchmarks.loopback_cluster import loopback_cluster
from tests.envs.simulators import has_exited, wait_until
from tf_agents_lite.agents.job import Job
from tf_agents_lite.core.signals import TERMINATION_SIGNALS
from tf_agents_lite.storage.run_directory import RunDirectory
from tf_agents_lite.sweeps.trial import Trial, run_trial

ROOT = pathlib.Path(__file__).parents[2]
GATED_ENV = "tests.envs.simulators:Gated"
SMALL_FLAGS = (
    "--agent=ppo --total_steps=512 --seeds=0,1 --episodes=3 --config.rollout_steps=128 --config.hidden_sizes=8 "
    "--config.checkpoint_every=200 --config.eval_every=0"
).split()


def start_sweep(directory, *flags, gate=None, hidden_module="ray"):
    """Importing the module `hidden_module` fails, as if it were not installed."""
    script = f"import sys; sys.modules[{hidden_module!r}] = None; from experiments.sweep import main; main()"
    env = [f"--env={GATED_ENV}", f"--env_kwargs={json.dumps({'directory': str(gate)})}"] if gate else []
    command = [sys.executable, "-c", script, *SMALL_FLAGS, f"--sweep_dir={directory}", *env, *flags]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_exit(process):
    output, _ = process.communicate(timeout=600)
    assert "Traceback" not in output
    return process.returncode, output


def read_table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("*/seed_*/**/*") if path.is_file()}


@pytest.fixture
def run_sweep(run_binary):
    """Runs tfal-sweep in this process."""
    handlers = {number: signal.getsignal(number) for number in TERMINATION_SIGNALS}
    yield lambda directory, *flags: run_binary(sweep_binary, *SMALL_FLAGS, f"--sweep_dir={directory}", *flags)
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="module")
def local_sweep(tmp_path_factory):
    """A sweep in which the first of two settings fails."""
    directory = tmp_path_factory.mktemp("sweep")
    return directory, *wait_for_exit(start_sweep(directory, "--grid=env=../Missing-v0,CartPole-v1"))


def test_failed_trials_do_not_stop_other_trials(local_sweep):
    directory, status, output = local_sweep
    assert status == 1 and "2 of 4 trials failed" in output
    trials, (failed, finished) = read_table(directory / "trials.csv"), read_table(directory / "results.csv")
    assert ["no environment '../Missing-v0'" in trial["error"] for trial in trials] == [True, True, False, False]
    assert all((directory / trial["run_dir"]).resolve().parent.parent == directory for trial in trials)
    configs = [RunDirectory(directory / trial["run_dir"]).read_config() for trial in trials[2:]]
    assert [config["seed"] for config in configs] == [0, 1]
    returns = [float(trial["mean_return"]) for trial in trials[2:]]
    assert (failed["runs"], failed["failed"], failed["iqm"]) == ("0", "2", "")
    assert float(finished["low"]) < min(returns) < float(finished["iqm"]) == np.mean(returns) < float(finished["high"])
    assert all((directory / name).read_bytes().startswith(b"\x89PNG") for name in ("results.png", "curves.png"))


def test_rerun_skips_finished_trials_and_needs_no_matplotlib(local_sweep, tmp_path):
    directory = shutil.copytree(local_sweep[0], tmp_path / "moved")
    result = directory / "env=CartPole-v1/seed_1/result.json"
    expected = result.read_text()
    result.write_text(expected[:10])
    before = get_modification_times(directory)
    status, output = wait_for_exit(start_sweep(directory, "--grid=env=CartPole-v1", hidden_module="matplotlib"))
    assert status == 0 and "1 of 2 trials are already finished" in output
    assert "interquartile mean" in output and "'plot' extra" in output
    assert [path for path, written in get_modification_times(directory).items() if before.get(path) != written] == [
        result
    ]
    assert result.read_text() == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seeds=5", "--config.discount=0.5"], "discount is 'unset' there and 0.5 here"),
        (["--seeds=0,5", "--total_steps=256"], "has trained for 512 steps"),
    ],
)
def test_incomparable_trials_are_rejected(local_sweep, run_sweep, flags, message):
    before = get_modification_times(local_sweep[0])
    result = run_sweep(local_sweep[0], "--grid=env=CartPole-v1", *flags)
    assert result.returncode == 1 and message in result.stderr
    assert get_modification_times(local_sweep[0]) == before


def test_ray_sweep_survives_node_loss_and_equals_local_sweep(local_sweep, tmp_path):
    with loopback_cluster(1, 1) as cluster:
        nodes = cluster.list_all_nodes()
        raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
        sweep = start_sweep(
            tmp_path / "sweep", f"--ray_address={cluster.address}", gate=tmp_path, hidden_module="tensorflow"
        )
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.json"))) == 2 or sweep.poll() is not None)
            ancestors = [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]
            assert sorted(pid for pids in ancestors for pid in pids if pid in raylets) == sorted(raylets)
            lost = psutil.Process(raylets[1])
            processes = [lost, *lost.children(recursive=True)]
            # As in a power failure, no process observes another's exit.
            for number, process in itertools.product([signal.SIGSTOP, signal.SIGKILL], processes):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            (tmp_path / "open").touch()
            status, output = wait_for_exit(sweep)
        finally:
            sweep.kill()
    assert status == 0, output
    logs = [path.read_text() for path in tmp_path.glob("sweep/default/*.log")]
    assert sorted("from step 200" in log for log in logs) == [False, True]
    for seed in "seed_0", "seed_1":
        local_run, ray_run = local_sweep[0] / "env=CartPole-v1" / seed, tmp_path / "sweep/default" / seed
        assert (local_run / "result.json").read_text() == (ray_run / "result.json").read_text()
        np.testing.assert_equal(
            *(RunDirectory(run).checkpoints.load_policy_snapshot()["weights"] for run in (local_run, ray_run))
        )


def test_sweep_locks_its_directory_and_waits_for_checkpoints_on_sighup(run_sweep, tmp_path):
    (tmp_path / "open").touch()
    flags = "--seeds=0,1", "--parallel=1", "--total_steps=1e9", "--config.checkpoint_every=0"
    sweep = start_sweep(tmp_path / "sweep", *flags, gate=tmp_path)
    try:
        (marker,) = wait_until(lambda: list(tmp_path.glob("*.json")))
        assert psutil.Process(int(marker.stem)).environ()["TF_NUM_INTRAOP_THREADS"] == "1"
        assert "Another sweep is running" in run_sweep(tmp_path / "sweep", "--env=CartPole-v1").stderr
    finally:
        sweep.send_signal(signal.SIGHUP)
    assert wait_for_exit(sweep)[0] == 128 + signal.SIGHUP and has_exited(int(marker.stem))
    assert RunDirectory(tmp_path / "sweep/default/seed_0").checkpoints.list_steps()[0] >= 300
    assert not (tmp_path / "sweep/default/seed_1").exists()


def test_sigterm_handler_is_installed_and_nohup_is_respected(local_sweep, run_sweep, tmp_path):
    directory = shutil.copytree(local_sweep[0], tmp_path / "copy")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert "2 of 2 trials are already finished" in run_sweep(directory, "--grid=env=CartPole-v1").stdout
    assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    with pytest.raises(SystemExit, match="143"):
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)


def test_node_without_shared_directory_is_reported(tmp_path):
    trial = Trial("default", 0, Job("ppo", {}, 1), str(tmp_path / "unshared/default/seed_0"), 1, 1)
    assert "storage that all nodes share" in run_trial(trial)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--grid=learning_rte=1,2", "Did you mean 'learning_rate'"),
        ("--grid=discount=0.9,2", "discount='2'"),
        ("--grid=agent=ppo,sac", "SAC has no setting 'rollout_steps'"),
        ("--config.seed=3", "--seeds"),
        ("--seeds=0", "is not a sweep directory"),
    ],
)
def test_usage_error_is_one_line_and_writes_nothing(run_sweep, tmp_path, flag, message):
    (tmp_path / "results.csv").write_text("user data")
    result = run_sweep(tmp_path, "--env=CartPole-v1", flag)
    assert result.returncode == 1 and message in result.stderr and len(result.stderr.splitlines()) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
