"""Reads settings from YAML: users' files, a run's config.yaml, and presets."""

import dataclasses
import os
import pathlib
import re
from typing import Any

import yaml

from tf_agents_lite.core.errors import UsageError, format_suggestion
from tf_agents_lite.settings import mlagents
from tf_agents_lite.settings.base import parse_number

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
PRESETS = pathlib.Path(__file__).parent / "presets"

# The keys of a file that are not settings.
RUN_KEYS = tuple("agent env env_class env_kwargs eval_env total_steps preset init_from demonstrations".split())


class _Loader(yaml.SafeLoader):
    """Safe YAML with limits, which rejects a key that has two different values."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._value_count = 0
        self._expanded_sizes: dict[int, int] = {}

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        # The scanner runs ahead of compose_node, and is quadratic in open brackets.
        self._check_depth(self.flow_level)
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias, initial_count = self.check_event(yaml.AliasEvent), self._value_count
        self._check_depth(self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias to a node that is still open is a cycle, so it has no size yet.
        self._value_count += self._expanded_sizes.get(id(node), MAX_VALUES) if is_alias else 1
        self._expanded_sizes[id(node)] = self._value_count - initial_count
        if self._value_count > MAX_VALUES:
            raise yaml.YAMLError(f"with its aliases expanded it has over {MAX_VALUES:,} values")
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        values_by_key: dict[Any, Any] = {}
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                constructed = self.construct_object(value, deep=True)
                if values_by_key.setdefault(key.value, constructed) not in [constructed]:
                    line = key.start_mark.line + 1
                    raise yaml.YAMLError(f"line {line} repeats {key.value!r} with another value; keep one of them")
        return super().construct_mapping(node, deep)

    def construct_number(self, node: Any) -> Any:
        """Python's rules, not YAML 1.1's, under which 010 is 8, 1:30 is 90 and 3e-4 is text."""
        text = self.construct_scalar(node)
        return parse_number(text.lower().replace(".inf", "inf").replace(".nan", "nan"))

    @staticmethod
    def _check_depth(depth: int) -> None:
        if depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested over {MAX_DEPTH} levels deep")


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would read as a number."""


for _yaml_class in _Loader, _Dumper:
    _yaml_class.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def format_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True)


def parse_yaml(content: bytes) -> Any:
    """Raises a YAMLError for invalid YAML, and for content that exceeds a limit."""
    if len(content) > MAX_BYTES:
        raise yaml.YAMLError(f"it is larger than {MAX_BYTES // 1024} KiB")
    return yaml.load(content, _Loader)


def read_yaml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            values = parse_yaml(file.read(MAX_BYTES + 1))
    except (OSError, yaml.YAMLError, ValueError, KeyError) as error:  # The last two come from tags, as in `!!bool x`.
        cause = error.strerror if isinstance(error, OSError) else " ".join(str(error).split())
        raise UsageError(f"Cannot read settings from {path}: {cause}.") from None
    if not isinstance(values, dict | None):
        raise UsageError(f"{path} should have lines of the form `setting: value`, with a space after the colon.")
    return values or {}


@dataclasses.dataclass
class Config:
    """The content of a settings file.

    Attributes:
        run: The values of RUN_KEYS, and an ML-Agents file's `init_path`.
        settings: The other values.
        trainer: The trainer of an ML-Agents file.
        unused: The keys of an ML-Agents file that have no equivalent.
        is_rollout_total: Whether `rollout_steps` counts the steps of all environments, as in an ML-Agents file.
        run_dir: The run directory whose config.yaml this is, if any.
        has_checkpoints: Whether that run has checkpoints.
    """

    path: str | os.PathLike[str] | None = None
    run: dict[str, Any] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    trainer: str | None = None
    unused: list[str] = dataclasses.field(default_factory=list)
    is_rollout_total: bool = False
    run_dir: pathlib.Path | None = None
    has_checkpoints: bool = False


def read_config(path: str | os.PathLike[str] | None, behavior: str | None = None) -> Config:
    """`behavior` selects a section of an ML-Agents trainer file."""
    config, values = Config(path), {} if path is None else read_yaml(path)
    if mlagents.is_trainer_file(values):
        try:
            values, config.unused = mlagents.translate(values, None if behavior is None else str(behavior))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
        config.trainer, config.is_rollout_total = values["agent"], "rollout_steps" in values
        if init_path := values.pop("init_path", None):
            config.run["init_path"] = str(init_path)
    elif behavior is not None:
        raise UsageError(f"behavior={behavior!r} selects a section of an ML-Agents trainer file; config_file is none.")
    for key, value in values.items():
        name = str(key).strip().lower().replace("-", "_")
        section = config.run if name in RUN_KEYS else config.settings
        if value is not None and section.setdefault(name, value) not in [value]:
            raise UsageError(f"{path} has {name!r} twice, with different values. Keep one of them.")
    for name, value in config.run.items():
        if name != "total_steps" and not isinstance(value, dict if name == "env_kwargs" else str):
            raise UsageError(f"In {path}, {name} should be {'a mapping' if name == 'env_kwargs' else 'a string'}.")
    return config


def check_trainer(config: Config, agent: str, path: object) -> None:
    if config.trainer not in (None, agent):
        raise UsageError(f"{path} is an ML-Agents file for {config.trainer}, not {agent}. Use that agent.")


def list_presets(agent: str) -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml") if agent in read_yaml(path))


def read_preset(name: str, agent: str) -> dict[str, Any]:
    """A preset file has one section for each agent that it supports."""
    names = list_presets(agent)
    if str(name).lower() not in names:
        hint = format_suggestion(name, names)
        raise UsageError(f"{agent} has no preset {name!r}.{hint} Its presets are: {', '.join(names) or 'none'}.")
    return read_yaml(PRESETS / f"{name.lower()}.yaml")[agent]
