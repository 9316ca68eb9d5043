import numpy as np
import pytest

import tf_agents_lite as tfal
from tf_agents_lite.envs.factory import EnvFactory

pytest.importorskip("ale_py")


@pytest.mark.parametrize(("env_id", "sticky"), [("PongNoFrameskip-v4", 0.0), ("ALE/Pong-v5", 0.25)])
def test_id_determines_sticky_actions(env_id, sticky):
    def collect_frames(**env_kwargs):
        batched_env = EnvFactory(env_id, env_kwargs).open()
        batched_env.observe()
        return np.array(
            [batched_env.step({"action": np.array([2 + step % 2])}).inputs["observation"] for step in range(40)]
        )

    default_frames = collect_frames()
    assert np.array_equal(default_frames, collect_frames(repeat_action_probability=sticky))
    assert not np.array_equal(default_frames, collect_frames(repeat_action_probability=0.25 - sticky))


def test_replay_rebuilds_frame_stacks_from_single_frames():
    steps = []

    class RecordingDQN(tfal.DQN):
        def learn(self, step):
            steps.append(step)
            return super().learn(step)

    agent = RecordingDQN("ALE/Breakout-v5", preset="atari", encoder="simple", replay_capacity=2000, eval_every=0)
    history = agent.train(400)
    transitions = agent.replay.get_transitions(agent.replay.list_step_ids(0, agent.replay.count))
    np.testing.assert_array_equal(transitions["observation"], [step.inputs["observation"][0] for step in steps])
    np.testing.assert_array_equal(
        transitions["next_observation"], [step.next_inputs["observation"][0] for step in steps]
    )
    assert 1_000_000 * agent.replay.row_bytes < 8e9
    lives_lost = sum(step.terminated[0] for step in steps)
    assert lives_lost >= 5 and history[-1]["episode_length"] > 2 * 400 / lives_lost


def test_atari_preset_trains_and_its_export_completes_a_game(tmp_path):
    agent = tfal.PPO("PongNoFrameskip-v4", preset="atari", num_envs=2, rollout_steps=8, encoder="simple")
    assert agent.train(32, tmp_path)[-1]["updates"] == 8
    policy = tfal.load_policy(tmp_path)
    assert "4 frames a step" in policy.description["preprocessing"]
    assert tfal.evaluate(policy, episodes=1).mean_return <= -19


def test_tianshou_pong_trains_on_raw_frames():
    agent = tfal.PPO("PongNoFrameskip-v4", preset="tianshou_pong", env_kwargs={"max_episode_steps": 70})
    assert agent.policy.observation_space.shape == (210, 160, 3)
    assert agent.train(140)[-1]["updates"] == 2
