"""The layout of a model directory: numbered versions, each with a description. Imports TensorFlow only on demand."""

import contextlib
import glob
import json
import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.message import DecodeError

from tf_agents_lite.core.errors import DamagedFileError, UsageError, check_format_version
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.policies.base import BasePolicy

FORMAT_VERSION = 1
FORMATS = ("saved_model", "tflite")
STAGING_PREFIX = ".staging-"
GRAPH = "saved_model.pb"
DESCRIPTION = pathlib.Path("assets.extra", "policy.json")
WARMUP = pathlib.Path("assets.extra", "tf_serving_warmup_requests")
EXAMPLE_REQUEST = pathlib.Path("assets.extra", "request.json")
TFLITE = "model.tflite"


def list_versions(model_dir: pathlib.Path) -> list[pathlib.Path]:
    """Returns the version directories, oldest first."""
    return sorted((path for path in model_dir.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))


def is_version_directory(path: pathlib.Path) -> bool:
    return (path / GRAPH).exists() or (path / DESCRIPTION).exists()


def has_export_assets(version_dir: pathlib.Path) -> bool:
    """Whether this library wrote the version, which may have been damaged since."""
    return (version_dir / DESCRIPTION).exists() or (version_dir / EXAMPLE_REQUEST).exists()


def read_description(version_dir: pathlib.Path) -> dict[str, Any]:
    try:
        content = (version_dir / DESCRIPTION).read_bytes()
    except OSError as error:
        raise DamagedFileError(
            f"{version_dir} is damaged or not a tf_agents_lite export: cannot read {DESCRIPTION} ({error.strerror})."
        ) from None
    return parse_description(content, version_dir / DESCRIPTION)


def parse_description(text: str | bytes, origin: object) -> dict[str, Any]:
    try:
        description = dict(json.loads(text))
        check_format_version(description.get("format_version"), FORMAT_VERSION, origin)
        SpaceSpec.from_json(description)
        match description:
            case {
                "state_size": int(),
                "steps": int(),
                "convolutional": bool(),
                "architecture": {"encoder": str()},
                "custom_class": bool(),
            }:
                return description
    except UsageError:
        raise
    except ValueError, TypeError, KeyError, AssertionError, RecursionError, MemoryError, OverflowError:
        pass
    raise DamagedFileError(f"{origin} is damaged: it does not describe a policy. Export the policy again.")


def find_signature_difference(policy: BasePolicy, description: Mapping[str, Any]) -> str | None:
    """Returns why `policy` and the described version need different requests, or None."""
    difference = policy.space_spec.find_difference(SpaceSpec.from_json(description))
    if not difference and policy.state_size != description["state_size"]:
        return f"a state of {policy.state_size} floats against {description['state_size']}"
    return difference


def read_saved_model(version_dir: pathlib.Path) -> Any:
    """Returns the SavedModel message, without loading it."""
    from tensorflow.core.protobuf import saved_model_pb2

    return saved_model_pb2.SavedModel.FromString((version_dir / GRAPH).read_bytes())


@contextlib.contextmanager
def open_glob_safe_path(version_dir: pathlib.Path) -> Iterator[str]:
    """Yields a path to `version_dir` without characters such as `[`, which TensorFlow reads as a glob pattern."""
    if glob.escape(str(version_dir)) == str(version_dir):
        yield str(version_dir)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        (link := pathlib.Path(temporary_directory, "model")).symlink_to(version_dir)
        yield str(link)


@contextlib.contextmanager
def translate_read_errors(version_dir: pathlib.Path) -> Iterator[None]:
    """Raises DamagedFileError for the errors that TensorFlow raises on a truncated, altered or missing file."""
    import tensorflow as tf

    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError, LookupError, RuntimeError, DecodeError, tf.errors.OpError) as error:
        raise DamagedFileError(f"{version_dir} is damaged ({error!s:.200}). Export the policy again.") from None


def read_latest_steps(model_dir: pathlib.Path) -> int | None:
    """Returns the training steps of the newest version, or None if there is none or it is damaged."""
    import tensorflow as tf

    if not (versions := list_versions(model_dir)):
        return None
    with (
        contextlib.suppress(UsageError),
        translate_read_errors(versions[-1]),
        open_glob_safe_path(versions[-1]) as path,
    ):
        reader = tf.train.load_checkpoint(f"{path}/variables/variables")
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)  # Verifies its checksum.
        if read_saved_model(versions[-1]).meta_graphs:
            return read_description(versions[-1])["steps"]
    return None
