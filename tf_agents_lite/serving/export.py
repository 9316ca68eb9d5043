"""Publishes a policy as the next version in a model directory."""

import os
import pathlib
import shutil
import uuid
from typing import Literal

import numpy as np
import tensorflow as tf

from tf_agents_lite.backend.runtime import check_not_forked
from tf_agents_lite.core.errors import DamagedFileError, UsageError, log_warning
from tf_agents_lite.core.files import resolve_local_path, translate_write_errors
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.serving import model_directory, saved_model, tflite
from tf_agents_lite.storage.run_directory import is_run_directory


def export_policy(
    policy: Policy,
    model_dir: str | os.PathLike[str],
    *,
    format: Literal["saved_model", "tflite"] = "saved_model",
    force: bool = False,
) -> pathlib.Path:
    """Exports a policy as the next version of a model, for TF Serving and `load_policy`.

    The version appears atomically, and existing versions are never modified. It lists the names of the run's
    `env_kwargs`, and none of their values.

    Args:
        policy: An agent's policy, `agent.policy`.
        model_dir: The directory of the numbered versions, which start at 1. It is created if necessary.
        format: `"saved_model"`, or `"tflite"` to add the greedy policy to the version as `model.tflite`.
        force: Export even if the previous version has other spaces or another state size. A running server switches
            to the new version within a second, which breaks the previous version's clients.

    Returns:
        The directory of the new version.

    Raises:
        UsageError: If a weight is not finite, a custom layer has side effects or no TFLite operator, the previous
            version is incompatible, or `model_dir` is not writable. No version is created.

    Example:
        ```python
        version_directory = tfal.export_policy(agent.policy, "models/pendulum")
        ```
    """
    check_not_forked()
    if not isinstance(policy, Policy):
        raise UsageError(
            f"export_policy takes an agent's policy (agent.policy), received {type(policy).__name__}. "
            "To export a stored run, use tfal-export or load_agent(run_dir).policy."
        )
    if format not in model_directory.FORMATS:
        raise UsageError(f"format must be {' or '.join(model_directory.FORMATS)}, received {format!r}.")
    if not all(np.isfinite(weight).all() for weight in policy.get_weights()):
        raise UsageError("The policy's weights contain NaN or infinity. Export an earlier checkpoint.")
    model_dir = resolve_local_path(model_dir)
    if model_dir.is_file() or model_directory.is_version_directory(model_dir) or is_run_directory(model_dir):
        raise UsageError(
            f"model_dir={model_dir} is a file, a run directory or a version. Pass the parent directory of the versions."
        )
    if not force:
        _check_previous_version(policy, model_dir)
    if wrappers := policy.description.get("wrappers"):
        log_warning(f"These wrappers are not in the export, so clients must apply them: {', '.join(wrappers)}.")
    staging_directory = model_dir / f"{model_directory.STAGING_PREFIX}{uuid.uuid4().hex}"
    try:
        with translate_write_errors(model_dir):
            staging_directory.mkdir(parents=True)
            saved_model.write_model(policy, staging_directory)
            if format == "tflite":
                tflite.write_model(staging_directory)
            return _publish_version(staging_directory)
    except tf.errors.OpError as error:
        raise UsageError(f"Cannot write the export to {model_dir}: {error.message}") from None
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _check_previous_version(policy: Policy, model_dir: pathlib.Path) -> None:
    """Compares `policy` with the newest version whose description is readable."""
    remedy = "Export to another directory, or force it (--force, force=True)."
    for version in reversed(model_directory.list_versions(model_dir)):
        if not (model_directory.has_export_assets(version) or is_run_directory(model_dir.parent)):
            raise UsageError(f"{version} is not a tf_agents_lite export, and a server would unload it. {remedy}")
        try:
            description = model_directory.read_description(version)
        except DamagedFileError:
            log_warning(f"{version} is damaged, so the new version is not compared with it.")
            continue
        if difference := model_directory.find_signature_difference(policy, description):
            raise UsageError(
                f"The policy differs from {version}: {difference}. A server would switch to it within a second and "
                f"break its clients. {remedy}"
            )
        return


def _publish_version(staging_directory: pathlib.Path) -> pathlib.Path:
    while True:
        versions = model_directory.list_versions(staging_directory.parent)
        version = staging_directory.with_name(str(int(versions[-1].name) + 1 if versions else 1))
        try:
            return staging_directory.rename(version)
        except OSError:
            if not version.exists():  # Otherwise a concurrent export has just published this number.
                raise
