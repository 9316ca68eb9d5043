"""`init_from`: starts a new run from a stored policy, and from its other networks where their shapes match."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import keras

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.files import resolve_local_path
from tf_agents_lite.core.imports import check_import_trusted
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.networks.encoders import detect_images
from tf_agents_lite.policies.keras_policy import Architecture, Policy, has_matching_shapes
from tf_agents_lite.serving.loading import load_policy
from tf_agents_lite.settings.base import ARCHITECTURE_SETTINGS, CUSTOM_ENCODER, Settings
from tf_agents_lite.settings.resolution import RunDefinition, check_stored_argument
from tf_agents_lite.storage import format_1
from tf_agents_lite.storage.archive import load_archive
from tf_agents_lite.storage.run_directory import RunDirectory, is_run_directory

_HEAD_OUTPUTS = {
    "gaussian": "a gaussian action head",
    "squashed": "a squashed action head",
    "deterministic": "a deterministic action head",
    "values": "Q-values",
}


class WarmStart:
    """`source` is a run directory, a checkpoint file such as checkpoints/best.npz, an export, or a policy."""

    def __init__(self, source: Any) -> None:
        check_stored_argument("init_from", source, "config.yaml")
        part_names = "policy", "networks"
        if isinstance(source, str | os.PathLike):
            if is_run_directory(path := resolve_local_path(source)):
                stored = RunDirectory(path).checkpoints.read_newest(lambda file: load_archive(file, part_names))
            else:
                stored = load_archive(path, part_names) if path.is_file() else {"policy": _load_snapshot(path)}
        elif hasattr(source, "get_snapshot"):
            stored = {"policy": source.get_snapshot()}
        else:
            raise UsageError(f"init_from takes a run directory, an export or a policy, not {type(source).__name__}.")
        self._origin = self.get_path(source) or "the policy in init_from"
        self._snapshot, self._networks = stored["policy"], stored.get("networks", {})
        self._architecture = Architecture.from_json(self._snapshot["architecture"])
        self._space_spec = SpaceSpec.from_json(self._snapshot[format_1.SPACE_SPEC])

    @staticmethod
    def get_path(source: Any) -> str | None:
        is_path = isinstance(source, os.PathLike) or (isinstance(source, str) and not source.startswith("<"))
        return str(resolve_local_path(source)) if is_path else None

    def get_settings(self, settings_class: type[Settings], definition: RunDefinition) -> dict[str, Any]:
        """Returns the stored policy's architecture as settings, and rejects any setting that contradicts it."""
        requested = definition.preset | definition.overrides
        names = [name for name in ARCHITECTURE_SETTINGS if name in settings_class.model_fields]
        stored = {name: getattr(self._architecture, name) for name in names}
        if "encoder" not in requested:
            check_import_trusted("encoder", stored["encoder"], self._origin)
        if stored.get("action_head", "gaussian") not in ("gaussian", "squashed"):
            del stored["action_head"]  # `check_compatible` has the better message.
        settings = settings_class.parse(stored | requested)
        for name, value in stored.items():
            if getattr(settings, name) != value and not (name == "encoder" and value == CUSTOM_ENCODER):
                raise UsageError(
                    f"{name}={getattr(settings, name)!r} conflicts with init_from, whose policy has {name}={value!r}. "
                    "Omit the setting to use the stored value."
                )
        # A policy without a mask input cannot apply masks.
        return stored | ({} if self._space_spec.masked else {"step_masks": "ignore"})

    def check_compatible(self, space_spec: SpaceSpec, heads: Collection[str]) -> None:
        is_clone, head = self._snapshot["description"].get("agent") == "bc", self._architecture.action_head
        if difference := self._space_spec.find_difference(space_spec):
            raise UsageError(
                f"init_from has other spaces than this run: {difference}. Use a policy with the same spaces."
                + " To clone in them, give BC the environment too." * is_clone
            )
        if head in heads:
            return
        if "values" in heads:
            raise UsageError(
                "init_from outputs the probabilities of discrete actions, and DQN needs Q-values. Fine-tune it with "
                "PPO, or pass DQN recorded episodes as demonstrations."
            )
        remedy = "Start from the same type of agent."
        if "squashed" in heads and head == "gaussian":
            remedy = f"{'Clone' if is_clone else 'Train it'} with action_head=squashed."
        raise UsageError(f"init_from has {_HEAD_OUTPUTS[head]}, and this agent needs {' or '.join(heads)}. {remedy}")

    def copy_weights(self, policy: Policy, networks: Mapping[str, keras.Layer]) -> list[str]:
        """Copies the policy and each of `networks` whose shapes match, and returns the keys of those."""
        self._check_pixel_ranges(policy)
        if not has_matching_shapes(policy, self._snapshot["weights"]):
            raise UsageError(f"The weights in {self._origin} do not match this agent's policy. Use the same code.")
        policy.set_weights(self._snapshot["weights"])
        policy.reset_constant_feature_weights()
        keys = [key for key, network in networks.items() if has_matching_shapes(network, self._networks.get(key, []))]
        for key in keys:
            networks[key].set_weights(self._networks[key])
        if {"critics", "value_network"} & set(keys) or self._architecture.action_head == "values":
            policy.description[format_1.VALUE_UNITS] = self._snapshot["description"].get(
                format_1.VALUE_UNITS, [0.0, 1.0]
            )
        copied = ", ".join(["the policy", *["its normaliser"] * bool(policy.preprocessor.normalized_leaves), *keys])
        untrained = ", ".join(key for key in networks if key not in keys)
        log_warning(f"Copied from {self._origin}: {copied}." + (f" Untrained: {untrained}." if untrained else ""))
        return keys

    def _check_pixel_ranges(self, policy: Policy) -> None:
        stored, current = (
            {
                image.leaf.name: (image.scale, image.has_pixel_bounds)
                for image in detect_images(spec, self._architecture.encoder, self._architecture.image_detection)
            }
            for spec in (self._space_spec, policy.space_spec)
        )
        if stored != current:
            raise UsageError(
                f"init_from observed images in {self._space_spec.observation_space}, and this run has "
                f"{policy.space_spec.observation_space}. Use the same range."
            )


def _load_snapshot(export_path: os.PathLike[str]) -> dict[str, Any]:
    policy: Any = load_policy(export_path)
    return policy.get_snapshot()
