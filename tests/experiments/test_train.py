import json
import sys

import numpy as np
import pytest

from experiments import evaluate, train
from tf_agents_lite.settings.files import read_yaml

USER_MODULE = """
import sys

assert "tensorflow_probability" in sys.modules
print("imported early:", sorted(sys.modules.keys() & {"jax", "matplotlib", "pandas", "scipy"}))

import gymnasium as gym
import pandas
import tf_agents_lite as tfal

def make(g):
    return gym.make("Pendulum-v1", g=g)

class CustomSAC(tfal.SAC):
    def critic_loss(self, batch):
        loss, metrics = super().critic_loss(batch)
        return loss, metrics | {"my_metric": 2 * loss}
"""


def raise_random_number():
    raise RuntimeError(np.random.rand())


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_train_and_evaluate_with_user_module(python, run_binary, tmp_path):
    (tmp_path / "user_module.py").write_text(USER_MODULE)
    (tmp_path / "flags").write_bytes("\ufeff--total_steps=4e1\r\n# small\r\n--config.batch_size=4\r\n".encode())
    flags = [
        "--agent=user_module:CustomSAC",
        "--env=user_module:make",
        '--env_kwargs={"g": 2}',
        "--flagfile=flags",
        "--run_dir=my run",
    ]
    settings = ["--config.batch_size", "8", "--config.warmup_steps=20", "--config.hidden_sizes=[8,8]"]
    trained = python("-m", "experiments.train", *flags, *settings, cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    # Only progress and the device: no TensorFlow log output, and no warning.
    assert all(line.startswith("step ") or "CPU" in line or "GPU" in line for line in trained.stderr.splitlines())
    assert "imported early: []" in trained.stdout  # Optional packages load only when user code imports them.
    config = read_yaml(tmp_path / "my run/config.yaml")
    assert (config["total_steps"], config["batch_size"], config["hidden_sizes"]) == (40, 8, [8, 8])
    assert "my_metric" in (tmp_path / "my run/metrics.csv").read_text()

    evaluated = run_binary(evaluate, "--policy=my run", "--env=Pendulum-v1", "--episodes=2")
    assert -2000 < json.loads(evaluated.stdout.splitlines()[-1])["mean_return"] < 0


@pytest.mark.parametrize("flag", ["--seed=7", "--config.seed=7", "--config_file=config.yaml"])
def test_global_generator_is_seeded_before_environment_is_built(run_binary, tmp_path, flag):
    (tmp_path / "config.yaml").write_text("seed: 7")
    with pytest.raises(RuntimeError, match=str(np.random.RandomState(7).rand())):
        run_binary(train, f"--env={__name__}:raise_random_number", flag)


@pytest.mark.parametrize("key", ["agent", "env"])
def test_config_file_cannot_import_code(run_binary, tmp_path, key):
    (tmp_path / "untrusted.py").write_text("raise SystemExit('imported')")
    (tmp_path / "config.yaml").write_text(json.dumps({"env": "Pendulum-v1", key: "untrusted:name"}))
    assert f"--{key}=untrusted:name" in run_binary(train, "--config_file=config.yaml").stderr


@pytest.mark.parametrize("argument", ["--env_kwargs={token: hunter2}", "http://user:hunter2@localhost/model"])
def test_flag_error_omits_credentials(run_binary, argument):
    result = run_binary(train, argument)
    assert result.returncode == 1 and "hunter2" not in result.stderr


def test_help_lists_agent_settings_without_tensorflow(python):
    result = python("-X", "importtime", "-m", "experiments.train", "--agent=ppo", "--help")
    assert "--config.gae_lambda=0.95" in result.stdout and "replay_capacity" not in result.stdout
    assert result.returncode == 0 and " tensorflow" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--env is required"),
        (["--env=Pendulum-v1", "--agent=sack"], "Did you mean 'sac'"),
        (["--env=Pendulum-v1", "--total_step=5"], "Did you mean 'total_steps'"),
        (["--env=Pendulum-v1", "--batch_size=5"], "--config.batch_size=VALUE"),
        (["--env=Pendulum-v1", "--config.batch_size=many"], "batch_size='many'"),
        (["--env=Pendulum-v1", "--config.batch_size"], "needs a value"),
        (["--env=Pendulum-v1", "--total_steps=10k"], "10k"),
        (["--env=Pendulum-v1", "--env_kwargs={g: 1}"], "JSON object"),
        (["--env=Pendulum-v1", "--flagfile=missing"], "missing"),
        (["--env=Pendulum-v1", "--preset=sb"], "Did you mean 'sb3'"),
        (["Pendulum-v1"], "--name=value"),
        (["--env=Pendulum-v9"], "Did you mean 'Pendulum-v1'"),
    ],
)
def test_usage_error_is_one_line_and_writes_nothing(run_binary, flags, message, tmp_path):
    result = run_binary(train, *flags)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and message in result.stderr
    assert not list(tmp_path.iterdir())
