"""Loads an exported policy, with neither tensorflow-probability nor an agent."""

import contextlib
import os
import pathlib
from typing import TYPE_CHECKING, Any, override

import tensorflow as tf

from tf_agents_lite.backend.compiled import Tensors, should_act_with_xla
from tf_agents_lite.backend.runtime import check_not_forked
from tf_agents_lite.backend.startup import import_with_tensorflow
from tf_agents_lite.core.errors import DamagedFileError, UsageError, log_warning
from tf_agents_lite.core.files import resolve_local_path
from tf_agents_lite.core.secrets import ENV_KWARGS, ENV_KWARGS_KEYS, redact_url
from tf_agents_lite.core.spaces import Arrays, SpaceSpec
from tf_agents_lite.policies.base import GREEDY_SIGNATURE, SAMPLE_SIGNATURE, SEED, BasePolicy
from tf_agents_lite.policies.signatures import SignatureDispatcher
from tf_agents_lite.serving import client, model_directory, operations
from tf_agents_lite.storage import format_1
from tf_agents_lite.storage.run_directory import RunDirectory, is_run_directory

if TYPE_CHECKING:
    from tf_agents_lite.networks.encoders import EncoderLike


class LoadedPolicy(BasePolicy):
    """An exported version, with the same `act()` as the policy that was exported."""

    def __init__(self, version_dir: pathlib.Path) -> None:
        check_not_forked()
        self.path = version_dir
        self.description = model_directory.read_description(version_dir)
        self.space_spec, self.state_size = SpaceSpec.from_json(self.description), self.description["state_size"]
        with model_directory.translate_read_errors(version_dir):
            if side_effects := operations.find_side_effects(version_dir):
                raise UsageError(f"{version_dir} was not loaded: an export never uses {', '.join(side_effects)}.")
            with model_directory.open_glob_safe_path(version_dir) as path:
                self.model = tf.saved_model.load(path)
            # The signatures of exports without `unvalidated` check only shapes.
            functions = getattr(self.model, "unvalidated", self.model.signatures)
            self._greedy, self._sample = functions[GREEDY_SIGNATURE], functions[SAMPLE_SIGNATURE]
        xla = should_act_with_xla(self.description["convolutional"], self.description["architecture"]["encoder"])
        self._dispatcher = SignatureDispatcher(self, self._compute_outputs, xla)

    @override
    def run_signature(self, inputs: Arrays) -> Arrays:
        return self._dispatcher(inputs)

    def get_snapshot(self) -> dict[str, Any]:
        """Returns what `Policy.get_snapshot` does, to start a new run from this export."""
        return {
            format_1.SPACE_SPEC: self.space_spec.to_json(),
            "architecture": self.description["architecture"],
            "description": self.description,
            "custom_class": self.description["custom_class"],
            "weights": [weight.numpy() for weight in self.model.weights],
        }

    def _compute_outputs(self, inputs: Tensors) -> Tensors:
        return (self._sample if SEED in inputs else self._greedy)(**inputs)


def load_policy(
    path: str | os.PathLike[str],
    checkpoint: str | int = "latest",
    *,
    encoder: EncoderLike | None = None,
    timeout: float = client.DEFAULT_TIMEOUT,
) -> BasePolicy:
    """Loads a policy from a run or an export, or connects to a served one.

    Args:
        path: A run directory, a model directory (for its newest version), a version directory,
            `http://HOST:8501/v1/models/NAME` or `grpc://HOST:8500/v1/models/NAME`. An address can end in
            `/versions/N` or `/labels/LABEL`.
        checkpoint: For a run directory: `"latest"`, `"best"` by evaluation, or the step of a retained checkpoint.
            `"latest"` loads the run's export if it is current and intact, and otherwise the newest checkpoint.
        encoder: For a checkpoint of a run with a custom encoder: that encoder.
        timeout: For a server: the limit in seconds for this call, and for each `act()`.

    Returns:
        A policy with `act()`. As a context manager, it closes its connection to a server on exit.

    Raises:
        UsageError: If `path` has no policy, the policy is damaged or has a newer format, or `checkpoint` is unknown.
        ServerError: If the server is unreachable, exceeds `timeout` or does not serve the model.

    Example:
        ```python
        action = tfal.load_policy("runs/pendulum").act([1.0, 0.0, 0.5]).action
        ```
    """
    directory = None if client.is_address(path) else resolve_local_path(path)
    if directory and is_run_directory(directory):
        run = RunDirectory(directory)
        if checkpoint == "latest" and (policy := _load_current_export(run)):
            return policy
        keras_policy = import_with_tensorflow("tf_agents_lite.policies.keras_policy")  # Imports tensorflow-probability.
        return keras_policy.Policy.from_snapshot(run.checkpoints.load_policy_snapshot(checkpoint), directory, encoder)
    if checkpoint != "latest":
        raise UsageError(f"checkpoint={checkpoint!r} needs a run directory, received {directory or redact_url(path)}.")
    if directory is None:
        return client.ServedPolicy(str(path), timeout)
    if model_directory.is_version_directory(directory):
        return LoadedPolicy(directory)
    if versions := model_directory.list_versions(directory):
        return LoadedPolicy(versions[-1])
    cause = "contains no policy" if directory.exists() else "does not exist"
    raise UsageError(f"{directory} {cause}. Pass a run directory, a model directory, or one of its numbered versions.")


def _load_current_export(run: RunDirectory) -> LoadedPolicy | None:
    """Returns the run's newest export, unless it is damaged or is not from the step of the newest checkpoint."""
    versions, checkpoint_steps = model_directory.list_versions(run.export_path), run.checkpoints.list_steps()
    try:
        if not versions or checkpoint_steps[-1:] not in ([], [model_directory.read_description(versions[-1])["steps"]]):
            return None
        policy = LoadedPolicy(versions[-1])
    except DamagedFileError as error:
        log_warning(f"{error} Loading the newest checkpoint instead.")
        return None
    if policy.description.get(ENV_KWARGS_KEYS):  # The export has only the names; the run has the values.
        try:
            values = run.checkpoints.load_policy_snapshot("latest")["description"].get(ENV_KWARGS)
        except UsageError:
            values = None
            with contextlib.suppress(UsageError):
                values = run.read_config().get(ENV_KWARGS)
        policy.description[ENV_KWARGS] = values
    return policy
