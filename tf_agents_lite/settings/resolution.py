"""Merges an agent's sources of settings: arguments override the file, then the preset, then the defaults."""

import dataclasses
import os
import shlex
from collections.abc import Mapping
from typing import Any, TypedDict

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.imports import check_import_trusted
from tf_agents_lite.settings import mlagents
from tf_agents_lite.settings.base import CUSTOM_ENCODER, Settings
from tf_agents_lite.settings.files import Config, check_trainer, read_preset

# config.yaml has this in place of an argument that was a Python object, and so must be passed again.
PYTHON_OBJECT = "<Python object>"


class RunArguments(TypedDict, total=False):
    """The keyword arguments of every agent's constructor that are not settings."""

    preset: str | None
    """Named settings, such as `sb3`."""
    config_file: str | os.PathLike[str] | None
    """A YAML file of settings, which overrides the preset."""
    behavior: str | None
    """The behaviour to train, if `config_file` is an ML-Agents trainer file with several."""
    env_kwargs: Mapping[str, Any] | None
    """Arguments for the environment's id or factory."""
    eval_env: Any
    """The environment for evaluation during training."""
    init_from: Any
    """A run directory, checkpoint, export or policy to start from."""


_ARGUMENT_NAMES = RunArguments.__optional_keys__ | {"demonstrations"}


@dataclasses.dataclass
class RunDefinition:
    """What the constructor's arguments and the config file specify.

    Attributes:
        preset: The preset's settings.
        overrides: The settings from the file and the arguments.
        encoder: The user's Keras model or function, if one was passed.
        deferred_errors: Causes that prevent training but not loading, such as a stored `eval_env` that names a module.
    """

    config: Config
    env: Any
    env_kwargs: dict[str, Any] | None
    eval_env: Any
    init_from: Any
    demonstrations: Any
    preset: dict[str, Any]
    overrides: dict[str, Any]
    encoder: Any
    deferred_errors: list[UsageError]
    is_cluster_trusted: bool

    def is_stored_with_run(self, name: str) -> bool:
        """Whether the argument `name` comes from a run whose checkpoints already contain its effect."""
        return self.config.has_checkpoints and name in self.config.run and getattr(self, name) is self.config.run[name]

    @property
    def is_encoder_chosen_by_user(self) -> bool:
        """Whether `encoder` is an argument or in the user's own file, rather than stored or translated."""
        return "encoder" in self.overrides and not (self.config.run_dir or self.config.trainer)

    def parse_settings(self, settings_class: type[Settings], defaults: Mapping[str, Any]) -> Settings:
        settings = settings_class.parse({**defaults, **self.preset, **self.overrides})
        if not (self.config.run_dir or self.config.trainer):
            for name, cause in settings.find_inactive_settings().items():
                if name in self.overrides and getattr(settings, name) != settings.get_default_values()[name]:
                    log_warning(f"{name}={getattr(settings, name)!r} has no effect {cause}.")
        return settings

    def check_trainable(self, settings: Settings) -> None:
        for error in self.deferred_errors:
            raise error
        if settings.ray_workers and not self.is_cluster_trusted:  # Joining a cluster runs the code that it sends.
            address = settings.ray_address
            raise UsageError(
                f"A file names the Ray cluster {address!r}, and a file is never allowed to connect. If you trust it, "
                f"pass {shlex.quote(f'--config.ray_address={address}')}, or in Python ray_address={address!r}. "
                "To collect in this process instead, set ray_workers=0."
            )


def resolve_run(agent_name: str, config: Config, env: Any, arguments: Mapping[str, Any]) -> RunDefinition:
    """`arguments` are the constructor's keywords, and `config` is the content of their `config_file`."""
    check_trainer(config, agent_name, config.path)
    settings = {name: value for name, value in arguments.items() if name not in _ARGUMENT_NAMES}
    passed = {name: value for name, value in (*arguments.items(), ("env", env)) if value is not None}
    run = config.run | passed
    if "env" not in passed:
        check_import_trusted("env", run.get("env"), config.path)
    if "env_kwargs" not in passed and not (
        isinstance(run.get("env"), str) and config.run.get("env") in (None, run["env"])
    ):
        run["env_kwargs"] = None
    if isinstance(run.get("init_from"), str) and run["init_from"].strip().lower() in ("", "none"):
        run["init_from"] = False

    file_settings = config.settings
    if config.trainer:
        file_settings = mlagents.apply_init_from(file_settings, run.get("init_path"), run.get("init_from"), config.path)
    if config.unused:
        log_warning(f"{config.path}: these keys have no effect here: {', '.join(config.unused)}.")
    if "rollout_steps" in settings:
        config = dataclasses.replace(config, is_rollout_total=False)

    encoder = None
    if "encoder" not in settings:
        check_import_trusted("encoder", file_settings.get("encoder"), config.path)
    elif not isinstance(settings["encoder"], str):
        encoder, settings["encoder"] = settings["encoder"], CUSTOM_ENCODER
        if not callable(encoder):
            raise UsageError(f"encoder must be a name, a Keras model or a function, not {encoder!r:.80}.")

    deferred_errors = []
    try:
        if "eval_env" not in passed and run.get("eval_env") != run.get("env"):
            check_stored_argument("eval_env", run.get("eval_env"), config.path)
            check_import_trusted("eval_env", run.get("eval_env"), config.path)
    except UsageError as error:
        deferred_errors.append(error)
        del run["eval_env"]
    overrides = file_settings | settings
    if settings.get("ray_address") and "ray_workers" not in overrides:
        raise UsageError("ray_address has no effect without ray_workers. Set ray_workers too.")
    return RunDefinition(
        config,
        run.get("env"),
        run.get("env_kwargs"),
        run.get("eval_env"),
        None if run.get("init_from") is False else run.get("init_from"),
        run.get("demonstrations"),
        {} if run.get("preset") is None else read_preset(run["preset"], agent_name),
        overrides,
        encoder,
        deferred_errors,
        "ray_address" in settings,
    )


def check_stored_argument(name: str, value: Any, path: object) -> None:
    if isinstance(value, str) and value == PYTHON_OBJECT:
        raise UsageError(f"{name} was a Python object, which {path} cannot store. Pass it again, as {name}=...")
