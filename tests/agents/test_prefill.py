import gymnasium as gym
import numpy as np
import pytest
import yaml

import tf_agents_lite as tfal
from tests.toy_envs import Counting, Masked, make_small_agent

ARRAYS = dict(
    observations=np.float32([[10], [11], [20], [21], [22]]),
    actions=np.float32([[-1], [1], [0], [0.5], [0]]),
    rewards=[1, 2, 3, 4, 5],
    terminations=[0, 1, 0, 0, 0],
)


def list_transitions(replay):
    steps = replay.get_transitions(replay.list_step_ids(0, replay.count))
    return {name: array.squeeze().tolist() for name, array in steps.items()}


def test_step_with_no_next_observation_is_kept_only_if_it_terminated():
    steps = list_transitions(make_small_agent("SAC", Counting, demonstrations=ARRAYS, observation_stack=2).replay)
    assert steps["observation"] == [10, 11, 20, 21]
    assert steps["next_observation"] == [11, 11, 21, 22]
    assert (steps["action"], steps["reward"], steps["discount"]) == ([-1, 1, 0, 0.5], [1, 2, 3, 4], [1, 0, 1, 1])
    assert steps["state"] == [[0, 0], [10, 1], [0, 0], [20, 1]]


@pytest.mark.parametrize(
    ("agent", "arguments", "cause"),
    [
        ("SAC", dict(demonstrations=ARRAYS | dict(rewards=None)), "needs rewards"),
        ("SAC", dict(demonstrations=ARRAYS, replay_capacity=4), "do not fit in replay_capacity"),
        ("SAC", dict(demonstrations=ARRAYS | dict(actions=np.full(5, 2.0))), "outside the range"),
        ("PPO", dict(demonstrations=ARRAYS), "Clone them with BC"),
    ],
)
def test_invalid_demonstrations_are_rejected(agent, arguments, cause):
    with pytest.raises(tfal.UsageError, match=cause):
        make_small_agent(agent, Counting, **arguments)


def test_resume_neither_repeats_the_prefill_nor_needs_its_file(tmp_path):
    dataset = tfal.record_demonstrations(lambda state: int(state[2] > 0), "CartPole-v1", tmp_path / "dataset", 1)
    run, step_count = tmp_path / "run", len(tfal.load_demonstrations(dataset))
    for total_steps in 5, 10:
        (agent := make_small_agent("DQN", demonstrations=dataset)).train(total_steps, run)
        assert len(list_transitions(agent.replay)["reward"]) == step_count + total_steps
    other_demonstrations = tfal.load_demonstrations([dataset, dataset])
    with pytest.raises(tfal.UsageError, match="demonstrations"):
        make_small_agent("DQN", demonstrations=other_demonstrations).train(15, run)
    dataset.rename(tmp_path / "moved")
    (agent := tfal.load_agent(run)).train(30)
    assert agent.updates and len(list_transitions(agent.replay)["reward"]) == step_count + 30
    assert yaml.safe_load((run / "config.yaml").read_text())["demonstrations"] == str(dataset)


def test_stored_replay_of_stacked_frames_is_read_back_as_episodes(tmp_path):
    def make_env():
        return gym.wrappers.FrameStackObservation(gym.wrappers.TransformObservation(Counting(), np.copy, None), 2)

    (agent := make_small_agent("SAC", make_env)).train(8, tmp_path)
    loaded = tfal.load_demonstrations(tmp_path)
    assert loaded.lengths.tolist() == [3, 3, 2]
    assert loaded.episodes[1].observations[..., 0].tolist() == [[200, 200], [200, 201], [201, 202], [202, 203]]
    prefilled = make_small_agent("SAC", make_env, demonstrations=tmp_path)
    assert list_transitions(prefilled.replay) == list_transitions(agent.replay)


def test_stored_replay_keeps_its_masks_and_terminations(tmp_path):
    make_small_agent("DQN", lambda: Masked("observation")).train(6, tmp_path)
    complete, partial = tfal.load_demonstrations(tmp_path).episodes
    assert (complete.terminated, partial.terminated) == (True, False)
    assert complete.rewards.tolist() == complete.actions.tolist()
    assert complete.observations["action_mask"].sum(1).tolist() == [2, 2, 2, 2, 0]
