"""Dispatches a request to the compiled function for its signature and batch size."""

from collections.abc import Callable

from tf_agents_lite.backend.compiled import CompiledFunction, Tensors, build_batch_specs
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.policies.base import SEED, BasePolicy


class SignatureDispatcher:
    """Runs a policy's two signatures: batch size 1 with XLA, and all other sizes with one graph."""

    def __init__(self, policy: BasePolicy, function: Callable[[Tensors], Tensors], xla: bool) -> None:
        self._get_layout, self._function = policy.get_input_layout, function
        self._xla = xla
        self._first_input_name = policy.space_spec.observations[0].name
        self._compiled_functions: dict[tuple[bool, bool], CompiledFunction] = {}

    def __call__(self, inputs: Arrays) -> Arrays:
        key = sample, use_xla = SEED in inputs, self._xla and len(inputs[self._first_input_name]) == 1
        if key not in self._compiled_functions:
            specs = build_batch_specs(self._get_layout(sample), 1 if use_xla else None)
            self._compiled_functions[key] = CompiledFunction(self._function, use_xla, specs)
        return self._compiled_functions[key](inputs)
