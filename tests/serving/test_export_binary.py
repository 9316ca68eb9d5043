import json
import sys

import gymnasium as gym
import numpy as np
import pytest

import tf_agents_lite as tfal
from experiments import evaluate
from export import export_policy
from tests.serving import small_policies
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.storage.checkpoints import load_archive

MODULE = "tests.serving.test_export_binary"


class CustomPolicy(Policy):
    def compute_outputs(self, inputs):
        return {name: tensor * 0 + 1 for name, tensor in super().compute_outputs(inputs).items()}


class CustomAgent(tfal.DQN):
    def build_policy(self):
        return CustomPolicy(self.space_spec, self.build_architecture())


def make_env():
    return gym.make("CartPole-v1")


def make_image_env():
    space = small_policies.build_image_space(20, 20, 3)
    return gym.wrappers.TransformObservation(make_env(), lambda _: np.zeros(space.shape, np.uint8), space)


@pytest.fixture
def run_export(run_binary, tmp_path):
    """Runs tfal-export into tmp_path/pole, and returns all its output."""

    def run(run_directory, *flags):
        process = run_binary(export_policy, f"--run_dir={run_directory}", f"--model_dir={tmp_path / 'pole'}", *flags)
        return process.stdout + process.stderr

    return run


@pytest.mark.parametrize("checkpoint", ["latest", "best", 64])
def test_binary_exports_selected_checkpoint(cartpole_run, tmp_path, run_export, checkpoint):
    output = run_export(cartpole_run, f"--checkpoint={checkpoint}")
    assert "MODEL_NAME=pole tensorflow/serving" in output and "localhost:8501/v1/models/pole:predict" in output
    expected = load_archive(cartpole_run / "checkpoints" / f"{128 if checkpoint == 'latest' else checkpoint}.npz")
    snapshot = tfal.load_policy(tmp_path / "pole" / "1").get_snapshot()
    assert snapshot["description"]["steps"] == expected["policy"]["description"]["steps"]
    assert all(map(np.array_equal, snapshot["weights"], expected["policy"]["weights"], strict=True))


def test_invalid_flags_are_reported_and_write_nothing(cartpole_run, tmp_path, run_binary, run_export):
    assert "--model_dir is required" in run_binary(export_policy, f"--run_dir={cartpole_run}").stderr
    assert "is not a run" in run_export(tmp_path)
    assert "64, 128, best" in run_export(cartpole_run, "--checkpoint=bset")
    assert "tflite" in run_export(cartpole_run, "--format=onnx")
    assert not (tmp_path / "pole").exists()


def test_custom_policy_class_requires_agent_and_env_flags(tmp_path, run_binary, run_export):
    run_directory, flags = tmp_path / "run", [f"--agent={MODULE}:CustomAgent", f"--env={MODULE}:make_env"]
    with CustomAgent(f"{MODULE}:make_env", hidden_sizes=(4,), eval_every=0) as agent:
        agent.train(5, run_directory)
    assert "--agent=module:Class" in run_export(run_directory)
    assert flags[1] in run_export(run_directory, flags[0])
    assert "is exported" in run_export(run_directory, *flags)
    assert tfal.load_policy(tmp_path / "pole").act(np.random.default_rng(0).normal(size=(20, 4))).action.all()
    process = run_binary(evaluate, f"--policy={run_directory}", "--checkpoint=5", *flags)
    assert json.loads(process.stdout)["mean_return"] < 12


def test_custom_encoder_is_imported_only_when_flag_names_it(tmp_path, monkeypatch, run_export):
    (tmp_path / "my_encoders.py").write_text("from tests.serving.small_policies import build_grouped_encoder as build")
    monkeypatch.syspath_prepend(tmp_path)
    settings = dict(encoder="my_encoders:build", hidden_sizes=(4,), eval_every=0, replay_capacity=99)
    with tfal.DQN(make_image_env, **settings) as agent:
        agent.train(5, tmp_path / "run")
    del sys.modules["my_encoders"]
    assert "--config.encoder=my_encoders:build" in run_export(tmp_path / "run")
    assert "my_encoders" not in sys.modules
    assert "is exported" in run_export(tmp_path / "run", "--config.encoder=my_encoders:build")
