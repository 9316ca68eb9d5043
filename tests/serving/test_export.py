import concurrent.futures
import functools
import json
import logging
import os
import pathlib
import shutil
import subprocess
import sys
import threading

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow_serving.apis import prediction_log_pb2

import tf_agents_lite as tfal
from tests.serving import small_policies
from tests.serving.cpp_session import CppSession, SessionError
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.policies.keras_policy import Architecture, Policy

# An environment with an older TensorFlow and without this project, like a server's.
OLD_PYTHON = os.environ.get("OLD_TENSORFLOW_PYTHON")
PYTHONS = [
    pytest.param(sys.executable, id="pinned"),
    pytest.param(OLD_PYTHON, id="old", marks=pytest.mark.skipif(not OLD_PYTHON, reason="set OLD_TENSORFLOW_PYTHON")),
]
SIGNATURES = {"serving_default": False, "sample": True}
load_session = functools.cache(CppSession)


def compute_eager_outputs(policy, inputs):
    outputs = policy.compute_outputs(tf.nest.map_structure(tf.constant, inputs))
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def select_rows(arrays, index):
    return {name: array[index] for name, array in arrays.items()}


def build_lambda_policy(function):
    def build_encoder(shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Lambda(function, shape)])

    space_spec = SpaceSpec(small_policies.build_image_space(4, 4, 3), small_policies.CONTINUOUS)
    return Policy(space_spec, Architecture(encoder="custom", hidden_sizes=()), build_encoder)


def assert_invalid_rows_are_marked(policy, run_signature, sample):
    """Invalidates row 1 of one input at a time."""
    inputs = small_policies.sample_inputs(policy, 3, sample)
    expected = select_rows(run_signature(inputs), [0, 2])
    floats = [name for name, array in inputs.items() if array.dtype.kind == "f"]
    cases = [(name, -1, value) for name in floats for value in (np.nan, np.inf, -np.inf)]
    for leaf in policy.space_spec.observations:
        if not leaf.is_box:
            cases += [(leaf.name, 0, leaf.start[0] - 1), (leaf.name, -1, leaf.start[-1] + leaf.choices[-1])]
    if policy.space_spec.masked:
        cases += [("action_mask", slice(-policy.space_spec.branches[-1], None), 0), ("action_mask", 0, -1)]
    for name, columns, value in cases:
        array = inputs[name].copy()
        array.reshape(3, -1)[1, columns] = value
        outputs = run_signature(inputs | {name: array})
        small_policies.assert_outputs_close(select_rows(outputs, [0, 2]), expected)
        for row in select_rows(outputs, 1).values():
            assert np.all(np.isnan(row) if row.dtype.kind == "f" else row == -(2**63)), (name, value)


@pytest.mark.parametrize("name", small_policies.EXPORTED)
@pytest.mark.parametrize(("signature", "sample"), SIGNATURES.items())
def test_cpp_session_matches_live_policy_and_rejects_invalid_inputs(get_export, name, signature, sample):
    policy, version = get_export(name)
    run_signature, state = functools.partial(load_session(version).run_signature, signature), {}
    for step in range(2 if policy.state_size else 1):
        inputs = small_policies.sample_inputs(policy, 5, sample, step) | state
        outputs = run_signature(inputs)
        small_policies.assert_outputs_close(outputs, compute_eager_outputs(policy, inputs))
        state = {"state": outputs["state"]} if policy.state_size else {}
    small_policies.assert_outputs_close(run_signature(select_rows(inputs, [3])), select_rows(outputs, [3]))
    assert all(policy.space_spec.build_action(outputs, row) in policy.action_space for row in range(5))
    assert_invalid_rows_are_marked(policy, run_signature, sample)
    for input_name, array in inputs.items():
        wrong_width, wrong_batch_size = [array[..., :1]] * (array.ndim > 1), [array[:1]] * (len(inputs) > 1)
        for wrong_array in array[..., None], *wrong_width, *wrong_batch_size:
            with pytest.raises(SessionError):
                run_signature(inputs | {input_name: wrong_array})


@pytest.mark.parametrize("name", small_policies.EXPORTED)
def test_signatures_support_batching_rest_warmup_and_describe(get_export, name):
    version = get_export(name)[1]
    session, warmup_signatures = load_session(version), []
    for signature in session.signatures.values():
        for tensor_info in *signature.inputs.values(), *signature.outputs.values():
            assert tensor_info.tensor_shape.dim[0].size == -1
            assert tf.as_dtype(tensor_info.dtype) in (tf.float32, tf.uint8, tf.int32, tf.int64, tf.string)
    for record in tf.data.TFRecordDataset(str(version / "assets.extra" / "tf_serving_warmup_requests")):
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {input_name: tf.make_ndarray(tensor) for input_name, tensor in request.inputs.items()}
        session.run_signature(request.model_spec.signature_name, inputs)
        warmup_signatures.append(request.model_spec.signature_name)
    assert warmup_signatures == list(SIGNATURES)
    descriptions = session.run_signature("describe", {"text": np.array(["", ""], object)})["description"]
    assert list(map(json.loads, descriptions)) == [json.loads((version / "assets.extra/policy.json").read_text())] * 2


@pytest.mark.parametrize("python_path", PYTHONS)
def test_exports_run_with_only_tensorflow_and_without_xla(get_export, python_path, tmp_path):
    policies, versions = zip(*map(get_export, small_policies.EXPORTED), strict=True)
    command = python_path, "-I", pathlib.Path(__file__).with_name("run_standalone.py"), tmp_path, *versions
    # Without oneDNN, as on older processors, Grappler fuses other operations.
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"})
    assert process.returncode == 0, process.stderr[-2000:]
    results = json.loads(process.stdout)
    assert "XLA" in results["xla_error"]
    for policy, outputs_by_loader in zip(policies, results["outputs"], strict=True):
        expected = compute_eager_outputs(policy, policy.build_example_inputs())
        for outputs in outputs_by_loader:
            small_policies.assert_outputs_close(
                {name: np.array(x, expected[name].dtype) for name, x in outputs.items()}, expected
            )
    np.testing.assert_allclose(np.load(tmp_path / "action.npy"), results["outputs"][0][0]["action"], rtol=1e-5)


def test_saturated_actions_equal_bounds(tmp_path):
    action_space = gym.spaces.Box(np.float32([300, -1, 7]), np.float32([500, 3, 7]))
    architecture = Architecture("deterministic", hidden_sizes=(), normalize_observations=False)
    policy = Policy(SpaceSpec(gym.spaces.Box(-99, 99, (1,)), action_space), architecture)
    policy.set_weights([np.ones((1, 3)), np.zeros(3)])
    inputs = {"observation": np.float32([[-50], [0], [50], [np.arctanh(0.5)]])}
    outputs = CppSession(tfal.export_policy(policy, tmp_path)).run_signature("serving_default", inputs)
    np.testing.assert_allclose(outputs["action"], [[300, -1, 7], [400, 1, 7], [500, 3, 7], [450, 2, 7]], rtol=1e-6)


def test_graph_samples_only_allowed_actions(get_export):
    policy, version = get_export("masked")
    inputs = small_policies.sample_inputs(policy, 200, sample=True)
    inputs["action_mask"][:] = [1, 1, 0, 0, 1]
    actions = load_session(version).run_signature("sample", inputs)["action"]
    assert set(actions[:, 0]) == {-1, 0} and set(actions[:, 1]) == {2}


@pytest.mark.parametrize("name", small_policies.TFLITE)
def test_tflite_matches_saved_model_and_marks_invalid_rows(get_export, name):
    policy, version = get_export(name)
    assert b"Flex" not in (version / "model.tflite").read_bytes()
    runner, state = Interpreter(str(version / "model.tflite")).get_signature_runner("serving_default"), {}
    for step, batch_size in enumerate([1, 8, 8, 8]):
        inputs = small_policies.sample_inputs(policy, batch_size, seed=step) | state
        outputs = runner(**inputs)
        small_policies.assert_outputs_close(outputs, load_session(version).run_signature("serving_default", inputs))
        state = {"state": outputs["state"]} if policy.state_size and step else {}
    assert_invalid_rows_are_marked(policy, lambda inputs: runner(**inputs), sample=False)


def test_unsupported_tflite_operator_is_named_and_no_version_is_visible(tmp_path):
    entries_during_export = set()

    def compute_digamma(images):
        entries_during_export.update(os.listdir(tmp_path))
        return tf.math.digamma(images)

    with pytest.raises(tfal.UsageError, match=r"no built-in operator.*\(Digamma\)"):
        tfal.export_policy(build_lambda_policy(compute_digamma), tmp_path, format="tflite")
    assert [entry.isdigit() for entry in entries_during_export] == [False]
    assert not os.listdir(tmp_path)


def test_write_error_is_usage_error(get_export, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tfal.UsageError, match=r"Cannot write.*Not a directory"):
        tfal.export_policy(get_export("sac")[0], tmp_path / "file" / "model")


def test_export_rejects_side_effects_and_non_finite_weights(tmp_path):
    policy = build_lambda_policy(lambda images: images + tf.random.normal([]))
    with pytest.raises(tfal.UsageError, match="RandomStandardNormal"):
        tfal.export_policy(policy, tmp_path)
    policy.set_weights([weight * np.nan for weight in policy.get_weights()])
    with pytest.raises(tfal.UsageError, match="NaN"):
        tfal.export_policy(policy, tmp_path)
    assert not os.listdir(tmp_path)


def test_versions_increment_and_incompatible_version_needs_force(get_export, tmp_path):
    policy = get_export("branches-vector-stacked")[0]
    (tmp_path / "9").mkdir()
    with pytest.raises(tfal.UsageError, match=r"not a tf_agents_lite export.*force"):
        tfal.export_policy(policy, tmp_path)
    assert tfal.export_policy(policy, tmp_path, force=True) == tmp_path / "10"
    damaged_version = shutil.copytree(tmp_path / "10", tmp_path / "11")
    (damaged_version / "assets.extra" / "policy.json").write_text("{")
    with pytest.raises(tfal.UsageError, match="10: a state of 8 floats against 12"):
        tfal.export_policy(small_policies.build_policy("branches-vector-lstm"), tmp_path)
    with pytest.raises(tfal.UsageError, match="action space"):
        tfal.export_policy(get_export("continuous-vector-plain")[0], tmp_path)
    with pytest.raises(tfal.UsageError, match="parent directory of the versions"):
        tfal.export_policy(policy, tmp_path / "10")
    assert tfal.export_policy(policy, tmp_path) == tmp_path / "12"
    assert sorted(os.listdir(tmp_path)) == ["10", "11", "12", "9"]


def test_concurrent_exports_change_no_process_state(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tensorflow")
    barrier, recorded_states = threading.Barrier(2), set()

    def get_process_state():
        return tf.config.functions_run_eagerly(), tf.get_logger().level, sys.stdout, os.fstat(2).st_ino

    def record_state(images):
        if threading.current_thread() is not threading.main_thread():
            barrier.wait(60)  # Both threads are now tracing.
            recorded_states.add(get_process_state())
        return images

    policies = [build_lambda_policy(record_state) for _ in range(2)]
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        versions = set(executor.map(tfal.export_policy, policies, [tmp_path] * 2))
    assert versions == {tmp_path / "1", tmp_path / "2"}
    assert recorded_states == {get_process_state()}
    assert "Assets written" not in caplog.text
