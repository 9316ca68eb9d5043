"""Robust statistics. tests/networks/test_layers.py covers the exact ones."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tf_agents_lite.networks.normalizer import CLIP, Normalizer

seeds = st.integers(0, 2**32)


def fit_normalizer(values, chunk_count=4):
    normalizer = Normalizer(values.shape[1])
    for chunk in np.array_split(np.float32(values), chunk_count):
        normalizer.update(chunk, robust=True)
    return normalizer


@given(seeds, st.integers(-15, 15), st.floats(-1000, 1000))
def test_result_is_the_z_score_at_any_scale_and_offset(seed, exponent, offset):
    values = np.random.default_rng(seed).normal(size=(400, 2))
    changed = np.float32((values + offset) * 10.0**exponent)
    np.testing.assert_allclose(fit_normalizer(changed)(changed), (values - values.mean(0)) / values.std(0), atol=1e-3)


@given(seeds, st.integers(0, 3999), st.sampled_from([-1e30, 1e6]))
def test_one_outlier_hardly_changes_the_result(seed, index, outlier):
    values = np.random.default_rng(seed).uniform(-1, 1, (4000, 1)).astype(np.float32)
    corrupted = np.where(np.arange(4000)[:, None] == index, outlier, values)
    np.testing.assert_allclose(fit_normalizer(corrupted)(values), fit_normalizer(values)(values), atol=0.15)


def test_constant_feature_and_its_rounding_error_are_not_amplified():
    jitter = np.tile(np.float32([1800, np.nextafter(np.float32(1800), np.float32(1801))]), 50)
    normalizer = fit_normalizer(np.c_[np.full(100, 0.1), np.zeros(100), jitter])
    assert not normalizer(np.float32([[0.2, 7, 1800]])).numpy()[0, :2].any()
    assert np.abs(normalizer(np.c_[jitter, jitter, jitter])).max() < 0.2


def test_rare_binary_feature_is_visible_and_bounded():
    normalizer = fit_normalizer((np.arange(20_000) % 3000 == 700)[:, None], chunk_count=80)
    absent, present = normalizer(np.float32([[0], [1]])).numpy()[:, 0]
    assert abs(absent) < 0.05 and 1 < present <= CLIP
