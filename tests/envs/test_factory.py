"""Environments that depart from Gymnasium's API, or cannot be instantiated as the library does by default."""

import gymnasium as gym
import numpy as np
import pytest

from tests.envs.simulators import Numbered, run_steps
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.envs.factory import EnvFactory

ASYNC_SCRIPT = """
import contextlib, gymnasium as gym
from tests.envs.simulators import Numbered, run_steps
from tf_agents_lite.envs.factory import EnvFactory

def make_env():
    return gym.vector.AsyncVectorEnv([Numbered], context="forkserver")

if {condition}:
    with contextlib.closing(EnvFactory(make_env).open()) as batched_env:
        print(run_steps(batched_env, 25)[-1][2].final_infos)
"""


class OldReset(Numbered):
    def reset(self):
        return super().reset()[0]


class ResetWithoutInfo(Numbered):
    def reset(self, **keywords):
        return super().reset(**keywords)[0]


class OldStep(Numbered):
    def step(self, action):
        return *super().step(action)[:3], {}


def build_flag_class(terminated, truncated):
    class Flags(Numbered):
        def step(self, action):
            return *super().step(action)[:2], terminated, truncated, {}

    return Flags


@pytest.mark.parametrize("action_space", [Numbered.action_space, gym.spaces.MultiDiscrete([2])])
@pytest.mark.parametrize("form", ["class", "instance", "id", "vector"])
@pytest.mark.parametrize(
    ("base_class", "message"),
    [
        (OldReset, r"reset\(\) must accept.*shimmy"),
        (ResetWithoutInfo, r"reset\(\) must.*return \(observation, info\)"),
        (OldStep, r"step\(\) must return.*shimmy"),
        (build_flag_class(np.array([False, False]), False), "terminated.*one value"),
        (build_flag_class(False, np.array([False, True])), "truncated.*one value"),
    ],
)
def test_wrong_api_raises_usage_error(base_class, message, form, action_space, monkeypatch):
    env_class = type("Env", (base_class,), {"action_space": action_space})
    monkeypatch.setitem(gym.registry, "Old-v0", gym.envs.registration.EnvSpec("Old-v0", env_class, max_episode_steps=9))
    vector_env = gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([env_class]))
    env = {"class": env_class, "instance": env_class(), "id": "Old-v0", "vector": vector_env}[form]
    with pytest.raises(UsageError, match=message):
        run_steps(EnvFactory(env).open(), 1)


def test_flags_of_one_element_are_accepted_and_a_dict_is_refused():
    assert run_steps(EnvFactory(build_flag_class(np.array([True]), 0)).open(), 1)[0][2].terminated.tolist() == [True]
    with pytest.raises(UsageError, match="terminated is {'agent': False}"):
        run_steps(EnvFactory(build_flag_class({"agent": False}, False)).open(), 1)


def test_environment_of_another_base_class_gets_the_porting_hint():
    env_class = type("OldEnv", (), {"reset": None, "step": None})
    for env in env_class, env_class():
        with pytest.raises(UsageError, match="old gym API"):
            EnvFactory(env).open()


@pytest.mark.parametrize("connects_in_reset", [False, True])
@pytest.mark.parametrize("counts", [[2], [1, 1]], ids=["num_envs", "evaluation"])
def test_failure_of_a_second_instance_has_a_note(counts, connects_in_reset):
    connected = []

    class Exclusive(Numbered):
        def __init__(self):
            super().__init__()
            if not connects_in_reset:
                self.reset()

        def reset(self, **keywords):
            if connected not in ([], [self]):
                raise OSError("port in use")
            connected[:] = [self]
            return super().reset(**keywords)

    factory, batched_envs = EnvFactory(Exclusive), []
    with pytest.raises(OSError, match=r"(?s)port in use.*num_envs=1.*eval_every=0.*eval_env.*env_workers"):
        for count in counts:
            batched_envs.append(factory.open(count))
            batched_envs[-1].observe()
    with pytest.raises(OSError) as raised:
        EnvFactory(Exclusive).open().observe()
    assert not hasattr(raised.value, "__notes__")


def test_failed_open_closes_the_environments_that_it_created():
    closed, envs = [], [Numbered()]
    envs[0].close = lambda: closed.append(True)
    with pytest.raises(IndexError):
        EnvFactory(lambda: envs.pop()).open(2)
    assert closed == [True]


@pytest.mark.parametrize(
    "env", ["CartPole-v1", gym.make("CartPole-v1"), lambda: gym.make_vec("CartPole-v1", 2, "sync")]
)
def test_identity_is_the_unwrapped_class(env):
    (factory := EnvFactory(env)).open()
    assert factory.identity == "CartPoleEnv"


def test_factory_with_an_unresolvable_annotation_opens():
    def make_env(show_process: OnlyForTypeCheckers = False):  # noqa: F821
        return Numbered(show_process)

    assert EnvFactory(make_env, {"show_process": True}).open().observe()[0]["observation"][0, 2] > 0


def test_async_vector_env_needs_a_main_guard(python, tmp_path):
    (script := tmp_path / "script.py").write_text(ASYNC_SCRIPT.format(condition="__name__ == '__main__'"))
    assert python(script).stdout == "{0: {'time': 25.0}}\n"
    script.write_text(ASYNC_SCRIPT.format(condition=True))
    assert "UsageError: A process of the AsyncVectorEnv exited" in python(script).stderr
