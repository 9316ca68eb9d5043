import math
import pathlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_agents_lite as tfal
from tf_agents_lite.settings import mlagents
from tf_agents_lite.settings.files import read_config

UNITY_DIRECTORY = pathlib.Path(__file__).parents[3] / "shared/data/mlagents"
FLAT = """
default:
    trainer: ppo
    buffer_size: 600
    beta: 2.0e-3
    hidden_units: 24
    max_steps: 7.0e4
    memory_size: 12
    use_recurrent: false
    time_horizon: 50
Maze:
    use_recurrent: true
    sequence_length: 5
    num_layers: 3
Arm:
    normalize: true
"""
BEHAVIORS = """
default_settings:
  trainer_type: sac
  hyperparameters: {tau: 0.02, batch_size: 99}
behaviors:
  Arm:
    hyperparameters: {batch_size: 33, buffer_size: 4e3, steps_per_update: 4, init_entcoef: 0.3, learning_rat: 1}
    network_settings: {hidden_units: 10, num_layers: 1, memory: null}
    reward_signals: {extrinsic: {gamma: 0.9, strength: 2.0}}
    self_play: null
    threaded: false
engine_settings: {width: 84}
"""


@pytest.fixture
def write_config(tmp_path):
    def write_file(content):
        (path := tmp_path / "trainer.yaml").write_text(content if isinstance(content, str) else yaml.dump(content))
        return path

    return write_file


def test_flat_behavior_overrides_the_default(write_config, caplog):
    agent = tfal.PPO("CartPole-v1", config_file=write_config(FLAT), behavior="Maze", num_envs=3)
    expected = dict(
        hidden_sizes=(24, 24, 24), memory_size=6, sequence_length=5, entropy_weight=0.002, rollout_steps=200
    )
    assert agent.settings.model_dump(include=set(expected)) == expected
    assert caplog.text.count("no effect here: time_horizon.") == 1
    arm = read_config(write_config(FLAT), "Arm")
    assert arm.run == {"agent": "ppo", "total_steps": 70_000}
    assert arm.settings["normalize_observations"] and arm.unused == ["memory_size", "time_horizon"]


def test_behaviors_format(write_config):
    config = read_config(write_config(BEHAVIORS))
    expected = dict(batch_size=33, target_update_rate=0.02, replay_capacity=4000, updates_per_step=0.25, discount=0.9)
    expected |= dict(initial_temperature=0.3, reward_scale=2, hidden_sizes=[10], n_step=1, critic_normalization="none")
    assert {name: config.settings[name] for name in expected} == expected
    assert config.unused == ["hyperparameters.learning_rat", "threaded", "engine_settings"]
    with pytest.raises(tfal.UsageError, match="ML-Agents file for sac, not ppo"):
        tfal.PPO("Pendulum-v1", config_file=write_config(BEHAVIORS))


def test_ppo_gets_what_mlagents_hard_codes(write_config):
    settings = read_config(write_config({"behaviors": {"Arm": {"trainer_type": "ppo"}}})).settings
    assert math.exp(settings["initial_log_std"]) == pytest.approx(1 / 3)
    expected = dict(max_gradient_norm=0, adam_epsilon=1e-8, normalize_rewards=False, value_network="separate")
    expected |= dict(entropy_reduction="mean", policy_loss="clipped_per_dimension", clip_value_loss=True)
    expected |= dict(normalize_advantages="rollout", final_clip_range=0.1, final_entropy_weight=1e-5)
    assert {name: settings[name] for name in expected} == expected
    shared = read_config(write_config({"behaviors": {"Arm": {"hyperparameters": {"shared_critic": True}}}}))
    assert (shared.settings["value_network"], shared.unused) == ("shared", [])


def test_init_path_needs_init_from_and_both_remedies_work(write_config):
    path = write_config(
        {"behaviors": {"Arm": {"init_path": "results/arm.pt", "network_settings": {"hidden_units": 4}}}}
    )
    with pytest.raises(tfal.UsageError, match="init_path.*Unity's weights.*--init_from=none.*--init_from=RUN_DIR"):
        tfal.PPO("CartPole-v1", config_file=path)
    assert tfal.PPO("CartPole-v1", config_file=path, init_from="none").settings.hidden_sizes == (4, 4)
    policy = tfal.PPO("CartPole-v1", hidden_sizes=[5], memory_size=2).policy
    settings = tfal.PPO("CartPole-v1", config_file=path, init_from=policy).settings
    assert (settings.hidden_sizes, settings.activation, settings.epochs) == ((5,), "tanh", 3)


def test_constant_environment_parameter_is_not_a_curriculum(write_config):
    config = read_config(write_config(BEHAVIORS + "environment_parameters: {mass: {curriculum: [{value: 2.0}]}}"))
    assert "environment_parameters" in config.unused


def test_unnamed_section_with_curiosity_disabled(write_config):
    config = read_config(write_config("trainer: ppo\nepsilon: 0.1\ncuriosity_strength: 0.0\noutput_path: x\n"))
    assert (config.settings["clip_range"], config.unused) == (0.1, ["curiosity_strength", "output_path"])


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"reward_signals": {"curiosity": {"strength": 0.1}, "gail": {}}}, "needs curiosity and gail"),
        ({"self_play": {"save_steps": 0}}, "needs self_play"),
        ({"self_play": {}}, "needs self_play"),
        ({"use_curiosity": True}, "needs use_curiosity"),
        ({"behavioral_cloning": {"demo_path": "a.demo"}}, "needs behavioral_cloning.*init_from"),
        ({"hyperparameters": {"tau": 0.1}}, "names no trainer"),
        ({"trainer_type": "poca"}, "trainer 'poca'"),
        ({"trainer_type": "sac", "network_settings": {"memory": {"memory_size": 8}}}, "SAC with memory"),
        ({"network_settings": {"vis_encode_type": "match3"}}, "match3"),
        ({"network_settings": {"num_layers": 10**12}}, "hidden_sizes"),
        ({"max_steps": "many"}, "max_steps must be"),
    ],
)
def test_unsupported_feature_error_names_file_and_feature(write_config, section, cause):
    with pytest.raises(tfal.UsageError, match=rf"trainer\.yaml: .*{cause}"):
        read_config(write_config({"behaviors": {"Arm": section}}))


def test_behavior_selection_errors(write_config):
    for content, behavior, cause in [
        (FLAT, None, "several behaviors.*--behavior.*Maze, Arm"),
        (FLAT, "Leg", "no behavior 'Leg'"),
        ("batch_size: 8", "Arm", "ML-Agents trainer file"),
        (BEHAVIORS + "environment_parameters: {mass: {curriculum: [1, 2]}}", None, "needs curriculum"),
    ]:
        with pytest.raises(tfal.UsageError, match=cause):
            read_config(write_config(content), behavior)


KEYS = st.sampled_from(
    "trainer hyperparameters network_settings memory reward_signals extrinsic strength num_layers use_recurrent "
    "steps_per_update max_steps buffer_size vis_encode_type shared_critic self_play curiosity".split()
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 2, -1, 0.5, 10**400, float("inf"), "sac", "1,5", [1]]),
    lambda values: st.dictionaries(KEYS, values, max_size=3),
    max_leaves=5,
)


@settings(max_examples=120)
@given(st.sampled_from(["ppo", "sac"]), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_section_is_translated_or_raises_usage_error(trainer, section):
    try:
        values, _ = mlagents.translate({"default_settings": {"trainer_type": trainer}, "behaviors": {1: section}}, "1")
    except tfal.UsageError as error:
        assert str(error)
    else:
        assert values["agent"] == trainer and values["total_steps"] >= 1


@pytest.mark.skipif(not UNITY_DIRECTORY.is_dir(), reason="Unity's files are not part of the project")
def test_unity_files():
    assert read_config(UNITY_DIRECTORY / "ppo_Hallway.yaml").settings["sequence_length"] == 64
    assert read_config(UNITY_DIRECTORY / "sac_3DBall.yaml").settings["updates_per_step"] == 0.1
    with pytest.raises(tfal.UsageError, match="needs curiosity"):
        read_config(UNITY_DIRECTORY / "ppo_Pyramids.yaml")
    rejected = set()
    for behavior in yaml.safe_load((flat := UNITY_DIRECTORY / "trainer_config_0.16.yaml").read_text()):
        try:
            read_config(flat, behavior)
        except tfal.UsageError:
            rejected.add(behavior)
    assert rejected == {"Pyramids", "VisualPyramids", "Tennis", "Goalie", "Striker", "SoccerTwos"}
