import itertools
import json
import pathlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_agents_lite as tfal
from tf_agents_lite.ops import returns

GOLDEN = json.loads((pathlib.Path(__file__).parent.parent / "data/value_expansion.json").read_text())
seeds = st.integers(0, 2**32)


def sample_rollouts(seed, steps=4):
    random = np.random.default_rng(seed)
    return (
        random.normal(1, 1, (2, steps, 3, 2)),
        random.uniform(0, 0.4, (2, steps, 3)),
        random.normal(5, 2, (2, steps, 3, 4)),
    )


@pytest.mark.parametrize("method", returns.METHODS)
@pytest.mark.parametrize("case", GOLDEN)
def test_targets_and_td_k_loss_match_the_reference_implementation(case, method):
    inputs = case["rewards"], case["dones"], case["values"]
    targets = tfal.value_expansion(*inputs, case["discount"], method, case["td_lambda"])
    is_reachable = np.ones(targets.shape, bool)
    is_reachable[1, 1:] = False  # Row 1 ends at step 0.
    np.testing.assert_allclose(
        targets.numpy()[is_reachable], np.array(case["targets"][method])[is_reachable], rtol=1e-4
    )
    if method != "lambda":
        loss = returns.td_k_loss(tf.zeros_like(targets), targets, tf.constant(case["dones"]))
        assert float(loss) == pytest.approx(case["tdk_loss_for_zero_guesses"][method], rel=1e-4)


@settings(max_examples=16)
@given(seeds, st.booleans())
def test_steve_from_parts_equals_steve_from_every_combination(seed, pessimistic):
    rewards, dones, values = sample_rollouts(seed)
    candidates = np.zeros((4, 3, 2, 4))
    for end, t, r, q in itertools.product(*map(range, candidates.shape)):
        continuation = 0.9 ** np.arange(5) * np.append(1, np.cumprod(1 - dones[0, :, t]))
        candidates[end, t, r, q] = (
            continuation[: end + 1] @ rewards[0, : end + 1, t, r] + continuation[end + 1] * values[0, end, t, q]
        )
    means = (candidates.min(3) if pessimistic else candidates.mean(3)).mean((1, 2))
    expected = np.average(means, weights=1 / candidates.var((1, 2, 3)))
    batch_last = (tf.constant(np.moveaxis(array, 0, -1), tf.float32) for array in (rewards, dones, values))
    result = returns.compute_expansion(*batch_last, 0.9, "steve", 0.0, 1, pessimistic)
    assert float(result.targets[0, 0]) == pytest.approx(expected, rel=1e-4)


@settings(max_examples=8)
@given(seeds)
def test_lambda_interpolates_between_the_one_step_target_and_mve(seed):
    rewards, dones, values = inputs = sample_rollouts(seed)
    one_step = (rewards.mean(3) + 0.9 * (1 - dones) * values.mean(3)).mean(2)
    np.testing.assert_allclose(tfal.value_expansion(*inputs, 0.9, "lambda", 0.0), one_step, rtol=1e-4)
    np.testing.assert_allclose(
        tfal.value_expansion(*inputs, 0.9, "lambda", 1.0), tfal.value_expansion(*inputs, 0.9, "mve")
    )


@pytest.mark.parametrize("method", returns.METHODS)
def test_identical_members_give_the_true_value(method):
    targets = tfal.value_expansion(np.ones((1, 3, 2, 2)), np.zeros((1, 3, 2)), np.full((1, 3, 2, 2), 10), 0.9, method)
    np.testing.assert_allclose(targets, 10, rtol=1e-5)


@given(seeds, st.integers(1, 70), st.floats(0, 1))
def test_generalized_advantages_follow_their_recursion(seed, length, gae_lambda):
    random = np.random.default_rng(seed)
    rewards, values, next_values = random.normal(size=(3, length, 2))
    continues = random.random((length, 2)) < 0.8
    expected = np.zeros((length + 1, 2))
    for t in reversed(range(length)):
        expected[t] = rewards[t] + 0.9 * next_values[t] - values[t] + 0.9 * gae_lambda * continues[t] * expected[t + 1]
    result = returns.compute_generalized_advantages(rewards, values, next_values, continues, 0.9, gae_lambda)
    np.testing.assert_allclose(result, expected[:-1], atol=1e-9)
