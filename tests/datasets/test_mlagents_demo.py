"""Files are encoded here byte by byte, so that the reader's schema is checked against an independent one."""

import io
import pathlib
import struct
import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import tf_agents_lite as tfal
from tf_agents_lite.datasets.examples import Examples
from tf_agents_lite.networks.preprocessing import Preprocessor
from tf_agents_lite.replay.buffer import ReplayBuffer

UNITY_DIRECTORY = pathlib.Path(__file__).parents[3] / "shared/data/mlagents"
needs_unity_files = pytest.mark.skipif(not UNITY_DIRECTORY.is_dir(), reason="Unity's files are not part of the project")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 6), np.uint8)


def encode_varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + encode_varint(number >> 7)


def prefix_length(content):
    return encode_varint(len(content)) + content


def encode_field(number, value):
    if isinstance(value, bytes):
        return encode_varint(number << 3 | 2) + prefix_length(value)
    if isinstance(value, float):
        return encode_varint(number << 3 | 5) + struct.pack("<f", value)
    return encode_varint(number << 3) + encode_varint(value)


def encode_integers(number, values):
    return encode_field(number, b"".join(map(encode_varint, values)))


def encode_floats(number, values):
    return encode_field(number, np.float32(values).tobytes())


def encode_vector(values, shape=None):
    return encode_integers(1, shape or np.shape(values)) + encode_field(4, encode_floats(1, values))


def encode_image(planes, shape, mapping=()):
    stream = io.BytesIO()
    for start in range(0, planes.shape[2], 3):
        Image.fromarray(planes[..., start : start + 3]).save(stream, "PNG")
    return (
        encode_integers(1, shape)
        + encode_field(2, 1)
        + encode_field(3, stream.getvalue())
        + encode_integers(5, mapping)
    )


def encode_record(sensors, action, reward=0.0, done=False, truncated=False, agent=1, forbidden=()):
    flags = (
        encode_field(7, reward)
        + encode_field(8, done)
        + encode_field(9, truncated)
        + encode_field(10, agent)
        + encode_integers(11, forbidden)
    )
    return prefix_length(
        encode_field(1, flags + b"".join(encode_field(13, sensor) for sensor in sensors)) + encode_field(2, action)
    )


def encode_demo(records, continuous=0, branches=(3,), count=None, has_spec=True):
    header = prefix_length(
        encode_field(1, 1) + encode_field(2, b"test") + encode_field(3, len(records) if count is None else count)
    )
    spec = encode_field(1, continuous) + encode_field(2, len(branches)) + encode_integers(3, branches)
    brain = encode_field(9, spec) if has_spec else encode_integers(3, branches)
    return header.ljust(33, b"\0") + prefix_length(brain) + b"".join(records)


def encode_counting_records(steps=3, **options):
    return [
        encode_record([encode_vector([step])], encode_integers(7, [step % 3]), **options) for step in range(steps + 1)
    ]


HYBRID = encode_demo(
    [
        encode_record(
            [encode_image(PIXELS, (4, 5, 6)), encode_vector([step, 1])],
            encode_floats(6, [0.5]) + encode_integers(7, [1, 0]),
            1.0,
            **options,
        )
        for step, options in enumerate([{}, dict(done=True), {}, dict(forbidden=[1, 0, 0, 0, 1]), {}])
    ],
    continuous=1,
    branches=(3, 2),
)


@pytest.fixture(scope="module")
def load_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("demos") / "mine.demo"

    def write_and_load(content):
        path.write_bytes(content)
        return tfal.load_demonstrations(path)

    return write_and_load


def test_hybrid_file_with_two_sensors_and_masks(load_bytes):
    demonstrations = load_bytes(HYBRID + b"stray bytes")
    assert demonstrations.observation_space == Tuple([Box(0, 255, (4, 5, 6), np.uint8), Box(-np.inf, np.inf, (2,))])
    assert demonstrations.action_space == Dict(continuous=Box(-1, 1, (1,)), discrete=MultiDiscrete([3, 2]))
    assert demonstrations.lengths.tolist() == [1, 2]
    last = demonstrations.episodes[1]
    np.testing.assert_array_equal(last.observations[0], [PIXELS] * 3, strict=True)
    assert last.observations[1][:, 0].tolist() == [2, 3, 4]
    assert last.masks[:2].tolist() == [[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("shape", "planes", "mapping", "expected"),
    [
        ((3, 4, 5), 3, (), PIXELS[..., :3].transpose(2, 0, 1)),
        ((4, 5, 1), 3, (), PIXELS[..., :3].mean(2, keepdims=True).round()),
        ((4, 5, 4), 6, (), PIXELS[..., :4]),
        ((4, 5, 2), 6, (0, 0, 0, 1, 1, 1), PIXELS.reshape(4, 5, 2, 3).mean(3).round()),
        ((4, 5, 4), 6, (0, 1, -1, 2, 3, -1), PIXELS[..., [0, 1, 3, 4]]),
    ],
)
def test_png_channel_mapping(load_bytes, shape, planes, mapping, expected):
    step = encode_record([encode_image(PIXELS[..., :planes], shape, mapping)], encode_integers(7, [0]))
    np.testing.assert_array_equal(load_bytes(encode_demo([step] * 2)).episodes[0].observations[0], expected)


def test_float_images_keep_their_shape(load_bytes):
    image = np.float32(PIXELS / 255)
    loaded = load_bytes(encode_demo([encode_record([encode_vector(image)], encode_integers(7, [0]))] * 2))
    np.testing.assert_array_equal(loaded.episodes[0].observations[0], image)
    assert loaded.observation_space == Box(0, 1, image.shape)


# Two episodes, 10 -> 11 -> 12 and 20 -> 21 -> 22. The action on observation x is x + 1, and so is the step's reward.
# Layout: (has an action spec, records as (observation, action, reward, agent id), whether 12 is stored).
LAYOUTS = {
    "converted": (
        False,
        [(10, 11, 0, -5), (11, 12, 11, -5), (20, 21, 12, -5), (21, 22, 21, -5), (22, None, 22, -5)],
        False,
    ),
    "0.12": (False, [(10, 0, 0, -5), (11, 11, 11, -5), (20, 12, 12, -5), (21, 21, 21, -5), (22, 22, 22, -5)], False),
    "0.14": (
        False,
        [(10, 0, 0, 1), (11, 11, 11, 1), (11, 12, 12, 1), (20, 12, 0, 2), (21, 21, 21, 2), (22, 22, 22, 2)],
        False,
    ),
    "1.4": (
        False,
        [(10, 0, 0, 1), (11, 11, 11, 1), (12, 12, 12, 1), (20, 0, 0, 1), (21, 21, 21, 1), (22, 22, 22, 1)],
        True,
    ),
    "2.0": (
        True,
        [(10, 7, 0, 1), (11, 11, 11, 1), (12, 12, 12, 1), (20, 7, 0, 2), (21, 21, 21, 2), (22, 22, 22, 2)],
        True,
    ),
}


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_pairs_actions_and_splits_episodes(load_bytes, layout, truncated):
    has_spec, rows, has_final = LAYOUTS[layout]
    records = [
        encode_record(
            [encode_vector([observation])],
            b"" if action is None else encode_floats(1, [action]),
            float(reward),
            done=index == 2,
            truncated=index == 2 and truncated,
            agent=agent_id,
        )
        for index, (observation, action, reward, agent_id) in enumerate(rows)
    ]
    loaded = load_bytes(encode_demo(records, branches=[30], has_spec=has_spec))
    for episode, first in zip(loaded.episodes, [10, 20], strict=True):
        assert episode.observations[:2, 0].tolist() == [first, first + 1]
        assert episode.actions.tolist() == episode.rewards.tolist() == [first + 1, first + 2]
        assert episode.terminated == (first == 10 and not truncated)
    assert ("previous step's action" in loaded.describe_change()) == (layout != "converted")

    replay = ReplayBuffer({"observation": ((1,), np.float32)}, 1, 100, 1)
    Examples(loaded, Preprocessor(loaded.space_spec, "auto", False, 1), 0).fill(replay, 1, False)
    steps = replay.get_transitions(replay.list_step_ids(0, replay.count))
    assert steps["observation"][:, 0].tolist() == ([10, 20, 21] if truncated and not has_final else [10, 11, 20, 21])
    bootstraps = steps["discount"] > 0
    assert (~bootstraps).sum() == (not truncated)
    np.testing.assert_array_equal(steps["next_observation"][bootstraps], steps["observation"][bootstraps] + 1)


def test_repeated_last_action_is_reported(load_bytes, caplog):
    records = [
        encode_record([encode_vector([index])], encode_floats(1, [action]), done=index == 2)
        for index, action in enumerate([0, 2, 2, 0, 1])
    ]
    assert load_bytes(encode_demo(records, has_spec=False)).lengths.tolist() == [2, 1]
    assert "1.0 to 1.3" in caplog.text


def test_action_that_its_mask_forbids_is_kept(load_bytes, caplog):
    masks = load_bytes(encode_demo(encode_counting_records(forbidden=[1, 0, 0]))).episodes[0].masks
    assert masks[:2].tolist() == [[0, 1, 1], [0, 1, 1]] and masks[2].tolist() == [1, 1, 1]
    assert "forbid 1 of the recorded actions" in caplog.text


def test_directory_merges_bounds_and_rejects_other_spaces(tmp_path):
    for name, action in ("a", 0.5), ("b", -3.0):
        (tmp_path / f"{name}.demo").write_bytes(
            encode_demo([encode_record([encode_vector([0])], encode_floats(6, [action]))] * 3, 1, ())
        )
    (tmp_path / "a.demo.meta").write_text("Unity's own")
    joined = tfal.load_demonstrations(tmp_path)
    assert (len(joined), joined.action_space) == (4, Box(-3, 1, (1,)))
    (tmp_path / "c.demo").write_bytes(encode_demo(encode_counting_records()))
    with pytest.raises(tfal.UsageError, match=r"c\.demo: its action space is Discrete\(3\), but .*a\.demo"):
        tfal.load_demonstrations(tmp_path)


BAD_FILES = {
    "empty": b"",
    "not an ML-Agents demonstration": b"%PDF-1.7 " * 20,
    "truncated or damaged at record 3": encode_demo(encode_counting_records())[:-2],
    "truncated or damaged at record 4": encode_demo(encode_counting_records(), count=2**31 - 1),
    "truncated or damaged at record 0": encode_demo([encode_varint(2**40) + b"xx"], count=2),
    "never closed": encode_demo(encode_counting_records(), count=0),
    "GB of data": encode_demo([encode_record([encode_vector([0], [2**20, 2**20])], encode_integers(7, [0]))] * 2),
    "1 values for a sensor of shape": encode_demo(
        [encode_record([encode_vector([0], [2**26])], encode_integers(7, [0]))] * 2
    ),
    "invalid PNG": encode_demo([encode_record([encode_image(PIXELS, (4, 5, 2**22))], encode_integers(7, [0]))] * 2),
    "declares 0 continuous": encode_demo(encode_counting_records(), branches=[2**31 - 1]),
    "NaN or infinity at step 0": encode_demo([encode_record([encode_vector([np.nan])], encode_integers(7, [0]))] * 2),
    r"outside Discrete\(2\)": encode_demo(encode_counting_records(), branches=[2]),
    "other sensors": encode_demo(
        [*encode_counting_records(), encode_record([encode_vector([0, 0])], encode_integers(7, [0]))]
    ),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_invalid_file_is_rejected_with_little_memory(load_bytes, cause):
    load_bytes(HYBRID)
    tracemalloc.start()
    try:
        with pytest.raises(tfal.UsageError, match=rf"mine\.demo: .*{cause}"):
            load_bytes(BAD_FILES[cause])
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


@settings(max_examples=250)
@given(
    st.sampled_from([HYBRID, encode_demo(encode_counting_records())]),
    st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 2), st.binary(max_size=6)), min_size=1, max_size=3),
)
def test_damaged_file_loads_or_raises_usage_error(load_bytes, content, edits):
    content = bytearray(content)
    for offset, removed, added in edits:
        offset %= len(content)
        content[offset : offset + (removed or len(added))] = added
    try:
        loaded = load_bytes(content)
    except tfal.UsageError as error:
        assert "mine.demo" in str(error)
    else:
        assert all(np.isfinite(array).all() for array in (loaded.vectors, *loaded.inputs.values()))


@needs_unity_files
@pytest.mark.parametrize(
    ("name", "steps", "shapes", "action_space"),
    [
        ("Expert3DBall", 548, [(8,)], Box(-1, 1, (2,))),
        ("ExpertBasic", 72, [(20,)], Discrete(3)),
        ("ExpertPushBlock", 2557, [(105,), (105,)], Discrete(7)),
        ("testdcvis", 37, [(84, 84, 3)], MultiDiscrete([3, 3, 3, 2])),
        ("testhybridvis", 24, [(3, 84, 84), (1,)], Dict(continuous=Box(-1, 1, (3,)), discrete=Discrete(2))),
    ],
)
def test_unity_files_load(name, steps, shapes, action_space):
    loaded = tfal.load_demonstrations(UNITY_DIRECTORY / f"{name}.demo")
    assert (len(loaded), loaded.action_space) == (steps, action_space)
    assert [leaf.shape for leaf in loaded.space_spec.observations] == shapes


@needs_unity_files
def test_unity_hybrid_file_trains_and_exports(tmp_path):
    agent = tfal.BC(UNITY_DIRECTORY / "testhybridvis.demo", batch_size=4, encoder="simple")
    agent.train(2, tmp_path)
    observation = tuple(array[0] for array in agent.demonstrations.episodes[0].observations)
    assert agent.policy.action_space.contains(tfal.load_policy(tmp_path).act(observation).action)


@needs_unity_files
def test_unity_clone_beats_a_constant_action():
    agent = tfal.BC(UNITY_DIRECTORY / "ExpertPushBlock.demo", hidden_sizes=[64])
    actions = agent.demonstrations.vectors[np.concatenate(agent.validation_rows), 0].astype(int)
    assert agent.train(200)[-1]["validation_accuracy"] > np.bincount(actions).max() / len(actions) + 0.2
