import concurrent.futures

import numpy as np
import pytest
import tensorflow as tf

from tf_agents_lite.backend import function_cache
from tf_agents_lite.backend.compiled import CompiledFunction, InPlaceFunction


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8, bool])
def test_in_place_inputs_are_overwritten_without_changing_earlier_outputs(dtype):
    function = InPlaceFunction(
        lambda inputs: {"same": inputs["matrix"], "sum": tf.reduce_sum(inputs["vector"])}, xla=True
    )
    random = np.random.default_rng(0)
    calls = [
        {
            "matrix": random.integers(0, 2, (3, 5)).astype(dtype).T,
            "vector": random.integers(0, 9, 4),
            "empty": np.ones(0),
        }
        for _ in range(4)
    ]
    for inputs, results in zip(calls, list(map(function, calls)), strict=True):
        np.testing.assert_array_equal(results["same"], inputs["matrix"], strict=True)
        assert results["sum"] == inputs["vector"].sum()


def test_compiled_function_can_be_first_called_on_several_threads():
    function = CompiledFunction(lambda inputs: {"doubled": 2 * inputs["values"]}, xla=True)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(function, [{"values": np.float32([value])} for value in range(8)]))
    assert [output["doubled"].item() for output in outputs] == [0, 2, 4, 6, 8, 10, 12, 14]


def test_only_functions_with_equal_graphs_share_an_executable(monkeypatch):
    monkeypatch.setenv("TFAL_TENSORFLOW_API", "private")

    def call_new_function(factor, offset):
        variable = tf.Variable(offset)
        function = CompiledFunction(lambda inputs: {"result": factor * inputs["value"] + variable}, xla=True)
        return function({"value": np.float32([2])})["result"].item(), function_cache.count_functions()

    result, count = call_new_function(31.0, 1.0)
    assert result == 63
    assert call_new_function(31.0, 5.0) == (67, count)
    assert call_new_function(37.0, 1.0) == (75, count + 1)
