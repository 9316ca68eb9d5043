import numpy as np
import pytest
from gymnasium.spaces import Box

import tf_agents_lite as tfal
from tests import toy_envs
from tests.toy_envs import make_small_agent
from tf_agents_lite.agents.ppo import VALUE_WARMUP_ROUNDS

OBSERVATION = [0.6, 0.8, -1.0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    agent = make_small_agent("SAC", hidden_sizes=[12], critic_hidden_sizes=[8])
    agent.train(60, tmp_path_factory.mktemp("source"))
    return agent


@pytest.mark.parametrize("part", ["", "export", "checkpoints/60.npz"])
def test_policy_is_copied_with_its_architecture_and_normaliser(run, part, caplog):
    agent = tfal.PPO("Pendulum-v1", init_from=run.run_dir / part, seed=5)
    assert agent.settings.hidden_sizes == (12,) and agent.steps == 0
    assert agent.policy.act(OBSERVATION).action == run.policy.act(OBSERVATION).action
    assert "the policy, its normaliser. Untrained: value_network" in caplog.text


def test_critics_are_copied_if_their_shapes_match(run):
    agent = tfal.SAC("Pendulum-v1", init_from=run.run_dir, critic_hidden_sizes=[8], seed=5)
    np.testing.assert_equal(agent.critics.get_weights(), run.critics.get_weights())


def test_untrained_critics_are_trained_before_the_actor(run):
    agent = tfal.SAC(
        "Pendulum-v1", init_from=run.run_dir, eval_every=0, critic_warmup_updates=10, **toy_envs.OFF_POLICY
    )
    before = agent.critics.trainable_weights[-1].numpy()
    agent.train(30)
    np.testing.assert_equal(agent.policy.get_weights(), run.policy.get_weights())
    assert agent.critics.trainable_weights[-1].numpy() != before
    agent.train(62)
    assert agent.policy.act(OBSERVATION).action != run.policy.act(OBSERVATION).action


def test_warmup_acts_with_the_copied_policy():
    source, env = make_small_agent("DDPG", toy_envs.Spaces, exploration_noise=0), toy_envs.Spaces()
    source.policy.head.dense.bias.assign([50, -50])
    make_small_agent("DDPG", env, exploration_noise=0, init_from=source.policy).train(20)
    np.testing.assert_allclose(env.actions, [[1, -1]] * 20, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("SAC", "Pendulum-v1", dict(hidden_sizes=[8]), r"hidden_sizes=\(8,\) conflicts"),
        ("SAC", "MountainCarContinuous-v0", {}, "other spaces"),
        ("TD3", "Pendulum-v1", {}, "squashed action head"),
    ],
)
def test_conflicts_are_rejected(run, name, env, settings, message):
    with pytest.raises(tfal.UsageError, match=message):
        getattr(tfal, name)(env, init_from=run.run_dir, **settings)


def test_dqn_from_a_discrete_clone_names_the_missing_q_values():
    clone = tfal.BC(dict(observations=np.zeros((4, 4)), actions=[0, 1, 0, 1]), env="CartPole-v1")
    with pytest.raises(tfal.UsageError, match="probabilities of discrete actions, and DQN needs Q-values"):
        tfal.DQN("CartPole-v1", init_from=clone.policy)


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_feature_that_was_constant_during_cloning_is_learned(name):
    class HiddenTarget(toy_envs.Spaces):
        """The best action is the sign of the second feature, which has a mean of 1,000."""

        def __init__(self):
            super().__init__(Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,)))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.target = self.np_random.choice([-1.0, 1.0])
            return np.float32([self.np_random.normal(), 1000 + 10 * self.target]), {}

        def step(self, action):
            return np.float32([0, 1000]), float(action[0] * self.target), True, False, {}

    observations = np.c_[np.random.default_rng(0).normal(size=50), np.zeros(50)]
    arrays = dict(observations=observations, actions=np.zeros((50, 1)))
    clone = tfal.BC(arrays, env=HiddenTarget, hidden_sizes=[16], action_head="squashed", eval_every=0)
    clone.train(20)
    settings = {
        "PPO": dict(rollout_steps=128, batch_size=32, target_kl=0),
        "SAC": dict(warmup_steps=50, critic_warmup_updates=50),
    }
    agent = getattr(tfal, name)(
        HiddenTarget, init_from=clone.policy, learning_rate=0.01, eval_every=0, **settings[name]
    )
    agent.train(1200)
    low, high = (agent.policy.act(np.float32([0, value])).action[0] for value in (990, 1010))
    assert low < -0.2 and high > 0.2


def test_pixels_in_another_range_are_rejected():
    source = make_small_agent("PPO", toy_envs.Spaces(Box(0, 1, (20, 20, 1))))
    with pytest.raises(tfal.UsageError, match="same range"):
        make_small_agent("PPO", toy_envs.Spaces(Box(0, 255, (20, 20, 1))), init_from=source.policy)


def build_sensitive_policy():
    """With so little noise, steps at PPO's usual rate change the actions' probabilities drastically."""
    policy = tfal.PPO("Pendulum-v1", initial_log_std=-4.9).policy
    policy.head.dense.kernel.assign(100 * policy.head.dense.kernel)
    return policy


def test_fine_tuning_adapts_the_learning_rate_to_the_kl_divergence():
    def measure_kl(policy, **settings):
        options = dict(rollout_steps=512, report_every=512, eval_every=0) | settings
        return [row["kl"] for row in tfal.PPO("Pendulum-v1", init_from=policy, **options).train(6 * 512)]

    assert max(measure_kl(build_sensitive_policy(), target_kl=0)) > 0.2
    assert max(measure_kl(build_sensitive_policy())[1:]) < 0.05
    insensitive = tfal.PPO("Pendulum-v1", init_from=tfal.PPO("Pendulum-v1").policy, rollout_steps=512, eval_every=0)
    insensitive.train(3 * 512)
    assert float(insensitive.optimizer.learning_rate) == pytest.approx(insensitive.settings.learning_rate)


def test_value_warmup_neither_moves_the_policy_nor_enlarges_its_first_step():
    source = make_small_agent("PPO").policy
    settings = dict(epochs=1, batch_size=32, target_kl=0, learning_rate=0.01, normalize_rewards=False)
    agent = make_small_agent("PPO", init_from=source, **settings)
    for rollout_count in 1, 2:
        before = [weight.numpy() for weight in agent.policy.trainable_weights]
        agent.train(32 * rollout_count)
        step_sizes = [
            np.abs(weight.numpy() - old).max()
            for weight, old in zip(agent.policy.trainable_weights, before, strict=True)
        ]
        assert max(step_sizes) == pytest.approx(0.01, rel=0.01)  # The size of Adam's first step is its learning rate.
    assert abs(agent.value_network.trainable_weights[-1].numpy()) > 0.03  # Further than two steps could take it.
    assert agent.updates == 2 * (VALUE_WARMUP_ROUNDS + 1)
