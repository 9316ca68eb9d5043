"""Rewrites a SavedModel's graph for TF Serving. Editing the file needs no private API and no process-wide switch."""

import pathlib
from typing import Any

from tensorflow.core.protobuf import saved_model_pb2


def rewrite_for_serving(directory: pathlib.Path) -> None:
    """Removes requests for XLA, which Keras makes in grouped convolutions, and keeps those convolutions unfused."""
    path = directory / "saved_model.pb"
    model, original = (saved_model_pb2.SavedModel.FromString(path.read_bytes()) for _ in range(2))
    for function in model.meta_graphs[0].graph_def.library.function:
        for node in function, *function.node_def:
            for name in {"_XlaMustCompile", "_noinline"} & set(node.attr):
                del node.attr[name]
        _separate_grouped_convolutions(function)
    if model != original:
        path.write_bytes(model.SerializeToString(deterministic=True))
        (directory / "fingerprint.pb").unlink(missing_ok=True)  # It is optional, and has the original's checksum.


def _separate_grouped_convolutions(function: Any) -> None:
    """Without oneDNN, Grappler fuses a convolution with its bias into a kernel that does not support groups."""
    producers = {node.name: node for node in function.node_def}
    producers |= {function.signature.input_arg[index].name: value for index, value in function.arg_attr.items()}

    def get_shape(reference: str) -> Any:
        name, *output = reference.split(":")
        return producers[name].attr["_output_shapes"].list.shape[int(output[-1]) if output else 0]

    for node in [node for node in function.node_def if node.op == "Conv2D"]:
        if get_shape(node.input[0]).dim[-1].size != get_shape(node.input[1]).dim[-2].size:
            # The barrier takes over the convolution's name, and so its consumers.
            barrier = function.node_def.add(name=node.name, op="EnsureShape", input=[f"{node.name}/grouped:output:0"])
            barrier.attr["T"].CopyFrom(node.attr["T"])
            barrier.attr["shape"].shape.CopyFrom(get_shape(node.name))
            node.name += "/grouped"
