"""Writes a policy as a SavedModel that an unmodified TF Serving runs."""

import hashlib
import json
import pathlib
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tf_agents_lite.backend.compiled import Tensors, build_batch_specs
from tf_agents_lite.backend.graph_rewrite import rewrite_for_serving
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.secrets import redact_description
from tf_agents_lite.core.spaces import MASK, SpaceSpec
from tf_agents_lite.policies.base import DESCRIBE_SIGNATURE, GREEDY_SIGNATURE, SAMPLE_SIGNATURE
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.serving import model_directory, operations, transports

_SIGNATURES = GREEDY_SIGNATURE, SAMPLE_SIGNATURE

# In a notebook, TensorFlow logs "Assets written to" with a staging path that is about to be renamed.
tf.get_logger().addFilter(
    lambda record: record.levelname != "INFO" or model_directory.STAGING_PREFIX not in record.getMessage()
)


def write_model(policy: Policy, staging_directory: pathlib.Path) -> None:
    """Writes the graph, the variables and `assets.extra`."""
    description = _build_description(policy)
    _save_signatures(policy, json.dumps(description), staging_directory)
    if side_effects := operations.find_side_effects(staging_directory):
        raise UsageError(
            f"The policy uses {', '.join(side_effects)}, which a server cannot run or would share among its clients. "
            "Build it from TensorFlow operations without side effects, and sample noise from the `seeds` argument."
        )
    rewrite_for_serving(staging_directory)
    (staging_directory / model_directory.DESCRIPTION).parent.mkdir(exist_ok=True)
    (staging_directory / model_directory.DESCRIPTION).write_text(json.dumps(description, indent=1))
    example_request = transports.format_request_json(policy.build_example_inputs())
    (staging_directory / model_directory.EXAMPLE_REQUEST).write_text(example_request)
    with tf.io.TFRecordWriter(str(staging_directory / model_directory.WARMUP)) as writer:
        for signature in _SIGNATURES:
            record = prediction_log_pb2.PredictionLog()
            record.predict_log.request.model_spec.signature_name = signature
            for name, array in policy.build_example_inputs(signature == SAMPLE_SIGNATURE).items():
                record.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(array))
            writer.write(record.SerializeToString())


def _build_description(policy: Policy) -> dict[str, Any]:
    snapshot = policy.get_snapshot()
    return {
        "format_version": model_directory.FORMAT_VERSION,
        "steps": 0,
        **redact_description(policy.description),
        **policy.space_spec.to_json(),
        "state_size": policy.state_size,
        "convolutional": policy.has_images,
        "architecture": snapshot["architecture"],
        "custom_class": snapshot["custom_class"],
        # Lets a client distinguish versions by their descriptions alone.
        "weights_sha256": hashlib.sha256(b"".join(weight.tobytes() for weight in snapshot["weights"])).hexdigest(),
    }


def _save_signatures(policy: Policy, description_json: str, directory: pathlib.Path) -> None:
    def compute_outputs(**inputs: tf.Tensor) -> Tensors:
        return policy.compute_outputs(inputs)

    def describe(text: tf.Tensor) -> Tensors:
        """A server does not serve files, so clients call this. `text` only provides the batch size."""
        return {"description": tf.fill(tf.shape(text)[:1], description_json)}

    module = tf.Module()
    module.weights = [weight.value for weight in policy.weights]  # TensorFlow does not track Keras variables.
    module.unvalidated = {}  # For `LoadedPolicy`, whose `act()` validates in Python.
    signatures = {DESCRIBE_SIGNATURE: _trace_function(describe, {"text": tf.TensorSpec([None], tf.string, "text")})}
    for signature in _SIGNATURES:
        specs = build_batch_specs(policy.get_input_layout(signature == SAMPLE_SIGNATURE), None)
        module.unvalidated[signature] = function = _trace_function(compute_outputs, specs)
        signatures[signature] = _trace_function(_add_validation(function, policy.space_spec), specs)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(directory), signatures, options)


def _trace_function(function: Any, specs: dict[str, tf.TensorSpec]) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(**specs)


def _add_validation(function: Any, space_spec: SpaceSpec) -> Any:
    """A wrong shape fails the request. An invalid value affects only its row, as a server batches clients together."""

    def serve(**inputs: tf.Tensor) -> Tensors:
        inputs, is_valid_row = _validate_rows(_check_shapes(inputs), space_spec)
        outputs = {}
        for name, tensor in function(**inputs).items():
            sentinel = tf.constant(np.nan if tensor.dtype.is_floating else tensor.dtype.min, tensor.dtype)
            outputs[name] = tf.where(tf.reshape(is_valid_row, [-1] + [1] * (tensor.shape.rank - 1)), tensor, sentinel)
        return outputs

    return serve


def _check_shapes(inputs: Tensors) -> Tensors:
    """The server checks no shapes, and a wrong width or batch size could broadcast into a plausible action."""
    checked = {name: tf.ensure_shape(tensor, tensor.shape) for name, tensor in inputs.items()}
    first_name, *other_names = sorted(checked)
    # This split fails unless the batch sizes are equal. Grappler would remove an equivalent reshape.
    sizes = tf.stack([tf.shape(checked[first_name])[0], 0])
    return checked | {name: tf.split(checked[name], sizes, num=2)[0] for name in other_names}


def _validate_rows(inputs: Tensors, space_spec: SpaceSpec) -> tuple[Tensors, tf.Tensor]:
    """Returns `inputs` with zeros for non-finite values, and for each row whether `act()` would accept it."""
    conditions, finite_inputs = [], dict(inputs)
    for name, tensor in inputs.items():
        if tensor.dtype.is_floating:
            is_finite = tf.abs(tensor) <= tensor.dtype.max  # TFLite has no IsFinite.
            finite_inputs[name] = tf.where(is_finite, tensor, 0.0)
            conditions.append(is_finite)
    for leaf in space_spec.observations:
        if not leaf.is_box:
            values = tf.reshape(inputs[leaf.name], [-1, leaf.size])
            conditions.append((values >= leaf.start) & (values < leaf.start + leaf.choices))
    if space_spec.masked:
        mask = tf.cast(inputs[MASK], tf.float32)
        branch_membership = np.repeat(np.eye(len(space_spec.branches), dtype=np.float32), space_spec.branches, 0)
        conditions += [(mask >= 0) & (mask <= 1), tf.matmul(mask, branch_membership) > 0]
    is_valid_row = tf.fill(tf.shape(inputs[space_spec.observations[0].name])[:1], True)
    for condition in conditions:
        is_valid_row &= tf.reduce_all(tf.reshape(condition, [-1, condition.shape[1:].num_elements()]), 1)
    return finite_inputs, is_valid_row
