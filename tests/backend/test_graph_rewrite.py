import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tf_agents_lite.backend.graph_rewrite import rewrite_for_serving


def test_rewritten_model_has_no_xla_request_and_the_same_outputs(tmp_path):
    layers = [keras.layers.Conv2D(4, 2), keras.layers.Conv2D(4, 2, groups=2), keras.layers.Conv2D(2, 2, groups=2)]
    model = keras.Sequential([keras.Input((6, 6, 3)), *layers])
    images = np.random.default_rng(0).random((2, 6, 6, 3), np.float32)
    expected = model(images)
    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    function = tf.function(lambda images: {"features": model(images)}, autograph=False)
    signature = function.get_concrete_function(tf.TensorSpec([None, 6, 6, 3]))
    tf.saved_model.save(module, tmp_path, signature)
    assert b"_XlaMustCompile" in (tmp_path / "saved_model.pb").read_bytes()

    rewrite_for_serving(tmp_path)

    content = (tmp_path / "saved_model.pb").read_bytes()
    functions = saved_model_pb2.SavedModel.FromString(content).meta_graphs[0].graph_def.library.function
    assert b"_XlaMustCompile" not in content
    assert [node.op for function in functions for node in function.node_def].count("EnsureShape") == 2
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(
        loaded.signatures["serving_default"](tf.constant(images))["features"], expected, atol=1e-5
    )
    assert tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
