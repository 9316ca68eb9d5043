import csv
import errno
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_agents_lite as tfal
from tests import toy_envs
from tests.toy_envs import make_small_agent
from tf_agents_lite.training.comparison import run_differences

SCHEDULE = dict(schedule_steps=200, learning_rate_schedule="linear", report_every=50, num_envs=2)


def read_csv_steps(run_dir):
    with open(run_dir / "metrics.csv", newline="") as file:
        return [int(row["step"]) for row in csv.DictReader(file)]


def list_segments(run_dir):
    return sorted(run_dir.glob("checkpoints/replay/*"), key=lambda path: int(path.name.split("-")[0]))


def corrupt_file(path, truncate=False):
    content = bytearray(path.read_bytes())
    content[300] ^= 1
    path.write_bytes(content[:-50] if truncate else content)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SAC", dict(replay_capacity=64, n_step=3, observation_stack=2)),
        ("TD3", {}),
        ("MVE", {}),
        ("PPO", dict(memory_size=4)),
        ("PPO", dict(env="CartPole-v1", rollout_episodes=2)),
    ],
)
def test_run_resumed_mid_episode_is_bit_identical(name, settings, tmp_path):
    def copy_at_step_150(agent, metrics):
        if agent.steps == 150:  # The latest checkpoint is from step 100.
            shutil.copytree(tmp_path / "undisturbed", tmp_path / "resumed")

    agent = make_small_agent(name, checkpoint_every=100, **SCHEDULE, **settings)
    agent.train(200, tmp_path / "undisturbed", copy_at_step_150)
    resumed = tfal.load_agent(tmp_path / "resumed")
    assert resumed.steps == 100
    resumed.train(200)
    assert run_differences(tmp_path / "undisturbed", tmp_path / "resumed") == []


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    make_small_agent("DQN", checkpoint_every=50, keep_checkpoints=2, **SCHEDULE).train(200, directory)
    return directory


def test_run_differences_detects_another_seed(finished_run, tmp_path):
    make_small_agent("DQN", seed=1, **SCHEDULE).train(200, tmp_path)
    parts = {path.split("/")[0] for path in run_differences(finished_run, tmp_path)}
    assert parts == {"policy", "networks", "agent", "replay"}


@pytest.mark.parametrize(
    ("env", "settings"), [(toy_envs.Drifting, {}), (toy_envs.Spaces, dict(restore_episodes=False))]
)
def test_episode_that_is_not_restored_is_restarted_with_a_warning(env, settings, tmp_path, caplog):
    make_small_agent("SAC", env).train(10, tmp_path)
    agent = make_small_agent("SAC", env, **settings)
    agent.train(12, tmp_path)
    assert "episodes at step 10" in caplog.text
    assert [len(episode) for episode in agent.replay.iterate_episodes()] == [7, 3, 2]


@pytest.mark.parametrize(("file", "truncate"), [("checkpoint", False), ("checkpoint", True), ("segment", False)])
def test_damaged_checkpoint_falls_back_to_the_previous_one(finished_run, file, truncate, tmp_path, caplog):
    run = shutil.copytree(finished_run, tmp_path / "run")
    corrupt_file(run / "checkpoints/200.npz" if file == "checkpoint" else list_segments(run)[-1], truncate)
    agent = tfal.load_agent(run)
    assert agent.steps == 150 and "is damaged" in caplog.text
    agent.train(200)
    assert run_differences(finished_run, run) == []
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("critic_loss")
    assert read_csv_steps(run) == [event.step for event in events] == [50, 100, 150, 200]


@pytest.mark.parametrize("damage", ["first segment corrupted", "all segments deleted"])
def test_damaged_segment_of_every_checkpoint_keeps_the_weights_and_trains_on(finished_run, damage, tmp_path, caplog):
    run = shutil.copytree(finished_run, tmp_path / "run")
    if damage == "all segments deleted":
        shutil.rmtree(run / "checkpoints/replay")
    else:
        corrupt_file(list_segments(run)[0])
    intact, agent = tfal.load_agent(finished_run), tfal.load_agent(run, schedule_steps=250)
    assert agent.steps == 200 and "The replay lacks" in caplog.text
    np.testing.assert_equal(agent.policy.get_weights(), intact.policy.get_weights())
    assert agent.train(250)[-1]["updates"] == (250 - 20) // 2
    assert tfal.load_agent(run).steps == 250


def test_only_the_newest_checkpoints_are_kept_and_replay_is_written_once(finished_run):
    assert sorted(path.name for path in finished_run.glob("checkpoints/*.npz")) == ["150.npz", "200.npz"]
    ranges = [tuple(map(int, path.stem.split("-"))) for path in list_segments(finished_run)]
    assert len(ranges) == 4 and [start for start, _ in ranges] == [0, *(stop for _, stop in ranges[:-1])]


def test_full_disk_leaves_the_last_checkpoint_intact(tmp_path, monkeypatch):
    agent = make_small_agent("DQN")
    agent.train(30, tmp_path)

    def write_until_full(file, **_):
        file.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(tfal.UsageError, match="No space left"):
        patch.setattr(np, "savez", write_until_full)
        agent.train(60)
    assert tfal.load_agent(tmp_path).steps == 30 and not list(tmp_path.rglob("*.partial"))
    agent.train(60)  # This stores the state that is still in memory.
    assert tfal.load_agent(tmp_path).steps == 60
