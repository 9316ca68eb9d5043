import csv

import numpy as np
import pytest

import tf_agents_lite as tfal
from tests.toy_envs import make_small_agent
from tf_agents_lite.training import loop


def test_callback_adds_metrics_and_stops_the_run(tmp_path):
    def callback(agent, metrics):
        if agent.steps == 20:
            metrics["=custom"] = 1.5
        return agent.steps == 30

    agent = make_small_agent("DQN", report_every=10)
    assert [row.get("=custom") for row in agent.train(1000, tmp_path, callback)] == [None, 1.5, None]
    with open(tmp_path / "metrics.csv", newline="") as file:
        assert [row["'=custom"] for row in csv.DictReader(file)] == ["", "1.5", ""]
    assert tfal.load_policy(tmp_path / "export/1").description["steps"] == 30
    assert [row["step"] for row in agent.train(45)] == [10, 20, 30, 40, 45]


@pytest.mark.parametrize(("result", "steps"), [([0.5], 4), (1, 4), ("logged", 4), (True, 2), (np.True_, 2)])
def test_only_true_from_the_callback_stops_the_run(result, steps):
    assert make_small_agent("DQN", report_every=2).train(4, callback=lambda *_: result)[-1]["step"] == steps


def test_run_directory_loads_its_latest_policy_unless_the_best_is_requested(tmp_path):
    history = make_small_agent("DQN", eval_every=30, eval_episodes=2, learning_rate=0.05).train(300, tmp_path)
    scores, best = [row["eval_return"] for row in history], tfal.load_policy(tmp_path, "best")
    assert tfal.evaluate(best, episodes=2).mean_return == max(scores)
    assert best.description["steps"] == history[scores.index(max(scores))]["step"]
    assert tfal.evaluate(tmp_path, episodes=2).mean_return == scores[-1]


def test_checkpoint_is_written_after_checkpoint_seconds(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    make_small_agent("DQN", checkpoint_every=0, report_every=5, keep_checkpoints=100).train(15, tmp_path)
    assert {"5.npz", "10.npz", "15.npz"} <= {path.name for path in tmp_path.glob("checkpoints/*")}
