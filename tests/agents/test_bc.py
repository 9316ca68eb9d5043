import numpy as np
import pytest
import scipy.special
from gymnasium.spaces import Box, Discrete

import tf_agents_lite as tfal
from tests.toy_envs import Masked, Recall, Spaces, Thermostat

SMALL = dict(hidden_sizes=[16], batch_size=32)


def generate_arrays(steps=200, episode=20, noise=0.0):
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(steps, 3))
    actions = np.clip(0.3 * observations[:, :2] + noise * rng.normal(size=(steps, 2)), -1, 1)
    return dict(observations=observations, actions=actions, truncations=np.arange(1, steps + 1) % episode == 0)


def generate_demonstrations(**options):
    return tfal.load_demonstrations(generate_arrays(**options), action_space=Box(-1, 1, (2,)))


def get_validation_data(agent):
    rows = np.concatenate(agent.validation_rows)
    return agent.demonstrations.inputs["observation"][rows], agent.demonstrations.vectors[rows]


def test_cartpole_clone_matches_its_expert_and_ppo_preserves_the_return(tmp_path):
    dataset = tfal.record_demonstrations(lambda state: int(state[3] > 0), "CartPole-v1", tmp_path, 20)
    (clone := tfal.BC(dataset, **SMALL, learning_rate=0.01)).train(1000)
    expert = np.mean([episode.rewards.sum() for episode in clone.demonstrations.episodes[:5]])
    score = tfal.evaluate(clone.policy, episodes=5).mean_return
    assert score > 0.9 * expert
    ppo = tfal.PPO("CartPole-v1", init_from=clone.policy, rollout_steps=256, eval_every=512)
    observations, _ = get_validation_data(clone)
    np.testing.assert_array_equal(ppo.policy.act(observations).action, clone.policy.act(observations).action)
    assert min(row["eval_return"] for row in ppo.train(1536)) > 0.8 * score


@pytest.mark.parametrize("memory", [dict(memory_size=16), dict(observation_stack=5)])
def test_clone_with_memory_solves_recall(memory, tmp_path):
    cues = []

    def expert(observation):
        cues.append(observation[0] or cues[-1])
        return int(observation[1] and cues[-1] > 0)

    agent = tfal.BC(
        tfal.record_demonstrations(expert, Recall, tmp_path, 20), env=Recall, eval_episodes=30, **SMALL, **memory
    )
    assert agent.train(600)[-1]["eval_return"] == 1


def test_validation_uses_complete_episodes_or_the_end_of_the_only_one():
    agent = tfal.BC(generate_demonstrations(), **SMALL, validation_fraction=0.2)
    assert [(run.start % 20, len(run)) for run in agent.validation_rows] == [(0, 20), (0, 20)]
    assert sorted(np.concatenate(agent.training_rows + agent.validation_rows)) == list(range(200))
    agent = tfal.BC(generate_demonstrations(episode=200), **SMALL)
    assert (agent.training_rows, agent.validation_rows) == ([range(180)], [range(180, 200)])
    np.testing.assert_allclose(
        agent.policy.preprocessor.normalizer.mean, generate_arrays()["observations"][:180].mean(0), atol=1e-6
    )


def test_best_validated_policy_is_exported_with_the_std_of_its_errors(tmp_path):
    settings = dict(learning_rate=0.01, validate_every=10, report_every=10, noise_floor=0.1)
    agent = tfal.BC(generate_demonstrations(steps=60, noise=0.3), **settings)
    history = agent.train(300, tmp_path)
    best = history[-1]["best_validation_loss"]
    assert best <= min(row["validation_loss"] for row in history) < 0.8 * history[-1]["validation_loss"]
    observations, actions = get_validation_data(agent)
    squares = (tfal.load_policy(tmp_path).act(observations).action - actions) ** 2
    assert squares.mean() == pytest.approx(best, rel=1e-4)
    np.testing.assert_allclose(np.exp(agent.policy.head.log_std), np.sqrt(squares.mean(0)), rtol=1e-3)


def test_dropout_applies_in_training_only():
    agent = tfal.BC(generate_demonstrations(), **SMALL, dropout=0.5, learning_rate=0.01)
    row = agent.train(500)[-1]
    observations, actions = get_validation_data(agent)
    error = np.mean((agent.policy.act(observations).action - actions) ** 2)
    assert error == pytest.approx(row["best_validation_loss"], rel=1e-3)
    assert row["loss"] > 2 * error


def test_discrete_loss_is_a_smoothed_cross_entropy_over_allowed_actions():
    masks, actions = np.tile([1, 0, 1, 1], (20, 1)), np.tile([0, 2, 3, 3], 5)
    arrays = dict(observations=np.linspace(-1, 1, 20)[:, None], actions=actions, action_masks=masks)
    agent = tfal.BC(arrays, hidden_sizes=[], normalize_observations=False, label_smoothing=0.3, learning_rate=1.0)
    row = agent.train(1)[-1]
    kernel, bias = agent.policy.head.dense.get_weights()
    log_probs = scipy.special.log_softmax((arrays["observations"][18:] @ kernel + bias)[:, [0, 2, 3]], 1)
    assert row["validation_loss"] == pytest.approx(-(log_probs @ [0.1, 0.1, 0.8]).mean(), rel=1e-5)


def test_environment_with_masks_gives_a_masked_clone():
    arrays = dict(observations=np.zeros((4, 2)), actions=[0, 1, 0, 1])
    assert tfal.evaluate(tfal.BC(arrays, env=Masked, **SMALL).policy, Masked, 3).lengths == [4] * 3


@pytest.mark.parametrize("head", ["gaussian", "squashed"])
def test_likelihood_is_finite_for_actions_on_the_bounds(head):
    arrays = generate_arrays() | dict(actions=np.sign(generate_arrays()["actions"]))
    agent = tfal.BC(arrays, **SMALL, continuous_loss="likelihood", action_head=head, learning_rate=0.01)
    history = agent.train(1000)
    assert np.isfinite(history[-1]["loss"]) and history[-1]["loss"] < history[0]["loss"]
    observations, actions = get_validation_data(agent)
    assert np.mean(np.sign(agent.policy.act(observations).action) == actions) > 0.8


def test_sac_starts_from_a_squashed_clone_in_real_units():
    readings = np.random.default_rng(0).uniform(1950, 2050, 300)
    arrays = dict(observations=np.c_[readings, np.full(300, 1800)], actions=400 + 1.5 * (readings - 2000))
    clone = tfal.BC(arrays, env=Thermostat, action_head="squashed", learning_rate=0.01, **SMALL)
    assert clone.train(500)[-1]["eval_return"] > -0.3
    policy = tfal.SAC(Thermostat, init_from=clone.policy, replay_capacity=100).policy
    draws = policy.act([[2000, 1800]] * 2000, sample=True, seed=0).action
    assert (draws.mean(), draws.std()) == pytest.approx((400, 20), abs=2)  # noise_floor is a fifth of the half-range.


def test_resume_with_another_report_period_is_bit_identical(tmp_path):
    np.savez(path := tmp_path / "log.npz", **generate_arrays(noise=0.3))
    loaded = tfal.load_demonstrations(path, action_space=Box(-2, 2, (2,)))
    settings = dict(SMALL, memory_size=4, sequence_length=8, dropout=0.2, validate_every=20, learning_rate=0.03)
    (undisturbed := tfal.BC(loaded, **settings, schedule_steps=130)).train(130)
    tfal.BC(loaded, **settings, schedule_steps=130, report_every=7).train(53, tmp_path / "run")
    (resumed := tfal.load_agent(tmp_path / "run")).train(130)
    np.testing.assert_equal(resumed.registry.get_arrays(), undisturbed.registry.get_arrays())
    np.testing.assert_equal(resumed.policy.get_weights(), undisturbed.policy.get_weights())
    np.savez(path, **generate_arrays(noise=0.2))
    restored = tfal.load_agent(tmp_path / "run")
    with pytest.raises(tfal.UsageError, match=r"log\.npz: these are not the demonstrations"):
        restored.train(140)


def test_invalid_arguments_are_rejected():
    with pytest.raises(tfal.UsageError, match="BC needs demonstrations"):
        tfal.BC()
    with pytest.raises(tfal.UsageError, match=r"shape \(2,\) in the data"):
        tfal.BC(generate_arrays(), env=Spaces(action_space=Discrete(3)))
    with pytest.raises(tfal.UsageError, match="give BC the environment too"):
        tfal.PPO(Spaces, init_from=tfal.BC(generate_arrays(), **SMALL).policy)
