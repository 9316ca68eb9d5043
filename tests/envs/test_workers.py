import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import gymnasium as gym
import nbclient
import nbformat
import numpy as np
import psutil
import pytest

import tf_agents_lite as tfal
from tests.collection.collectors import collect_steps, start_collector
from tests.envs.simulators import GlobalRandom, Numbered, has_exited, run_steps, wait_until
from tf_agents_lite.envs.factory import EnvFactory

WRAPPER_SOURCE = """
import gymnasium as gym, numpy as np

class Halved(gym.RewardWrapper):
    unused: OnlyForTypeCheckers

    def reward(self, reward: OnlyForTypeCheckers):
        return reward / 2
"""
TRAINING_SCRIPT = f"""{WRAPPER_SOURCE}
import psutil, tf_agents_lite as tfal

agent = tfal.PPO(lambda: Halved(gym.make("CartPole-v1")), env_workers=2, eval_every=0, rollout_steps=30, epochs=1)
agent.policy.act([0.0] * 4)
agent.train(60, progress=False)
last = agent.train(200, progress=False)[-1]
print(last["step"], last["episode_return"] / last["episode_length"], psutil.Process().children(recursive=True))
"""


@pytest.fixture(autouse=True)
def check_no_child_remains():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def open_workers(factory, count=1, workers=1):
    return contextlib.closing(EnvFactory(factory).open(count, workers))


def test_workers_collect_and_restore_the_same_steps_as_this_process():
    expected = collect_steps(start_collector(Numbered, num_envs=3), 0, 60)
    with contextlib.closing(start_collector(lambda: Numbered(), num_envs=3, env_workers=2)) as collector:
        steps = collect_steps(collector, 0, 30)
        collector.pause()
    with contextlib.closing(start_collector(Numbered, collector.get_state(), 30, num_envs=3, env_workers=2)) as resumed:
        np.testing.assert_equal(steps + collect_steps(resumed, 30, 60), expected)


def test_workers_seed_global_generators_from_the_run_seed():
    def collect_observations(seed):
        with contextlib.closing(start_collector(GlobalRandom, env_workers=1, seed=seed)) as collector:
            return np.array([step[0]["observation"] for step in collect_steps(collector, 0, 3)])

    observations = collect_observations(1)
    assert (observations == collect_observations(1)).all() and (observations != collect_observations(2)).all()


def test_worker_survives_termination_signals_and_its_subprocesses_do_not():
    def send_signals():
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            os.kill(os.getpid(), number)
        executed = subprocess.Popen(["sleep", "60"])
        executed.terminate()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            (forked := multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))).start()
        forked.terminate()
        forked.join()
        assert executed.wait() == forked.exitcode == -signal.SIGTERM

    with open_workers(lambda: Numbered(on_third_step=send_signals)) as batched_env:
        assert run_steps(batched_env, 5)[-1][2].inputs["observation"][0, 1] == 5


def test_an_exception_reaches_the_parent_with_its_traceback():
    with (
        open_workers(lambda: Numbered(on_third_step=lambda: 1 / 0)) as batched_env,
        pytest.raises(ZeroDivisionError) as raised,
    ):
        run_steps(batched_env, 5)
    assert "self._on_third_step()" in raised.value.__notes__[0]


def test_an_exception_that_cannot_be_pickled_keeps_its_message():
    def raise_error():
        raise OSError("the arm is stuck", threading.Lock())

    with (
        open_workers(lambda: Numbered(on_third_step=raise_error)) as batched_env,
        pytest.raises(RuntimeError, match="the arm is stuck"),
    ):
        run_steps(batched_env, 5)


def test_a_factory_that_raises_leaves_no_worker():
    with pytest.raises(gym.error.NameNotFound):
        open_workers(lambda: gym.make("Missing-v0"))


def test_unpicklable_factory_raises_usage_error():
    lock = threading.Lock()
    with pytest.raises(tfal.UsageError, match=r"cannot be sent.*env_workers=0"):
        open_workers(lambda: Numbered(on_third_step=lock))


def test_dead_worker_raises_usage_error_and_keeps_the_episodes():
    collector = start_collector(lambda: Numbered(on_third_step=lambda: os._exit(1)), env_workers=1)
    with contextlib.closing(collector), pytest.raises(tfal.UsageError, match="worker died"):
        collect_steps(collector, 0, 5)
    resumed = start_collector(Numbered, collector.get_state(), 2, action_offset=0.25)
    np.testing.assert_equal(tuple(resumed.step(2)), collect_steps(start_collector(Numbered), 0, 3)[2])


def test_busy_workers_and_their_simulators_end_when_the_parent_is_killed(tmp_path):
    script = """
import gymnasium as gym, os, subprocess, time
from tf_agents_lite.envs.factory import EnvFactory

def make_blocking_env():
    simulator = subprocess.Popen(["sleep", "600"])
    os.write(1, b"[%d, %d]\\n" % (os.getpid(), simulator.pid))
    time.sleep(600)

EnvFactory(make_blocking_env).open(2, 2)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        descendants = [pid for _ in range(2) for pid in json.loads(parent.stdout.readline())]
        parent.kill()
        assert wait_until(lambda: all(map(has_exited, descendants)))


def test_script_without_a_main_guard_trains_a_lambda_silently(tmp_path):
    (script := tmp_path / "script.py").write_text(TRAINING_SCRIPT)
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert (result.stdout, result.stderr) == ("200 0.5 []\n", "")


def test_lambda_in_a_notebook_reaches_workers():
    source = f"""{WRAPPER_SOURCE}
from tf_agents_lite.envs.factory import EnvFactory

batched_env = EnvFactory(lambda: Halved(gym.make("CartPole-v1"))).open(1, workers=1)
batched_env.observe()
print(batched_env.step({{"action": np.array([0])}}).reward)
batched_env.close()
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    nbclient.NotebookClient(notebook, timeout=300).execute()
    assert "".join(output.text for output in notebook.cells[0].outputs) == "[0.5]\n"
