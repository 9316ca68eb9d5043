"""Inspects an environment's wrappers, which stay outside the exported policy."""

import re
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.envs.base import EnvMetadata

_TRANSFORMING = (
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.vector.VectorObservationWrapper,
    gym.vector.VectorActionWrapper,
    wrappers.FrameStackObservation,
    wrappers.AtariPreprocessing,
    wrappers.MaxAndSkipObservation,
)
# Classes whose `reset` and `step` record, render, check, limit time or change rewards. A client needs none of them.
_PASSIVE = re.compile(
    r"gymnasium\..*\.(Wrapper|VectorWrapper|TimeLimit|Autoreset|OrderEnforcing|PassiveEnvChecker|Record\w+|\w*Reward\w*"
    r"|RenderCollection|HumanRendering|AddWhiteNoise|ObstructView)|stable_baselines3\..*\.Monitor"
)
_RUNNING_STATISTICS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)


def list_layers(env: Any) -> list[Any]:
    """Returns the wrappers, outermost first, and the environment. It follows a SyncVectorEnv's first environment."""
    layers = [env]
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper | gym.vector.SyncVectorEnv):
        layers.append(env := env.envs[0] if isinstance(env, gym.vector.SyncVectorEnv) else env.env)
    return layers


def _iterate_subclasses(cls: type[Any]) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _iterate_subclasses(subclass)


def _list_layer_classes(env: Any) -> list[type]:
    """Returns the classes of `list_layers`, and of the wrappers inside an AsyncVectorEnv."""
    layers = list_layers(env)
    classes = list(map(type, layers))
    if isinstance(layers[-1], gym.vector.AsyncVectorEnv):
        # Only names come back from its processes. Their classes are defined here, where it built one environment.
        classes_by_name = {cls.__name__: cls for cls in _iterate_subclasses(gym.Wrapper)}
        names = re.findall(r"<(\w+)(?=<)", layers[-1].call("__str__")[0])
        classes += [classes_by_name[name] for name in names if name in classes_by_name]
    return classes


def _transforms_values(layer: Any) -> bool:
    if isinstance(layer, gym.Wrapper) and not isinstance(layer, _TRANSFORMING):
        return layer.observation_space != layer.env.observation_space or layer.action_space != layer.env.action_space
    return isinstance(layer, _TRANSFORMING)


def _overrides_behavior(cls: type) -> bool:
    if not issubclass(cls, gym.Wrapper | gym.vector.VectorWrapper):
        return False
    owners = [next(base for base in cls.__mro__ if method in vars(base)) for method in ("reset", "step")]
    return not all(_PASSIVE.fullmatch(f"{owner.__module__}.{owner.__name__}") for owner in owners)


def inspect_wrappers(env: Any) -> EnvMetadata:
    layers, classes = list_layers(env), _list_layer_classes(env)
    if any(issubclass(cls, _RUNNING_STATISTICS) for cls in classes):
        raise UsageError(
            "The NormalizeObservation wrapper keeps statistics that an exported policy would lack. Remove it, and "
            "use the setting normalize_observations=True, which puts them inside the policy."
        )
    transforming = list(filter(_transforms_values, layers))
    names = [cls.__name__ for cls in classes if cls in map(type, transforming) or _overrides_behavior(cls)]
    outermost = next((layer for layer in transforming if not isinstance(layer, gym.ActionWrapper)), None)
    time_limits = [layer for layer in layers if isinstance(layer, wrappers.TimeLimit)]
    limits = [layer._max_episode_steps for layer in time_limits]  # noqa: SLF001 (TimeLimit has no accessor)
    return EnvMetadata(
        wrappers=tuple(names),
        frame_stack=outermost.stack_size if isinstance(outermost, wrappers.FrameStackObservation) else 1,
        time_limit=min(limits, default=None),
    )
