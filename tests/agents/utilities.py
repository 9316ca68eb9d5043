"""Calls an off-policy agent's losses eagerly."""

import tensorflow as tf

from tf_agents_lite.training.updates import UpdateContext


def build_batch(agent, arrays):
    context = UpdateContext(tf.constant(0, tf.int64), tf.constant(0.0))
    return agent.build_batch({name: tf.constant(array) for name, array in arrays.items()}, context)


def sample_arrays(agent, batch_size):
    return agent.replay.sample_batch(batch_size, agent.run_state.rng)
