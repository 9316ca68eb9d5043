import gymnasium as gym
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium.spaces import Box

import tf_agents_lite as tfal
from tests import toy_envs
from tests.toy_envs import make_small_agent
from tf_agents_lite.agents.ppo import Batch
from tf_agents_lite.ops.distributions import Gaussian


def collect_rollout(agent, step_count):
    """Returns the first rollout, with its advantages, from an agent that `RecordingPPO.learn` keeps from updating."""
    agent.train(step_count)
    (rollout,) = agent.rollouts
    agent.rollout_trainer.add_advantages(rollout)
    return rollout


class RecordingPPO(tfal.PPO):
    def build(self):
        super().build()
        self.rollouts = []

    def learn(self, step):
        self.rollouts += filter(None, [self.rollout_buffer.add_step(step)])
        return False


@pytest.mark.parametrize(("terminates", "target"), [(False, 10), (True, 1)])
def test_truncation_bootstraps_from_the_final_state_and_termination_does_not(terminates, target):
    class KnownValues(RecordingPPO):
        def predict(self, features, first):
            is_final = features.raw[:, 0] % 100
            return super().predict(features, first)[0], is_final * 110 - 100

    agent = KnownValues(
        lambda: toy_envs.Counting(1, terminates), discount=0.9, normalize_rewards=False, rollout_steps=20, eval_every=0
    )
    rollout = collect_rollout(agent, 20)
    np.testing.assert_allclose(rollout.columns["value_target"], target, rtol=1e-5)


def test_policy_only_preset_uses_undiscounted_returns_of_complete_episodes():
    envs = gym.vector.SyncVectorEnv([lambda: toy_envs.Counting(2, True), lambda: toy_envs.Counting(9, True)])
    rollout = collect_rollout(RecordingPPO(envs, preset="tianshou_pong"), 10)
    assert rollout.columns["advantage"][rollout.columns["weight"] > 0].tolist() == [3, 2, 3, 2]


@pytest.mark.parametrize("head", ["gaussian", "squashed"])
def test_ratio_starts_at_one_despite_resets_inside_sequences(head):
    settings = dict(memory_size=4, sequence_length=5, observation_stack=2, num_envs=2, normalize_observations=False)
    settings |= dict(hidden_sizes=[8], eval_every=0)
    agent = RecordingPPO(toy_envs.Spaces, action_head=head, epochs=1, batch_size=1000, rollout_steps=32, **settings)
    agent.policy.head.dense.kernel.assign(50 * agent.policy.head.dense.kernel)
    rollout = collect_rollout(agent, 64)
    distribution, _ = agent.policy.call(rollout.columns)
    np.testing.assert_allclose(rollout.columns["log_prob"], distribution.log_prob(rollout.columns["action"]), atol=1e-4)
    assert agent.rollout_trainer.run_epochs(rollout, agent.compiled_update) == pytest.approx(0, abs=1e-7)


def test_partial_minibatch_and_equal_advantages_leave_finite_weights():
    agent = make_small_agent(
        "PPO",
        lambda: toy_envs.Counting(1, True),
        rollout_steps=65,
        batch_size=64,
        value_network="none",
        rollout_episodes=65,
        normalize_advantages=True,
    )
    step_agent = make_small_agent("PPO", rollout_steps=65, batch_size=64, normalize_advantages=True)
    for each in agent, step_agent:
        assert each.train(130)[-1]["updates"] == 8
        assert all(np.isfinite(weight).all() for weight in each.policy.get_weights())


def test_max_minibatches_and_target_kl_limit_the_updates():
    assert make_small_agent("PPO", epochs=10, max_minibatches=3).train(64)[-1]["updates"] == 6
    assert make_small_agent("PPO", epochs=10, learning_rate=0.1, target_kl=1e-9).train(64)[-1]["updates"] == 4


def test_unbounded_actions_are_not_clipped():
    make_small_agent("PPO", env := toy_envs.Spaces(action_space=Box(-np.inf, np.inf, (2,)))).train(64)
    assert np.abs(env.actions).max() > 1


@pytest.mark.parametrize(("num_envs", "rollout_steps"), [(1, 2048), (8, 256), (64, 32), (256, 16)])
def test_default_rollout_shrinks_as_num_envs_grows(num_envs, rollout_steps):
    assert tfal.PPO("CartPole-v1", num_envs=num_envs).settings.rollout_steps == rollout_steps


def test_mlagents_loss_has_a_ratio_per_dimension_a_mean_entropy_and_schedule_floors():
    settings = dict(policy_loss="clipped_per_dimension", entropy_reduction="mean", clip_value_loss=True)
    settings |= dict(clip_range=0.3, final_clip_range=0.1, clip_range_schedule="linear")
    settings |= dict(entropy_weight=0.5, final_entropy_weight=0.1, entropy_weight_schedule="linear")
    agent = make_small_agent("PPO", toy_envs.Spaces, **settings)
    action, log_std = np.float32([[0.5, -1.0]]), np.float32([0.0, -1.0])
    old_log_prob = scipy.stats.norm.logpdf(action, 0, np.exp(log_std)) - np.log([1.5, 0.5])
    columns = dict(log_prob=old_log_prob, value=[0], advantage=[2], value_target=[1], weight=[1], progress=0.5)
    batch = Batch(None, None, action, **{name: tf.constant(value, tf.float32) for name, value in columns.items()})
    loss, _ = agent.policy_loss(batch, Gaussian(tf.zeros((1, 2)), tf.constant(log_std)))
    entropy = scipy.stats.norm(0, np.exp(log_std)).entropy().mean()
    assert float(loss) == pytest.approx(-(1.2 * 2 + 0.5 * 2) / 2 - 0.3 * entropy, rel=1e-5)
    assert float(agent.value_loss(batch, tf.constant([0.9]))[0]) == pytest.approx(0.8**2)


def test_advantages_are_standardised_over_the_rollout_after_the_value_targets():
    settings = dict(hidden_sizes=[8], rollout_steps=32, eval_every=0)
    raw, standardised = (
        collect_rollout(RecordingPPO(toy_envs.Spaces, normalize_advantages=value, **settings), 32).columns
        for value in (False, "rollout")
    )
    np.testing.assert_allclose(standardised["advantage"], scipy.stats.zscore(raw["advantage"]), atol=1e-5)
    np.testing.assert_array_equal(standardised["value_target"], raw["value_target"])


def test_defaults_learn_cartpole():
    agent = tfal.PPO("CartPole-v1", eval_every=0)
    agent.train(50_000)
    assert tfal.evaluate(agent.policy).mean_return >= 475


@pytest.mark.parametrize("loss", ["clipped", "plain"])
def test_policy_only_preset_learns_cartpole(loss):
    agent = tfal.PPO("CartPole-v1", preset="tianshou_pong", hidden_sizes=[64], policy_loss=loss)
    history = agent.train(40_000)
    assert max(row["episode_return"] for row in history if "episode_return" in row) > 150


@pytest.mark.parametrize(
    ("settings", "solved"), [({}, False), ({"memory_size": 16}, True), ({"observation_stack": 5}, True)]
)
def test_recall_requires_an_lstm_or_a_stack(settings, solved):
    agent = tfal.PPO(toy_envs.Recall, eval_every=0, **settings)
    agent.train(15_000)
    score = tfal.evaluate(agent.policy, toy_envs.Recall, episodes=100).mean_return
    assert score > 0.95 if solved else score < 0.65


def test_learns_from_images():
    agent = tfal.PPO(toy_envs.Quadrants, rollout_steps=256, batch_size=64, epochs=4, eval_every=0)
    agent.train(3000)
    assert tfal.evaluate(agent.policy, toy_envs.Quadrants, episodes=100).mean_return > 0.9
