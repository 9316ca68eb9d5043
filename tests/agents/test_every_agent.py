"""Properties that every algorithm has."""

import gc
import random
import weakref

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import tf_agents_lite as tfal
from tests import toy_envs
from tests.agents.utilities import build_batch, sample_arrays
from tests.toy_envs import SMALL_SETTINGS, make_small_agent
from tf_agents_lite.backend import function_cache
from tf_agents_lite.backend.compiled import CompiledFunction

MIXED = Dict(
    [
        ("z", Dict(speed=Box(990, 1010, (2,), np.float64), lights=MultiBinary(3))),
        ("pair", Tuple([Discrete(3, start=-1), MultiDiscrete([2, 4])])),
        ("hwc", Box(0, 255, (20, 24, 3), np.uint8)),
        ("chw", Box(0, 1, (3, 20, 24))),
        ("grey", Box(0, 255, (20, 24), np.uint8)),
        ("stacked", Box(0, 255, (2, 20, 24, 3), np.uint8)),
    ]
)
VECTOR_AND_IMAGE = Dict(z=MIXED["z"], pair=MIXED["pair"], chw=MIXED["chw"])
HYBRID = Dict(
    push=Box(300, 500, (2, 3)), gear=Discrete(3, start=-1), switches=MultiBinary(2), count=Box(0, 9, (1,), int)
)


def list_compiled_functions(agent):
    scheduler = agent.update_scheduler
    update = agent.compiled_update if isinstance(agent, tfal.PPO) else scheduler.update
    acting = [value for value in vars(scheduler.actor).values() if isinstance(value, CompiledFunction)]
    return [*update.group_functions, *update.loop_functions.values(), *acting]


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("PPO", lambda: toy_envs.Spaces(MIXED, HYBRID), dict(memory_size=4, observation_stack=2)),
        ("SAC", lambda: toy_envs.Spaces(VECTOR_AND_IMAGE), dict(observation_stack=2)),
        ("DQN", lambda: toy_envs.Spaces(VECTOR_AND_IMAGE, MultiDiscrete([2, 3])), {}),
        ("PPO", lambda: gym.make("Blackjack-v1"), {}),
        ("TD3", lambda: toy_envs.Spaces(Dict(a=Box(0, 1, (2,)), b=Box(0, 1, (3,)))), dict(layer_norm_segments="keys")),
        ("STEVE", lambda: toy_envs.Spaces(Dict(a=Box(990, 1010, (1, 2)), b=Box(0, 1, ()))), {}),
    ],
)
def test_live_restored_and_exported_policies_agree_on_any_space(name, env, settings, tmp_path):
    agent = make_small_agent(name, env, **settings)
    initial_weights = [weight.numpy() for weight in agent.policy.trainable_weights]
    agent.train(40, tmp_path)
    assert not any(map(np.array_equal, initial_weights, agent.policy.trainable_weights, strict=True))
    np.testing.assert_equal(tfal.load_agent(tmp_path, env).policy.get_weights(), agent.policy.get_weights())
    observation, _ = env().reset(seed=1)
    expected, actual = (
        policy.act(observation, sample=True, seed=3) for policy in (agent.policy, tfal.load_policy(tmp_path / "export"))
    )
    assert env().action_space.contains(expected.action)
    for actual_part, expected_part in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert actual_part is expected_part is None or np.allclose(actual_part, expected_part, atol=1e-4)


@pytest.mark.parametrize(("name", "source"), [("PPO", "info"), ("PPO", "observation"), ("DQN", "method")])
def test_action_masks_are_detected_and_applied(name, source):
    agent = make_small_agent(name, lambda: toy_envs.Masked(source), num_envs=2, eval_every=50)
    assert agent.space_spec.masked and agent.train(100)[-1]["eval_length"] == 4  # The environment checks each action.


@pytest.mark.parametrize(("terminates", "target"), [(False, 10), (True, 1)])
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_truncation_bootstraps_from_the_final_state_and_termination_does_not(name, terminates, target):
    class KnownValues(getattr(tfal, name)):
        def sample_target_action(self, features, seeds):
            return features.raw, 0.0

        def compute_target_q_values(self, features, action, seed):
            return (features.raw[:, 0] % 100 * 110 - 100)[None]  # 10 in a final state, -100 after a reset.

    settings = dict(SMALL_SETTINGS[name], hidden_sizes=[8], eval_every=0, discount=0.9, n_step=3)
    agent = KnownValues(lambda: toy_envs.Counting(1, terminates), **settings)
    agent.train(10)
    targets, _ = agent.critic_targets(build_batch(agent, sample_arrays(agent, 8)))
    np.testing.assert_allclose(targets, target, rtol=1e-6)


@pytest.mark.parametrize("name", ["SAC", "MVE"])
def test_looped_updates_equal_single_updates(name):
    single, looped = make_small_agent(name), make_small_agent(name)
    for agent in single, looped:
        agent.train(20)
    arrays = sample_arrays(single, 8 * 4)
    for start in range(0, 8 * 4, 8):
        single.update_scheduler.update.run({key: array[start : start + 8] for key, array in arrays.items()})
    looped.update_scheduler.update.run(arrays, 4)
    for actual, expected in zip(looped.policy.get_weights(), single.policy.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert looped.run_state.averages.pop_means() == pytest.approx(single.run_state.averages.pop_means(), rel=1e-3)


def test_updates_per_step_counts_the_steps_of_all_environments():
    assert make_small_agent("DQN", num_envs=4, updates_per_step=0.5).train(100)[-1]["updates"] == 40
    assert make_small_agent("DQN", num_envs=4, updates_per_step=2, updates_per_call=16).train(100)[-1]["updates"] == 160


@pytest.mark.parametrize(("name", "optimizer"), [("PPO", "optimizer"), ("SAC", "actor_optimizer")])
def test_assigned_learning_rate_takes_effect_without_retracing(name, optimizer):
    agent = make_small_agent(name)
    agent.train(64)
    getattr(agent, optimizer).learning_rate.assign(0.0)
    weights = [weight.numpy() for weight in agent.policy.trainable_weights]
    agent.train(128)
    np.testing.assert_equal([weight.numpy() for weight in agent.policy.trainable_weights], weights)
    assert max(each.function.experimental_get_tracing_count() for each in list_compiled_functions(agent)) == 1


@pytest.mark.parametrize("name", ["SAC", "PPO"])
def test_later_agent_shares_compiled_functions_and_is_garbage_collected(name, tmp_path):
    make_small_agent(name).train(40)
    function_count = function_cache.count_functions()
    agent = make_small_agent(name, seed=1, learning_rate=0.01)
    agent.train(40, tmp_path)
    assert function_cache.count_functions() == function_count
    tfal.evaluate(agent.policy, episodes=1, max_steps=2)
    parts = [agent, agent.update_scheduler.actor, agent.policy, agent.policy.weights[-1].value]
    references = list(map(weakref.ref, parts + list_compiled_functions(agent)))
    del agent, parts
    gc.collect(), gc.collect()
    assert not any(reference() for reference in references)


def test_agent_with_another_constant_does_not_share_compiled_functions():
    losses = [make_small_agent("DQN", adam_epsilon=each).train(40)[-1]["critic_loss"] for each in (1e-8, 0.123, 1e-8)]
    assert losses[0] == losses[2] != losses[1]


def test_seed_determines_the_weights_and_leaves_the_global_generator_unchanged():
    state = random.getstate()
    first, second, other = (make_small_agent("SAC", seed=seed).policy.body.get_weights()[0] for seed in (1, 1, 2))
    assert np.array_equal(first, second) and not np.array_equal(first, other)
    assert random.getstate() == state


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_jit_compile_false_trains_to_the_same_weights_without_xla(name):
    agents = [make_small_agent(name, "CartPole-v1", jit_compile=value) for value in (True, False)]
    for agent in agents:
        agent.train(40)
    for actual, expected in zip(agents[1].policy.get_weights(), agents[0].policy.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    for compiled in list_compiled_functions(agents[1]):
        with pytest.raises(ValueError, match="jit_compile=True"):
            compiled.function.experimental_get_compiler_ir()


def test_agent_built_from_a_spec_has_an_equivalent_policy():
    agent = make_small_agent("TD3")
    policy = tfal.TD3(agent.spec).policy
    policy.set_weights(agent.policy.get_weights())
    assert policy.architecture == agent.policy.architecture


@pytest.mark.parametrize(("name", "setting"), [("DQN", "warmup_steps=20"), ("PPO", "rollout_steps=32")])
def test_run_without_an_update_logs_the_setting_that_prevented_it(name, setting, caplog):
    make_small_agent(name).train(10)
    assert "untrained" in caplog.text and setting in caplog.text


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("SAC", dict(model_l2=0.5), "model_l2=0.5 has no effect with horizon=0"),
        ("PPO", dict(sequence_length=5), "sequence_length=5 has no effect with memory_size=0"),
        ("PPO", dict(encoder="resnet"), "encoder='resnet' applies only to images"),
    ],
)
def test_setting_without_effect_is_reported(name, settings, message, caplog):
    make_small_agent(name)
    assert not caplog.text
    make_small_agent(name, **settings)
    assert message in caplog.text


def test_training_names_its_device_unless_progress_is_off(capsys):
    agent = make_small_agent("DQN")
    agent.train(1, progress=False)
    assert not capsys.readouterr().err
    agent.train(2)
    assert capsys.readouterr().err.startswith("Training on ")
