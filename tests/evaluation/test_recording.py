import json
import resource
import shutil
import signal
import sys
import threading

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import tf_agents_lite as tfal
from tests.toy_envs import Counting, Faulty, Masked, Spaces, Thermostat, make_small_agent
from tf_agents_lite.core import signals
from tf_agents_lite.datasets.episodes import slice_arrays


def follow_pole(observation):
    return int(observation[2] > 0)


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    return tfal.record_demonstrations(
        follow_pole, "CartPole-v1", tmp_path_factory.mktemp("sets") / "pole-v0", 3, seed=7
    )


def test_minari_opens_a_recording_and_its_seeds_replay(cartpole, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(cartpole.parent))
    dataset = minari.load_dataset("pole-v0")
    env = dataset.recover_environment()
    assert (dataset.spec.total_episodes, dataset.total_steps) == (3, len(tfal.load_demonstrations(cartpole)))
    for seed, episode in enumerate(dataset, 7):
        expected = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in episode.actions)]
        np.testing.assert_array_equal(episode.observations, expected)
        assert episode.actions.tolist() == list(map(follow_pole, expected[:-1]))
        assert episode.terminations.nonzero()[0].tolist() == [len(episode) - 1]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make_env", [Masked, lambda: Spaces(Box(0, 255, (32, 32, 3), np.uint8), Discrete(5))])
def test_data_collector_dataset_matches_minari(make_env, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(make_env(), record_infos=True)
    for seed in range(2):
        info, done = env.reset(seed=seed)[1], False
        while not done:
            _, _, done, _, info = env.step(int(np.argmax(info.get("action_mask", [0, 1]))))
    dataset = env.create_dataset("minari/toy-v0")
    edit_metadata(tmp_path / "minari/toy-v0", jpeg_encoding=None)  # As in Minari 0.5.3.
    loaded = tfal.load_demonstrations(tmp_path / "minari/toy-v0")
    for actual, expected in zip(loaded.episodes, dataset, strict=True):
        np.testing.assert_array_equal(actual.observations, expected.observations, strict=True)
        np.testing.assert_array_equal(actual.actions, expected.actions)
        np.testing.assert_array_equal(actual.masks, expected.infos.get("action_mask"))
        assert actual.terminated


def test_pixels_and_nested_spaces_round_trip(tmp_path):
    observation_space = Dict(
        eye=Box(0, 255, (48, 64, 3), np.uint8), rest=Tuple([Discrete(3, start=-1), MultiBinary(2)])
    )
    env, observations = Spaces(observation_space, Dict(move=Box(300, 500, (2,)), keys=MultiDiscrete([2, 3]))), []
    env.action_space.seed(0)
    output = tfal.record_demonstrations(
        lambda observation: observations.append(observation) or env.action_space.sample(), env, tmp_path / "é 1", 1
    )
    (episode,) = tfal.load_demonstrations(output).episodes
    assert episode.observations["eye"].dtype == np.uint8
    np.testing.assert_equal([slice_arrays(episode.observations, step) for step in range(7)], observations)
    np.testing.assert_equal([slice_arrays(episode.actions, step) for step in range(7)], env.actions)
    env.reset(seed=0)
    assert episode.observations["eye"][1].tobytes() == env.observation_space.sample()["eye"].tobytes()


@pytest.mark.parametrize("mask_source", ["info", "observation", "method"])
def test_masks_are_passed_and_recorded(mask_source, tmp_path):
    def choose_first_allowed(observation: TypeCheckingOnly, mask):  # noqa: F821
        return mask.argmax()

    output = tfal.record_demonstrations(choose_first_allowed, Masked(mask_source), tmp_path, 2)
    for episode in tfal.load_demonstrations(output).episodes:
        assert episode.masks.sum(1).tolist() == [2, 2, 2, 2, 0]
        assert episode.actions.tolist() == episode.masks[:-1].argmax(1).tolist()


def test_reused_array_max_steps_and_clipped_action(tmp_path, caplog):
    output = tfal.record_demonstrations(lambda _: 5, Counting(length=9), tmp_path, 1, max_steps=2)
    (episode,) = tfal.load_demonstrations(output).episodes
    assert episode.observations.ravel().tolist() == [100, 101, 102]
    assert (episode.actions.tolist(), episode.rewards.tolist(), episode.terminated) == ([[1], [1]], [1, 2], False)
    assert caplog.text.count("It is clipped") == 1


def test_errors_keep_finished_episodes_and_existing_files(tmp_path):
    with pytest.raises(ZeroDivisionError):
        tfal.record_demonstrations(lambda _: [0, 0], Faulty("crash", fault_step=17), tmp_path / "set", 5)
    with pytest.raises(tfal.UsageError, match="is not empty"):
        tfal.record_demonstrations(follow_pole, "CartPole-v1", tmp_path / "set")
    with pytest.raises(tfal.UsageError, match=r"function's action .* outside Discrete\(2\)"):
        tfal.record_demonstrations(lambda _: 2, "CartPole-v1", tmp_path / "other")
    assert [path.name for path in tmp_path.iterdir()] == ["set"]
    assert tfal.load_demonstrations(tmp_path / "set").lengths.tolist() == [7, 7]


@pytest.mark.parametrize("is_blocked", [False, True])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_keeps_finished_episodes(tmp_path, monkeypatch, caplog, signal_number, is_blocked):
    def act(observation):
        if observation[0] == 301:
            signal.raise_signal(signal_number)
            if is_blocked:
                threading.Event().wait()
        return 0

    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.01 if is_blocked else 60)
    previous_handler = signal.signal(signal_number, lambda number, _: sys.exit(number))
    try:
        with pytest.raises(SystemExit):
            tfal.record_demonstrations(act, Counting, tmp_path, 5)
    finally:
        signal.signal(signal_number, previous_handler)
    assert tfal.load_demonstrations(tmp_path).lengths.tolist() == [3, 3]
    assert "holds 2 of 5 episodes" in caplog.text


def test_dataset_is_readable_during_recording(tmp_path):
    episode_counts = []

    def act(observation):
        if observation[0] in (200, 300):
            episode_counts.append(len(tfal.load_demonstrations(tmp_path).episodes))
        return 0

    tfal.record_demonstrations(act, Counting, tmp_path, 3)
    assert episode_counts == [1, 2]


@pytest.mark.parametrize(("shape", "max_bytes"), [((3,), 90_000), ((3,), 97_000), ((45, 45, 3), 900_000)])
def test_full_disk_keeps_finished_episodes(tmp_path, shape, max_bytes):
    env, limits = Spaces(Box(-1, 1, shape)), resource.getrlimit(resource.RLIMIT_FSIZE)

    def act(_):  # The limit applies to every file, so it is set after the imports.
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
        return [0, 0]

    try:
        with pytest.raises(tfal.UsageError, match="Cannot write"):
            tfal.record_demonstrations(act, env, tmp_path, 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(tfal.load_demonstrations(tmp_path).episodes) == len(env.actions) // 7 - 1 > 0
    assert {path.name for path in tmp_path.glob("data/*")} == {"main_data.hdf5", "metadata.json"}


@pytest.mark.parametrize("is_function", [True, False])
def test_float64_is_stored_unrounded(tmp_path, is_function):
    policy = (lambda observation: observation[:1] / 5) if is_function else make_small_agent("PPO", Thermostat).policy
    tfal.record_demonstrations(policy, Thermostat, tmp_path, 1, seed=3)
    observation, _ = Thermostat().reset(seed=3)
    with h5py.File(tmp_path / "data/main_data.hdf5") as file:
        np.testing.assert_array_equal(file["episode_0/observations"][0], observation, strict=True)
        expected_action = policy(observation) if is_function else policy.act(observation).action
        np.testing.assert_array_equal(file["episode_0/actions"][0], expected_action, strict=True)


@pytest.mark.parametrize(
    ("make_env", "env_kwargs"),
    [
        (lambda: "Pendulum-v1", {"g": 9.87654}),
        (lambda: gym.make("Pendulum-v1", g=9.87654), None),
        (lambda: gym.wrappers.ClipReward(gym.make("Pendulum-v1"), -9.87654, 0), None),
    ],
)
def test_dataset_holds_no_environment_arguments(tmp_path, make_env, env_kwargs):
    tfal.record_demonstrations(lambda _: 0, make_env(), tmp_path, 1, env_kwargs=env_kwargs, max_steps=2)
    assert not [path for path in tmp_path.glob("data/*") if b"9.87654" in path.read_bytes()]
    assert tfal.load_demonstrations(tmp_path).description["env_kwargs_keys"] == list(env_kwargs or ())


def test_raw_images_and_text_of_minari_0_5_2_load(tmp_path, caplog):
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    image_space = Box(0, 255, (32, 32, 3), np.uint8)
    space = Dict(image=image_space, mission=Text(9), extras=Tuple([Text(9), Discrete(3)]))
    storage = minari.dataset.minari_storage.MinariStorage.new(
        tmp_path / "data", space, Discrete(2), jpeg_encoding=False
    )
    observations = dict(image=images, mission=["go"] * 3, extras=(["a"] * 3, np.arange(3)))
    columns = dict(actions=[0, 1], rewards=[0, 1], terminations=[False, True], truncations=[False, False], infos={})
    storage.update_episodes([minari.data_collector.EpisodeBuffer(observations=observations, **columns)])
    edit_metadata(tmp_path, jpeg_encoding=None)
    loaded = tfal.load_demonstrations(tmp_path)
    assert loaded.observation_space == Dict(image=image_space, extras=Tuple([Discrete(3)]))
    np.testing.assert_equal(loaded.episodes[0].observations, dict(image=images, extras=(np.arange(3),)))
    assert "ignoring the Text observations" in caplog.text


def edit_metadata(directory, **changes):
    path = directory / "data/metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({name: value for name, value in metadata.items() if value is not None}))


def declare_huge_array(directory):
    with h5py.File(directory / "data/main_data.hdf5", "a") as file:
        del file["episode_0/rewards"]
        file.create_dataset("episode_0/rewards", (10**13,), "f8", chunks=(8,))


def truncate_file(directory):
    path = directory / "data/main_data.hdf5"
    path.write_bytes(path.read_bytes()[:3000])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (truncate_file, "truncated"),
        (declare_huge_array, "GB of data"),
        (lambda directory: (directory / "data/metadata.json").write_text("[]"), "not a Minari dataset"),
        (lambda directory: edit_metadata(directory, total_episodes=10**12), "damaged"),
        (lambda directory: edit_metadata(directory, total_episodes=0), "empty"),
        (lambda directory: edit_metadata(directory, tf_agents_lite={"format_version": 2}), "format version 2"),
    ],
)
def test_invalid_dataset_error_names_path_and_cause(cartpole, tmp_path, damage, cause):
    damage(directory := shutil.copytree(cartpole, tmp_path / "copy"))
    with pytest.raises(tfal.UsageError, match=f"copy: .*{cause}"):
        tfal.load_demonstrations(directory)


def test_other_discrete_spaces_are_rejected(cartpole):
    with pytest.raises(tfal.UsageError, match=r"pole-v0: action was recorded in the space Discrete\(2\)"):
        tfal.load_demonstrations(cartpole, action_space=Discrete(3))


def test_module_named_in_dataset_is_never_imported(cartpole, tmp_path, monkeypatch):
    (tmp_path / "named_in_a_dataset.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    directory = shutil.copytree(cartpole, tmp_path / "copy")
    spec = gym.envs.registration.EnvSpec("Named-v0", "named_in_a_dataset:make_env").to_json()
    edit_metadata(directory, env_spec=spec, tf_agents_lite={"format_version": 1, "env": "named_in_a_dataset:make_env"})
    with pytest.raises(tfal.UsageError, match="named_in_a_dataset"):
        tfal.evaluate(tfal.BC(directory).policy)
    edit_metadata(directory, observation_space=None)
    with pytest.raises(tfal.UsageError, match="never allowed to make an environment"):
        tfal.load_demonstrations(directory)
    assert "named_in_a_dataset" not in sys.modules
