import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_agents_lite import noise
from tf_agents_lite.ops import distributions

SEEDS = tf.range(40_000, dtype=tf.int64)


def test_noise_from_neighbouring_seeds_is_normal_and_uncorrelated():
    samples = np.hstack(
        [noise.normal(SEEDS, 2), noise.normal(SEEDS + 1, 1), noise.normal(noise.fork(SEEDS, "other"), 1)]
    )
    assert scipy.stats.kstest(samples[:, 0], "norm").pvalue > 0.01
    np.testing.assert_allclose(np.cov(samples.T), np.eye(4), atol=0.025)


def test_noise_has_the_same_bits_with_and_without_xla():
    np.testing.assert_array_equal(
        tf.function(noise.uniform, jit_compile=True, autograph=False)(-SEEDS, 3), noise.uniform(-SEEDS, 3)
    )


@settings(max_examples=15)
@given(st.floats(-1.5, 1.5), st.floats(-2, -0.5))
def test_squashed_log_prob_matches_a_transformed_distribution(mean, log_std):
    squashed = distributions.SquashedGaussian(tf.fill([5, 2], mean), tf.fill([5, 2], log_std))
    action, log_prob = squashed.sample_with_log_prob(SEEDS[:5])
    expected = tfp.bijectors.Tanh()(tfp.distributions.Normal(mean, tf.exp(log_std))).log_prob(action).numpy().sum(1)
    np.testing.assert_allclose(log_prob, expected, atol=2e-3)
    np.testing.assert_allclose(squashed.log_prob(action), expected, atol=2e-3)
    np.testing.assert_allclose(squashed.log_prob_per_dimension(action).numpy().sum(1), expected, atol=2e-3)


def test_hybrid_log_prob_and_entropy_match_scipy():
    logits = np.float32([[0.1, 2, -1, 0, 0.5]])
    gaussian = distributions.Gaussian(tf.constant([[1.0, -2.0]]), tf.constant([0.5, -1.0]))
    hybrid = distributions.Hybrid(gaussian, distributions.Categorical(logits, [2, 3]))
    normal = scipy.stats.norm([1, -2], np.exp([0.5, -1]))
    first, second = map(scipy.special.softmax, (logits[0, :2], logits[0, 2:]))
    action = tf.constant([[0.3, -1.5, 0, 2]])
    log_probs = [*normal.logpdf([0.3, -1.5]), np.log(first[0]), np.log(second[2])]
    np.testing.assert_allclose(hybrid.log_prob_per_dimension(action), [log_probs], rtol=1e-5)
    np.testing.assert_allclose(hybrid.log_prob(action), sum(log_probs), rtol=1e-5)
    discrete_entropy = scipy.stats.entropy(first) + scipy.stats.entropy(second)
    np.testing.assert_allclose(hybrid.entropy(), normal.entropy().sum() + discrete_entropy, rtol=1e-5)
    np.testing.assert_allclose(hybrid.entropy("mean"), normal.entropy().mean() + discrete_entropy, rtol=1e-5)


def test_masked_actions_with_large_logits_are_never_sampled():
    mask = np.append(np.ones(5), np.isin(np.arange(210), [3, 77, 209]))[None]
    logits = tf.Variable(np.where(mask, np.linspace(0, 1, 215), 1e9).astype(np.float32))
    with tf.GradientTape() as tape:
        categorical = distributions.Categorical(logits, [2, 3, 210], mask)
        objective = categorical.entropy() + categorical.log_prob(categorical.mode())
    assert np.isfinite(objective).all() and np.isfinite(tf.convert_to_tensor(tape.gradient(objective, logits))).all()
    samples = np.concatenate([categorical.sample(part) for part in tf.split(SEEDS[:10_000], 2)])
    values, counts = np.unique(samples[:, 2], return_counts=True)
    assert values.tolist() == [3, 77, 209] and samples[:, 0].max() == 1 and samples[:, 1].max() == 2
    np.testing.assert_allclose(
        counts / len(samples), scipy.special.softmax(logits.numpy()[0, [8, 82, 214]]), atol=0.015
    )
    assert set(categorical.sample_uniformly(SEEDS[:200]).numpy()[:, 2]) == {3, 77, 209}


def test_resample_probability_is_the_fraction_of_perturbed_dimensions():
    samples = distributions.Deterministic(tf.fill([1, 2], 0.3), 0.0, 0.05).sample(SEEDS).numpy()
    is_resampled = ~np.isclose(samples, np.tanh(0.3), atol=1e-6)
    assert is_resampled.mean() == pytest.approx(0.05, abs=0.003)
    assert np.arctanh(samples[is_resampled]).std() == pytest.approx(1, abs=0.03)
