"""Action masks that only `step` returns."""

import contextlib
import functools

import gymnasium as gym
import numpy as np
import pytest

import tf_agents_lite as tfal
from tests.envs.simulators import StepMask, run_steps
from tests.toy_envs import Recall, make_small_agent
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.envs.masks import StepMasks


def make_vector_env(mode):
    return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([StepMask], autoreset_mode=mode))


@pytest.mark.parametrize(
    ("env", "workers"),
    [
        (StepMask, 0),
        (StepMask(), 0),
        (StepMask, 1),
        *((functools.partial(make_vector_env, mode), 0) for mode in gym.vector.AutoresetMode),
    ],
)
def test_every_backend_reads_step_masks_and_allows_everything_after_a_reset(env, workers):
    with contextlib.closing(EnvFactory(env).open(1, workers)) as batched_env:
        steps = [inputs for inputs, _, result in run_steps(batched_env, 9) if result.valid[0]]
    masks = [inputs["action_mask"][0].tolist() for inputs in steps[:8]]
    assert masks == [[1, 1, 1], [0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [0, 1, 0]]


def test_training_evaluation_and_recording_obey_a_mask_that_starts_mid_episode(tmp_path):
    env = functools.partial(StepMask, first_mask_step=3)
    with make_small_agent("DQN", env, warmup_steps=100) as agent:
        assert agent.train(30)[-1]["episode_return"] == 0
    assert tfal.evaluate(agent.policy, env, episodes=2).returns == [0, 0]
    dataset = tfal.record_demonstrations(lambda _, mask: mask.argmax(), env, tmp_path / "masked-v0", episodes=1)
    assert tfal.load_demonstrations(dataset).episodes[0].actions.tolist() == [0, 0, 0, 0, 1, 2]


def test_instance_is_stepped_once_and_only_if_its_code_refers_to_a_mask():
    EnvFactory(plain_env := Recall()).open()
    factory = EnvFactory(masked_env := StepMask())
    assert factory.open().space_spec.masked and factory.open().space_spec.masked
    assert (plain_env.count, masked_env.step_count) == (0, 1)


@pytest.mark.parametrize("is_vector", [False, True])
def test_mask_that_the_probe_missed_is_refused(is_vector):
    env = gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([lambda: StepMask(4)])) if is_vector else StepMask(4)
    with pytest.raises(tfal.UsageError, match=r"action_mask.*Return one from reset\(\)"):
        run_steps(EnvFactory(env).open(), 4)


def test_policy_trained_without_masks_gets_one_warning(caplog):
    batched_env = EnvFactory(StepMask, step_masks=StepMasks.IGNORE).open()
    assert np.sum([result.reward for *_, result in run_steps(batched_env, 12)]) == -8
    assert not batched_env.space_spec.masked and caplog.text.count("trained without action masks") == 1
