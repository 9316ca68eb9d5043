"""An exception or a signal saves the last consistent state, from which the run resumes exactly."""

import os
import signal
import threading

import gymnasium as gym
import numpy as np
import pytest

import tf_agents_lite as tfal
from tests.toy_envs import make_small_agent
from tf_agents_lite.core import signals
from tf_agents_lite.storage.run_directory import RunDirectory
from tf_agents_lite.training.comparison import run_differences

SETTINGS = dict(report_every=30, eval_every=60, eval_episodes=1, eval_max_steps=5, schedule_steps=100)
pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no POSIX signals")


class SimulatorError(Exception):
    pass


class FaultInjector(gym.Wrapper):
    """CartPole, which calls `inject_fault` in its step number `fault_step`."""

    def __init__(self, inject_fault=None, fault_step=None):
        super().__init__(gym.make("CartPole-v1"))
        self.inject_fault, self.remaining_steps = inject_fault, fault_step or np.inf

    def step(self, action):
        self.remaining_steps -= 1
        if not self.remaining_steps:
            self.inject_fault()
        return super().step(action)


def raise_error():
    raise SimulatorError


def train(name, run_dir, env=FaultInjector, eval_env=FaultInjector, callback=None):
    """With step_masks=ignore there is no trial step, so the environment's steps are the run's."""
    with make_small_agent(name, env, eval_env=eval_env, step_masks="ignore", **SETTINGS) as agent:
        agent.train(100, run_dir, callback)


def list_steps(run_dir):
    return RunDirectory(run_dir).checkpoints.list_steps()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("undisturbed")
    for name in "DQN", "PPO":
        train(name, directory / name)
    return directory


@pytest.fixture
def delivered_signals():
    """The signals that reach the handlers which were installed before training."""
    numbers = []
    previous = {
        each: signal.signal(each, lambda number, _: numbers.append(number)) for each in signals.TERMINATION_SIGNALS
    }
    yield numbers
    for number, handler in previous.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_exception_in_the_environment_saves_the_previous_step(name, undisturbed, tmp_path):
    with pytest.raises(SimulatorError):
        train(name, tmp_path, env=lambda: FaultInjector(raise_error, 48))
    assert list_steps(tmp_path) == [47]
    train(name, tmp_path)
    assert run_differences(undisturbed / name, tmp_path) == []


@pytest.mark.parametrize(("fault_step", "saved_step"), [(2, 60), (7, 100)], ids=["periodic", "final"])
def test_exception_in_an_evaluation_saves_and_the_resume_repeats_it(fault_step, saved_step, undisturbed, tmp_path):
    with pytest.raises(SimulatorError):
        train("DQN", tmp_path, eval_env=lambda: FaultInjector(raise_error, fault_step))
    assert list_steps(tmp_path) == [saved_step]
    train("DQN", tmp_path)
    assert run_differences(undisturbed / "DQN", tmp_path) == []


def test_exception_in_the_callback_saves(undisturbed, tmp_path):
    with pytest.raises(SimulatorError):
        train("DQN", tmp_path, callback=lambda *_: raise_error())
    assert list_steps(tmp_path) == [30]
    train("DQN", tmp_path)
    assert run_differences(undisturbed / "DQN", tmp_path) == []


def test_exception_during_an_update_saves_nothing(tmp_path):
    class FailingPPO(tfal.PPO):
        def learn(self, step):
            return super().learn(step) if self.steps < 15 else raise_error()

    with pytest.raises(SimulatorError):
        FailingPPO("CartPole-v1", eval_every=0, checkpoint_every=10).train(30, tmp_path)
    assert list_steps(tmp_path) == [10]


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signal_is_delivered_after_a_checkpoint(signal_name, delivered_signals, tmp_path):
    number = getattr(signal, signal_name)
    train("DQN", tmp_path, env=lambda: FaultInjector(lambda: signal.raise_signal(number), 45))
    assert (list_steps(tmp_path), delivered_signals) == ([45], [number])
    assert not (tmp_path / "export").exists()


def test_signal_that_also_kills_the_simulator_saves(delivered_signals, tmp_path):
    def kill_process_group():
        signal.raise_signal(signal.SIGTERM)
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        train("DQN", tmp_path, env=lambda: FaultInjector(kill_process_group, 45))
    assert (list_steps(tmp_path), delivered_signals) == ([44], [signal.SIGTERM])


def test_signal_aborts_an_evaluation(delivered_signals, tmp_path):
    eval_env = FaultInjector(lambda: signal.raise_signal(signal.SIGTERM), 2)
    train("DQN", tmp_path, eval_env=eval_env)
    assert (list_steps(tmp_path), delivered_signals, eval_env.remaining_steps) == ([60], [signal.SIGTERM], 0)


def test_signal_interrupts_a_hung_step(undisturbed, delivered_signals, tmp_path, monkeypatch):
    def hang():
        signal.raise_signal(signal.SIGTERM)
        threading.Event().wait()

    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.05)
    train("DQN", tmp_path, env=lambda: FaultInjector(hang, 48))
    assert (list_steps(tmp_path), delivered_signals) == ([47], [signal.SIGTERM])
    train("DQN", tmp_path)
    assert run_differences(undisturbed / "DQN", tmp_path) == []


def test_watchdog_saves_while_a_step_cannot_be_interrupted(delivered_signals, tmp_path, monkeypatch):
    steps_during_hang = []

    def hang_until_saved():
        """With the signal blocked, no Python handler can run, as in a native call."""
        signal.raise_signal(signal.SIGTERM)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            signal.sigtimedwait([signal.SIGTERM], 60)  # The watchdog sends it after saving.
            steps_during_hang.extend(list_steps(tmp_path))
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.05)
    train("DQN", tmp_path, env=lambda: FaultInjector(hang_until_saved, 48))
    assert steps_during_hang == [47]


def test_second_ctrl_c_interrupts_the_step_and_still_saves(tmp_path):
    def press_twice():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    with pytest.raises(KeyboardInterrupt):
        train("DQN", tmp_path, env=lambda: FaultInjector(press_twice, 45))
    assert list_steps(tmp_path) == [44] and signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*fork.*:RuntimeWarning")
def test_forked_simulator_terminates_on_sigterm():
    with signals.DeferredSignals() as deferred:
        if not (process_id := os.fork()):
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == -signal.SIGTERM
    assert deferred.received is None


def test_binary_that_is_terminated_and_killed_ends_like_an_undisturbed_run(python, tmp_path):
    settings = dict(hidden_sizes=8, batch_size=8, warmup_steps=20, eval_every=0)
    flags = [f"--config.{name}={value}" for name, value in (settings | {"checkpoint_every": 25}).items()]
    flags += ["--agent=dqn", "--env=CartPole-v1", "--total_steps=1500", f"--run_dir={(run := tmp_path / 'disturbed')}"]
    tfal.DQN("CartPole-v1", **settings).train(1500, tmp_path / "undisturbed")
    for number, minimum_step in (signal.SIGTERM, 100), (signal.SIGKILL, 600):
        process = python("-m", "experiments.train", *flags, wait=False)
        # The pattern includes partial files, so SIGKILL can arrive while a checkpoint is being written.
        while process.poll() is None and not any(
            int(path.name.split(".")[0]) >= minimum_step for path in run.glob("checkpoints/*.npz*")
        ):
            threading.Event().wait(0.001)
        if number == signal.SIGTERM:
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(tfal.UsageError, match="locked"):
                tfal.DQN("CartPole-v1", **settings).train(1500, run)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        _, stderr = process.communicate(timeout=120)
        assert process.returncode == -number and ("and saved" in stderr) == (number == signal.SIGTERM)
    tfal.load_agent(run).train(1500)
    differences = run_differences(tmp_path / "undisturbed", run)
    assert [path for path in differences if "global_generators" not in path] == []
