"""Updates run while the environments step, which must affect only the elapsed time."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tf_agents_lite as tfal
from tests.toy_envs import OFF_POLICY, make_small_agent
from tf_agents_lite.backend import executor
from tf_agents_lite.backend.compiled import CompiledFunction
from tf_agents_lite.training.schedulers import MAX_PENDING_CALLS


class ProbingEnv(gym.Wrapper):
    """Pendulum, which records what `probe` returns at each step."""

    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))
        self.probe_results = []

    def step(self, action):
        self.probe_results.append(self.probe())
        return super().step(action)


@pytest.mark.parametrize(("name", "settings"), [("SAC", dict(num_envs=8)), ("DQN", dict(updates_per_call=2))])
def test_result_does_not_depend_on_whether_updates_finish_before_the_environment_steps(name, settings):
    def train(should_wait):
        agent = None

        class Waiting(gym.Wrapper):
            def step(self, action):
                if should_wait and agent:
                    agent.wait_for_updates()
                return super().step(action)

        agent = make_small_agent(
            name, lambda: Waiting(gym.make("CartPole-v1" if name == "DQN" else "Pendulum-v1")), **settings
        )
        row = agent.train(600)[-1]
        return agent.policy.get_weights(), {key: row[key] for key in row if "second" not in key}

    np.testing.assert_equal(train(should_wait=False), train(should_wait=True))


def test_no_update_is_running_in_an_override_of_learn():
    class Probing(tfal.DQN):
        def learn(self, step):
            assert not executor.is_busy()
            return super().learn(step)

    agent, expected = Probing("CartPole-v1", hidden_sizes=[8], eval_every=0, **OFF_POLICY), make_small_agent("DQN")
    assert agent.train(40)[-1]["critic_loss"] == expected.train(40)[-1]["critic_loss"]


def test_overlap_false_runs_no_update_while_the_environment_steps():
    env = ProbingEnv()
    env.probe = executor.is_busy
    assert make_small_agent("SAC", env, overlap=False).train(30)[-1]["updates"] == 10 and not any(env.probe_results)


def test_updates_are_pending_during_a_step_and_finished_in_a_callback():
    env, in_callbacks = ProbingEnv(), []
    agent = make_small_agent("SAC", env, updates_per_step=10, report_every=10)
    env.probe = lambda: (executor.is_busy(), len(agent.update_scheduler.pending_calls))
    agent.train(40, callback=lambda *_: in_callbacks.append(executor.is_busy()))
    assert set(env.probe_results[:20]) == {(False, 0)}
    assert set(env.probe_results[20:]) == {(True, MAX_PENDING_CALLS)}
    assert in_callbacks == [False] * 4


def test_act_inside_the_environment_waits_for_the_update():
    env, observation = ProbingEnv(), np.ones(3, np.float32)
    agent = make_small_agent("DDPG", env, hidden_sizes=[256, 256], batch_size=256, report_every=1)
    env.probe = lambda: agent.policy.act(observation)
    callback_results = []
    agent.train(40, callback=lambda *_: callback_results.append(agent.policy.act(observation)))
    np.testing.assert_equal(env.probe_results, callback_results)
    assert len({repr(action) for action in callback_results}) > 10


def test_background_error_is_raised_once():
    program = CompiledFunction(lambda inputs: {"selected": tf.gather([1.0, 2.0], inputs["index"])}, xla=False)
    program({"index": np.array([0])})
    program.launch({"index": np.array([5])}, in_background=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="5 is not in"):
        executor.wait_until_idle()
    assert program.launch({"index": np.array([1])}, in_background=True)()["selected"] == 2
    executor.wait_until_idle()


def test_nan_in_a_queued_update_names_its_metric_and_step():
    class Diverging(tfal.DDPG):
        def critic_loss(self, batch):
            loss, _ = super().critic_loss(batch)
            return loss, {"diverged": tf.where(batch.progress < 0.495, 0.0, np.nan)}

    with pytest.raises(tfal.UsageError, match="diverged became NaN or infinity at step 50,"):
        Diverging("Pendulum-v1", hidden_sizes=[8], warmup_steps=20, eval_every=0).train(100)
    assert not executor.is_busy()
