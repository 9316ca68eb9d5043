"""Translates a Unity ML-Agents trainer file, in the flat or the `behaviors:` format, into settings."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from tf_agents_lite.core.errors import UsageError, format_suggestion, log_warning
from tf_agents_lite.core.validation import validate_integer
from tf_agents_lite.settings.base import ARCHITECTURE_SETTINGS, parse_number
from tf_agents_lite.settings.off_policy import SACSettings
from tf_agents_lite.settings.on_policy import PPOSettings

# Sections of the `behaviors:` format whose keys are top-level in the flat format.
_SECTIONS = ("hyperparameters.", "network_settings.memory.", "network_settings.", "reward_signals.extrinsic.")

# ML-Agents key: (setting, ML-Agents' default).
_COMMON_KEYS = {
    "learning_rate": ("learning_rate", 3e-4),
    "normalize": ("normalize_observations", False),
    "gamma": ("discount", 0.99),
    "strength": ("reward_scale", 1.0),
    "summary_freq": ("report_every", 50_000),
    "keep_checkpoints": ("keep_checkpoints", 5),
    "checkpoint_interval": ("checkpoint_every", 500_000),
}
_TRAINER_KEYS = {
    "ppo": _COMMON_KEYS
    | {
        "batch_size": ("batch_size", 1024),
        "buffer_size": ("rollout_steps", 10_240),
        "beta": ("entropy_weight", 5e-3),
        "epsilon": ("clip_range", 0.2),
        "lambd": ("gae_lambda", 0.95),
        "num_epoch": ("epochs", 3),
        "learning_rate_schedule": ("learning_rate_schedule", "linear"),
    },
    "sac": _COMMON_KEYS
    | {
        "batch_size": ("batch_size", 128),
        "buffer_size": ("replay_capacity", 50_000),
        "buffer_init_steps": ("warmup_steps", 0),
        "tau": ("target_update_rate", 0.005),
        "init_entcoef": ("initial_temperature", 1.0),
        "learning_rate_schedule": ("learning_rate_schedule", "constant"),
    },
}
# What ML-Agents' trainers hard-code, where it differs from this library's defaults.
_FIXED_SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": {
        "adam_epsilon": 1e-8,
        "max_gradient_norm": 0.0,
        "target_kl": 0.0,
        "normalize_rewards": False,
        "robust_statistics": False,
        "normalize_advantages": "rollout",
        "policy_loss": "clipped_per_dimension",
        "clip_value_loss": True,
        "entropy_reduction": "mean",
        "initial_log_std": -math.log(3),  # It samples with a standard deviation of 1, and divides the action by 3.
    },
    "sac": {
        "normalize_rewards": False,
        "robust_statistics": False,
        "critic_normalization": "none",
        "n_step": 1,
        "actor_update_every": 1,
        "adam_betas": (0.9, 0.999),
    },
}
_ENCODERS = {"simple": "simple", "nature_cnn": "nature_cnn", "resnet": "resnet", "fully_connected": "flatten"}
_UNSUPPORTED_KEYS = ("self_play", "behavioral_cloning", "pretraining", "use_curiosity", "curiosity_strength")


def is_trainer_file(values: Mapping[Any, Any]) -> bool:
    sections = [values, *(value for key, value in values.items() if isinstance(value, dict) and key != "env_kwargs")]
    names_trainer = any("trainer" in section or "trainer_type" in section for section in sections)
    return names_trainer or "behaviors" in values or isinstance(values.get("default"), dict)


def translate(values: Mapping[Any, Any], behavior: str | None) -> tuple[dict[str, Any], list[str]]:
    """Returns the equivalent settings file, with `init_path` if it is set, and the keys that have no effect."""
    sections, global_options = _select_sections(values, behavior)
    options: dict[str, Any] = {}
    paths: dict[str, str] = {}
    for section in sections:
        for path, value in _flatten_section(section):
            key = next((path.removeprefix(prefix) for prefix in _SECTIONS if path.startswith(prefix)), path)
            options[key], paths[key] = value, path
    trainer = options.pop("trainer_type", None) or options.pop("trainer", None)
    if not trainer and options.keys() & {"tau", "init_entcoef", "steps_per_update", "buffer_init_steps"}:
        raise UsageError("it has SAC's keys but names no trainer, which would mean PPO. Add `trainer_type: sac`.")
    trainer = str(trainer or "ppo").lower()
    _check_supported(trainer, options, global_options)
    settings = {name: options.pop(key, default) for key, (name, default) in _TRAINER_KEYS[trainer].items()}
    has_memory = any(path.startswith("network_settings.memory") for path in paths.values())
    settings |= _FIXED_SETTINGS[trainer] | _translate_network(options, has_memory, trainer)
    if trainer == "ppo":
        for key, name, final_value in ("beta", "entropy_weight", 1e-5), ("epsilon", "clip_range", 0.1):
            schedule = settings[f"{name}_schedule"] = options.pop(f"{key}_schedule", settings["learning_rate_schedule"])
            if str(schedule).lower() == "linear":
                settings[f"final_{name}"] = final_value
        if "memory_size" not in settings:
            settings["value_network"] = "shared" if _pop_boolean(options, "shared_critic", False) else "separate"
        elif options.get("shared_critic") is True:  # With an LSTM the value network is always shared.
            del options["shared_critic"]
    else:
        step_count = _pop_positive(options, "steps_per_update") * _pop_positive(options, "train_interval")
        settings["updates_per_step"] = _pop_positive(options, "num_update") / step_count
    (PPOSettings if trainer == "ppo" else SACSettings).parse(settings)
    run = {"agent": trainer, "total_steps": _pop_integer(options, "max_steps", 500_000)}
    if init_path := options.pop("init_path", None):
        run["init_path"] = str(init_path)
    return run | settings, [*(paths[key] for key in options), *global_options]


def apply_init_from(settings: Mapping[str, Any], init_path: str | None, init_from: Any, path: object) -> dict[str, Any]:
    """Returns the settings of the trainer file `path`, less those that the policy in `init_from` determines.

    `init_from` is None if the user passed none, and False if the user asked for untrained weights.
    """
    if init_path and init_from is None:
        raise UsageError(
            f"{path}: init_path={init_path!r:.200} names Unity's weights, which tf_agents_lite cannot load. Pass "
            "--init_from=none to start without them (init_from=False in Python), or --init_from=RUN_DIR to start from "
            "a tf_agents_lite run or export."
        )
    if init_from is None or init_from is False:
        return dict(settings)
    log_warning(f"{path}: the network's architecture is taken from init_from, not from this file.")
    # The last three depend on the stored policy's LSTM and action head.
    dropped_names = *ARCHITECTURE_SETTINGS, "value_network", "sequence_length", "initial_log_std"
    return {name: value for name, value in settings.items() if name not in dropped_names}


def _select_sections(values: Mapping[Any, Any], behavior: str | None) -> tuple[list[Any], dict[str, Any]]:
    """Returns the sections that apply to `behavior`, lowest precedence first, and the options outside any behavior."""
    if "behaviors" in values or "default_settings" in values:
        behaviors, defaults = values.get("behaviors") or {}, values.get("default_settings")
        global_keys = [key for key in values if key not in ("behaviors", "default_settings")]
    elif "trainer" in values or "trainer_type" in values:  # A single behavior's section, without its name.
        return [values], {}
    else:
        behaviors, defaults, global_keys = dict(values), values.get("default"), []
        behaviors.pop("default", None)
    if not isinstance(behaviors, dict) or not all(isinstance(s, dict | None) for s in (defaults, *behaviors.values())):
        raise UsageError("each behavior should be a name with its settings indented beneath it.")
    behaviors = {str(name): section for name, section in behaviors.items()}
    choices = {"default": None} | behaviors if defaults else behaviors
    if not choices:
        raise UsageError("it holds no behavior. Put a name and its settings beneath `behaviors:`.")
    if behavior is None and len(behaviors) <= 1:
        behavior = next(iter(behaviors or choices))
    if behavior is None or behavior not in choices:
        cause = "it holds several behaviors." if behavior is None else f"it has no behavior {behavior!r}."
        raise UsageError(f"{cause} Choose one with --behavior (behavior= in Python): {', '.join(choices)}.")
    section = choices[behavior] or {}
    # A key that the behavior sets to null disables its default.
    defaults = {key: value for key, value in (defaults or {}).items() if section.get(key, True) is not None}
    return [defaults, section], {str(key): values[key] for key in global_keys if values[key] is not None}


def _flatten_section(section: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields dotted paths and their values. An empty mapping is kept, since it enables a feature with its defaults."""
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield from _flatten_section(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _check_supported(trainer: str, options: Mapping[str, Any], global_options: Mapping[str, Any]) -> None:
    if trainer not in _TRAINER_KEYS:
        remedy = "Use --agent=bc with --demonstrations." if trainer.endswith("bc") else "Use ppo or sac."
        suggestion = format_suggestion(trainer, _TRAINER_KEYS)
        raise UsageError(f"it needs the trainer {trainer!r}, which tf_agents_lite lacks.{suggestion} {remedy}")
    features = []
    for key, value in options.items():
        section, name, *_ = *key.split("."), ""
        if section == "reward_signals" and name not in ("", "extrinsic"):
            features += [name] * (options.get(f"{section}.{name}.strength") != 0)
        elif section in _UNSUPPORTED_KEYS and (name or value not in (0, "")):
            features += [section] * (section != "curiosity_strength" or "use_curiosity" not in options)
    for path, value in _flatten_section(global_options):
        # ML-Agents saves an environment parameter without a curriculum as a curriculum of one lesson.
        if "curriculum" in path.split(".") and not (isinstance(value, list) and len(value) <= 1):
            features.append("curriculum")
    if features := list(dict.fromkeys(features)):
        cloning_hint = " To learn from demonstrations, train --agent=bc, and then use --init_from."
        raise UsageError(
            f"it needs {' and '.join(features)}, which tf_agents_lite lacks. To train without, remove that from the "
            f"file.{cloning_hint if 'behavioral_cloning' in features else ''}"
        )


def _translate_network(options: dict[str, Any], has_memory: bool, trainer: str) -> dict[str, Any]:
    if (encoder := str(options.pop("vis_encode_type", "simple")).lower()) not in _ENCODERS:
        raise UsageError(
            f"it needs vis_encode_type {encoder!r:.80}, which tf_agents_lite lacks. Use {', '.join(_ENCODERS)}."
        )
    layer_count = min(_pop_integer(options, "num_layers", 2, minimum=0), 1000)  # hidden_sizes has a lower limit.
    hidden_sizes = [_pop_integer(options, "hidden_units", 128)] * layer_count
    settings = {"hidden_sizes": hidden_sizes, "activation": "swish", "encoder": _ENCODERS[encoder]}
    if not _pop_boolean(options, "use_recurrent", has_memory):
        return settings
    if trainer == "sac":
        raise UsageError("it needs SAC with memory (an LSTM), which tf_agents_lite lacks. Remove that, or use ppo.")
    options.pop("memory", None)
    # ML-Agents' memory_size counts the hidden state and the cell state together.
    unit_count = _pop_integer(options, "memory_size", 128, minimum=2) // 2
    return settings | {"memory_size": unit_count, "sequence_length": options.pop("sequence_length", 64)}


def _pop_boolean(options: dict[str, Any], key: str, default: bool) -> bool:
    if not isinstance(value := options.pop(key, default), bool):
        raise UsageError(f"{key} should be true or false, not {value!r:.80}.")
    return value


def _pop_integer(options: dict[str, Any], key: str, default: int, minimum: int = 1) -> int:
    return validate_integer(key, _pop_number(options, key, default), minimum)


def _pop_positive(options: dict[str, Any], key: str) -> float:
    value = _pop_number(options, key, 1)
    if not (isinstance(value, int | float) and 1e-9 < value < 1e9):
        raise UsageError(f"{key} should be a number above 0, not {value!r:.80}.")
    return value


def _pop_number(options: dict[str, Any], key: str, default: int) -> Any:
    try:
        return parse_number(options.pop(key, default))
    except ValueError as error:
        raise UsageError(f"{key}: {error}.") from None
