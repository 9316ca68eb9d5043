"""A run directory resumes the run that it stores, or raises an error that names the difference."""

import copy
import shutil

import gymnasium as gym
import numpy as np
import pytest
import yaml

import tf_agents_lite as tfal
from tests import toy_envs
from tests.envs.simulators import StepMask
from tests.toy_envs import make_small_agent

EVALUATION = dict(eval_every=10, eval_episodes=1, eval_max_steps=3)


class KeywordEnv(toy_envs.Spaces):
    def __init__(self, **kwargs):
        super().__init__()


class ConstantReward(toy_envs.Spaces):
    reward = 0.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.reward, *rest


def read_files(directory):
    paths = [directory, *directory.rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def edit_config(run_dir, **values):
    path = run_dir / "config.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | values))


def get_best_step(run_dir):
    return tfal.load_policy(run_dir, "best").description["steps"]


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    make_small_agent("DQN").train(30, directory := tmp_path_factory.mktemp("stored"))
    return directory


@pytest.fixture
def run(stored_run, tmp_path):
    return shutil.copytree(stored_run, tmp_path / "run")


def test_total_that_is_already_reached_writes_nothing(run, caplog):
    files = read_files(run)
    assert make_small_agent("DQN").train(25, run)[-1]["step"] == 30
    assert read_files(run) == files and "already reached" in caplog.text


def test_agent_trained_without_a_directory_can_be_stored_afterwards(tmp_path):
    agent = make_small_agent("DQN")
    agent.train(10)
    agent.train(10, tmp_path)
    assert tfal.load_agent(tmp_path).history == agent.history


def test_other_settings_are_rejected_with_the_difference_and_an_unused_path(run):
    files = read_files(run)
    with pytest.raises(tfal.UsageError, match="discount is 0.99 there and 0.9 here.*run_2"):
        make_small_agent("DQN", discount=0.9).train(60, run)
    assert read_files(run) == files
    assert make_small_agent("DQN", report_every=5, keep_checkpoints=1).train(40, run)[-2]["step"] == 35


def test_non_empty_run_dir_is_rejected(tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    files = read_files(tmp_path)
    with pytest.raises(tfal.UsageError, match="not a run directory"):
        make_small_agent("DQN").train(30, tmp_path)
    assert read_files(tmp_path) == files


def test_training_past_a_linear_schedule_requires_extending_it(tmp_path):
    make_small_agent("DQN", learning_rate_schedule="linear").train(10, tmp_path)
    with pytest.raises(tfal.UsageError, match="zero at schedule_steps=10"):
        make_small_agent("DQN", learning_rate_schedule="linear").train(15, tmp_path)
    assert tfal.load_agent(tmp_path, schedule_steps=15).train(15)[-1]["step"] == 15


def test_config_yaml_repeats_the_run_under_any_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    first = make_small_agent("DQN", env_kwargs={"sutton_barto_reward": True}, seed=4)
    first.train(30, "~/é b[1]")
    second = tfal.DQN(config_file="~/é b[1]/config.yaml")
    assert second.train()[-1]["critic_loss"] == first.history[-1]["critic_loss"]
    assert tfal.load_policy(tmp_path / "é b[1]").description["env_kwargs"] == {"sutton_barto_reward": True}


@pytest.mark.parametrize("key", ["env", "agent", "encoder", "eval_env"])
def test_stored_file_never_imports_a_module(key, run, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.chdir(tmp_path)
    edit_config(run, **{key: "planted:Thing"})
    with pytest.raises(tfal.UsageError, match=f"--(config.)?{key}=planted:Thing"):
        tfal.load_agent(run).train(40)


@pytest.mark.parametrize(
    "env_kwargs",
    [{"shape": (3, 4)}, {"costs": {1: 0.5}}, {"prices": list(range(30_000))}, {"rate": np.nan}, {"array": np.ones(2)}],
    ids=["tuple", "integer key", "too large", "NaN", "array"],
)
def test_env_kwargs_that_would_not_round_trip_are_rejected_before_training(env_kwargs, tmp_path):
    agent = make_small_agent("SAC", KeywordEnv, env_kwargs=env_kwargs)
    with pytest.raises(tfal.UsageError, match="env_kwargs cannot be stored"):
        agent.train(5, tmp_path / "run")
    assert not agent.steps and not (tmp_path / "run").exists()


def test_mismatch_of_env_kwargs_is_reported_without_their_values(run):
    edit_config(run, env_kwargs={"token": "secret-value"})
    with pytest.raises(tfal.UsageError, match="env_kwargs differ") as error:
        make_small_agent("DQN").train(40, run)
    assert "secret-value" not in str(error.value)


def test_edited_config_is_rejected_unless_the_setting_may_change(run):
    edit_config(run, report_every=5)
    assert tfal.load_agent(run).settings.report_every == 5
    edit_config(run, learning_rate=1e-12)
    with pytest.raises(tfal.UsageError, match=r"config.yaml was edited.*learning_rate is 0.001 there and 1e-12 here"):
        tfal.load_agent(run)


def test_other_environment_class_with_equal_spaces_is_rejected(tmp_path):
    make_small_agent("SAC", toy_envs.Spaces).train(5, tmp_path)
    with pytest.raises(tfal.UsageError, match="env_class is 'Spaces' there and 'ConstantReward' here"):
        make_small_agent("SAC", ConstantReward).train(10, tmp_path)
    assert make_small_agent("SAC", toy_envs.Spaces()).train(10, tmp_path)[-1]["step"] == 10


def test_named_eval_env_is_restored(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Evaluation-v0", copy.replace(gym.spec("CartPole-v1"), id="Evaluation-v0"))
    make_small_agent("DQN", "CartPole-v1", eval_env="Evaluation-v0", **EVALUATION).train(10, tmp_path)
    assert tfal.load_agent(tmp_path).environments.eval_factory.name == "Evaluation-v0"
    with pytest.raises(tfal.UsageError, match="started with eval_env=Evaluation-v0"):
        make_small_agent("DQN", **EVALUATION).train(15, tmp_path)


def test_eval_env_object_is_requested_again(tmp_path):
    make_small_agent("SAC", eval_env=lambda: gym.make("Pendulum-v1"), **EVALUATION).train(10, tmp_path)
    agent = tfal.load_agent(tmp_path)
    with pytest.raises(tfal.UsageError, match="eval_env was a Python object"):
        agent.train(15)


def test_restart_before_the_first_checkpoint_keeps_init_from(stored_run, tmp_path):
    make_small_agent("DQN", init_from=stored_run, seed=1).train(5, tmp_path / "run")
    (tmp_path / "run/checkpoints/5.npz").unlink()
    with pytest.raises(tfal.UsageError, match="started with init_from="):
        make_small_agent("DQN", seed=1).train(5, tmp_path / "run")
    restarted = tfal.DQN(config_file=tmp_path / "run/config.yaml")
    np.testing.assert_equal(restarted.policy.get_weights(), tfal.load_agent(stored_run).policy.get_weights())


def test_resume_does_not_need_init_from_and_a_repeat_applies_it(run, tmp_path):
    source_weights = tfal.load_agent(run).policy.get_weights()
    make_small_agent("DQN", init_from=run, seed=1).train(5, tmp_path / "tuned")
    repeat = tfal.DQN(config_file=tmp_path / "tuned/config.yaml")
    repeat.train()
    np.testing.assert_equal(repeat.policy.get_weights(), source_weights)
    shutil.rmtree(run)
    assert tfal.load_agent(tmp_path / "tuned").train(10)[-1]["step"] == 10


def test_best_policy_from_discarded_steps_is_replaced_by_the_earlier_best(tmp_path, monkeypatch):
    agent = make_small_agent("SAC", ConstantReward, **EVALUATION | dict(warmup_steps=100))
    for total_steps, reward in (10, 1.0), (20, 2.0):
        monkeypatch.setattr(ConstantReward, "reward", reward)
        agent.train(total_steps, tmp_path)
    assert get_best_step(tmp_path) == 20
    (tmp_path / "checkpoints/20.npz").unlink()
    monkeypatch.setattr(ConstantReward, "reward", 0.0)
    tfal.load_agent(tmp_path, ConstantReward).train(20)
    assert get_best_step(tmp_path) == 10
    assert sorted(path.name for path in (tmp_path / "export").iterdir()) == ["1", "2", "3"]


def test_moved_directory_stops_training_and_both_copies_resume(tmp_path):
    def move_directory(agent, metrics):
        if agent.steps == 15:
            (tmp_path / "run").rename(tmp_path / "moved")

    agent = make_small_agent("DQN", checkpoint_every=10, report_every=5)
    with pytest.raises(tfal.UsageError, match="moved, deleted or replaced"):
        agent.train(18, tmp_path / "run", move_directory)
    agent.train(18)
    restored = tfal.load_agent(tmp_path / "run")
    np.testing.assert_equal(restored.replay.list_step_ids(0, 18), agent.replay.list_step_ids(0, 18))
    assert (restored.steps, tfal.load_agent(tmp_path / "moved").steps) == (18, 10)


@pytest.mark.parametrize("total_steps", [30, 35])
def test_damaged_export_does_not_block_training(total_steps, run):
    (run / "export/1/assets.extra/policy.json").write_text("{")
    make_small_agent("DQN").train(total_steps, run)
    assert tfal.load_policy(run / "export").description["steps"] == total_steps


def test_run_that_predates_step_masks_resumes_without_them(tmp_path, caplog):
    make_small_agent("DQN", StepMask, step_masks="ignore").train(5, tmp_path)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    del config["step_masks"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    agent = make_small_agent("DQN", StepMask)
    assert agent.space_spec.masked
    assert agent.train(10, tmp_path)[-1]["step"] == 10 and not agent.space_spec.masked
    assert "trained without action masks" in caplog.text


def test_resume_keeps_a_default_that_has_since_changed(tmp_path):
    tfal.PPO("CartPole-v1", num_envs=2, rollout_steps=2048, eval_every=0).train(10, tmp_path)
    agent = tfal.PPO("CartPole-v1", num_envs=2, eval_every=0)
    policy = agent.policy
    assert agent.settings.rollout_steps == 1024
    agent.train(20, tmp_path)
    assert agent.settings.rollout_steps == 2048 and agent.policy is policy
