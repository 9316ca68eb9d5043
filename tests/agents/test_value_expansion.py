import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

import tf_agents_lite as tfal
from tests import toy_envs
from tests.agents.utilities import build_batch
from tests.toy_envs import make_small_agent
from tf_agents_lite.networks.world_model import WorldModel


def build_constant_batch(agent, next_observation, discount=0.9):
    values = np.full((8, 1), next_observation, np.float32)
    arrays = {"observation": values - 1, "action": 0 * values, "next_observation": values}
    return build_batch(agent, arrays | {"reward": np.ones(8, "f"), "discount": np.full(8, discount, "f")})


class CountingModel(WorldModel):
    """The exact model of an environment that counts up, is rewarded with the count, and terminates at 3."""

    def predict_step(self, observation, *_):
        count = observation[:, 0] + 1
        return count[:, None], tf.stack([count] * len(self.reward.members)), tf.cast(count >= 3, tf.float32)


def build_exact_agent(base_class, **settings):
    class ExactModelAgent(base_class):
        def build_world_model(self):
            return CountingModel(1, 1, self.settings)

    return ExactModelAgent(toy_envs.Counting, **dict(toy_envs.MODEL, hidden_sizes=[8], discount=0.9) | settings)


@pytest.mark.parametrize("name", ["MVE", "STEVE"])
def test_model_steps_after_a_termination_do_not_change_the_target(name):
    for horizon in 2, 5:
        agent = build_exact_agent(getattr(tfal, name), horizon=horizon)
        np.testing.assert_allclose(
            agent.critic_targets(build_constant_batch(agent, 1))[0], 1 + 0.9 * 2 + 0.81 * 3, rtol=1e-4
        )


def test_real_termination_leaves_only_the_real_reward():
    agent = build_exact_agent(tfal.STEVE)
    np.testing.assert_allclose(agent.critic_targets(build_constant_batch(agent, 1, discount=0))[0], 1, rtol=1e-6)


def test_sac_counts_the_entropy_of_each_model_action_once():
    class KnownValues(tfal.SAC):
        def sample_target_action(self, features, seeds):
            return 0 * features.raw, tf.ones_like(features.raw[:, 0]) * 0.5

        def compute_target_q_values(self, features, action, seed):
            return tf.stack([features.raw[:, 0] + 10, features.raw[:, 0] + 20])

    agent = build_exact_agent(KnownValues, horizon=2, expansion="mve")
    expected = 1 + 0.9 * (0.5 + 1) + 0.81 * (0.5 + 2) + 0.729 * (0.5 + 12)
    np.testing.assert_allclose(agent.critic_targets(build_constant_batch(agent, 0))[0], expected, rtol=1e-5)


def test_td_k_pairs_each_model_state_with_its_own_target():
    agent = build_exact_agent(tfal.MVE, horizon=2, td_k=True)
    true_values = tf.constant([1 + 0.9 * 2 + 0.81 * 3, 2 + 0.9 * 3, 3.0])

    def build_q_function(offset):
        return lambda features, _: tf.gather(true_values, tf.cast(features.raw[:, 0], tf.int32))[None] + offset

    assert float(agent.objective.compute_loss(build_constant_batch(agent, 1), build_q_function(0))[0]) == pytest.approx(
        0, abs=1e-9
    )
    assert float(agent.objective.compute_loss(build_constant_batch(agent, 1), build_q_function(2))[0]) == pytest.approx(
        4
    )


def test_horizon_zero_is_ddpg():
    ddpg, steve = make_small_agent("DDPG"), make_small_agent("STEVE", horizon=0, num_critics=1)
    ddpg.train(50), steve.train(50)
    np.testing.assert_equal(ddpg.policy.get_weights(), steve.policy.get_weights())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("STEVE", dict(expansion="steve_cov", td_k=True, exploration="resample", target_update_rate=1)),
        ("STEVE", dict(expansion="lambda", critic_train_members=2, critic_eval_members=2, model_eval_members=1)),
        ("MVE", dict(expansion="mean", transition_members=2, model_train_members=1)),
        ("SAC", dict(toy_envs.MODEL, td_k=True)),
    ],
)
def test_variants_train_and_report_their_model(name, settings):
    agent = make_small_agent(name, **settings)
    before = agent.critics.get_weights()
    last = agent.train(60)[-1]
    assert all(not np.array_equal(old, new) for old, new in zip(before, agent.critics.get_weights(), strict=True))
    assert last["model_use"] == pytest.approx(1 - last["horizon_weight_0"], abs=1e-5) and last["model_use"] != 0
    assert last["model_transition_error"] > 0


def test_model_learns_transitions_rewards_and_terminations():
    class Countdown(toy_envs.Counting):
        def reset(self, **options):
            self.episode = 9
            return super().reset(**options)

    sizes = dict(transition_hidden_sizes=[32], reward_hidden_sizes=[32], model_learning_rate=1e-2, batch_size=32)
    agent = make_small_agent("MVE", lambda: Countdown(4, terminates=True), model_pretrain_updates=500, **sizes)
    agent.train(21)
    offset, scale = agent.policy.description["value_units"]
    shifts = offset * np.array([0.01, 0.01, 1])
    start, seeds = tf.constant([[1000.0], [1001], [1003]]), tf.zeros(3, tf.int64)
    next_observations, rewards, dones = agent.objective.model_learner.model.predict_step(
        start, tf.zeros((3, 1)), 0, seeds[0], seeds
    )
    np.testing.assert_allclose(next_observations, start + 1, atol=0.01)
    np.testing.assert_allclose(shifts + scale * rewards[0], [1, 2, 4], atol=0.2)
    np.testing.assert_allclose(dones, [0, 0, 1], atol=0.1)


def test_steve_learns_pendulum_and_weights_a_noisy_model_less():
    settings = dict(hidden_sizes=[64, 64], transition_hidden_sizes=[64, 64], reward_hidden_sizes=[32], batch_size=64)
    clean, noisy = (tfal.STEVE("Pendulum-v1", eval_every=0, model_noise=each, **settings) for each in (0, 3))
    assert noisy.train(2000)[-1]["model_use"] < 0.5 * clean.train(2000)[-1]["model_use"]
    clean.train(5000)
    assert tfal.evaluate(clean.policy, episodes=20).mean_return > -250


def test_td3_learns():
    agent = tfal.TD3(toy_envs.Thermostat, hidden_sizes=[32, 32], batch_size=64, eval_every=0)
    agent.train(2500)
    assert tfal.evaluate(agent.policy, toy_envs.Thermostat, episodes=50).mean_return > -1


def test_images_are_rejected_with_the_cause():
    with pytest.raises(tfal.UsageError, match="images.*world model"):
        make_small_agent("STEVE", toy_envs.Spaces(Box(0, 255, (24, 24, 3), np.uint8)))
