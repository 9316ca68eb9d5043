"""With default settings, learning does not depend on the units of rewards and observations, or on one outlier."""

import gymnasium as gym
import numpy as np
import pytest

import tf_agents_lite as tfal
from experiments.benchmarks.robustness_tasks import Balance, ChangedUnits, Tracking, compute_score
from tests import toy_envs
from tests.toy_envs import make_small_agent
from tf_agents_lite.training.comparison import run_differences

SMALL_UNITS = dict(reward_scale=1e-4, reward_offset=0.1, observation_scale=1e-6, observation_offset=1e-3)
OUTLIERS = dict(reward_scale=1e4, reward_outlier=1e12, observation_outlier=1e6)
# Only sizes and budgets differ from the defaults.
SETTINGS = {
    "SAC": (2000, dict(hidden_sizes=[32, 32], batch_size=64)),
    "TD3": (1500, dict(hidden_sizes=[32, 32], batch_size=64, warmup_steps=500)),
    "DQN": (5000, {}),
    "PPO": (15_360, dict(rollout_steps=512)),
}


def train_and_score(name, task_class, total_steps=None, **units):
    def make_env():
        return ChangedUnits(task_class(is_discrete=name == "DQN"), **units)

    default_steps, settings = SETTINGS[name]
    agent = getattr(tfal, name)(make_env, eval_every=0, **settings)
    agent.train(total_steps or default_steps)
    return compute_score(make_env(), lambda observation: agent.policy.act(observation).action, episode_count=10)


@pytest.mark.parametrize(
    "units", [SMALL_UNITS, OUTLIERS], ids=["small units with offsets", "large units with outliers"]
)
@pytest.mark.parametrize("name", SETTINGS)
def test_learns_in_other_units(name, units):
    assert train_and_score(name, Tracking, **units) > 0.8


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_constant_reward_teaches_staying_alive_and_constant_cost_teaches_finishing(name):
    assert train_and_score(name, Balance, reward_scale=1e4) > 0.9
    assert train_and_score(name, Balance, reward_scale=-1e-4) < 0  # It falls sooner than random actions do.


def test_steve_makes_the_same_updates_in_other_units():
    def train(**units):
        agent = make_small_agent("STEVE", lambda: ChangedUnits(Tracking(is_discrete=False), **units))
        return agent.train(60)[-1]

    expected, actual = train(), train(reward_scale=1e4, reward_offset=1e5, observation_scale=1e-6)
    for name in "model_loss", "critic_loss", "model_use":
        assert actual[name] == pytest.approx(expected[name], rel=0.01)
    assert actual["episode_return"] == pytest.approx(1e4 * expected["episode_return"] + 20e5, rel=1e-4)


class LateReward(gym.Wrapper):
    """Multiplies rewards by `early_scale` for 300 steps, and by 1,000 from then on."""

    def __init__(self, early_scale):
        super().__init__(toy_envs.Spaces(action_space=gym.spaces.MultiDiscrete([2, 3])))
        self.early_scale, self.step_count = early_scale, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.step_count += 1
        return observation, (5 + reward) * (self.early_scale if self.step_count <= 300 else 1000), *rest


def test_change_of_units_preserves_the_predicted_values():
    agent = make_small_agent("DQN", LateReward(1), learning_rate=1e-12, normalize_observations=False)

    def predict_values():
        features = agent.policy.preprocessor.compute_features({"observation": np.eye(3, dtype=np.float32)})
        offset, scale = agent.policy.description["value_units"]
        return scale, offset + scale * agent.policy.distribution(features).value(np.ones((3, 2), np.float32)).numpy()

    agent.train(300)
    old_scale, old_values = predict_values()
    agent.train(600)
    new_scale, new_values = predict_values()
    assert new_scale > 100 * old_scale
    np.testing.assert_allclose(new_values, old_values, atol=0.01)


def test_resume_across_the_first_reward_is_bit_identical(tmp_path):
    def make_env():
        return gym.wrappers.TransformReward(
            gym.make("CartPole-v1"), lambda reward: 1e5 * reward * (agent is not None and agent.steps > 300)
        )

    agent = None

    for name, totals in ("undisturbed", [900]), ("resumed", [300, 600, 900]):
        for total_steps in totals:
            agent = make_small_agent("DQN", make_env, schedule_steps=900, report_every=300, restore_episodes=True)
            agent.train(total_steps, tmp_path / name)
    assert agent.policy.description["value_units"][1] > 1e4
    assert run_differences(tmp_path / "undisturbed", tmp_path / "resumed") == []


def test_warm_start_continues_in_the_units_of_the_copied_values():
    source = make_small_agent("DQN", LateReward(1000))
    source.train(30)
    agent = make_small_agent("DQN", LateReward(3000), init_from=source.policy)
    agent.train(30)
    assert agent.replay.reward_transform.units == source.replay.reward_transform.units


@pytest.mark.parametrize(
    ("name", "arguments", "is_normalized"),
    [
        ("SAC", {}, True),
        ("DQN", dict(reward_scale=0.001, normalize_rewards=True), True),
        ("SAC", dict(preset="sb3"), False),
        ("TD3", dict(preset="sb3"), False),
        ("DQN", dict(preset="sb3"), False),
        ("SAC", dict(preset="xirl"), False),
        ("STEVE", dict(preset="steve_paper"), False),
        ("DQN", dict(reward_scale=0.001), False),
        ("DQN", dict(clip_rewards=True), False),
    ],
)
def test_presets_and_the_users_own_scale_keep_their_rewards(name, arguments, is_normalized):
    agent = make_small_agent(name, lambda: toy_envs.Counting() if name != "DQN" else LateReward(1), **arguments)
    agent.train(19)
    ids = agent.replay.list_step_ids(0, agent.replay.count)
    rewards, terminated = agent.replay.get_rewards(ids)
    # Training would do this at its first update, which would also compile the networks.
    for callback in agent.replay_callbacks:
        callback.update_reward_statistics(rewards, terminated)
    assert np.array_equal(agent.replay.get_transitions(ids)["reward"], rewards) != is_normalized
