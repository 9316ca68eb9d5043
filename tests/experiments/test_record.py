import json

import numpy as np

import tf_agents_lite as tfal
from experiments import record, train
from tests.toy_envs import make_small_agent


def test_recording_is_cloned_from_the_command_line(run_binary, tmp_path):
    policy = make_small_agent("PPO").policy
    model, dataset, run = tfal.export_policy(policy, tmp_path / "model"), tmp_path / "set", tmp_path / "run"
    recorded = run_binary(record, f"--policy={model}", "--episodes=2", "--max_steps=20", f"--output={dataset}")
    summary = json.loads(recorded.stdout.splitlines()[-1])
    assert summary["steps"] == 40
    np.testing.assert_allclose(
        summary["mean_return"], tfal.evaluate(policy, episodes=2, max_steps=20).mean_return, rtol=1e-4
    )
    flags = "--agent=bc", f"--demonstrations={dataset}", "--total_steps=2", f"--run_dir={run}"
    trained = run_binary(train, *flags)
    assert trained.returncode == 0, trained.stderr
    assert tfal.load_policy(run).description["env"] == "Pendulum-v1"
    assert "validation_loss" in (run / "metrics.csv").read_text()


def test_cloning_without_demonstrations_prints_one_error_line(run_binary, tmp_path):
    result = run_binary(train, "--agent=bc", f"--run_dir={tmp_path}")
    assert result.returncode == 1
    assert result.stderr.startswith("error: --demonstrations is required") and result.stderr.count("\n") == 1
