import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, MultiBinary

from tests.serving import small_policies
from tests.toy_envs import make_small_agent
from tf_agents_lite.collection import tflite_actor
from tf_agents_lite.collection.actor import CompiledActor
from tf_agents_lite.collection.tflite_actor import TFLiteActor
from tf_agents_lite.core.spaces import STATE, SpaceSpec
from tf_agents_lite.policies.keras_policy import Architecture, Policy

POLICY_NAMES = (
    "hybrid-vector-lstm",
    "branches-vector-stacked",
    "masked",
    "masked-in-observation",
    "masked-dqn",
    "ddpg",
    "sac",
    "flatten",
)
UNUSUAL_SPACE = Dict(
    a=Box(-9, 9, (2, 2), np.int16), b=Box(0, 9, (), np.uint8), c=Box(0, 1, (2,), bool), d=MultiBinary((2, 2))
)


def assert_acts_as_xla_does(policy, batch_size, random_steps):
    tflite, xla = TFLiteActor(policy, 7, random_steps), CompiledActor(policy, 7, random_steps)
    rng = np.random.default_rng(0)
    for index, time in enumerate([0, 1, 2, 3, 255, 256, 257, 5, 10**10]):
        inputs = small_policies.sample_inputs(policy, batch_size, seed=index)
        if STATE in inputs:
            inputs[STATE][:] = rng.normal(size=inputs[STATE].shape)
        small_policies.assert_outputs_close(tflite(inputs, time * batch_size), xla(inputs, time * batch_size))
        if index % 3 == 2:
            for weight in policy.trainable_weights:
                weight.assign_add(rng.normal(0, 0.2, weight.shape))
            tflite.refresh()


@pytest.mark.parametrize(("policy_name", "batch_size"), list(zip(POLICY_NAMES, [1, 3] * 4, strict=False)))
def test_every_head_and_memory_type_matches_xla(policy_name, batch_size):
    assert_acts_as_xla_does(small_policies.build_policy(policy_name), batch_size, random_steps=2)


@pytest.mark.parametrize(
    "options",
    [
        dict(activation="elu", normalize_observations=False),
        dict(activation="swish", layer_norm_segments=(5, 10)),
        dict(hidden_sizes=()),
    ],
)
def test_unusual_spaces_and_layers_act_as_they_do_through_xla(options):
    spaces = Dict(
        a=UNUSUAL_SPACE["a"], b=UNUSUAL_SPACE["b"], d=UNUSUAL_SPACE["d"], e=Box(-np.inf, np.inf, (2,), np.float64)
    )
    policy = Policy(SpaceSpec(UNUSUAL_SPACE, spaces), Architecture(head_gain=1.0, **options))
    assert_acts_as_xla_does(policy, 2, random_steps=0)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_training_applies_weight_changes_at_the_same_step_as_xla(name, monkeypatch):
    def negate_head(agent, metrics):
        agent.policy.set_weights(
            [-weight if weight.shape == (8, 2) else weight for weight in agent.policy.get_weights()]
        )

    results = []
    for product_limit in 10**6, 0:
        monkeypatch.setattr(tflite_actor, "MAX_PRODUCTS_PER_CALL", product_limit)
        settings = dict(updates_per_step=0.25, initial_epsilon=0.1) if name == "DQN" else {}
        agent = make_small_agent(name, "CartPole-v1", learning_rate=0.05, report_every=50, **settings)
        agent.train(300, callback=negate_head)
        assert tflite_actor.is_supported(agent.policy, 1, 4) == bool(product_limit)
        results.append(agent.policy.get_weights())
    np.testing.assert_equal(*results)


def test_only_small_builtin_policies_with_infrequent_updates_are_supported():
    policy = small_policies.build_policy("sac")
    assert tflite_actor.is_supported(policy, 1, 100)
    assert not tflite_actor.is_supported(policy, 1, 1) and not tflite_actor.is_supported(policy, 10**5, 100)
    assert not tflite_actor.is_supported(small_policies.build_policy("nature_cnn"), 1, 100)
    policy.body.activation = tf.nn.selu
    assert not tflite_actor.is_supported(policy, 1, 100)
    policy.body = keras.Sequential([keras.Input([5]), keras.layers.Dense(8)])
    assert not tflite_actor.is_supported(policy, 1, 100)


def test_building_the_interpreter_prints_nothing(capfd, recwarn):
    policy = small_policies.build_policy("sac")
    TFLiteActor(policy, 0)(small_policies.sample_inputs(policy, 1), 0)
    assert capfd.readouterr() == ("", "") and not recwarn.list
