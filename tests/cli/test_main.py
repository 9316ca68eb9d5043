import os
import pathlib
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]

BINARY = """
import os, sys
from tf_agents_lite import UsageError
from tf_agents_lite.cli.main import run_binary

def write_to_closed_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    os.write(write_descriptor, b"step")

def raise_with_note():
    error = UsageError("The cause.")
    error.add_note("The remedy.")
    raise error

run_binary(lambda: {statement}, "usage", lambda: None)
"""


def run_statement(statement, *flags, closed_stream=None):
    """Runs a binary whose main function is `statement`, with `closed_stream` on a pipe that has no reader."""
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    streams = {name: write_descriptor if name == closed_stream else subprocess.PIPE for name in ("stdout", "stderr")}
    command = [sys.executable, "-E", "-c", BINARY.format(statement=statement), *flags]  # -E keeps stdout buffered.
    with open(write_descriptor, "wb"):
        return subprocess.run(command, cwd=ROOT, text=True, **streams)


def test_broken_pipe_of_user_code_keeps_its_traceback():
    result = run_statement("write_to_closed_pipe()")
    assert result.returncode == 1 and "in write_to_closed_pipe" in result.stderr and "BrokenPipeError" in result.stderr


@pytest.mark.parametrize("statement", ["print('buffered')", "print('flushed', flush=True)"])
def test_closed_stdout_is_reported_in_one_line(statement):
    result = run_statement(statement, closed_stream="stdout")
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and "stdout was closed" in result.stderr


def test_help_into_closed_stdout_is_silent():
    assert run_statement("None", "--help", closed_stream="stdout").stderr == ""


def test_closed_stderr_does_not_lose_buffered_stdout():
    result = run_statement("(print('result'), print('progress', file=sys.stderr))", closed_stream="stderr")
    assert (result.returncode, result.stdout) == (1, "result\n")


def test_usage_error_is_printed_with_its_notes():
    assert run_statement("raise_with_note()").stderr == "error: The cause.\nThe remedy.\n"
