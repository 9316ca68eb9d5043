"""The settings that every agent has. Each is declared once, with its type, default, bounds and meaning."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from tf_agents_lite.core.errors import UsageError, format_suggestion
from tf_agents_lite.core.spaces import SpaceSpec

MAX_COUNT = 10**15


def parse_number(value: Any) -> Any:
    """Parses the usual spellings of a number: 3e-4, 1e6, 1_000_000."""
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    if not isinstance(value, str):
        return value
    for number_type in int, float:
        try:
            return number_type(value)
        except ValueError:
            continue
    if "," in value:
        raise ValueError("a comma is ambiguous in a number; use a point for decimals and no separator for thousands")
    return value


def _parse_sequence(value: Any) -> Any:
    """Accepts `64,64`, `[64, 64]`, `(64, 64)` and `64`."""
    if isinstance(value, str):
        return [part for part in re.split(r"[,\s]+", value.strip("[]() ")) if part]
    return [value] if isinstance(value, int | float) else value


Integer = Annotated[int, BeforeValidator(parse_number)]
Count = Annotated[Integer, Field(ge=0, le=MAX_COUNT)]
Positive = Annotated[Integer, Field(ge=1, le=MAX_COUNT)]
Real = Annotated[float, BeforeValidator(parse_number), Field(allow_inf_nan=False)]
Rate = Annotated[Real, Field(gt=0)]
Weight = Annotated[Real, Field(ge=0)]
"""The type of a setting that is a finite, non-negative number. It also parses strings such as `1e-3`."""
Fraction = Annotated[Real, Field(ge=0, le=1)]
Width = Annotated[Integer, Field(ge=1, le=65_536)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(_parse_sequence), Field(max_length=64)]
Pair = Annotated[tuple[Real, Real], BeforeValidator(_parse_sequence)]
Beta = Annotated[Real, Field(ge=0, lt=1)]
Betas = Annotated[tuple[Beta, Beta], BeforeValidator(_parse_sequence)]
Schedule = Literal["constant", "linear"]

ENCODERS = ("auto", "flatten", "simple", "nature_cnn", "resnet")
CUSTOM_ENCODER = "custom"

# These may differ when a run is resumed: they change what is reported or where work runs, not what is learned.
MUTABLE_ON_RESUME = frozenset(
    "checkpoint_every keep_checkpoints eval_every eval_episodes eval_max_steps report_every "
    "restore_episodes env_workers ray_address ray_workers jit_compile overlap".split()
)
# These define the policy's layers, so `init_from` takes them from the stored policy.
ARCHITECTURE_SETTINGS = tuple(
    "hidden_sizes activation layer_norm normalize_observations layer_norm_segments observation_stack encoder "
    "image_detection memory_size action_head log_std_bounds".split()
)


def setting(default: Any, meaning: str, **bounds: Any) -> Any:
    """Declares a setting, as a field of a settings class.

    Args:
        default: Its value unless a preset, a file or an argument overrides it.
        meaning: Its description in `--help`, error messages and the reference.
        **bounds: Constraints for `pydantic.Field`, such as `le=1`.

    Returns:
        The field, to assign to an annotated class attribute: `caution: Weight = setting(0.01, "Penalty.")`.
    """
    return Field(default, description=meaning, **bounds)


class Settings(pydantic.BaseModel):
    """The settings of every agent. A subclass adds fields with `setting`, and overrides defaults in `defaults`."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True)
    defaults: ClassVar[dict[str, Any]] = {}
    # The setting that determines the step of the first update.
    first_update_setting: ClassVar[str | None] = None

    seed: Count = setting(0, "Seeds the weights, the environments and every random draw.")
    num_envs: Positive = setting(1, "Number of parallel environments.", le=65_536)
    discount: Fraction = setting(0.99, "Discount factor of future rewards.")
    learning_rate: Rate = setting(3e-4, "Adam's step size.")
    learning_rate_schedule: Schedule = setting("constant", "`linear` decays to zero at `schedule_steps`.")
    schedule_steps: Positive | None = setting(None, "Steps that schedules run over; unset, the first `total_steps`.")
    adam_betas: Betas = setting((0.9, 0.999), "Decay of Adam's first and second moments.")
    adam_epsilon: Rate = setting(1e-8, "Added to Adam's denominator, after bias correction.")
    max_gradient_norm: Weight = setting(10.0, "Gradients are clipped to this global norm; 0 is off.")
    batch_size: Positive = setting(256, "Transitions in the batch of one update.", le=2**20)
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto",
        "Data type of matrix products in updates; `auto` is bfloat16 for wide layers on a processor that has it.",
    )

    jit_compile: bool = setting(True, "Compile updates and acting with XLA. Turn it off to debug.")

    hidden_sizes: Widths = setting((256, 256), "Widths of the hidden layers.")
    activation: Literal["relu", "tanh", "elu", "swish"] = setting("relu", "Activation function of the hidden layers.")
    layer_norm: bool = setting(False, "Layer-normalise the policy's hidden layers.")
    normalize_observations: bool = setting(True, "Standardise vector observations by running statistics, clip to 5.")
    robust_statistics: bool = setting(
        True, "Make the statistics of observations, and of PPO's rewards, independent of units and of outliers."
    )
    layer_norm_segments: Widths | Literal["keys"] = setting(
        (), "Layer-normalise the vector observation in segments of these widths, or `keys` for each key of a Dict."
    )
    observation_stack: Positive = setting(1, "Consecutive vector observations in the policy's input.", le=256)
    encoder: str = setting(
        "auto",
        "For each image observation: `simple`, `nature_cnn`, `resnet`, `flatten`, `auto` (by size), or a Keras model, "
        "or a function that builds one from (height, width, channels), as a flag `module:function`.",
    )
    image_detection: Literal["bounds", "shape"] = setting(
        "bounds", "A Box of three or four axes is an image if its `bounds` lie in [-1, 255], or by its `shape` alone."
    )

    env_workers: Count = setting(0, "Processes that step the environments; 0 steps them in this one.", le=1024)
    ray_workers: Count = setting(
        0, "Ray actors that divide the environments and act with a copy of the policy; 0 is off.", le=1024
    )
    ray_address: str | None = setting(None, "HOST:PORT of the running Ray cluster that `ray_workers` are put on.")
    fragment_steps: Positive = setting(32, "Steps per environment in one message from a Ray worker.", le=10**5)
    atari_preprocessing: bool = setting(True, "For Atari ids: 4 frames a step, 84x84 grey, stacks of 4.")
    step_masks: Literal["apply", "ignore"] = setting(
        "apply", "What to do with action masks that `step` returns in `info` when `reset` returns none."
    )
    clip_rewards: bool = setting(False, "Learn from each reward's sign. Reported returns are never clipped.")
    episodic_life: bool = setting(False, "Learn as if a decrease of `info['lives']` terminated the episode.")

    report_every: Positive = setting(1000, "Steps between rows of metrics.")
    eval_every: Count = setting(10_000, "Steps between evaluations, with one more at the end; 0 is off.")
    eval_episodes: Count = setting(5, "Episodes in an evaluation; 0 is off.")
    eval_max_steps: Positive | None = setting(
        None, "Maximum length of an evaluation episode; unset, its time limit or 10,000."
    )
    checkpoint_every: Count = setting(
        50_000, "Steps between checkpoints; 0 leaves those every ten minutes and at the end."
    )
    keep_checkpoints: Positive = setting(3, "Newest checkpoints to keep.")
    restore_episodes: bool = setting(True, "On resume, restore episodes in progress by replaying their actions.")

    @classmethod
    def get_default_values(cls) -> dict[str, Any]:
        values = {name: field.get_default(call_default_factory=True) for name, field in cls.model_fields.items()}
        for base in reversed(cls.__mro__):
            values |= vars(base).get("defaults", {})
        return values

    @classmethod
    def parse(cls, overrides: Mapping[str, Any]) -> Self:
        """Validates `overrides`, whose values may be strings from flags, and adds the defaults."""
        for name in overrides:
            if name not in cls.model_fields:
                raise UsageError(
                    f"{cls.__name__.removesuffix('Settings')} has no setting {name!r}."
                    + (cls._suggest_setting(name) or " --help lists the settings.")
                )
        values = {name: _normalize_value(value, cls.model_fields[name].annotation) for name, value in overrides.items()}
        try:
            return cls(**cls.get_default_values() | values)
        except pydantic.ValidationError as error:
            details = error.errors()[0]
            cause = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if details["loc"]:
                name = str(details["loc"][0])
                cause = f"{name}={overrides.get(name)!r:.80}: {cause}. ({cls.model_fields[name].description})"
            raise UsageError(cause) from None

    def resolve_defaults(self, space_spec: SpaceSpec, feature_size: int, has_images: bool) -> Self:
        """Returns a copy with the defaults that depend on the policy's inputs, which have `feature_size` features."""
        return self

    def find_inactive_settings(self) -> dict[str, str]:
        """Maps each setting that the others make irrelevant to the reason, such as "with horizon=0"."""
        return {} if self.ray_workers else {"fragment_steps": "with ray_workers=0"}

    @classmethod
    def _suggest_setting(cls, name: str) -> str:
        if name.lower() not in _SB3_NAMES:
            return format_suggestion(name, cls.model_fields)
        # A similar spelling with another meaning would mislead.
        matches = [candidate for candidate in _SB3_NAMES[name.lower()].split() if candidate in cls.model_fields]
        return f" Did you mean {matches[0]!r}?" if matches else ""

    @pydantic.field_validator("encoder")
    @classmethod
    def _check_encoder(cls, name: str) -> str:
        if ":" not in name and name.lower() not in (*ENCODERS, CUSTOM_ENCODER):
            raise ValueError(f"should be one of {', '.join(ENCODERS)}, or module:function")
        return name if ":" in name else name.lower()

    @pydantic.model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.ray_workers and not self.ray_address:
            raise ValueError("ray_workers needs a running Ray cluster. Set ray_address=HOST:PORT, or use env_workers.")
        if self.ray_workers and self.env_workers:
            raise ValueError("Both ray_workers and env_workers would step the environments. Set one of them to 0.")
        return self


# Stable-Baselines3's argument names, each with its equivalents in the different agents.
_SB3_NAMES = {
    "action_noise": "exploration_noise",
    "activation_fn": "activation",
    "buffer_size": "replay_capacity",
    "clip_range_vf": "clip_value_loss",
    "device": "",
    "ent_coef": "entropy_weight initial_temperature",
    "eval_freq": "eval_every",
    "exploration_final_eps": "final_epsilon",
    "exploration_initial_eps": "initial_epsilon",
    "features_extractor_class": "encoder",
    "gamma": "discount",
    "gradient_steps": "updates_per_step",
    "log_interval": "report_every",
    "log_std_init": "initial_log_std",
    "learning_starts": "warmup_steps",
    "lr": "learning_rate",
    "lstm_hidden_size": "memory_size",
    "max_grad_norm": "max_gradient_norm",
    "n_critics": "num_critics",
    "n_envs": "num_envs",
    "n_epochs": "epochs",
    "n_eval_episodes": "eval_episodes",
    "n_steps": "rollout_steps n_step",
    "net_arch": "hidden_sizes",
    "normalize_advantage": "normalize_advantages",
    "policy": "",
    "policy_delay": "actor_update_every",
    "policy_kwargs": "hidden_sizes",
    "save_freq": "checkpoint_every",
    "target_policy_noise": "target_noise",
    "target_update_interval": "target_update_every",
    "tau": "target_update_rate",
    "total_timesteps": "",
    "train_freq": "updates_per_step",
    "vf_coef": "value_weight",
}


def _normalize_value(value: Any, annotation: Any) -> Any:
    """Converts NumPy values, lower-cases a choice, and reads `none` as None."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    options = (annotation, *get_args(annotation))
    if any(get_origin(option) is Literal and word in get_args(option) for option in options):
        return word
    return None if type(None) in options and word in ("none", "null", "") else value.strip()
