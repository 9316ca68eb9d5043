import contextlib
import threading

import gymnasium as gym
import numpy as np
import pytest

from tests.envs.simulators import run_steps
from tests.toy_envs import make_small_agent
from tf_agents_lite.envs.factory import EnvFactory


def list_env_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("environments")]


@pytest.fixture(autouse=True)
def allow_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def test_two_threads_return_the_same_steps_as_one():
    with contextlib.closing(EnvFactory("Hopper-v5", spare_core=True).open(12)) as batched_env:
        steps = run_steps(batched_env, 150)
        assert len(list_env_threads()) == 1 and any(result.done.any() for *_, result in steps)
    assert not list_env_threads()
    np.testing.assert_equal(steps, run_steps(EnvFactory("Hopper-v5").open(12), 150))


def test_thread_limit_disables_the_second_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    run_steps(EnvFactory("Ant-v5", spare_core=True).open(4), 1)
    assert not list_env_threads()


@pytest.mark.parametrize(
    ("env", "count", "threaded"),
    [
        ("Ant-v5", 4, True),
        (lambda: gym.make("Ant-v5"), 4, True),
        ("Ant-v5", 2, False),
        ("InvertedPendulum-v5", 64, False),
        (lambda: gym.wrappers.TransformReward(gym.make("Ant-v5"), abs), 4, False),
        (lambda: type("Mine", (type(gym.make("Ant-v5").unwrapped),), {"__module__": "mine"})(), 4, False),
        (lambda: gym.make("Ant-v5", render_mode="rgb_array"), 4, False),
    ],
)
def test_second_thread_needs_enough_work_and_no_user_code(env, count, threaded):
    with contextlib.closing(EnvFactory(env, spare_core=True).open(count)) as batched_env:
        run_steps(batched_env, 1)
        assert len(list_env_threads()) == threaded


@pytest.mark.parametrize(("agent_name", "thread_count"), [("PPO", 1), ("SAC", 0)])
def test_agent_with_background_updates_uses_no_second_thread(agent_name, thread_count):
    with make_small_agent(agent_name, "Ant-v5", num_envs=4) as agent:
        agent.train(8, progress=False)
        assert len(list_env_threads()) == thread_count


def test_an_error_on_the_second_thread_is_raised_on_the_first():
    failed = threading.Event()

    def step(action):
        if threading.current_thread() in list_env_threads():
            failed.set()
            raise ArithmeticError("The simulation diverged.")
        failed.wait(60)

    with contextlib.closing(EnvFactory("Ant-v5", spare_core=True).open(4)) as batched_env:
        for env in batched_env.envs:
            env.step = step
        with pytest.raises(ArithmeticError, match="diverged"):
            run_steps(batched_env, 1)
