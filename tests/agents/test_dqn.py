import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Discrete

import tf_agents_lite as tfal
from tests import toy_envs
from tests.toy_envs import make_small_agent
from tf_agents_lite.components.base import Batch
from tf_agents_lite.networks.preprocessing import Features


@pytest.mark.parametrize(
    ("double", "mask", "value"),
    [(True, [1, 1, 1], 20), (False, [1, 1, 1], 30), (True, [1, 0, 1], 10), (False, [1, 1, 0], 20)],
)
def test_targets_select_among_allowed_actions(double, mask, value):
    agent = make_small_agent("DQN", toy_envs.Spaces(action_space=Discrete(3)), double=double, layer_norm=False)
    agent.policy.head.dense.bias.assign([2, 3, 1])
    agent.target_policy.head.dense.bias.assign([10, 20, 30])
    next_observation = Features(tf.zeros((1, 3)), None, mask=tf.constant([mask]))
    targets, _ = agent.critic_targets(Batch(None, None, 1.0, 0.5, next_observation, None, None))
    np.testing.assert_allclose(targets, [1 + 0.5 * value])


@pytest.mark.parametrize(("value_loss", "expected"), [("squared", (0.125 + 4.5) / 2), ("huber", (0.125 + 2.5) / 2)])
def test_loss_of_a_small_and_a_large_error(value_loss, expected):
    agent = make_small_agent("DQN", toy_envs.Spaces(action_space=Discrete(3)), value_loss=value_loss, layer_norm=False)
    zeros = Features(tf.zeros((2, 3)), None)
    loss, _ = agent.critic_loss(Batch(zeros, tf.zeros((2, 1)), tf.constant([0.5, -3]), 0.0, zeros, None, None))
    assert float(loss) == pytest.approx(expected)


def test_epsilon_decays_over_exploration_fraction():
    agent = make_small_agent("DQN", exploration_fraction=0.5, schedule_steps=200)
    agent.train(50)
    assert float(agent.policy.head.epsilon) == pytest.approx(0.525)
    agent.train(150)
    assert float(agent.policy.head.epsilon) == pytest.approx(0.05)


def test_defaults_learn_cartpole():
    agent = tfal.DQN("CartPole-v1", eval_every=2000)
    history = agent.train(40_000, callback=lambda _, metrics: metrics.get("eval_return", 0) >= 475)
    assert history[-1]["eval_return"] >= 475
