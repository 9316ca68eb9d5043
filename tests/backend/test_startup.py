"""Process-wide state: imports, descriptor 2, fork and the Keras backend. Most tests need a new interpreter."""

import os
import threading

import pytest

import tf_agents_lite as tfal
from tests.toy_envs import make_small_agent
from tf_agents_lite.backend import startup

THREADS_AND_FORK_SCRIPT = """
import concurrent.futures, os, signal, sys
import tf_agents_lite as tfal

def report_in_child(label, function):
    if (pid := os.fork()) == 0:
        signal.alarm(120)  # Ends a child that hangs.
        try:
            function()
            print(label, "succeeded", flush=True)
        except tfal.UsageError as error:
            print(label, error, flush=True)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)

with concurrent.futures.ThreadPoolExecutor(2) as pool:
    futures, line_count = [pool.submit(getattr, tfal, name) for name in ("PPO", "SAC")], 0
    while concurrent.futures.wait(futures, timeout=0.05).not_done:
        os.write(2, b"application log\\n")
        line_count += 1
    print("imports", *(future.result().__name__ for future in futures))
    print("line_count", line_count, flush=True)

def build_policy():
    return tfal.PPO("CartPole-v1", hidden_sizes=[4]).policy

report_in_child("before_first_use", lambda: build_policy().act([0, 0, 0, 0]))
policy = build_policy()
policy.act([0, 0, 0, 0])
report_in_child("traced", lambda: policy.act([0, 0, 0, 0]))
report_in_child("untraced", lambda: policy.act([[0, 0, 0, 0]] * 2))
report_in_child("build", build_policy)
print("parent", policy.act([0, 0, 0, 0]).action)
"""


def test_concurrent_imports_keep_stderr_and_forked_children_do_not_hang(python, tmp_path, monkeypatch):
    (tmp_path / "keras.json").write_text('{"backend": "jax", "floatx": "float16"}')
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    process = python("-c", THREADS_AND_FORK_SCRIPT)
    assert process.returncode == 0, process.stderr
    results = dict(line.split(" ", 1) for line in process.stdout.splitlines())
    assert results["imports"] == "PPO SAC"
    assert process.stderr.count("application log") == int(results["line_count"]) > 0
    assert results["before_first_use"] == "succeeded"
    for label in "traced", "untraced", "build":
        assert "fork" in results[label] and "spawn" in results[label]
    assert results["parent"] in ("0", "1")


def test_stderr_is_not_redirected_while_another_thread_runs(capfd):
    release_event = threading.Event()
    thread = threading.Thread(target=release_event.wait)
    thread.start()
    try:
        with startup.suppress_stderr():
            os.write(2, b"application log")
    finally:
        release_event.set()
        thread.join()
    assert capfd.readouterr().err == "application log"


def test_unavailable_keras_backend_raises_usage_error(python, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    script = (
        "import sys; sys.modules['jax'] = None; from tf_agents_lite.backend import startup; "
        "startup.import_with_tensorflow('tf_agents_lite.agents.ppo')"
    )
    process = python("-c", script)
    assert "UsageError: Keras is configured for the 'jax' backend, by KERAS_BACKEND" in process.stderr


def test_keras_imported_with_another_backend_raises_usage_error(monkeypatch):
    monkeypatch.setattr("keras.config.backend", lambda: "torch")
    with pytest.raises(tfal.UsageError, match="'torch'.*KERAS_BACKEND=tensorflow"):
        make_small_agent("PPO")
