"""Restoring the episodes in progress: after a checkpoint, after a failed step, and with global generators."""

import random
import threading

import gymnasium as gym
import numpy as np
import pytest

from tests.collection.collectors import collect_steps, start_collector
from tests.envs.simulators import GlobalRandom, Numbered, run_steps
from tf_agents_lite.collection import collector as collector_module
from tf_agents_lite.collection import episode_log
from tf_agents_lite.core import processes
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.signals import Interrupted
from tf_agents_lite.envs import generators
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.storage.archive import load_archive, save_archive


class Integrator(gym.Env):
    """Observes a random start plus the sum of the actions. Episodes have random lengths."""

    observation_space = action_space = gym.spaces.Box(-99, 99, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.remaining_steps = self.np_random.normal(size=1), self.np_random.integers(1, 12)
        return self.position, {}

    def step(self, action):
        self.position, self.remaining_steps = self.position + action, self.remaining_steps - 1
        return self.position, 1.0, not self.remaining_steps, False, {}


@pytest.fixture(autouse=True)
def unseeded_process(monkeypatch):
    monkeypatch.setattr(processes, "global_seed", None)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)


@pytest.mark.parametrize("has_checksums", [True, False])
def test_collection_resumed_at_every_step_equals_uninterrupted_collection(has_checksums, caplog):
    expected, state = collect_steps(start_collector(Integrator, num_envs=3), 0, 40), None
    for steps in range(40):
        collector = start_collector(Integrator, state, steps, num_envs=3)
        np.testing.assert_equal(tuple(collector.step(steps)), expected[steps])
        state = collector.get_state()
        for episode in () if has_checksums or steps % 3 else state["envs"]:
            del episode["checksums"]
    assert not caplog.text


@pytest.mark.parametrize("divergence_step", [0, 4, 20])
def test_replay_stops_at_the_first_different_observation(divergence_step, caplog):
    replayed_actions = []

    class Diverging(Numbered):
        def step(self, action):
            replayed_actions.append(action)
            return super().step(action)

        def _observe(self):
            return super()._observe() + (self._time == divergence_step)

    collect_steps(collector := start_collector(Numbered), 0, 20)
    resumed = start_collector(Diverging, collector.get_state(), 20)
    assert len(replayed_actions) == divergence_step
    assert resumed.step(20).first.all() and "Starting new episodes at step 20" in caplog.text


def test_episode_above_the_length_limit_has_no_state(monkeypatch):
    monkeypatch.setattr(episode_log, "MAX_RESTORED_STEPS", 10)
    collector, lengths = start_collector(Numbered), []
    for steps in range(27):
        collector.step(steps)
        lengths.append((state := collector.get_state()) and state["envs"][0]["length"])
    assert lengths == [*range(1, 11), *[None] * 14, 0, 1, 2]


@pytest.mark.parametrize("failure", [OSError, Interrupted, "nan"])
def test_failed_step_resumes_with_the_action_that_it_drew(failure, tmp_path):
    calls = iter(range(1000))

    class Failing(Integrator):
        def step(self, action):
            observation, *other_values = super().step(action)
            if next(calls) == 2 * 14 + 1:  # The second environment, after the first has taken its step.
                if failure != "nan":
                    raise failure
                observation = observation * np.nan
            return observation, *other_values

    expected = collect_steps(start_collector(Integrator, num_envs=2), 0, 16)
    collector = start_collector(Failing, num_envs=2)
    with pytest.raises(UsageError if failure == "nan" else failure):
        collect_steps(collector, 0, 16)
    collector.close()
    save_archive(tmp_path / "state.npz", collector.get_state())
    state = start_collector(Integrator, load_archive(tmp_path / "state.npz"), 14, num_envs=2).get_state()

    stored_step, next_step = collect_steps(start_collector(Integrator, state, 14, 0.25, num_envs=2), 14, 16)
    np.testing.assert_equal(stored_step, expected[14])
    np.testing.assert_allclose(next_step[2], expected[15][2] + 0.25, rtol=1e-6)


def test_stored_action_is_not_applied_to_a_different_observation():
    class Broken(Integrator):
        def step(self, action):
            raise OSError

    with pytest.raises(OSError):
        (collector := start_collector(Broken)).step(0)
    with pytest.raises(OSError, match="restore_episodes=false"):
        start_collector(Broken, collector.get_state()).step(0)

    def make_shifted_env():
        return gym.wrappers.TransformObservation(Integrator(), lambda observation: observation + 1, None)

    assert start_collector(make_shifted_env, collector.get_state(), action_offset=0.25).step(0).action == 0.25


@pytest.mark.parametrize("hangs", [True, False])
def test_close_after_a_failed_step_neither_raises_nor_blocks(hangs, monkeypatch):
    monkeypatch.setattr(collector_module, "FAILED_CLOSE_TIMEOUT_SECONDS", 0.01)
    release = threading.Event()

    class Dead(Numbered):
        def close(self):
            if not hangs:
                raise BrokenPipeError
            release.wait()

    collector = start_collector(lambda: Dead(on_third_step=lambda: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        collect_steps(collector, 0, 5)
    collector.close()
    release.set()
    assert collector.get_state()["envs"][0]["length"] == 2


@pytest.mark.parametrize(("draw", "warning_count"), [(np.random.normal, 1), (random.random, 1), (float, 0)])
def test_global_generator_use_warns_once(draw, warning_count, caplog):
    collector = start_collector(lambda: Numbered(on_third_step=draw))
    for steps in range(60):
        collector.step(steps)
        np.random.normal()  # As a callback may.
    assert caplog.text.count("global np.random") == warning_count


@pytest.mark.parametrize("num_envs", [1, 3])
def test_seeded_process_resumes_an_environment_that_uses_global_generators(num_envs, caplog, monkeypatch):
    monkeypatch.setattr(generators, "PROBE_STEPS", 10)
    processes.seed_global_generators(5)
    expected = collect_steps(start_collector(GlobalRandom, num_envs=num_envs), 0, 60)
    draws = np.array([step[0]["observation"][:, :2] for step in expected])
    assert np.unique(draws).size == draws.size

    collector = start_collector(GlobalRandom, num_envs=num_envs)
    steps = collect_steps(collector, 0, 30)
    run_steps(EnvFactory(GlobalRandom).open(), 7)  # An evaluation in the middle of an episode.
    steps += collect_steps(collector, 30, 40)
    processes.seed_global_generators(5)
    steps += collect_steps(start_collector(GlobalRandom, collector.get_state(), 40, num_envs=num_envs), 40, 60)
    np.testing.assert_equal(steps, expected)
    assert not caplog.text
