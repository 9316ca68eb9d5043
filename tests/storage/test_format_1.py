"""Every release must open what format version 1 stored. Never rewrite tests/data/format_1."""

import json
import pathlib
import shutil

import numpy as np
import pytest

import tf_agents_lite as tfal
from tests import toy_envs
from tf_agents_lite.storage.archive import load_archive, save_archive

STORED = pathlib.Path(__file__).parent.parent / "data/format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text()) | json.loads(
    (STORED / "expected_variants.json").read_text()
)
# The losses of the first three were recorded with each update after its step.
ARGUMENTS = {
    "sac": {"overlap": False},
    "steve": {"overlap": False},
    "dqn": {"overlap": False},
    "bc": {"demonstrations": "demonstrations"},
    "images": {"env": toy_envs.Quadrants},
    "ray": {"ray_workers": 0},
}


@pytest.mark.parametrize("name", list(EXPECTED))
def test_stored_run_opens_completely_and_trains_on(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    expected = EXPECTED[name]
    agent = tfal.load_agent(name, **ARGUMENTS.get(name, {}))
    space = agent.policy.observation_space
    np.testing.assert_equal(tfal.load_policy(name, expected["steps"]).get_weights(), agent.policy.get_weights())
    for policy in agent.policy, tfal.load_policy(name):
        step = policy.act(np.full(space.shape, expected["observation"], space.dtype), sample=True, seed=1)
        np.testing.assert_allclose(step.action, expected["action"], atol=1e-5)
        np.testing.assert_allclose(step.log_prob or 0, expected["log_prob"], atol=1e-4)
    assert (agent.steps, agent.replay.count if agent.replay else 0) == (expected["steps"], expected["replay_rows"])
    # The next losses depend on the optimizers, the replay, the other networks and the random state.
    row = agent.train(expected["steps"] + 24)[-1]
    assert {key: row[key] for key in expected["next"]} == pytest.approx(expected["next"], rel=1e-2, abs=1e-4)


def test_stored_run_resumes_with_the_arguments_that_started_it(tmp_path):
    settings = dict(toy_envs.OFF_POLICY, hidden_sizes=[8], eval_every=20, eval_episodes=1)
    agent = tfal.TD3("Pendulum-v1", env_kwargs={"g": 9.0}, **settings)
    policy, run = agent.policy, shutil.copytree(STORED / "td3", tmp_path / "td3")
    best_steps = tfal.load_policy(run, "best").description["steps"]
    assert agent.train(41, run)[-1]["updates"] == 21 and agent.policy is policy
    assert best_steps in (20, 40) and not list(run.glob("checkpoints/*.discarded"))


def test_stored_demonstrations_open_completely():
    assert len(tfal.load_demonstrations(STORED / "demonstrations")) == 30


def test_newer_versions_are_rejected(tmp_path):
    run = shutil.copytree(STORED / "sac", tmp_path / "sac")
    description = run / "export/1/assets.extra/policy.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 2}))
    with pytest.raises(tfal.UsageError, match="format version 2.*Upgrade"):
        tfal.load_policy(run / "export")
    save_archive(run / "checkpoints/40.npz", {}, version=2)
    with pytest.raises(tfal.UsageError, match="40.npz has format version 2"):
        tfal.load_agent(run)
    (run / "run.json").write_text('{"tf_agents_lite_run_format": 2}')
    with pytest.raises(tfal.UsageError, match="run.json has format version 2"):
        tfal.load_agent(run)


def test_pickle_in_a_checkpoint_is_not_loaded(tmp_path):
    save_archive(tmp_path / "pickle.npz", {"part": np.array([print], object)})
    with pytest.raises(tfal.UsageError, match="allow_pickle"):
        load_archive(tmp_path / "pickle.npz")
