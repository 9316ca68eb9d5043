import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tf_agents_lite as tfal
from tests.networks.grid_env import RELEASED_RUN, GridEnv
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.networks import preprocessing
from tf_agents_lite.policies.keras_policy import Architecture, Policy


@pytest.mark.parametrize(
    ("low", "high", "dtype", "is_image"),
    [
        (0, 255, np.uint8, True),
        (0, 1, np.float32, True),
        (-1, 1, np.float64, True),
        (0, 255, np.float32, True),
        (0, 255, np.int64, True),
        (-np.inf, np.inf, np.float32, False),
        (0, np.inf, np.float32, False),
        (-np.inf, 1, np.float32, False),
        (0, 1e6, np.float64, False),
        (0, 10_000, np.int32, False),
    ],
)
@pytest.mark.parametrize("shape", [(20, 30, 3), (2, 3, 20, 30)])
def test_box_is_an_image_only_with_pixel_bounds(low, high, dtype, is_image, shape):
    space_spec = SpaceSpec(Box(low, high, shape, dtype), Discrete(2))
    assert preprocessing.has_images(space_spec, "auto") == is_image
    assert preprocessing.has_images(space_spec, "auto", "shape") and preprocessing.has_images(space_spec, "simple")
    assert preprocessing.depends_on_image_detection(space_spec, "auto") != is_image


@pytest.mark.parametrize("encoder", ["auto", "simple"])
def test_ppo_learns_from_an_unbounded_grid_with_a_large_offset(encoder):
    settings = dict(hidden_sizes=[16], rollout_steps=64, batch_size=32, epochs=4, learning_rate=1e-3, eval_episodes=0)
    with tfal.PPO(GridEnv, encoder=encoder, **settings) as agent:
        agent.train(256)
    assert agent.policy.has_images == (encoder == "simple")
    assert tfal.evaluate(agent.policy, GridEnv, episodes=20).mean_return == 1


def test_released_policy_still_treats_an_unbounded_grid_as_an_image():
    expected = json.loads((RELEASED_RUN / "expected.json").read_text())["log_prob"]
    observation, _ = GridEnv(0.0, 1.0).reset(seed=0)
    export = tfal.load_policy(RELEASED_RUN / "run/export")
    rebuilt = Policy.from_snapshot(export.get_snapshot(), "the export")
    for policy in export, rebuilt, tfal.load_policy(RELEASED_RUN / "run", 32):
        assert policy.act(observation, sample=True, seed=1).log_prob == pytest.approx(expected, abs=1e-6)


def test_encoder_without_images_is_rejected_but_stored_policies_load():
    space_spec = SpaceSpec(Box(-1, 1, (4, 4)), Discrete(2))
    for encoder in "auto", "flatten":
        preprocessing.check_encoder_is_used(space_spec, encoder)
    for encoder in "resnet", "missing_module:build", print:
        with pytest.raises(tfal.UsageError, match="applies only to images"):
            preprocessing.check_encoder_is_used(space_spec, encoder)
    for name in "custom", "missing_module:build":
        snapshot = Policy(space_spec, Architecture(encoder=name), print).get_snapshot()
        assert not Policy.from_snapshot(snapshot, "a test").has_images


@pytest.mark.parametrize(
    "architecture", [Architecture(observation_stack=2), Architecture(hidden_sizes=(), memory_size=2)]
)
def test_constant_feature_becomes_visible_without_changing_the_source_policy(architecture):
    policy = Policy(SpaceSpec(Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))), architecture)
    source_data = np.float32([[-1, 7], [0, 7], [2, 7]])
    new_data = np.float32([[-1, 8], [0, 107], [2, -43]])

    def compute_actions(observations):
        inputs = policy.build_example_inputs(False, 3) | {"observation": observations}
        return policy.call(inputs | {"state": policy.call(inputs)[1]})[0].mode().numpy()

    policy.preprocessor.update({"observation": source_data})
    expected = compute_actions(source_data)
    policy.reset_constant_feature_weights()
    for part in new_data[:1], new_data[1:], source_data:
        policy.preprocessor.update({"observation": part}, frozen=True)
    np.testing.assert_array_equal(compute_actions(source_data), expected)
    np.testing.assert_array_equal(compute_actions(new_data), expected)
    np.testing.assert_allclose(policy.preprocessor.normalize(new_data)[:, 1], [0, 2, -51 * 2 / 99], rtol=1e-6)

    # A second warm start keeps what has been learned about the feature.
    policy.set_weights([weight.numpy() + weight.trainable for weight in policy.weights])
    expected = compute_actions(new_data)
    policy.reset_constant_feature_weights()
    np.testing.assert_array_equal(compute_actions(new_data), expected)
