"""Small untrained policies of each architecture, whose outputs depend on their inputs."""

import itertools

import keras
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tf_agents_lite.core.spaces import MASK, SpaceSpec
from tf_agents_lite.policies.keras_policy import Architecture, Policy

VECTOR = Box(999, 1001, (5,))
CONTINUOUS = Box(np.float32([300, -1]), np.float32([500, 3]))
BRANCHES = MultiDiscrete([2, 3], start=[-1, 0])


def build_image_space(*shape):
    return Box(0, 255, shape, np.uint8)


def build_grouped_encoder(shape):
    """Keras compiles a grouped convolution with XLA, which a server lacks."""
    layers = keras.layers.Conv2D(4, 5, 4), keras.layers.Conv2D(4, 3, groups=2), keras.layers.Dropout(0.5)
    return keras.Sequential([keras.Input(shape), *layers])


_ACTIONS = {"continuous": CONTINUOUS, "branches": BRANCHES, "hybrid": Dict(move=CONTINUOUS, Tool=Discrete(3))}
_OBSERVATIONS = {
    "vector": VECTOR,
    "visual": build_image_space(20, 24, 3),
    "nested": Dict(z=VECTOR, a=Tuple([Discrete(3, start=-1), MultiBinary(2)]), pixels=build_image_space(20, 20)),
}
_MEMORIES = {"plain": {}, "lstm": {"memory_size": 4}, "stacked": {"observation_stack": 3}}

# name: (observation space, action space, architecture)
POLICY_CONFIGS = {
    f"{action}-{observation}-{memory}": (_OBSERVATIONS[observation], _ACTIONS[action], _MEMORIES[memory])
    if (observation, memory) != ("visual", "stacked")
    else (build_image_space(3, 20, 24, 3), _ACTIONS[action], {})  # A wrapper stacks frames.
    for action, observation, memory in itertools.product(_ACTIONS, _OBSERVATIONS, _MEMORIES)
} | {
    "masked": (VECTOR, BRANCHES, {}),
    "masked-in-observation": (Dict({"x": VECTOR, MASK: MultiBinary(4)}), Discrete(4), {"memory_size": 4}),
    "masked-dqn": (Tuple([Discrete(32), Discrete(2)]), Discrete(3, start=-1), {"action_head": "values"}),
    "ddpg": (VECTOR, Box(-2, 2, (2, 3)), {"action_head": "deterministic", "exploration_levels": (0.2, 0.1)}),
    "sac": (Box(-1, 1, (5,), np.float64), CONTINUOUS, {"action_head": "squashed", "layer_norm": True}),
    "nature_cnn": (build_image_space(4, 36, 40), Discrete(6), {"encoder": "nature_cnn"}),
    "resnet": (build_image_space(16, 16, 3), CONTINUOUS, {"encoder": "resnet"}),
    "flatten": (build_image_space(4, 4), Discrete(3), {"encoder": "flatten"}),
    "custom": (build_image_space(20, 20, 3), CONTINUOUS, {"encoder": "custom"}),
}


# The policies that are exported. Of the 27 combinations, these 9 contain every pair of their three factors.
EXPORTED = [
    *("continuous-vector-plain", "continuous-visual-lstm", "continuous-nested-stacked"),
    *("branches-vector-stacked", "branches-visual-plain", "branches-nested-lstm"),
    *("hybrid-vector-lstm", "hybrid-visual-stacked", "hybrid-nested-plain"),
    *list(POLICY_CONFIGS)[27:],
]
# These include model.tflite.
TFLITE = "sac", "nature_cnn", "resnet", "branches-nested-lstm", "branches-vector-stacked", "masked-dqn", "custom"


def build_policy(name):
    observation_space, action_space, options = POLICY_CONFIGS[name]
    space_spec = SpaceSpec(observation_space, action_space, masked=name.startswith("masked"))
    keras.utils.set_random_seed(0)
    architecture = Architecture(hidden_sizes=(8,), head_gain=0.5, **options)
    policy = Policy(space_spec, architecture, build_grouped_encoder if name == "custom" else None)
    policy.preprocessor.update(sample_inputs(policy, 50))
    return policy


def sample_inputs(policy, batch_size, sample=False, seed=0):
    """Returns a batch named as in the signatures, at the start of an episode."""
    inputs, rng = policy.build_example_inputs(sample, batch_size), np.random.default_rng(seed)
    for leaf in policy.space_spec.observations:
        leaf.space.seed(seed)
        inputs[leaf.name][:] = [leaf.space.sample() for _ in range(batch_size)]
    if policy.space_spec.masked:
        inputs[MASK][:] = rng.integers(2, size=inputs[MASK].shape)
        starts = np.cumsum([0, *policy.space_spec.branches[:-1]])
        inputs[MASK][:, starts] |= np.add.reduceat(inputs[MASK], starts, 1) == 0
    if sample:
        inputs["seed"][:] = rng.integers(2**62, size=batch_size)
    return inputs


def assert_outputs_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=1e-4, atol=1e-4, err_msg=name, strict=True)
