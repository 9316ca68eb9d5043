import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tf_agents_lite.core.spaces import SpaceSpec, list_leaves, space_from_json, space_to_json

leaf_spaces = st.sampled_from(
    [
        spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
        spaces.Box(np.float32([0, -np.inf]), np.float32([0.1, 4])),
        spaces.Box(0, 255, (4, 4), np.uint8),
        spaces.Box(-3, 9, (), np.int32),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [2, 3]]),
        spaces.MultiBinary(3),
    ]
)
nested_spaces = st.recursive(
    leaf_spaces,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.text("aA_é 1", max_size=2), parts, min_size=1, max_size=3).map(spaces.Dict)
    ),
    max_leaves=6,
)


@given(nested_spaces)
def test_space_round_trips_through_strict_json(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


@given(nested_spaces)
def test_leaf_names_are_unique_and_valid_tensor_names(space):
    names = [leaf.name for leaf in list_leaves(space, "observation")]
    assert len(set(names)) == len(names) and set("".join(names)) <= set("abcdefghijklmnopqrstuvwxyz0123456789_")


@pytest.mark.filterwarnings("ignore:.*Casting input x")  # Gymnasium warns about the NumPy scalar of a 0-d Box.
@given(nested_spaces)
def test_value_round_trips_through_named_arrays(space):
    space.seed(0)
    value, space_spec = space.sample(), SpaceSpec(space, space)
    inputs, batched = space_spec.build_inputs(value)
    restored = space_spec.build_action(
        {name.replace("observation", "action", 1): array for name, array in inputs.items()}, 0
    )
    assert not batched and space.contains(restored)
    np.testing.assert_allclose(spaces.flatten(space, restored), spaces.flatten(space, value), rtol=1e-6)


def test_find_difference_ignores_dict_key_order():
    parts = [("b", spaces.Discrete(2)), ("a", spaces.Box(0, 1, (2,)))]
    forward, backward = (SpaceSpec(spaces.Dict(order), spaces.Discrete(2)) for order in (parts, parts[::-1]))
    assert forward.find_difference(backward) is None
