SCRIPT = """
from tf_agents_lite.backend import startup
startup.load_tensorflow()
import gymnasium as gym, numpy as np, tensorflow as tf
configuration = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], configuration)
from tf_agents_lite.collection.actor import CompiledActor
from tf_agents_lite.collection.tflite_actor import TFLiteActor
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.policies.keras_policy import Architecture, Policy

space = gym.spaces.Box(-1, 1, (2,))
with tf.device("CPU:1"):
    policy = Policy(SpaceSpec(space, space), Architecture(hidden_sizes=(), head_gain=1.0))
    assert policy.weights[-1].value.device.endswith("CPU:1")
    for actor in CompiledActor(policy, 0), TFLiteActor(policy, 0):
        inputs = {"observation": np.float32([[0, 0]])}
        before = actor(inputs, 0)["vector"].copy()
        bias = next(weight for weight in policy.trainable_weights if "bias" in weight.path)
        bias.assign_add(np.full(bias.shape, 0.25))
        actor.refresh()
        np.testing.assert_allclose(actor(inputs, 0)["vector"] - before, 0.25, atol=1e-5)
"""


def test_actors_follow_the_weights_of_a_policy_on_another_device(python):
    result = python("-c", SCRIPT)
    assert result.returncode == 0, result.stderr
