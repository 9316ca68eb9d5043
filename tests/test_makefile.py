import os
import pathlib
import shutil
import subprocess

import pytest

ROOT = pathlib.Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("uv_script", "message"),
    [('[ "$1" = --version ] && echo uv', "Python 3.14 is required"), ("exit 1", "Cannot install uv")],
    ids=["no interpreter", "no uv"],
)
def test_make_train_reports_missing_tool_in_one_line(tmp_path, uv_script, message):
    for name in "Makefile", ".python-version", "pyproject.toml", "requirements.txt":
        shutil.copy(ROOT / name, tmp_path)
    for name, script in ("uv", uv_script), ("python3", "echo Traceback >&2; exit 1"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["make", "train"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    (line,) = [line for line in (result.stdout + result.stderr).splitlines() if not line.startswith("make: ***")]
    assert result.returncode != 0 and message in line
