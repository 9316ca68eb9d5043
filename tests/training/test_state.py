"""Every variable that an update changes is checkpointed, or the agent raises."""

import types

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_agents_lite as tfal
from tests.toy_envs import OFF_POLICY
from tf_agents_lite.storage.archive import load_archive, save_archive
from tf_agents_lite.training.comparison import run_differences

SETTINGS = dict(OFF_POLICY, hidden_sizes=[8], eval_every=0, report_every=10, schedule_steps=60)


def build_model():
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])


class NestedModels(tfal.DQN):
    def build(self):
        super().build()
        self.models = [build_model(), {"inner": (build_model(),)}]
        self.helper = types.SimpleNamespace(model=build_model(), counter=tf.Variable(0))
        self.helper.optimizer = self.build_optimizer(self.list_nested_weights())

    def list_nested_weights(self):
        return self.models[0].weights + self.models[1]["inner"][0].weights + self.helper.model.weights

    def phases(self):
        return [*super().phases(), tfal.Phase(self.update_nested)]

    def nested_loss(self, batch):
        models = self.models[0], self.models[1]["inner"][0], self.helper.model
        return sum(tf.reduce_mean(tf.square(model(batch.observation.vector) - 1)) for model in models), {}

    def update_nested(self, batch):
        self.helper.counter.assign_add(1)
        return self.minimize_loss(self.helper.optimizer, self.nested_loss, batch)


def test_nested_models_resume_exactly_and_an_older_checkpoint_warns(tmp_path, caplog):
    expected = NestedModels("CartPole-v1", **SETTINGS)
    expected.train(60, tmp_path / "undisturbed")
    NestedModels("CartPole-v1", **SETTINGS).train(40, tmp_path / "resumed")
    actual = tfal.load_agent(tmp_path / "resumed", agent=NestedModels)
    actual.train(60)
    assert run_differences(tmp_path / "undisturbed", tmp_path / "resumed") == []
    assert int(actual.helper.counter) == 20
    assert all(map(np.array_equal, actual.list_nested_weights(), expected.list_nested_weights(), strict=True))

    checkpoint = load_archive(path := tmp_path / "resumed/checkpoints/60.npz")
    del checkpoint["networks"]["models/0"]
    save_archive(path, checkpoint)
    assert tfal.load_agent(tmp_path / "resumed", agent=NestedModels).steps == 60
    assert "models/0 keeps its initial values" in caplog.text


def test_optimizer_of_an_unreachable_model_is_rejected_at_construction():
    class ClosureModel(tfal.DQN):
        def build(self):
            super().build()
            model = build_model()
            self.get_model, self.extra_optimizer = lambda: model, self.build_optimizer(model.weights)

    with pytest.raises(tfal.UsageError, match="extra_optimizer trains variables that are not reachable"):
        ClosureModel("CartPole-v1", **SETTINGS)


@pytest.mark.parametrize("updates_per_call", [1, 2])
def test_global_variable_may_be_read_but_not_assigned(updates_per_call):
    variable = tf.Variable(3.0)

    def train(function):
        class UsesGlobal(tfal.DQN):
            def phases(self):
                return [tfal.Phase(lambda batch: {"value": function()})]

        return UsesGlobal("CartPole-v1", updates_per_call=updates_per_call, **SETTINGS).train(30)

    assert train(lambda: variable + tf.function(lambda: variable + 1, autograph=False)())[-1]["value"] == 7
    for assign in lambda: variable.assign_add(1.0), tf.function(lambda: variable.assign_add(1.0), autograph=False):
        with pytest.raises(tfal.UsageError, match="changes a variable that no checkpoint could restore"):
            train(assign)
    assert float(variable) == 3
