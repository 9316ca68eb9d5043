"""Lets agents share XLA executables.

TensorFlow caches each executable until the process exits, keyed by function name, and each trace gets a new name.
Calling the first of several equivalent functions keeps memory constant over many agents, and avoids recompiling.
"""

import hashlib
from typing import Any

_functions: dict[bytes, Any] = {}
# Attributes whose values are only generated names.
_NAME_ATTRIBUTES = ("_class", "_gradient_op_type", "_user_specified_name")


def deduplicate_function[T](concrete: Any, handle: T) -> T:
    """Returns the `handle` of the first concrete function with the same graph. Variables count as arguments."""
    library = {definition.signature.name: definition for definition in concrete.graph.as_graph_def().library.function}
    return _functions.setdefault(_compute_fingerprint(concrete.function_def, library), handle)  # Atomic.


def count_functions() -> int:
    return len(_functions)


def _compute_fingerprint(definition: Any, library: dict[str, Any]) -> bytes:
    """Hashes operations, attributes and edges, but not names, which have process-wide counters."""
    signature = definition.signature
    indices = {node.name: index for index, node in enumerate([*signature.input_arg, *definition.node_def])}

    def encode_edge(reference: str) -> tuple[bool, int, str]:
        name, _, output = reference.lstrip("^").partition(":")
        return reference.startswith("^"), indices[name], output

    def encode_attribute(value: Any) -> Any:
        if callees := [value.func] if value.HasField("func") else value.list.func:
            return [_compute_fingerprint(library[callee.name], library) for callee in callees]
        return value.SerializeToString(deterministic=True)

    def encode_attributes(node: Any) -> list[Any]:
        return [(key, encode_attribute(node.attr[key])) for key in sorted(node.attr) if key not in _NAME_ATTRIBUTES]

    nodes = definition.node_def
    content = (
        encode_attributes(definition),
        [argument.type for argument in signature.input_arg],
        [(node.op, node.device, encode_attributes(node), [*map(encode_edge, node.input)]) for node in nodes],
        [encode_edge(definition.ret[output.name]) for output in signature.output_arg],
        sorted(indices[name] for name in definition.control_ret.values()),
    )
    return hashlib.sha256(repr(content).encode()).digest()
