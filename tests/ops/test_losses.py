import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tf_agents_lite.ops import losses


def test_td_target_has_no_gradient():
    value = tf.Variable([10.0, 10.0])
    with tf.GradientTape() as tape:
        targets = losses.compute_td_target(tf.constant([1.0, 1.0]), tf.constant([0.9, 0.0]), value)
    assert targets.numpy().tolist() == [10, 1] and tape.gradient(targets, value) is None


def test_critic_loss_sums_the_critics_mean_squared_errors():
    assert (
        float(losses.compute_critic_loss(tf.constant([[1.0, 2.0], [0.0, 5.0]]), tf.constant([0.0, 2.0]))) == 0.5 + 4.5
    )


def test_soft_actor_loss_uses_the_smaller_critic_of_each_row():
    loss = losses.compute_soft_actor_loss(tf.constant([-1.0, 3.0]), tf.constant([[1.0, 8.0], [4.0, 2.0]]), 0.5)
    assert float(loss) == ((-0.5 - 1) + (1.5 - 2)) / 2


def test_clipped_surrogate_limits_gains_but_not_losses():
    ratio, advantage = tf.constant([1.5, 0.5, 1.5, 0.5]), tf.constant([2.0, 2.0, -2.0, -2.0])
    np.testing.assert_allclose(losses.compute_clipped_surrogate(ratio, advantage, 0.2), [2.4, 1, -3, -1.6], rtol=1e-6)


def test_clipped_value_loss_is_the_larger_error():
    values, old_values, targets = tf.constant([[0.9, -1.0], [0.0, 0.0], [1.0, 1.0]])
    np.testing.assert_allclose(
        losses.compute_clipped_value_loss(values, old_values, targets, 0.2), [0.64, 4], rtol=1e-6
    )


@given(st.floats(-1e3, 1e3, width=32))
def test_huber_loss_matches_scipy(error):
    assert float(losses.compute_q_loss(tf.constant([error]), 0.0, use_huber=True)) == pytest.approx(
        scipy.special.huber(1, error), rel=1e-5
    )
