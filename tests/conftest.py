import logging
import os
import pathlib
import subprocess
import sys
from unittest import mock

import hypothesis
import pytest
from absl.testing import flagsaver

from tf_agents_lite.backend import startup

# The networks here are small, and tests run in parallel.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
startup.load_tensorflow()

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")

ROOT = pathlib.Path(__file__).parent.parent


@pytest.fixture
def python():
    """Runs Python in a new process that can import the project and the tests' environments."""

    def run(*arguments, cwd=ROOT, wait=True):
        path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        command = [sys.executable, *map(str, arguments)]
        options = dict(cwd=cwd, env=os.environ | {"PYTHONPATH": path}, text=True)
        if wait:
            return subprocess.run(command, capture_output=True, timeout=600, **options)
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)

    return run


@pytest.fixture
def run_binary(capsys):
    """Runs a binary's module in this process, which saves TensorFlow's import, and returns a `CompletedProcess`."""
    logger = logging.getLogger("tf_agents_lite")

    def run(module, *arguments):
        argv = [module.__name__, *map(str, arguments)]
        capsys.readouterr()
        with (
            flagsaver.flagsaver(),
            mock.patch("sys.argv", argv),
            mock.patch("gc.freeze"),
            mock.patch("tf_agents_lite.core.processes.global_seed", None),
            mock.patch.object(logger, "handlers", []),
            mock.patch.object(logger, "propagate", logger.propagate),
            pytest.raises(SystemExit) as exit_info,
        ):
            module.main()
        (stdout, stderr), status = capsys.readouterr(), exit_info.value.code
        if isinstance(status, str):  # The interpreter would print it.
            status, stderr = 1, f"{stderr}{status}\n"
        return subprocess.CompletedProcess(argv, status, stdout, stderr)

    return run
