import io
import zipfile

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_agents_lite as tfal

ARRAYS = dict(observations=np.arange(12.0).reshape(6, 2), actions=np.linspace(-0.5, 1, 6)[:, None])


def encode_npz(**arrays):
    np.savez_compressed(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


@pytest.fixture(scope="module")
def load_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("arrays") / "log.npz"

    def write_and_load(content, **spaces):
        path.write_bytes(content)
        return tfal.load_demonstrations(path, **spaces)

    return write_and_load


def test_flags_split_episodes_and_next_observations_end_them(load_bytes):
    ends = dict(terminals=[0, 1, 0, 0, 0, 0], truncations=[False] * 4 + [True, False])
    loaded = load_bytes(
        encode_npz(**ARRAYS, **ends, rewards=np.arange(6), next_observations=ARRAYS["observations"] + 0.5)
    )
    assert len(loaded) == 6
    assert [episode.observations[:, 0].tolist() for episode in loaded.episodes] == [
        [0, 2, 2.5],
        [4, 6, 8, 8.5],
        [10, 10.5],
    ]
    assert [episode.rewards.tolist() for episode in loaded.episodes] == [[0, 1], [2, 3, 4], [5]]
    assert [episode.terminated for episode in loaded.episodes] == [True, False, False]


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([[300.0, 1], [500, 1]], Box(np.float32([300, 1]), np.float32([500, 1]))),
        ([0.25, 0.5], Box(0.25, 0.5, ())),
        ([2, 1], Discrete(3)),
        ([-1, 1], Discrete(3, start=-1)),
        ([True, False], Discrete(2)),
        ([[2], [1]], Discrete(3)),
        ([[0.0], [1.0]] * 10, Discrete(2)),
        ([0.0, 1.0], Box(0, 1, ())),
        ([-1.0, 1.0] * 10, Box(-1, 1, ())),
        ([[0, 4], [1, 2]], MultiDiscrete([2, 5])),
    ],
)
def test_action_space_is_inferred_with_a_warning(actions, space, caplog):
    assert (
        tfal.load_demonstrations(dict(observations=np.zeros((len(actions), 3)), actions=actions)).action_space == space
    )
    assert "inferred the action space" in caplog.text


def test_explicit_spaces_scale_the_actions():
    loaded = tfal.load_demonstrations(ARRAYS | dict(actions=np.arange(6)), action_space=Box(0, 10, (1,)))
    np.testing.assert_allclose(loaded.vectors[:, 0], [-1, -0.8, -0.6, -0.4, -0.2, 0])
    assert tfal.load_demonstrations(loaded, action_space=Box(-5, 5, (1,))).vectors[-1] == 1


def test_nested_keys_and_pixels(load_bytes):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)
    loaded = load_bytes(
        encode_npz(
            **{"observations/eye": pixels, "observations/arm": [[0.0], [1.0]], "actions/0": [0, 1], "actions/1": [2, 0]}
        )
    )
    assert loaded.observation_space == Dict(eye=Box(0, 255, (8, 8, 3), np.uint8), arm=Box(-np.inf, np.inf, (1,)))
    assert loaded.action_space == Tuple([Discrete(2), Discrete(3)])
    np.testing.assert_array_equal(loaded.episodes[0].observations["eye"], pixels, strict=True)
    assert np.shares_memory(loaded.episodes[0].observations["eye"], loaded.inputs["observation_eye"])


def test_list_is_concatenated_and_misspelled_key_is_reported(caplog):
    assert tfal.load_demonstrations([ARRAYS, ARRAYS | dict(terminatons=np.ones(6))]).lengths.tolist() == [6, 6]
    assert "Did you mean 'terminations'" in caplog.text


LENGTHS = [3, 5, 4]
ENDS = np.cumsum(LENGTHS)
IS_LAST = np.isin(np.arange(1, 13), ENDS)
RNG = np.random.default_rng(0)
OBSERVATIONS = [RNG.uniform(1, 2, (length + 1, 2)).astype(np.float32) for length in LENGTHS]
ACTIONS = [-observations[:-1] for observations in OBSERVATIONS]
FLAT = dict(obs=np.concatenate([each[:-1] for each in OBSERVATIONS]), actions=np.concatenate(ACTIONS))
NEXT_OBSERVATIONS = np.concatenate([each[1:] for each in OBSERVATIONS])


def pad_episodes(episodes, length=5, **options):
    return np.array(
        [np.pad(each, [(0, length - len(each))] + [(0, 0)] * (each.ndim - 1), **options) for each in episodes]
    )


PADDED = dict(states=pad_episodes([each[:-1] for each in OBSERVATIONS]), acs=pad_episodes(ACTIONS))
PADDED_DONES = pad_episodes(np.split(IS_LAST, ENDS[:-1]))
# Name: (arrays, whether they hold the final observations, each episode's `terminated`).
LAYOUTS = {
    "stable_baselines": (FLAT | dict(episode_starts=np.roll(IS_LAST, 1), episode_returns=np.ones(3)), False, [0, 0, 0]),
    "imitation": (
        dict(obs=np.concatenate(OBSERVATIONS), acts=FLAT["actions"], indices=ENDS[:-1], terminal=[True, False, True])
        | dict(infos=np.array([{}] * 12)),
        True,
        [1, 0, 1],
    ),
    "d4rl_without_timeouts": (FLAT | dict(next_obs=NEXT_OBSERVATIONS, terminals=np.arange(12) == 2), True, [1, 0, 0]),
    "dones_and_timeouts": (FLAT | dict(done=IS_LAST[:, None], timeouts=np.arange(12) == 7), False, [1, 0, 1]),
    "dones_and_terminals": (FLAT | dict(dones=IS_LAST, terminals=np.arange(12) == 7), False, [0, 1, 0]),
    "lengths": (FLAT | dict(traj_lengths=LENGTHS, states=np.array([{}] * 12), episode=7), False, [0, 0, 0]),
    "start_indices": (FLAT | dict(episode_starts=ENDS - LENGTHS), False, [0, 0, 0]),
    "exclusive_ends": (FLAT | dict(episode_ends=ENDS), False, [0, 0, 0]),
    "inclusive_ends": (FLAT | dict(episode_ends=ENDS - 1), False, [0, 0, 0]),
    "episode_ids": (FLAT | dict(episode_index=np.repeat([0, 1, 0], LENGTHS)), False, [0, 0, 0]),
    "vector_env_of_one": ({key: array[:, None] for key, array in (FLAT | dict(dones=IS_LAST)).items()}, False, [1] * 3),
    "padded_with_lengths": (PADDED | dict(states=pad_episodes(OBSERVATIONS, 6), lens=LENGTHS), True, [0, 0, 0]),
    "padded_with_zeros": (PADDED | dict(ep_rets=np.ones(3)), False, [0, 0, 0]),
    "padded_with_repeats": (
        PADDED | dict(states=pad_episodes([each[:-1] for each in OBSERVATIONS], mode="edge"), dones=PADDED_DONES),
        False,
        [1, 1, 1],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_recorded_episodes(load_bytes, layout):
    arrays, has_final, terminated = LAYOUTS[layout]
    episodes = load_bytes(encode_npz(**arrays)).episodes
    assert [episode.terminated for episode in episodes] == terminated
    for episode, observations, actions in zip(episodes, OBSERVATIONS, ACTIONS, strict=True):
        np.testing.assert_array_equal(episode.observations, observations[: len(actions) + has_final], strict=True)
        np.testing.assert_array_equal(episode.actions, actions, strict=True)


def test_observation_space_resolves_an_ambiguous_first_axis():
    with pytest.raises(tfal.UsageError, match="could count episodes or steps. Pass observation_space"):
        tfal.load_demonstrations(PADDED)
    assert tfal.load_demonstrations(PADDED, Box(0, 2, (2,))).lengths.tolist() == LENGTHS
    assert tfal.load_demonstrations(PADDED, Box(0, 2, (5, 2))).lengths.tolist() == [3]


def test_previous_actions_are_shifted():
    arrays = dict(observation=OBSERVATIONS[0], action=np.vstack([[0, 0], ACTIONS[0]]), reward=[0, 1, 2, 3])
    (episode,) = tfal.load_demonstrations(arrays | dict(discount=[1, 1, 1, 0])).episodes
    np.testing.assert_array_equal(episode.actions, -episode.observations[:-1])
    assert (episode.rewards.tolist(), episode.terminated) == ([1, 2, 3], True)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_signal_that_float32_rounds_away_is_reported(offset, caplog):
    observations = offset + np.random.default_rng(0).normal(size=(200, 2))
    tfal.load_demonstrations(dict(observations=observations, actions=np.arange(200) % 2), action_space=Discrete(2))
    assert ("float32" in caplog.text) == bool(offset)


def test_float_images_get_bounds():
    images = RNG.random((2, 8, 8, 3))
    for scale, expected in (1, Box(0, 1, (8, 8, 3))), (7, Box(-np.inf, np.inf, (8, 8, 3))):
        assert tfal.load_demonstrations(dict(obs=scale * images, actions=[0, 1])).observation_space == expected


def encode_oversized_header():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**14,)})
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("observations.npy", header.getvalue())
    return stream.getvalue()


def encode_variant(**arrays):
    return encode_npz(**ARRAYS | arrays)


@pytest.mark.parametrize(
    ("content", "spaces", "cause"),
    [
        (b"", {}, "empty"),
        (b"step,action\n1,2\n", {}, r"not a \.npz file"),
        (encode_variant()[:-30], {}, "truncated"),
        (encode_oversized_header(), {}, "damaged"),
        (encode_variant(actions=np.array([{}] * 6)), {}, "never unpickled"),
        (encode_variant(actions=np.array(["left"] * 6)), {}, "actions should be numbers"),
        (encode_npz(x=np.zeros(3)), {}, r"no 'observations'; its keys are \['x'\]"),
        (encode_npz(observations=np.zeros((0, 2)), actions=np.zeros(0)), {}, "empty"),
        (encode_variant(actions=np.zeros(5)), {}, "lengths differ: observations 6, actions 5"),
        (encode_variant(actions=[0, 0, np.nan, 0, 0, 0]), {}, "action holds NaN or infinity at step 2"),
        (encode_variant(rewards=[0, 0, 0, np.inf, 0, 0]), {}, "rewards holds NaN or infinity at step 3"),
        (encode_variant(observations=np.full((6, 2), 1e300)), {}, "observation .*NaN or infinity"),
        (encode_variant(terminals=np.ones(6), terminations=np.ones(6)), {}, "terminations twice"),
        (encode_variant(episode_lengths=[2, 3]), {}, "episode_lengths does not divide the 6 steps"),
        (encode_npz(**PADDED, lens=[3, 6, 4]), {}, "episode_lengths should be 3 values from 1 to 5"),
        (
            encode_npz(obs=np.arange(24).reshape(4, 3, 2), act=np.ones((4, 3)), done=np.eye(4, 3)),
            {},
            "steps, environments",
        ),
        (encode_variant(truncations=np.arange(6)), {}, "one 0 or 1 per step"),
        (encode_variant(actions=np.full(6, 10**12)), {}, "over 100,000 choices"),
        (encode_variant(actions=[1] * 6, action_masks=[[1, 0]] * 6), {}, "step 0 is forbidden by its mask"),
        (encode_variant(), dict(action_space=Box(-0.5, 0.5, (1,))), "action is 0.7 at step 4, outside the range"),
        (encode_variant(), dict(action_space=Discrete(2)), "action should be"),
        (encode_variant(actions=np.arange(6)), dict(action_space=Discrete(3)), r"outside Discrete\(3\)"),
        (encode_variant(), dict(observation_space=Box(0, 1, (3,))), r"shape \(2,\) in the data, but \(3,\)"),
        (encode_variant(), dict(observation_space=Dict(arm=Box(0, 1, (2,)))), "entry 'arm'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_path_and_cause(load_bytes, content, spaces, cause):
    with pytest.raises(tfal.UsageError, match=rf"log\.npz: .*{cause}"):
        load_bytes(content, **spaces)


def test_unsupported_source_is_rejected(tmp_path):
    (tmp_path / "log.csv").write_text("1,2")
    sources = {
        "does not exist": tmp_path / "gone",
        "holds no": tmp_path,
        "not supported": tmp_path / "log.csv",
        "not 3": 3,
    }
    for cause, source in sources.items():
        with pytest.raises(tfal.UsageError, match=cause):
            tfal.load_demonstrations(source)


def test_file_above_memory_limit_is_rejected_before_decompression(load_bytes, monkeypatch):
    monkeypatch.setattr("tf_agents_lite.datasets.episodes.get_memory_limit", lambda: 3 * 10**6)
    with pytest.raises(tfal.UsageError, match="a third of this machine's memory"):
        load_bytes(encode_variant(observations=np.zeros((6, 10**5))))


ARRAY_STRATEGY = st.builds(
    lambda shape, value: np.full(shape, value),
    st.sampled_from([(), (0,), (2,), (2,), (2, 1), (2, 2), (2, 0), (3,), (2, 2, 2), (2, 3, 2), (2, 1, 2)]),
    st.sampled_from([0, 1, 2, -1, True, 0.5, np.nan, 2**63 - 1, np.uint8(1)]),
)
KEYS = "next_observations rewards terminations truncations action_masks actions/0 dones discount".split()
KEYS += "episode_starts episode_ends episode_lengths episode_ids episode_returns indices".split()


@settings(max_examples=300)
@given(
    st.fixed_dictionaries(dict(observations=ARRAY_STRATEGY, actions=ARRAY_STRATEGY)),
    st.dictionaries(st.sampled_from(KEYS), ARRAY_STRATEGY, max_size=2),
)
def test_any_arrays_load_or_raise_usage_error(required, optional):
    try:
        loaded = tfal.load_demonstrations(required | optional)
    except tfal.UsageError as error:
        assert str(error).startswith("The arrays: ")
    else:
        assert 0 < len(loaded) <= required["actions"].size
        assert np.isfinite(loaded.vectors).all()
