import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_agents_lite.replay.reward_transform import MAX_REWARD_RATIO, RewardTransform

DISCOUNT = 0.9
seeds = st.integers(0, 2**32)


def fit_transform(rewards, terminated=None, chunk_count=1):
    terminated = np.zeros(len(rewards), bool) if terminated is None else terminated
    transform = RewardTransform(DISCOUNT)
    for chunk in np.array_split(np.arange(len(rewards)), chunk_count):
        transform.update(rewards[chunk], terminated[chunk])
    return transform


def normalize(transform, rewards, terminated=False):
    return transform(np.asarray(rewards, float), np.full(len(rewards), terminated))


def solve_q_values(rewards, terminated, next_states):
    q_values = np.zeros(rewards.shape)
    for _ in range(400):
        q_values = rewards + DISCOUNT * ~terminated * q_values.max(1)[next_states]
    return q_values


@given(seeds, st.sampled_from([0, 0.02, 0.3, 1]), st.sampled_from([-1000, -1, 0, 1, 1000]))
def test_optimal_values_change_only_by_the_units(seed, termination_probability, offset):
    rng = np.random.default_rng(seed)
    rewards, next_states = rng.normal(offset, 1, (12, 3)), rng.integers(12, size=(12, 3))
    terminated = rng.random((12, 3)) < termination_probability
    transform = fit_transform(np.tile(rewards.ravel(), 3), np.tile(terminated.ravel(), 3))
    normalized = solve_q_values(transform(rewards, terminated), terminated, next_states)
    expected = solve_q_values(rewards, terminated, next_states)
    np.testing.assert_allclose(normalized, (expected - transform.units.offset) / transform.units.scale, atol=1e-4)


@given(seeds, st.integers(-9, 9), st.floats(-1000, 1000))
def test_result_is_independent_of_scale_and_offset_without_terminations(seed, exponent, offset):
    rewards = np.random.default_rng(seed).normal(size=500)
    changed = (rewards + offset) * 10.0**exponent
    np.testing.assert_allclose(
        normalize(fit_transform(changed), changed), (rewards - rewards.mean()) / rewards.std(), atol=1e-4
    )


@given(seeds, st.integers(0, 999), st.sampled_from([-1e12, 1e4]))
def test_outlier_is_clipped_and_hardly_changes_other_rewards(seed, index, outlier):
    rewards = np.random.default_rng(seed).uniform(-1, 0, 1000)
    corrupted = np.where(np.arange(1000) == index, outlier, rewards)
    expected, transform = (
        normalize(fit_transform(rewards, chunk_count=4), rewards),
        fit_transform(corrupted, chunk_count=4),
    )
    np.testing.assert_allclose(normalize(transform, rewards), expected, atol=0.2)
    assert abs(normalize(transform, [outlier])) < MAX_REWARD_RATIO


def test_large_reward_is_not_clipped_once_it_recurs_or_if_it_ends_the_first_episode():
    costs = np.random.default_rng(0).uniform(-0.1, 0, 1000)
    recurring = fit_transform(np.append(costs, [100] * 3))
    terminal = fit_transform(np.append(costs, 100), np.arange(1001) == 1000)
    for transform, terminated in (recurring, False), (terminal, True):
        bonus, nothing = normalize(transform, [100, 0], terminated)
        assert (bonus - nothing) * transform.units.scale == pytest.approx(100) and bonus <= MAX_REWARD_RATIO + 1e-4


@pytest.mark.parametrize("bonus", [1e-6, 1e6])
def test_units_wait_for_the_first_reward_that_is_not_zero(bonus):
    transform = fit_transform(np.zeros(100_000))
    assert transform.units is None and not normalize(transform, [0, bonus]).any()
    assert transform.update(np.array([0, bonus]), np.zeros(2, bool))
    np.testing.assert_allclose(normalize(transform, [0, bonus]), [0, MAX_REWARD_RATIO], atol=1e-3)


def test_constant_cost_is_not_centred():
    assert normalize(fit_transform(np.full(100, -3.0)), [-3.0]) == -1


def test_units_stay_fixed_while_rewards_grow_moderately():
    transform, rng = fit_transform(np.random.default_rng(0).normal(size=1000)), np.random.default_rng(1)
    assert not transform.update(rng.normal(10, 1, 10_000), np.zeros(10_000, bool))
    assert transform.update(rng.normal(100, 1, 10_000), np.zeros(10_000, bool))


def test_state_round_trips_through_json():
    rewards = np.random.default_rng(0).normal(size=50)
    transform, restored = fit_transform(rewards), RewardTransform(DISCOUNT)
    restored.set_state(json.loads(json.dumps(transform.get_state())))
    np.testing.assert_array_equal(normalize(restored, 9 * rewards), normalize(transform, 9 * rewards))
