import json
import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf_agents_lite as tfal
from tests.serving import small_policies
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.serving import model_directory

NEAR_1000 = [1000.5, 999.5, 1000.0, 1000.2, 999.1]


@pytest.fixture(scope="module")
def loaded_policy(get_export):
    return tfal.load_policy(get_export("continuous-vector-plain")[1].parent)


@pytest.mark.parametrize("policy_name", ["branches-nested-lstm", "nature_cnn", "custom", "masked-dqn"])
def test_loaded_policy_matches_live_policy_for_one_row_and_batch(get_export, policy_name):
    policy, version = get_export(policy_name)
    loaded_policy = tfal.load_policy(version)
    inputs = small_policies.sample_inputs(policy, 3, sample=True)
    expected = {
        name: x.numpy() for name, x in policy.compute_outputs(tf.nest.map_structure(tf.constant, inputs)).items()
    }
    small_policies.assert_outputs_close(loaded_policy.run_signature(inputs), expected)
    single_outputs = loaded_policy.run_signature({name: array[1:2] for name, array in inputs.items()})
    small_policies.assert_outputs_close(single_outputs, {name: array[1:2] for name, array in expected.items()})


def test_live_restored_and_loaded_policies_match_numpy_and_keep_weights(get_export, loaded_policy):
    policy = get_export("continuous-vector-plain")[0]
    initial_weights = policy.get_weights()
    observations = small_policies.sample_inputs(policy, 50)["observation"].astype(np.float64)  # The normaliser's data.
    kernel, bias, head, head_bias = (x.numpy() for layer in (policy.body, policy.head.dense) for x in layer.weights)
    normalized = (np.float32(NEAR_1000) - observations.mean(0)) / observations.std(0)
    mean = np.maximum(normalized @ kernel + bias, 0) @ head + head_bias
    expected = np.clip(mean, -1, 1) * [100, 2] + [400, 1]
    for acting_policy in policy, Policy.from_snapshot(policy.get_snapshot(), "a snapshot"), loaded_policy:
        np.testing.assert_allclose(acting_policy.act(NEAR_1000).action, expected, rtol=1e-4)
    assert all(map(np.array_equal, initial_weights, policy.get_weights(), strict=True))


def test_act_accepts_lists_float64_and_batches(loaded_policy):
    step = loaded_policy.act(NEAR_1000)
    assert step.action in loaded_policy.action_space and step.state is None and step.log_prob is None
    np.testing.assert_array_equal(loaded_policy.act(np.float64(NEAR_1000)).action, step.action, strict=True)
    for batch_size in 1, 2, 7:
        np.testing.assert_allclose(
            loaded_policy.act([NEAR_1000] * batch_size).action, [step.action] * batch_size, rtol=1e-5
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observation": [1, 2, 3]}, r"shape \(3,\).*shape \(5,\)"),
        ({"observation": [np.nan] * 5}, "NaN"),
        ({"observation": np.zeros((0, 5))}, "empty"),
        ({"observation": "hello"}, "should be numbers"),
        ({"state": [0.0]}, "no state"),
        ({"mask": [1, 1]}, "without action masks"),
        ({"sample": True, "seed": [1, 2]}, "one per row"),
        ({"sample": True, "seed": 0.5}, "one integer"),
    ],
)
def test_act_names_invalid_argument(loaded_policy, arguments, message):
    with pytest.raises(tfal.UsageError, match=message):
        loaded_policy.act(**{"observation": NEAR_1000} | arguments)


def test_sampling_differs_between_rows_and_repeats_with_seed(loaded_policy):
    first, repeated, other = (loaded_policy.act([NEAR_1000] * 16, sample=True, seed=seed) for seed in (0, 0, 100))
    assert len(set(first.log_prob) | set(other.log_prob)) == 32
    np.testing.assert_array_equal(first.action, repeated.action)
    assert loaded_policy.act(NEAR_1000, sample=True).log_prob != loaded_policy.act(NEAR_1000, sample=True).log_prob


def test_resetting_one_state_row_does_not_affect_other_rows(get_export):
    policy, version = get_export("hybrid-vector-lstm")
    observations = [small_policies.sample_inputs(policy, 3, seed=step)["observation"] for step in range(10)]

    def compute_actions(acting_policy, reset_at=None, start=0):
        state, actions = None, []
        for index in range(start, 10):
            if index == reset_at:
                state[1] = 0
            action, state, _ = acting_policy.act(observations[index], state)
            actions.append(action["move"])
        return np.array(actions)

    loaded_policy = tfal.load_policy(version)
    reset, uninterrupted = compute_actions(loaded_policy, reset_at=7), compute_actions(loaded_policy)
    np.testing.assert_allclose(reset, compute_actions(policy, reset_at=7), rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(reset[:, [0, 2]], uninterrupted[:, [0, 2]])
    np.testing.assert_array_equal(reset[7:, 1], compute_actions(loaded_policy, start=7)[:, 1])
    assert not np.allclose(reset[7:, 1], uninterrupted[7:, 1])
    for state, message in ([0.0], r"\(1,\).*\(8,\)"), ([np.nan] * 8, "NaN"), ("none", "previous step"):
        with pytest.raises(tfal.UsageError, match=message):
            loaded_policy.act(NEAR_1000, state)


def test_act_rejects_mask_with_empty_branch(get_export):
    with pytest.raises(tfal.UsageError, match="allows nothing in branch 1"):
        get_export("masked")[0].act(NEAR_1000, mask=[1, 0, 0, 0, 0])


def test_load_policy_selects_checkpoint_of_run(cartpole_run):
    assert tfal.load_policy(cartpole_run, 64).description["steps"] == 64
    assert repr(tfal.load_policy(cartpole_run)).splitlines()[:3] == [
        "LoadedPolicy",
        "  agent         dqn",
        "  trained on    CartPole-v1, 128 steps",
    ]
    with pytest.raises(tfal.UsageError, match="64, 128, best"):
        tfal.load_policy(cartpole_run, 100)
    with pytest.raises(tfal.UsageError, match="needs a run directory"):
        tfal.load_policy(cartpole_run / "export", "best")


@pytest.mark.parametrize(
    "file_name",
    [
        "saved_model.pb",
        "variables/variables.data-00000-of-00001",
        "variables/variables.index",
        "assets.extra/policy.json",
    ],
)
@pytest.mark.parametrize("kept_fraction", [None, 0, 0.3], ids=["deleted", "empty", "truncated"])
def test_damaged_export_is_reported_and_run_falls_back_to_checkpoint(cartpole_run, tmp_path, file_name, kept_fraction):
    run_directory = shutil.copytree(cartpole_run, tmp_path / "run[0]")
    assert model_directory.read_latest_steps(run_directory / "export") == 128
    content = (path := run_directory / "export" / "1" / file_name).read_bytes()
    path.unlink()
    if kept_fraction is not None:
        path.write_bytes(content[: int(len(content) * kept_fraction)])
    assert model_directory.read_latest_steps(run_directory / "export") is None
    with pytest.raises(tfal.UsageError, match="damaged"):
        tfal.load_policy(run_directory / "export")
    policy = tfal.load_policy(run_directory)
    assert isinstance(policy, Policy) and policy.description["steps"] == 128


def test_export_of_discarded_steps_is_not_loaded(cartpole_run, tmp_path):
    run_directory = shutil.copytree(cartpole_run, tmp_path / "run")
    (run_directory / "checkpoints" / "128.npz").unlink()
    assert tfal.load_policy(run_directory).description["steps"] == 64


def test_exports_omit_env_kwargs_values_and_run_provides_them(tmp_path):
    """The run was written by release 0.1, whose exports contain the values."""
    run_directory = shutil.copytree(pathlib.Path(__file__).parents[1] / "data" / "format_1" / "bc", tmp_path / "run")
    env_kwargs = tfal.load_policy(run_directory / "export").description["env_kwargs"]
    assert env_kwargs
    policy = tfal.load_policy(run_directory, max(int(path.stem) for path in run_directory.glob("checkpoints/[0-9]*")))
    policy.description["env_kwargs"] = {"level": "correct-horse"}
    shutil.rmtree(run_directory / "export" / "1" / "assets.extra")  # A damaged version does not block the export.
    version = tfal.export_policy(policy, run_directory / "export", format="tflite")
    assert not [path for path in version.rglob("*") if path.is_file() and b"correct-horse" in path.read_bytes()]
    description = tfal.load_policy(version).description
    assert description["env_kwargs_keys"] == ["level"] and "env_kwargs" not in description
    run_policy = tfal.load_policy(run_directory)
    assert run_policy.path == version and run_policy.description["env_kwargs"] == env_kwargs


def test_load_policy_rejects_other_directories_and_newer_formats(get_export, tmp_path):
    with pytest.raises(tfal.UsageError, match="does not exist"):
        tfal.load_policy(tmp_path / "missing")
    with pytest.raises(tfal.UsageError, match="contains no policy"):
        tfal.load_policy(tmp_path)
    path = shutil.copytree(get_export("sac")[1], tmp_path / "1") / "assets.extra" / "policy.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(tfal.UsageError, match="Upgrade"):
        tfal.load_policy(tmp_path)


def test_load_policy_rejects_model_that_writes_files(get_export, tmp_path):
    def write_file():
        tf.io.write_file(str(tmp_path / "note"), "")

    module = tf.Module()
    module.write = tf.function(write_file, input_signature=[], autograph=False)
    tf.saved_model.save(module, str(tmp_path / "1"))
    shutil.copytree(get_export("sac")[1] / "assets.extra", tmp_path / "1" / "assets.extra")
    with pytest.raises(tfal.UsageError, match="WriteFile"):
        tfal.load_policy(tmp_path)
