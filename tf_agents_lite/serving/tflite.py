"""Converts an export's greedy signature to TFLite, with built-in operators only."""

import pathlib
import re

import tensorflow as tf

from tf_agents_lite.backend.startup import suppress_stderr
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.policies.base import GREEDY_SIGNATURE
from tf_agents_lite.serving import model_directory


def write_model(staging_directory: pathlib.Path) -> None:
    """Adds `model.tflite` to the SavedModel in `staging_directory`."""
    with suppress_stderr(), model_directory.open_glob_safe_path(staging_directory) as path:
        converter = tf.lite.TFLiteConverter.from_saved_model(path, signature_keys=[GREEDY_SIGNATURE])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        try:
            flatbuffer = converter.convert()
        except Exception as error:  # The converter's exception class is private.
            unsupported = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))) or f"{error!s:.300}"
            raise UsageError(
                f"TFLite has no built-in operator for part of this policy ({unsupported}). "
                "Use other layers, or export only the SavedModel."
            ) from None
    (staging_directory / model_directory.TFLITE).write_bytes(flatbuffer)
