import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_agents_lite.backend import precision
from tf_agents_lite.networks.critics import Ensemble
from tf_agents_lite.networks.layers import MLP, BatchRenorm
from tf_agents_lite.networks.normalizer import Normalizer


def get_statistics(normalizer):
    return int(normalizer.count), float(normalizer.mean.numpy()[0]), float(normalizer.variance.numpy()[0])


def test_normalizer_merges_batches_and_clips():
    normalizer = Normalizer(1)
    normalizer.update(np.float32([[0]] * 3 + [[1]] * 3))
    assert get_statistics(normalizer) == (6, 0.5, 0.25)
    normalizer.update(np.ones((10, 1)))
    assert get_statistics(normalizer) == pytest.approx((16, 0.8125, 0.15234), abs=1e-5)
    assert normalizer(np.float32([[-100], [100]])).numpy().tolist() == [[-5], [5]]


@pytest.mark.parametrize("xla", [False, True])
def test_normalizer_matches_float64_on_a_large_mean_and_a_constant_column(xla):
    batch = np.float32(np.random.default_rng(0).normal([1800, 7], [0.01, 0], (1000, 2)))
    normalizer, reference = Normalizer(2), batch.astype(float)
    for part in np.split(batch, 10):
        normalizer.update(part)
    expected = (reference - reference.mean(0)) / np.sqrt(reference.var(0) + 1e-8)
    np.testing.assert_allclose(tf.function(normalizer, jit_compile=xla, autograph=False)(batch), expected, atol=1e-5)


def test_normalizer_count_exceeds_32_bits():
    normalizer = Normalizer(1)
    normalizer.count.assign(2**31 - 1)
    normalizer.update(np.full((2, 1), 2.0**30))
    assert get_statistics(normalizer)[:2] == (2**31 + 1, pytest.approx(1))


def test_batch_renorm_equals_batch_norm_during_warmup_then_uses_running_statistics():
    batch = np.float32(np.random.default_rng(0).normal(1, 2, (32, 3)))
    renorm, batch_norm = BatchRenorm(3, warmup=1), keras.layers.BatchNormalization()
    results = []
    for layer in renorm, batch_norm:
        with tf.GradientTape() as tape:
            tape.watch(inputs := tf.constant(batch))
            outputs = layer(inputs, training=True)
            loss = tf.reduce_sum(tf.sin(outputs[:16]))
        results.append([outputs, tape.gradient(loss, inputs), layer(inputs, training=False)])
    np.testing.assert_allclose(*results, atol=1e-5)
    np.testing.assert_allclose(renorm(batch, training=True), results[0][2], atol=1e-4)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(("setting", "min_error", "max_error"), [("float32", 0, 1e-5), ("bfloat16", 1e-4, 2e-2)])
def test_matmul_and_gradient_errors_match_the_precision(setting, min_error, max_error, xla):
    random = np.random.default_rng(0)
    for inner, outer in (32, 48), (128, 16), *[(128, 1)] * (setting == "float32"):
        inputs, kernel, weights = (
            np.float32(random.normal(size=shape)) for shape in [(8, inner), (inner, outer), (8, outer)]
        )

        @tf.function(jit_compile=xla, autograph=False)
        def multiply(inputs, kernel, weights):
            with precision.use_precision(setting, xla), tf.GradientTape() as tape:
                tape.watch([inputs, kernel])
                product = precision.matmul(inputs, kernel)
            return product, *tape.gradient(product, [inputs, kernel], weights)

        for result, reference in zip(
            multiply(inputs, kernel, weights), (inputs @ kernel, weights @ kernel.T, inputs.T @ weights), strict=True
        ):
            assert result.dtype == tf.float32
            assert min_error <= np.linalg.norm(result - reference) / np.linalg.norm(reference) < max_error


def test_ensemble_samples_distinct_members_and_covers_all():
    ensemble = Ensemble([MLP(1, (), 1) for _ in range(4)])
    for index, member in enumerate(ensemble.members):
        member.last.bias.assign([index])
    pairs = [
        {int(member(tf.zeros((1, 1)))[0, 0]) for member in ensemble.sample_members(2, tf.constant(seed, tf.int64))}
        for seed in range(20)
    ]
    assert {len(pair) for pair in pairs} == {2} and set.union(*pairs) == {0, 1, 2, 3}
