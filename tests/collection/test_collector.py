import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import tf_agents_lite as tfal
from tests import toy_envs
from tests.collection.collectors import collect_steps, start_collector
from tests.toy_envs import Counting, make_small_agent
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.envs.factory import EnvFactory


def list_transitions(steps):
    """Returns (observation, next observation, reward, not terminated) of each valid step, sorted."""
    transitions = [
        (
            step.inputs["observation"][index, 0],
            step.next_inputs["observation"][index, 0],
            step.reward[index],
            not step.terminated[index],
        )
        for step in map(Step._make, steps)
        for index in np.flatnonzero(step.valid)
    ]
    return sorted(transitions)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("wrapped", [True, False])
def test_every_autoreset_mode_returns_the_same_transitions(mode, wrapped):
    def make_env(*arguments):  # Behind a vector wrapper, Gymnasium keeps the final observation without copying it.
        env = Counting(*arguments)
        return gym.wrappers.TransformObservation(env, np.copy, None) if wrapped else env

    envs = gym.vector.SyncVectorEnv([lambda: make_env(3), lambda: make_env(5, True)], copy=False, autoreset_mode=mode)
    envs, episodes = gym.vector.VectorWrapper(envs) if wrapped else envs, []
    transitions = list_transitions(collect_steps(start_collector(envs, on_episode=episodes.append, num_envs=2), 0, 20))
    expected = [
        (100 * episode + count, 100 * episode + count + 1, count + 1, count < 4)
        for length in (3, 5)
        for episode in (1, 2, 3)
        for count in range(length)
    ]
    assert [transition for transition in transitions if transition[0] < 400] == sorted(expected)
    totals = {(episode["episode_return"], episode["episode_length"], episode["info_success"]) for episode in episodes}
    assert totals == {(6, 3, 1), (15, 5, 1)}


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("location", ["info", "observation", "method"])
def test_masks_work_in_every_autoreset_mode(mode, location):
    envs = gym.vector.SyncVectorEnv([lambda: toy_envs.Masked(location)] * 2, autoreset_mode=mode)
    batched_env, episode_count = EnvFactory(gym.vector.VectorWrapper(envs)).open(), 0
    for _ in range(20):
        mask = batched_env.observe()[0]["action_mask"]
        assert mask.any(1).all()
        episode_count += batched_env.step({"action": mask.argmax(1)}).done.sum()
    assert episode_count == (8 if mode == AutoresetMode.NEXT_STEP else 10)


def test_reused_observation_array_is_copied():
    transitions = list_transitions(collect_steps(start_collector(Counting), 0, 4))
    assert transitions == [(100, 101, 1, 1), (101, 102, 2, 1), (102, 103, 3, 1), (200, 201, 1, 1)]


def test_reported_return_is_the_unclipped_return_of_all_lives():
    episodes, env = [], toy_envs.ThreeLives(action_space=Counting.action_space)
    collector = start_collector(env, on_episode=episodes.append, clip_rewards=True, episodic_life=True)
    steps = [collector.step(count) for count in range(12)]
    assert [episode["episode_return"] for episode in episodes] == [30, 30]
    assert [(step.reward[0], step.first[0], step.terminated[0]) for step in steps] == [(1, 1, 0), (0, 0, 1)] * 6


def test_an_instance_is_never_closed_and_gets_a_new_episode_after_other_use(caplog):
    env = Counting(10)
    with make_small_agent("SAC", env, eval_every=10_000) as agent:
        agent.train(2)
        env.reset()
        agent.train(3)
    transitions = agent.replay.get_transitions(agent.replay.list_step_ids(0, agent.replay.count))
    assert transitions["next_observation"].ravel().tolist() == [101, 102, 301]
    assert not env.closed and "needs eval_env" in caplog.text


def test_evaluation_has_its_own_environment():
    env = Counting(10)
    agent = make_small_agent("SAC", env, eval_env=Counting(3), eval_every=4)
    assert [row["eval_return"] for row in agent.train(8)] == [6, 6]
    assert env.count == 8


def test_wrappers_outside_the_graph_are_recorded_and_named(tmp_path, caplog):
    agent = make_small_agent(
        "SAC", lambda: gym.wrappers.FrameStackObservation(gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), 0, 1), 2)
    )
    version = tfal.export_policy(agent.policy, tmp_path)
    assert tfal.load_policy(version).description["wrappers"] == ["FrameStackObservation", "RescaleAction"]
    assert "FrameStackObservation, RescaleAction" in caplog.text


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("observation", tfal.UsageError, "environment.*step 50: observation .* NaN"),
        ("reward", tfal.UsageError, "environment's reward is NaN or infinity at step 50"),
        ("shape", tfal.UsageError, r"\(2,\).*\(3,\)"),
        ("crash", ZeroDivisionError, "the simulator broke"),
    ],
)
def test_invalid_step_raises_with_the_cause(fault, error, message):
    collector = start_collector(
        lambda: gym.wrappers.TransformAction(
            toy_envs.Faulty(fault), lambda action: action.repeat(2), Counting.action_space
        )
    )
    with pytest.raises(error, match=message):
        collect_steps(collector, 0, 60)


@pytest.mark.parametrize(("name", "settings"), [("PPO", {}), ("SAC", dict(batch_size=256))])
def test_diverged_update_stops_training_and_leaves_a_finite_checkpoint(name, settings, tmp_path):
    agent = make_small_agent(
        name, lambda: toy_envs.Faulty("huge"), checkpoint_every=45, normalize_rewards=False, **settings
    )
    with pytest.raises(tfal.UsageError, match=r"loss became NaN or infinity at step \d\d"):
        agent.train(89, tmp_path)
    policy = tfal.load_policy(tmp_path)
    assert policy.description["steps"] >= 45 and np.isfinite(policy.act([0, 0, 0]).action).all()
