"""The public and private TensorFlow paths compute the same results."""

import concurrent.futures
import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tf_agents_lite as tfal
from tests.toy_envs import make_small_agent
from tf_agents_lite.backend import api, function_cache, precision


@pytest.mark.parametrize(
    ("variable", "version", "expected"),
    [
        ("", "2.22.3", "private"),
        ("auto", "2.23.0", "public"),
        ("", "2.220.0-dev1", "public"),
        ("public", "2.22.1", "public"),
        ("private", "3.0.0", "private"),
    ],
)
def test_untested_release_selects_public_api_unless_overridden(variable, version, expected, monkeypatch):
    monkeypatch.setenv("TFAL_TENSORFLOW_API", variable)
    assert api.select_api_name(version) == expected


def test_unknown_api_name_raises_usage_error(monkeypatch):
    monkeypatch.setenv("TFAL_TENSORFLOW_API", "fast")
    with pytest.raises(tfal.UsageError, match="TFAL_TENSORFLOW_API.*'fast'"):
        api.get_api()


# SAC covers the asynchronous queue and the custom gradients. PPO covers TFLite, which rounds differently from XLA.
@pytest.mark.parametrize("name", ["SAC", "PPO"])
def test_public_and_private_api_train_to_the_same_weights(name, monkeypatch):
    def train_agent(api_name):
        monkeypatch.setenv("TFAL_TENSORFLOW_API", api_name)
        with make_small_agent(name, eval_episodes=0) as agent:
            initial_weights = agent.policy.body.get_weights()
            agent.train(64)
        assert np.abs(agent.policy.body.get_weights()[0] - initial_weights[0]).max() > 1e-3
        return [*agent.policy.get_weights(), agent.policy.act([1, 0, 0.5]).action]

    function_count = function_cache.count_functions()
    public_results = train_agent("public")
    assert function_cache.count_functions() == function_count, "Only the private path fills this cache."
    for actual, expected in zip(public_results, train_agent("private"), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-5)


def test_traced_update_releases_its_graph_and_keeps_other_threads_gradients(monkeypatch):
    monkeypatch.setenv("TFAL_TENSORFLOW_API", "private")

    def trace_custom_gradient():
        with tf.Graph().as_default():
            value = tf.constant(1.0)
            return value, tf.custom_gradient(lambda value: (value, lambda upstream: 3 * upstream))(value)

    with tf.Graph().as_default() as graph, precision.use_precision("float32", uses_xla=True):
        precision.matmul(tf.ones((2, 3)), tf.ones((3, 4)))
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            value, result = pool.submit(trace_custom_gradient).result()
    with value.graph.as_default(), tf.compat.v1.Session() as session:
        assert session.run(tf.gradients(result, value)) == [3]
    graph_reference = weakref.ref(graph)
    del graph
    gc.collect()
    assert graph_reference() is None


@pytest.mark.parametrize("jit_compile", [False, True])
def test_jit_compile_controls_fusion_in_convolutional_updates(jit_compile):
    def trace_update(values):
        with precision.use_precision("float32", uses_xla=False, jit_compile=jit_compile):
            return precision.fuse_with_xla(tf.square)(values)

    graph = tf.function(trace_update, autograph=False).get_concrete_function(tf.TensorSpec([2])).graph
    assert ("_XlaMustCompile" in str(graph.as_graph_def())) == jit_compile
