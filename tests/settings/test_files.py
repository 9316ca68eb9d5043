import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tf_agents_lite as tfal
from tf_agents_lite.settings import AGENT_SETTINGS, SACSettings
from tf_agents_lite.settings.files import format_yaml, list_presets, read_config, read_preset, read_yaml

CLEAN = "learning_rate: 0.001\nreplay_capacity: 1000000\nhidden_sizes: [64, 32]\nprecision: float32\n"
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 8}]\n" for n in range(12))


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    def save(content):
        path = tmp_path_factory.mktemp("é x") / "settings.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        *(CLEAN.replace("0.001", number) for number in ("1e-3", "1.0E-3", ".001", "'1e-3'", "+0.001")),
        *(CLEAN.replace("1000000", count) for count in ("1_000_000", "1e6", "100.0e4", "1000000.0", "01000000")),
        *(CLEAN.replace("[64, 32]", sizes) for sizes in ("64,32", "(64, 32)", "\n  - 64\n  - 32")),
        CLEAN + "learning_rate: 1e-3\n",
        CLEAN + "env_kwargs:\n",
        CLEAN.upper(),
    ],
)
def test_encodings_and_spellings_give_the_same_settings(content, write_file):
    expected = SACSettings.parse(
        dict(learning_rate=0.001, replay_capacity=10**6, hidden_sizes=(64, 32), precision="float32")
    )
    assert SACSettings.parse(read_config(write_file(content)).settings) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "learning_rate: 0.01\n", "line 5 repeats 'learning_rate'"),
        (CLEAN + "Learning_Rate: 0.01\n", "twice"),
        ("# padding\n" * 100_000, "larger than"),
        ("a: " + "[" * 100_000, "nested"),
        ("a:\n " + "- " * 100_000, "nested"),
        (BOMB, "aliases"),
        ("a: &a [*a]", "aliases"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        ("learning_rat: 1", "Did you mean 'learning_rate'"),
        ("gamma: 0.9", "Did you mean 'discount'"),
        ("learning_rate: 0,001", "comma is ambiguous"),
        ("batch_size: 1.5", "batch_size=1.5"),
        ("batch_size: yes", "not true or false"),
        ("discount: .nan", "finite"),
        ("learning_rate=1", "setting: value"),
    ],
    ids=range(15),
)
def test_invalid_files_are_rejected_with_the_cause(content, message, write_file):
    with pytest.raises(tfal.UsageError, match=message):
        SACSettings.parse(read_config(write_file(content)).settings)


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.sampled_from(["1e3", "010", "1:30", "no"]),
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(st.text(max_size=3), parts, max_size=3),
    max_leaves=6,
)


@given(json_values)
def test_formatted_yaml_round_trips(write_file, value):
    assert read_yaml(write_file(format_yaml({"env_kwargs": value}))) == {"env_kwargs": value}


@given(
    st.lists(
        st.sampled_from([*"[]{}:,&*!?-#|'\n ", "<<", "a", "seed", "1e3", "!!int ", "!!bool ", "agent"]), max_size=12
    )
)
def test_any_text_is_parsed_or_raises_usage_error(write_file, tokens):
    with contextlib.suppress(tfal.UsageError):
        assert isinstance(SACSettings.parse(read_config(write_file("".join(tokens))).settings), SACSettings)


@pytest.mark.parametrize(
    ("agent", "preset"), [(agent, name) for agent in AGENT_SETTINGS for name in list_presets(agent)]
)
def test_every_preset_is_valid_and_changes_something(agent, preset):
    settings_class = AGENT_SETTINGS[agent]
    assert settings_class.parse(read_preset(preset, agent)) != settings_class.parse({})


def test_arguments_override_the_file_which_overrides_the_preset(write_file):
    path = write_file("preset: sb3\nenv: Pendulum-v1\nbatch_size: 32\nhidden_sizes: [4]\n")
    settings = tfal.SAC(config_file=path, batch_size=16).settings
    assert (settings.batch_size, settings.hidden_sizes, settings.warmup_steps) == (16, (4,), 100)
