"""Finds operations with side effects in a SavedModel, which can contain any TensorFlow program."""

import pathlib

import tensorflow as tf

from tf_agents_lite.serving import model_directory

_ALLOWED_STATEFUL = frozenset(
    "VarHandleOp ReadVariableOp AssignVariableOp VarIsInitializedOp DisableCopyOnRead ResourceGather "
    "StatefulPartitionedCall If While Assert".split()
)
_READS_FILES_OR_RUNS_PYTHON = frozenset("ReadFile MatchingFiles ImmutableConst PyFuncStateless".split())
# Allowed only in the functions that TensorFlow generates to save and restore the variables.
_CHECKPOINT_OPERATIONS = frozenset("SaveV2 RestoreV2 MergeV2Checkpoints".split())
_CHECKPOINT_FUNCTIONS = "__inference__traced_save", "__inference__traced_restore"


def find_side_effects(version_dir: pathlib.Path) -> list[str]:
    """Returns the operation types that use files, run Python, or keep state that a server's clients would share."""
    operation_types = set()
    for meta_graph in model_directory.read_saved_model(version_dir).meta_graphs:
        operation_types |= {node.op for node in meta_graph.graph_def.node}
        for function in meta_graph.graph_def.library.function:
            allowed = _CHECKPOINT_OPERATIONS if function.signature.name.startswith(_CHECKPOINT_FUNCTIONS) else set()
            operation_types |= {node.op for node in function.node_def} - allowed
    graph = tf.Graph()

    def is_stateful(operation_type: str) -> bool:
        try:
            return graph.op_def_for_type(operation_type).is_stateful
        except RuntimeError, tf.errors.NotFoundError:  # A call of a library function, which is checked above.
            return False

    candidates = sorted(operation_types - _ALLOWED_STATEFUL)
    return [name for name in candidates if name in _READS_FILES_OR_RUNS_PYTHON or is_stateful(name)]
