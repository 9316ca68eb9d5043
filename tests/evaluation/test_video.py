import json

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest

import tf_agents_lite as tfal
from experiments import evaluate
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.policies.keras_policy import Architecture, Policy


class Brightening(gym.Env):
    """Renders 50 levels brighter in each of its three steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space, action_space = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.zeros(4, np.float32), 1.0, self.count == 3, False, {}

    def render(self):
        return np.full((99, 87, 3), 50 * self.count, np.uint8)


@pytest.fixture(scope="module")
def policy():
    return Policy(SpaceSpec(Brightening.observation_space, Brightening.action_space), Architecture(hidden_sizes=()))


def read_video(path):
    with imageio.get_reader(path) as reader:
        return np.array(list(reader.iter_data())), reader.get_meta_data()["fps"]


@pytest.mark.parametrize("env", [Brightening, Brightening("rgb_array"), lambda: Brightening("rgb_array")])
def test_each_step_is_a_frame(policy, env, tmp_path):
    video = tfal.record_video(policy, env, episodes=2)
    frames, fps = read_video(video.save(tmp_path / "new" / "-a: b.mp4"))
    np.testing.assert_allclose(frames.mean((1, 2, 3)), [50, 100, 150] * 2, atol=3)
    assert fps == 5 and "return 3 in 3 steps" in video._repr_html_()


@pytest.mark.parametrize("env", [Brightening(), lambda: Brightening()])
def test_environment_that_does_not_render_raises_usage_error(policy, env):
    with pytest.raises(tfal.UsageError, match='render_mode="rgb_array"'):
        tfal.record_video(policy, env)


def test_atari_video_shows_the_observations(tmp_path):
    spaces = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6)
    policy = Policy(SpaceSpec(*spaces), Architecture(hidden_sizes=(), encoder="simple"))
    frames, _ = read_video(tfal.record_video(policy, "PongNoFrameskip-v4", max_steps=20).save(tmp_path / "pong.mp4"))
    assert frames.shape == (20, 336, 336, 3) and np.abs(frames[-1] - frames[-8].astype(int)).max() > 30


def test_binary_records_the_episodes_that_it_evaluates(policy, tmp_path, run_binary):
    flags = f"--policy={tfal.export_policy(policy, tmp_path / 'model')}", "--env=CartPole-v1", "--max_steps=6"
    path = tmp_path / "pole.mp4"
    last_line = run_binary(evaluate, *flags, "--episodes=2", f"--video={path}").stdout.splitlines()[-1]
    assert json.loads(last_line)["returns"] == [6, 6] and read_video(path)[0].shape == (12, 400, 600, 3)
    content = path.read_bytes()
    assert "--force" in run_binary(evaluate, *flags, f"--video={path}").stderr and path.read_bytes() == content
    assert ".mp4" in run_binary(evaluate, *flags, f"--video={tmp_path / 'pole.txt'}").stderr
