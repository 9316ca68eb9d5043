import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tf_agents_lite as tfal
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.replay import sequences
from tf_agents_lite.replay.buffer import ReplayBuffer
from tf_agents_lite.replay.sampler import Sampler


def generate_steps(seed, frame_stack, step_count=60):
    """Returns random steps of two environments. The action of environment `i` at time `t` is `2 * t + i`."""
    rng = np.random.default_rng(seed)
    steps, first, frames = [], np.ones(2, bool), np.zeros((2, frame_stack), "f")
    for time in range(step_count):
        observation = np.where(first[:, None], rng.random((2, frame_stack), "f"), frames)
        frames = np.hstack([observation[:, 1:], rng.random((2, 1), "f")])
        action, reward, done = np.float32([[2 * time], [2 * time + 1]]), rng.random(2), rng.random(2) < 0.3
        terminated, valid = done & (rng.random(2) < 0.5), np.ones(2, bool)
        inputs, next_inputs = {"observation": observation}, {"observation": frames}
        steps.append(Step(inputs, first, action, reward, terminated, done, valid, next_inputs))
        first = done
    return steps


def make_buffer(steps, capacity=1000, frame_stack=1, n_step=1):
    buffer = ReplayBuffer(
        {"observation": ((frame_stack,), np.float32)}, 1, capacity, 2, frame_stack, Sampler(n_step, 0.9)
    )
    for step in steps:
        buffer.add_step(step)
    return buffer


def compute_transitions(steps, action, n_step):
    """Returns (observation, reward, discount, next_observation) for each horizon up to `n_step`."""
    time, index = divmod(int(action), 2)
    transitions, reward, discount = [], 0.0, 1.0
    for step in steps[time : time + n_step]:
        reward, discount = reward + discount * step.reward[index], discount * 0.9 * (not step.terminated[index])
        observation, next_observation = steps[time].inputs["observation"], step.next_inputs["observation"]
        transitions.append(np.hstack([observation[index], reward, discount, next_observation[index]]))
        if step.done[index]:
            break
    return transitions


def iterate_transitions(batch):
    columns = [batch[name] for name in ("observation", "reward", "discount", "next_observation")]
    return zip(batch["action"][:, 0], np.column_stack(columns), strict=True)


@given(st.integers(0, 1000), st.integers(20, 400), st.integers(1, 4), st.integers(1, 4))
def test_samples_are_n_step_transitions_at_any_capacity(seed, capacity, frame_stack, n_step):
    steps = generate_steps(seed, frame_stack)
    batch = make_buffer(steps, capacity, frame_stack, n_step).sample_batch(32, np.random.default_rng(0))
    for action, transition in iterate_transitions(batch):
        np.testing.assert_allclose(transition, compute_transitions(steps, action, n_step)[-1], rtol=1e-5)


@given(st.integers(0, 1000), st.integers(0, 50), st.integers(1, 80), st.integers(1, 4))
def test_no_transition_reads_skipped_rows(seed, start, row_count, frame_stack):
    steps = generate_steps(seed, frame_stack, 40)
    saved, restored = make_buffer(steps[:25], frame_stack=frame_stack), make_buffer([], frame_stack=frame_stack)
    stop = min(start + row_count, saved.count)
    restored.append_rows(saved.get_rows(0, start))
    restored.skip_rows(stop - start)
    restored.append_rows(saved.get_rows(stop, saved.count))
    restored.set_state(saved.get_state())
    for step in steps[25:]:
        restored.add_step(step)
    ids = restored.list_step_ids(0, restored.count)
    assert len(ids) >= 80 - (stop - start) - 2 * frame_stack
    assert sorted(np.concatenate(list(restored.iterate_episodes()))) == ids.tolist()
    for action, transition in iterate_transitions(restored.get_transitions(ids, 3, 0.9)):
        assert any(np.allclose(transition, expected) for expected in compute_transitions(steps, action, 3))


def test_sampling_terminates_when_nearly_every_row_is_skipped():
    buffer = make_buffer([], capacity=10**6)
    assert not buffer.has_steps
    buffer.skip_rows(10**6)
    assert not buffer.has_steps
    buffer.add_step(generate_steps(0, 1)[0])
    assert buffer.has_steps
    assert set(buffer.sample_batch(64, np.random.default_rng(0))["action"][:, 0]) == {0, 1}


def test_sampling_is_uniform():
    batch = make_buffer(generate_steps(0, 1)).sample_batch(120_000, np.random.default_rng(0))
    counts = np.bincount(batch["action"][:, 0].astype(int))
    assert len(counts) == 120 and counts.min() > 880 and counts.max() < 1120


def test_capacity_above_memory_limit_is_rejected():
    with pytest.raises(tfal.UsageError, match=r"needs 37,000\.0 GB"):
        make_buffer([], capacity=10**12)


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 7), st.integers(1, 9))
def test_minibatches_hold_each_row_once_in_contiguous_sequences(num_envs, time, length, sequences_per_batch):
    row_indices = np.arange(num_envs * time).reshape(num_envs, time)
    minibatches = sequences.make_minibatches(sequences.split_sequences(row_indices, length), sequences_per_batch)
    assert minibatches.shape[1] == sequences_per_batch * length
    assert sorted(minibatches[minibatches >= 0]) == list(range(num_envs * time))
    for sequence in minibatches.reshape(-1, length):
        unpadded = sequence[sequence >= 0]
        assert np.all(np.diff(unpadded) == 1) and len(set(unpadded // time)) <= 1
