import os
import pathlib
import re
import subprocess
import sys

import pytest

from scripts import generate_keywords
from tf_agents_lite.settings import AGENT_SETTINGS, keywords
from tf_agents_lite.settings.resolution import RunArguments

ROOT = pathlib.Path(__file__).parents[2]


def test_keywords_module_is_current():
    assert generate_keywords.OUTPUT_PATH.read_text() == generate_keywords.generate_source(), "Run `make keywords`."


@pytest.mark.parametrize("agent", AGENT_SETTINGS)
def test_every_setting_is_an_optional_key(agent):
    typed_dict = getattr(keywords, f"{agent.upper()}Keywords")
    assert typed_dict.__optional_keys__ - RunArguments.__optional_keys__ == set(AGENT_SETTINGS[agent].model_fields)


def test_mypy_accepts_readme_example_and_rejects_invalid_settings(tmp_path):
    invalid_calls = [
        'tfal.SAC("Pendulum-v1", learning_rte=1e-3)',
        'tfal.TD3("Pendulum-v1", batch_size="large")',
        'tfal.STEVE("Pendulum-v1", hidden_sizes=[0.5])',
        'tfal.DQN("CartPole-v1", activation="gelu")',
        'tfal.PPO("CartPole-v1", replay_capacity=10)',
        'tfal.BC("episodes.npz", encoder=3)',
    ]
    lines = [
        *"".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)).splitlines(),
        'tfal.SAC("Pendulum-v1", hidden_sizes=[8], warmup_steps=None, encoder=lambda shape: None, preset="sb3")',
        *invalid_calls,
    ]
    (tmp_path / "example.py").write_text("\n".join(lines))
    # Analysing the third-party packages would take most of the time.
    options = "--no-site-packages", "--follow-imports=silent", f"--cache-dir={os.devnull}"
    command = [sys.executable, "-m", "mypy", *options, tmp_path / "example.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [lines[int(number) - 1] for number in re.findall(r"example.py:(\d+): error", output)] == invalid_calls, (
        output
    )
