import dataclasses
import json
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import tf_agents_lite as tfal
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.networks.heads import decode_action
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.policies.keras_policy import Architecture, Policy

VECTOR, IMAGE = Box(-1, 1, (8,)), Box(0, 255, (20, 24, 3), np.uint8)


def build_policy(observations=VECTOR, actions=None, masked=False, encoder=None, **architecture):
    space_spec = SpaceSpec(observations, Box(-1, 1, (2,)) if actions is None else actions, masked)
    return Policy(space_spec, Architecture(**dict(hidden_sizes=(8,), head_gain=1.0) | architecture), encoder)


def sample_batch(space, batch):
    space.seed(0)
    return np.array([space.sample() for _ in range(batch)])


@pytest.mark.parametrize(
    ("actions", "observations", "memory"),
    [  # Every pair of choices occurs.
        (Box(-1, 1, (2,)), VECTOR, 0),
        (Box(-1, 1, (2,)), IMAGE, 4),
        (MultiDiscrete([3, 3, 3, 2]), VECTOR, 4),
        (MultiDiscrete([3, 3, 3, 2]), IMAGE, 0),
    ],
)
def test_policy_acts_on_a_batch_and_round_trips_through_a_snapshot(actions, observations, memory):
    policy, batch = build_policy(observations, actions, memory_size=memory), sample_batch(observations, 12)
    step = policy.act(batch, sample=True, seed=0)
    assert all(map(actions.contains, step.action)) and len(step.action) == 12
    assert step.log_prob.shape == (12,) and np.isfinite(step.log_prob).all()
    assert step.state.shape == (12, 8) if memory else step.state is None
    restored_step = Policy.from_snapshot(policy.get_snapshot(), "a test").act(batch, sample=True, seed=0)
    np.testing.assert_array_equal(restored_step.log_prob, step.log_prob)


@pytest.mark.parametrize(("encoder", "side"), [("simple", 20), ("nature_cnn", 36), ("resnet", 15)])
def test_each_encoder_works_at_its_minimum_and_is_refused_below(encoder, side):
    def build_space_spec(height):
        return SpaceSpec(Box(0, 255, (height, 40, 3), np.uint8), Box(-1, 1, (1,)))

    policy = Policy(build_space_spec(side), Architecture(encoder=encoder))
    first, second = policy.act(sample_batch(policy.observation_space, 2)).action
    assert first != second
    with pytest.raises(tfal.UsageError, match=f"at least {side} pixels"):
        Policy(build_space_spec(side - 1), Architecture(encoder=encoder))


def test_all_image_layouts_give_the_same_pixels():
    image = sample_batch(Box(0, 255, (48, 64, 4), np.uint8), 1)
    channels_first = image.transpose(0, 3, 1, 2)
    for layout in image, channels_first, channels_first[..., None], channels_first.reshape(1, 2, 2, 48, 64):
        (image_spec,) = build_policy(Box(0, 255, layout.shape[1:], np.uint8)).preprocessor.image_specs
        np.testing.assert_allclose(image_spec.convert_to_pixels(layout), image / 255, atol=1e-6)


def test_each_image_gets_a_copy_of_the_user_encoder():
    model = keras.Sequential([keras.Input((20, 24, 3)), keras.layers.Conv2D(2, 5, 5)])
    policy = build_policy(Dict(left=IMAGE, right=IMAGE), encoder=model)
    left, right = (encoder.model.weights[0] for encoder in policy.feature_extractor.encoders)
    assert left is not right and left is not model.weights[0]
    np.testing.assert_array_equal(left, model.weights[0])
    assert policy.act(policy.observation_space.sample()).action.shape == (2,)


def test_squashed_extremes_and_zero_map_to_the_bounds_and_midpoint(tmp_path):
    space = Dict(
        offset=Box(np.float32([300, -1]), np.float32([500, 3])),
        matrix=Box(-np.arange(1, 7, dtype="f").reshape(2, 3), np.ones((2, 3), "f")),
        double=Box(np.array([0.1, 2.0]), np.array([0.7, 2.0]), dtype=np.float64),
    )
    policy = build_policy(
        Box(-30, 30, (1,)), space, action_head="squashed", hidden_sizes=(), normalize_observations=False
    )
    policy.head.dense.kernel.assign(np.ones(policy.head.dense.kernel.shape))
    for tested_policy in policy, tfal.load_policy(tfal.export_policy(policy, tmp_path)):
        for mean, fraction in (-30, 0), (0, 0.5), (30, 1):
            action = tested_policy.act([mean]).action
            assert space.contains(action)
            for key, box in space.items():
                np.testing.assert_allclose(action[key], box.low + fraction * (box.high - box.low), rtol=1e-6)


def test_discrete_start_applies_to_observations_and_actions():
    space = Discrete(3, start=-1)
    policy = build_policy(space, space, hidden_sizes=())
    policy.head.dense.kernel.assign(np.eye(3))
    assert [policy.act(value).action for value in (-1, 0, 1)] == [-1, 0, 1]
    with pytest.raises(tfal.UsageError, match="outside"):
        policy.act(2)


def test_encode_actions_inverts_decode_action():
    space_spec = SpaceSpec(VECTOR, Dict(gear=Discrete(3, start=5), push=Box(300, 500, (2,))))
    vectors = np.float32([[-0.5, 1, 2], [0, 0.25, 0]])
    decoded = {name: value.numpy() for name, value in decode_action(space_spec, vectors).items()}
    assert decoded["action_gear"].tolist() == [7, 5] and decoded["action_push"].tolist() == [[350, 500], [400, 425]]
    np.testing.assert_array_equal(space_spec.encode_actions(decoded), vectors)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("head", ["squashed", "gaussian"])
def test_extreme_outputs_and_actions_on_the_bounds_give_finite_gradients(head, compiled):
    policy = build_policy(action_head=head)

    @tf.function(jit_compile=True, autograph=False) if compiled else lambda function: function
    def compute_gradients():
        with tf.GradientTape() as tape:
            distribution = policy.distribution(Features(tf.ones((2, 8)), None))
            on_bounds = distribution.log_prob(tf.constant([[1.0, -1.0], [-1.0, 1.0]]))
            loss = tf.reduce_sum(on_bounds + distribution.sample_with_log_prob(tf.range(2, dtype=tf.int64))[1])
        return [loss, *tape.gradient(loss, policy.trainable_weights)]

    for log_std in -100, 100:
        policy.head.dense.bias.assign([50, -50, log_std, log_std][: policy.head.dense.units])
        if head == "gaussian":
            policy.head.log_std.assign([log_std] * 2)
        assert all(np.isfinite(value).all() for value in compute_gradients())


def test_act_takes_lists_and_float64_alone_or_in_batches_without_retracing():
    policy, batch = build_policy(), sample_batch(VECTOR, 7)
    batch_actions = policy.act(batch).action
    np.testing.assert_allclose(policy.act(batch[3].tolist()).action, batch_actions[3], atol=1e-6)
    for size in 1, 2, 7:
        np.testing.assert_allclose(policy.act(batch[:size].astype(float)).action, batch_actions[:size], atol=1e-6)
    functions = policy._attributes.programs._compiled_functions.values()
    assert [compiled.function.experimental_get_tracing_count() for compiled in functions] == [1, 1]
    assert int(policy.preprocessor.normalizer.count) == 0
    with pytest.raises(tfal.UsageError, match=r"\(7, 5\).*\(8,\)"):
        policy.act(batch[:, :5])


def test_equal_rows_get_different_noise_and_a_seed_repeats():
    policy, batch = build_policy(initial_log_std=-3.0), np.zeros((16, 8))
    actions = policy.act(batch, sample=True, seed=5).action
    assert len(np.unique(actions[:, 0])) == 16
    np.testing.assert_array_equal(policy.act(batch, sample=True, seed=np.arange(5, 21)).action, actions)
    assert not np.array_equal(*(policy.act(batch, sample=True).action for _ in range(2)))


def test_architecture_keeps_its_stored_keys():
    architecture = Architecture(hidden_sizes=(3, 2), jit_compile=False)
    stored = json.loads(json.dumps(architecture.to_json()))
    assert " ".join(stored) == (
        "action_head hidden_sizes activation layer_norm normalize_observations layer_norm_segments observation_stack "
        "encoder memory_size log_std_bounds initial_log_std exploration_levels hidden_gain head_gain image_detection"
    )
    assert len(stored) == len(dataclasses.fields(Architecture)) - 1, "Every field but jit_compile needs a key."
    assert Architecture.from_json(stored) == architecture
    with pytest.raises(tfal.UsageError, match="unknown keys.*attention"):
        Architecture.from_json(stored | {"attention": 1})


def test_keras_serialization_raises_usage_error_and_writes_nothing(tmp_path):
    policy = build_policy()
    for save in policy.save, policy.export, lambda _: pickle.dumps(policy):
        with pytest.raises(tfal.UsageError, match="export_policy"):
            save(tmp_path / "policy.keras")
    assert not list(tmp_path.iterdir())


def test_mask_is_required_and_must_allow_an_action_per_branch():
    policy = build_policy(actions=MultiDiscrete([2, 3]), masked=True)
    assert policy.act(np.zeros(8), mask=([0, 1], [0, 0, 1])).action.tolist() == [1, 2]
    with pytest.raises(tfal.UsageError, match="branch 1"):
        policy.act(np.zeros(8), mask=[1, 1, 0, 0, 0])
    with pytest.raises(tfal.UsageError, match="needs an action mask"):
        policy.act(np.zeros(8))


def test_the_stack_holds_recent_observations_and_starts_empty():
    policy, state = build_policy(Box(0, 9, (1,)), observation_stack=3, normalize_observations=False), np.zeros(4, "f")
    for value, expected in (1, [1, 0, 0]), (2, [2, 1, 0]), (3, [3, 2, 1]), (4, [4, 3, 2]):
        features = policy.preprocessor.compute_features({"observation": np.float32([[value]]), "state": state[None]})
        assert features.vector.numpy()[0].tolist() == expected
        state = policy.act([value], state).state


def test_a_sequence_with_a_reset_equals_single_steps_of_a_keras_lstm():
    policy, batch = build_policy(memory_size=4, hidden_sizes=(), normalize_observations=False), sample_batch(VECTOR, 6)
    first = np.array([[True, False, False, True, False, False]])
    hidden, _ = policy.compute_hidden_state(Features(batch, batch, state=tf.ones((6, 8))), tf.constant(first))
    lstm = keras.layers.LSTM(4, return_sequences=True)
    lstm.build((None, None, 8))
    memory = policy.memory
    lstm.set_weights([memory.input_projection.kernel, memory.recurrent_kernel, memory.input_projection.bias])
    np.testing.assert_allclose(hidden[:, 8:], np.reshape(lstm(batch.reshape(2, 3, 8)), (6, 4)), atol=1e-5)
