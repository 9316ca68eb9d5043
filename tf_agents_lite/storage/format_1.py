"""The keys that format version 1 stores. Identifiers can be renamed; the strings in this file cannot."""

from collections.abc import Mapping, Sequence
from typing import Any

from tf_agents_lite.core.transitions import Step, stack_steps, unstack_steps

VERSION = 1

# In run.json.
RUN_VERSION = "tf_agents_lite_run_format"
# In a policy snapshot.
SPACE_SPEC = "interface"
# In a policy's description: the [offset, scale] of normalised values. Without it, values are not normalised.
VALUE_UNITS = "value_units"
# In a checkpoint: the [start, stop] row ranges of its replay segments. In a segment: its columns.
REPLAY_SEGMENTS = "pieces"
SEGMENT_COLUMNS = "rows"
# In a checkpoint's agent state.
WARM_STARTED = "adopted"
METRIC_SUMS = "averages"
RNG_STATE = "random"
STATISTICS_ROW_COUNT = "statistics_cover"
ROLLOUT_COUNT = "collections"
PARTIAL_ROLLOUT = "collection"

# Settings whose default has changed. A resumed run keeps its stored value unless the user sets another.
CHANGED_DEFAULTS = ("image_detection", "normalize_rewards", "robust_statistics", "rollout_steps", "step_masks")

# Field name: stored key.
STEP_KEYS = {
    "inputs": "inputs",
    "first": "first",
    "action": "action",
    "reward": "reward",
    "terminated": "terminated",
    "done": "ended",
    "valid": "valid",
    "next_inputs": "next_inputs",
}


def migrate_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the settings that a config.yaml predates, with the values that the run was trained with."""
    added = {"image_detection": "shape", "step_masks": "ignore", "robust_statistics": False}
    added |= {"normalize_rewards": False} if "replay_capacity" in stored else {}
    added |= {"value_loss": "huber"} if "final_epsilon" in stored else {}
    return dict(stored) | {name: value for name, value in added.items() if name not in stored}


def encode_steps(steps: Sequence[Step]) -> dict[str, Any]:
    return {STEP_KEYS[field]: arrays for field, arrays in stack_steps(steps).items()}


def decode_steps(stored: Mapping[str, Any]) -> list[Step]:
    return unstack_steps({field: stored[key] for field, key in STEP_KEYS.items() if key in stored})
