import random

import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import tf_agents_lite as tfal
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.networks.initializers import seed_initializers
from tf_agents_lite.networks.layers import MLP
from tf_agents_lite.policies.keras_policy import Architecture, Policy

SPACE_SPEC = SpaceSpec(Dict(image=Box(0, 255, (20, 20, 1), np.uint8), vector=Box(-1, 1, (2,))), Box(-1, 1, (1,)))


def build_user_encoder(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Conv2D(2, 5, 5)])


def build_policy(encoder=None):
    return Policy(SPACE_SPEC, Architecture(hidden_sizes=(4,), memory_size=2, head_gain=1.0), encoder)


def assert_equal_weights(actual, expected):
    for actual_weight, expected_weight in zip(actual.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_array_equal(actual_weight, expected_weight, strict=True)


@pytest.fixture
def restore_keras_dtypes():
    yield
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("encoder", [None, build_user_encoder])
def test_private_generator_gives_the_weights_of_a_global_seed(encoder):
    random.seed(7)
    expected = build_policy(encoder)
    global_state = random.getstate()
    with seed_initializers(7):
        assert_equal_weights(build_policy(encoder), expected)
    assert random.getstate() == global_state


def test_built_in_layers_are_independent_of_concurrent_global_draws():
    with seed_initializers(7):
        expected = MLP(2, (3,), 1)
    random.seed(0)
    with seed_initializers(7):
        draw = random.random()
        assert_equal_weights(MLP(2, (3,), 1), expected)
    generator = random.Random(0)
    assert [draw, random.random()] == [generator.random(), generator.random()]


def test_user_layers_are_seeded():
    models = []
    for _ in range(2):
        with seed_initializers(7, has_user_layers=True):
            models.append(build_user_encoder((5, 5, 1)))
        random.random()
    assert_equal_weights(*models)


@pytest.mark.usefixtures("restore_keras_dtypes")
@pytest.mark.parametrize(("floatx", "dtype_policy"), [("float32", "mixed_float16"), ("float64", "float64")])
def test_global_keras_dtypes_do_not_change_the_policy(floatx, dtype_policy):
    def compute_action():
        with seed_initializers(7):
            policy = build_policy(build_user_encoder)
        return policy.call(policy.build_example_inputs() | {"observation_vector": np.ones((1, 2), "f")})[0].mode()

    expected = compute_action()
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(dtype_policy)
    np.testing.assert_array_equal(compute_action(), expected, strict=True)
    assert keras.config.dtype_policy().name == dtype_policy


@pytest.mark.usefixtures("restore_keras_dtypes")
def test_encoder_model_may_use_mixed_precision_but_not_float64_weights():
    keras.config.set_dtype_policy("mixed_bfloat16")
    policy = build_policy(build_user_encoder((20, 20, 1)))
    assert policy.call(policy.build_example_inputs())[0].mode().dtype == "float32"
    keras.config.set_dtype_policy("float64")
    with pytest.raises(tfal.UsageError, match="float64 weights.*dtype policy"):
        build_policy(build_user_encoder((20, 20, 1)))
