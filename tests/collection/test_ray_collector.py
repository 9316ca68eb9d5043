import functools
import os
import signal
import socket
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest

import tf_agents_lite as tfal
from experiments.benchmarks.loopback_cluster import loopback_cluster
from tests.envs.simulators import Numbered, has_exited, wait_until
from tf_agents_lite.collection.ray_collector import RayCollector
from tf_agents_lite.core import processes, signals
from tf_agents_lite.core.cluster import connect_to_cluster
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.policies.keras_policy import Architecture, Policy
from tf_agents_lite.settings import SACSettings

SMALL = dict(hidden_sizes=(8,), batch_size=16, eval_every=0, fragment_steps=8)


@pytest.fixture(scope="module")
def address():
    with loopback_cluster(1) as cluster:
        yield cluster.address


def get_observations(inputs):
    (observations,) = inputs.values()
    return observations


def test_ppo_acts_with_its_current_weights_and_outlives_a_worker(address, caplog):
    # With negligible noise, an action identifies the weights that produced it.
    noise_settings = dict(initial_log_std=-14.0, log_std_bounds=(-15.0, 2.0), learning_rate=0.01, epochs=1)
    env = functools.partial(Numbered, show_process=True)
    steps, expected_actions = [], []

    class RecordingPPO(tfal.PPO):
        def learn(self, step):
            steps.append(step)
            expected_actions.append(self.policy.act(observations := get_observations(step.inputs)).action)
            if len(steps) == 40:  # The end of a rollout, when no fragment is pending.
                os.kill(int(observations[1, 2]), signal.SIGTERM)  # Worker 1 ignores this.
                os.kill(pid := int(observations[0, 2]), signal.SIGKILL)
                wait_until(lambda: has_exited(pid))
            return super().learn(step)

    settings = dict(ray_address=address, ray_workers=2, num_envs=3, rollout_steps=20)
    agent = RecordingPPO(env, **settings, **noise_settings, **SMALL)
    history = agent.train(240)

    np.testing.assert_allclose(np.clip([step.action for step in steps], -1, 1), expected_actions, atol=1e-4)
    assert np.abs(np.mean(expected_actions[:20]) - np.mean(expected_actions[20:40])) > 1e-3
    assert history[-1]["episode_length"] == history[-1]["info_time"] == 25
    episode, time, process = np.array([get_observations(step.inputs) for step in steps]).T
    first = np.array([step.first for step in steps]).T
    assert len(set(episode[:, 0])) == 3
    assert time[1].tolist() == time[2].tolist() == [step % 25 for step in range(80)]
    assert time[0].tolist() == [step % 25 for step in range(40)] * 2
    assert (first == (time == 0)).all()
    assert [len(set(row)) for row in process] == [2, 1, 1] and "worker 0 was lost" in caplog.text
    assert wait_until(lambda: all(has_exited(int(pid)) for pid in process[:, -1]))


def test_sac_keeps_its_update_ratio_and_resumes_exactly(address, tmp_path, caplog):
    settings = dict(ray_address=address, ray_workers=1, num_envs=2, warmup_steps=20, updates_per_step=0.5, **SMALL)
    uninterrupted = tfal.SAC("Pendulum-v1", checkpoint_every=70, **settings)
    uninterrupted.train(130, tmp_path)
    assert uninterrupted.updates == (130 - 20) * 0.5

    (tmp_path / "checkpoints/130.npz").unlink()  # Step 70 is in the middle of a fragment.
    with pytest.raises(tfal.UsageError, match=f"never allowed to connect.*--config.ray_address={address}"):
        tfal.load_agent(tmp_path).train(130)
    resumed = tfal.load_agent(tmp_path, ray_address=address)
    assert resumed.steps == 70
    resumed.train(130)
    np.testing.assert_equal(resumed.policy.get_weights(), uninterrupted.policy.get_weights())

    local_agent = tfal.load_agent(tmp_path, ray_workers=0)
    local_agent.train(134)
    assert "Starting new episodes at step 130" in caplog.text and local_agent.steps == 134


def test_subclass_policy_is_built_in_a_seeded_worker_whose_error_is_raised(address):
    class Narrow(tfal.PPO):
        def build_policy(self):
            return Policy(self.space_spec, Architecture(hidden_sizes=(3, 5)))

    def raise_error():
        raise ArithmeticError(f"seeded={processes.global_seed is not None}")

    agent = Narrow(lambda: Numbered(on_third_step=raise_error), ray_address=address, ray_workers=1, **SMALL)
    with pytest.raises(ArithmeticError, match="seeded=True"):
        agent.train(10)


def test_hung_worker_does_not_block_the_state_after_a_signal(address, monkeypatch, tmp_path):
    def hang():
        (tmp_path / "hanging").touch()
        threading.Event().wait()

    def send_signal():
        wait_until((tmp_path / "hanging").exists)
        os.kill(os.getpid(), signal.SIGTERM)

    def build_policy():
        return Policy(SpaceSpec(Numbered.observation_space, Numbered.action_space), Architecture(hidden_sizes=()))

    factory, states = EnvFactory(lambda: Numbered(on_third_step=hang)), []
    settings = SACSettings.parse(dict(ray_address=address, ray_workers=1))
    collector = RayCollector(factory, settings, build_policy(), build_policy, int, print)
    collector.start(None, 0)
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.1)
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: None)
    threading.Thread(target=send_signal, daemon=True).start()
    try:
        with signals.DeferredSignals(on_timeout=lambda: states.append(collector.get_state())):
            collector.step(0)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        collector.close()
    assert [state["workers"] for state in (*states, collector.get_state())] == [[None], [None]]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", dict(ray_workers=2, ray_address=None), "needs a running Ray cluster"),
        ("CartPole-v1", {}, "Set ray_workers too"),
        ("CartPole-v1", dict(ray_workers=2, env_workers=2), "Set one of them to 0"),
        ("CartPole-v1", dict(ray_workers=2, num_envs=1), "with no environment"),
        ("CartPole-v1", dict(ray_workers=2, rollout_episodes=3), "use rollout_steps"),
        (gym.make("CartPole-v1"), dict(ray_workers=2), "needs an id or a function"),
        (lambda: gym.make_vec("CartPole-v1", 2, "sync"), dict(ray_workers=2), "single .*environments"),
    ],
)
def test_unsupported_configuration_is_refused(env, settings, message):
    with pytest.raises(tfal.UsageError, match=message):
        tfal.PPO(env, **{"ray_address": "127.0.0.1:1"} | settings)


@pytest.mark.parametrize("name", ["", "local", "auto", "127.0.0.1", "127.0.0.1:99999", "ray://127.0.0.1:1"])
def test_only_a_named_cluster_is_joined(name):
    with pytest.raises(tfal.UsageError, match="HOST:PORT"):
        connect_to_cluster(name)


def test_joining_keeps_the_signal_handler_and_refuses_another_cluster(address):
    sys.modules["ray"].shutdown()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        other = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(tfal.UsageError, match="Cannot join a Ray cluster"):
            connect_to_cluster(other)
        handler = signal.getsignal(signal.SIGTERM)
        connect_to_cluster(address)
        assert signal.getsignal(signal.SIGTERM) is handler
        with pytest.raises(tfal.UsageError, match=f"uses the Ray cluster at {address}"):
            connect_to_cluster(other)


def test_missing_ray_extra_raises_usage_error_only_on_connection():
    script = """
import sys
sys.modules["ray"] = None
import experiments.sweep, tf_agents_lite.collection.ray_worker
from tf_agents_lite.core.cluster import connect_to_cluster
connect_to_cluster("127.0.0.1:1")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert "UsageError: This needs ray, which comes with the 'ray' extra" in result.stderr.splitlines()[-1]
