import json
import pathlib

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

import tf_agents_lite as tfal
from tests import toy_envs
from tests.agents.utilities import build_batch, sample_arrays
from tests.toy_envs import make_small_agent
from tf_agents_lite.networks.layers import MLP
from tf_agents_lite.ops.distributions import SquashedGaussian
from tf_agents_lite.policies.keras_policy import Policy

GOLDEN = json.loads((pathlib.Path(__file__).parent.parent / "data/sac_updates.json").read_text())


def map_reference_names(agent):
    weights = {"log_alpha": agent.temperature.log_value}
    networks = [("actor", "trunk", agent.policy, agent.policy.head.dense)]
    for prefix, ensemble in ("critic", agent.critics), ("critic_target", agent.target_critics):
        networks += [
            (f"{prefix}.critic{index + 1}", "model", twin, twin.body.last)
            for index, twin in enumerate(ensemble.members)
        ]
    for prefix, trunk, network, last in networks:
        for index, norm in enumerate(network.feature_extractor.norms, 1):
            weights |= {f"{prefix}.norm{index}.weight": norm.scale, f"{prefix}.norm{index}.bias": norm.shift}
        for index, layer in enumerate([*network.body.hidden, last]):
            weights |= {
                f"{prefix}.{trunk}.{2 * index}.weight": layer.kernel,
                f"{prefix}.{trunk}.{2 * index}.bias": layer.bias,
            }
    return weights


class RecordedNoiseSAC(tfal.SAC):
    """Samples actions with the reference's noise, which is part of the batch."""

    def build_policy(self):
        agent = self

        class RecordedNoisePolicy(Policy):
            def distribution(self, features):
                distribution = super().distribution(features)
                noise = agent.next_action_noise if features is agent.batch.next_observation else agent.action_noise
                return RecordedNoiseGaussian(distribution, noise)

        return RecordedNoisePolicy(self.space_spec, self.build_architecture())

    def build_batch(self, tensors, context):
        self.action_noise, self.next_action_noise = tensors["action_noise"], tensors["next_action_noise"]
        self.batch = super().build_batch(tensors, context)
        return self.batch


class RecordedNoiseGaussian(SquashedGaussian):
    def __init__(self, distribution, noise):
        super().__init__(distribution.mean, distribution.log_std)
        self.noise = noise

    def sample_noise(self, seeds):
        return self.noise


def test_three_compiled_updates_match_the_reference_implementation():
    agent = RecordedNoiseSAC(
        toy_envs.Spaces(Box(-9, 9, (8,))),
        preset="xirl",
        hidden_sizes=[8, 8],
        layer_norm_segments=[4, 4],
        batch_size=6,
        learning_rate=1e-2,
        target_update_rate=0.05,
    )
    weights = map_reference_names(agent)
    assert weights.keys() == GOLDEN["weights_before"].keys()
    for name, weight in weights.items():
        weight.assign(GOLDEN["weights_before"][name])

    update = agent.compile_update(agent.phases())
    for recorded in GOLDEN["updates"]:
        batch = {name: np.float32(values) for name, values in recorded.items() if name != "expected"}
        batch |= {"reward": batch["reward"][:, 0], "discount": 0.99 * batch["not_terminated"][:, 0]}
        assert update.run(batch) == pytest.approx(recorded["expected"], rel=1e-4)
    for name, weight in weights.items():
        np.testing.assert_allclose(weight, GOLDEN["weights_after"][name], atol=1e-5, err_msg=name)


def test_learns_from_large_float64_observations_and_actions():
    agent = tfal.SAC(toy_envs.Thermostat, hidden_sizes=[64, 64], eval_every=0)
    agent.train(2000)
    assert tfal.evaluate(agent.policy, toy_envs.Thermostat, episodes=50).mean_return > -1  # The midpoint scores -3.75.


def test_n_step_target_omits_the_entropy_of_intermediate_steps():
    class KnownValues(tfal.SAC):
        def sample_target_action(self, features, seeds):
            return features.raw, 0.5

        def compute_target_q_values(self, features, action, seed):
            return tf.ones_like(features.raw[None, :, 0]) * 10

    agent = KnownValues(lambda: toy_envs.Counting(3), hidden_sizes=[8], discount=0.9, eval_every=0)
    agent.train(3)
    targets, _ = agent.critic_targets(build_batch(agent, sample_arrays(agent, 32)))
    expected = [3 + 0.9 * 10.5, 1 + 0.9 * 2 + 0.81 * 3 + 0.729 * 10.5, 2 + 0.9 * 3 + 0.81 * 10.5]
    np.testing.assert_allclose(np.unique(targets), sorted(expected), rtol=1e-6)


def test_actor_and_temperature_follow_actor_update_every():
    agent = make_small_agent("SAC", actor_update_every=3)
    agent.train(30)
    optimizers = agent.critic_optimizer, agent.actor_optimizer, agent.temperature.optimizer
    assert [int(optimizer.iterations) for optimizer in optimizers] == [10, 4, 4]


def test_fixed_temperature_is_constant():
    history = make_small_agent("SAC", learn_temperature=False, initial_temperature=0.3).train(30)
    assert history[-1]["temperature"] == pytest.approx(0.3)


def test_xirl_segments_apply_only_to_observations_of_their_width():
    assert make_small_agent("SAC", preset="xirl").policy.feature_extractor.segment_widths == ()
    wide = make_small_agent("SAC", toy_envs.Spaces(Box(-1, 1, (4096,))), preset="xirl")
    assert (
        wide.policy.feature_extractor.segment_widths
        == wide.critics.members[0].feature_extractor.segment_widths
        == (2048, 2048)
    )


class Penalised(tfal.SAC):
    def build(self):
        super().build()
        self.extra = MLP(1, (), 1)

    def critic_loss(self, batch):
        loss, metrics = super().critic_loss(batch)
        penalty = tf.reduce_mean(tf.square(self.critics(batch.observation, batch.action)))
        return loss + 0.1 * penalty, metrics | {"penalty": penalty}


def test_subclass_with_a_custom_loss_trains_exports_and_reloads(tmp_path):
    agent, plain = (
        Penalised("Pendulum-v1", hidden_sizes=[8], eval_every=0, **toy_envs.OFF_POLICY),
        make_small_agent("SAC"),
    )
    agent.extra.last.bias.assign([7.0])
    assert agent.train(40, tmp_path)[-1]["penalty"] > 0
    assert "penalty" in (tmp_path / "metrics.csv").read_text()
    assert agent.history[-1]["critic_loss"] != plain.train(40)[-1]["critic_loss"]
    assert tfal.load_policy(tmp_path).act([1, 0, 0]).action == pytest.approx(agent.policy.act([1, 0, 0]).action)
    with pytest.raises(tfal.UsageError, match="--agent=.*:Penalised"):
        tfal.load_agent(tmp_path)
    assert tfal.load_agent(tmp_path, agent=Penalised).extra.last.bias.numpy() == [7.0]


@pytest.mark.parametrize(("size", "override", "steps"), [(1, None, 500), (6, None, 3000), (17, None, 5000), (6, 0, 0)])
def test_default_warmup_grows_with_the_action_size(size, override, steps):
    env = toy_envs.Spaces(action_space=Box(-1, 1, (size,)))
    assert tfal.SAC(env, hidden_sizes=[8], warmup_steps=override).settings.warmup_steps == steps


@pytest.mark.parametrize(("horizon", "expected"), [("0e0", ("batch", False, 3)), (2, ("none", True, 1))])
def test_horizon_changes_the_defaults_that_conflict_with_it(horizon, expected):
    settings = tfal.SAC.settings_class.parse({"horizon": horizon})
    assert (settings.critic_normalization, settings.target_critics, settings.n_step) == expected


@pytest.mark.parametrize(("width", "override", "updates"), [(32, None, 500), (33, None, 100_000), (33, 0, 0)])
def test_default_renorm_warmup_depends_on_the_feature_size(width, override, updates):
    agent = tfal.SAC(toy_envs.Spaces(Box(-1, 1, (width,))), hidden_sizes=[8], renorm_warmup_updates=override)
    assert agent.critics.members[0].body.batch_norms[0].warmup == updates
