"""Each invalid call raises one UsageError with the cause and the remedy."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Text

import tf_agents_lite as tfal
from tests import toy_envs
from tests.toy_envs import Spaces, make_small_agent


class OldStyle(Spaces):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class NoMetrics(tfal.SAC):
    def critic_loss(self, batch):
        return super().critic_loss(batch)[0]


class CustomTargets(tfal.SAC):
    def critic_targets(self, batch):
        return batch.reward, {}


def make_normalized_env():
    return gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1"))


SHARED = Spaces()
INVALID_CALLS = [
    (lambda: tfal.SAC("Pendulum-v0"), "Did you mean 'Pendulum-v1'"),
    (lambda: tfal.PPO("cartpole"), "Did you mean 'CartPole-v1'"),
    (lambda: tfal.SAC(), "needs an environment"),
    (lambda: tfal.SAC("Pendulum-v1", policy="MlpPolicy"), "no setting 'policy'"),
    (lambda: tfal.SAC("no_such_module:make"), "no module 'no_such_module'. Install it"),
    (lambda: tfal.SAC(42), "env must be"),
    (lambda: tfal.SAC(lambda: None), "must return a gymnasium.Env"),
    (lambda: tfal.SAC(lambda: SHARED, num_envs=2), "same environment twice"),
    (lambda: tfal.SAC("CartPole-v1"), "needs continuous.*Use PPO or DQN"),
    (lambda: tfal.DQN("Pendulum-v1"), "needs discrete.*Use PPO or SAC"),
    (lambda: tfal.SAC(Spaces(action_space=Box(-np.inf, np.inf, (1,)))), "unbounded.*finite bounds"),
    (lambda: tfal.DDPG(Spaces(action_space=Box(0, np.inf, (1,)))), "unbounded.*finite bounds"),
    (lambda: tfal.PPO(Spaces(Text(5))), "Text.*Wrap the environment"),
    (lambda: tfal.SAC(make_normalized_env), "NormalizeObservation.*normalize_observations"),
    (lambda: tfal.SAC(gym.vector.SyncVectorEnv([make_normalized_env])), "NormalizeObservation"),
    (
        lambda: make_small_agent("SAC", OldStyle).train(5),
        r"step\(\) must return \(observation, reward, terminated, truncated",
    ),
    (lambda: tfal.SAC("Pendulum-v1", env_kwargs={"gravity": 1}), "'gravity'.*Its arguments are: render_mode, g"),
    (lambda: tfal.SAC(Spaces(), num_envs=4), "never copied. Pass an id"),
    (lambda: tfal.SAC(Spaces(), eval_every=100), "Pass eval_env"),
    (lambda: tfal.SAC(SHARED, eval_env=SHARED), "Pass a second one"),
    (lambda: make_small_agent("SAC", eval_env=Spaces, eval_every=9).train(5), "does not fit the environment"),
    (lambda: tfal.SAC("Pendulum-v1", batchsize=3), "Did you mean 'batch_size'"),
    (lambda: tfal.PPO("Pendulum-v1", n_steps=3), "Did you mean 'rollout_steps'"),
    (lambda: tfal.SAC("Pendulum-v1", n_steps=3), "Did you mean 'n_step'"),
    (lambda: tfal.SAC("Pendulum-v1", ent_coef=0.1), "Did you mean 'initial_temperature'"),
    (lambda: tfal.PPO("Pendulum-v1", buffer_size=3), r"'buffer_size'\. --help"),
    (lambda: tfal.PPO("Pendulum-v1", encoder=lambda shape: None), "applies only to images"),
    (lambda: tfal.SAC("Pendulum-v1", discount=99), "discount=99: should be less than or equal to 1"),
    (lambda: tfal.SAC("Pendulum-v1", preset="atari"), "Its presets are: sb3, xirl"),
    (lambda: tfal.SAC("Pendulum-v1", memory_size=8), "cannot train an LSTM.*Use PPO"),
    (lambda: tfal.SAC("Pendulum-v1", layer_norm_segments=[2, 2]), "add up to 4.*3 wide"),
    (lambda: tfal.STEVE("Pendulum-v1", n_step=3), "Set n_step=1"),
    (lambda: tfal.STEVE("Pendulum-v1", num_critics=1), "one critic has none.*Set num_critics"),
    (lambda: tfal.SAC("Pendulum-v1", config_file="missing.yaml"), "missing.yaml: No such file"),
    (lambda: tfal.SAC("Pendulum-v1", init_from="missing"), "does not exist"),
    (lambda: make_small_agent("SAC").train(), "total_steps must be an integer"),
    (lambda: make_small_agent("SAC").train(-5), "total_steps must be an integer"),
    (lambda: make_small_agent("SAC").train(5, "s3://bucket/run"), "local directory"),
    (lambda: CustomTargets("Pendulum-v1"), "computes its own targets.*critic_normalization=none"),
    (lambda: NoMetrics("Pendulum-v1", **toy_envs.OFF_POLICY).train(25), r"must return \(loss, metrics\)"),
    (lambda: make_small_agent("SAC").policy.act(gym.make("Pendulum-v1").reset()), r"expected shape \(3,\)"),
    (lambda: make_small_agent("SAC").policy.act([np.nan, 0, 0]), "NaN"),
    (lambda: tfal.evaluate(make_small_agent("SAC")), "agent.policy"),
    (lambda: tfal.evaluate(make_small_agent("SAC").policy, "CartPole-v1"), "does not fit the environment"),
    (lambda: tfal.export_policy(make_small_agent("SAC"), "unused"), "agent.policy"),
    (lambda: tfal.load_agent("missing"), "does not exist. Pass the run_dir"),
    (lambda: tfal.value_expansion(np.ones((2, 3)), np.ones((2, 3)), np.ones((2, 3))), r"rewards \[B, H\+1, T, R\]"),
]


@pytest.mark.parametrize(("call", "message"), INVALID_CALLS, ids=[message[:30] for _, message in INVALID_CALLS])
def test_error_names_its_cause(call, message):
    with pytest.raises(tfal.UsageError, match=message):
        call()


def test_error_in_the_environment_constructor_is_not_wrapped():
    with pytest.raises(TypeError, match="unsupported operand"):
        tfal.SAC(lambda: None + 1)
