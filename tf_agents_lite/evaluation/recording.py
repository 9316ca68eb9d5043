"""Runs a policy, or any function of the observation, and writes its episodes as a Minari dataset."""

import annotationlib
import contextlib
import copy
import inspect
import os
import pathlib
import shutil
from collections.abc import Callable, Iterator
from typing import Any, override

import gymnasium as gym
import numpy as np

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.files import resolve_local_path, translate_write_errors
from tf_agents_lite.core.signals import DeferredSignals
from tf_agents_lite.core.spaces import MASK, Arrays, Leaf, SpaceSpec
from tf_agents_lite.core.validation import validate_integer
from tf_agents_lite.datasets.episodes import Episode, nest_observations, prefix_errors, slice_arrays
from tf_agents_lite.datasets.minari_dataset import DATA_DIRECTORY, DatasetWriter
from tf_agents_lite.envs.base import BatchedEnv, StepResult
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.envs.local import LocalBatchedEnv
from tf_agents_lite.evaluation.episodes import build_env_factory, check_compatible, resolve_policy, run_episodes
from tf_agents_lite.policies.base import BasePolicy


def record_demonstrations(
    policy: BasePolicy | str | os.PathLike[str] | Callable[..., Any],
    env: str | gym.Env | gym.vector.VectorEnv | Callable[..., Any] | None = None,
    output: str | os.PathLike[str] | None = None,
    episodes: int = 50,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    sample: bool = False,
    max_steps: int | None = None,
) -> pathlib.Path:
    """Runs a policy and writes its episodes as a Minari dataset, in the dtypes of the environment's spaces.

    Each episode is written when it ends, so an exception, a signal or a full disk loses only the episode in progress.

    Example:
        >>> tfal.record_demonstrations(lambda observation: int(observation[2] > 0), "CartPole-v1", "cartpole-v0")

    Args:
        policy: A policy, a path that `load_policy` takes, or a function from an observation to an action. A function
            with a parameter `mask` also receives the action mask. Its continuous actions are clipped to the bounds.
        env: An id, factory or instance; by default, the environment that the policy was trained on.
        output: A new or empty directory. Required.
        episodes: Number of episodes to record.
        seed: Seed of the first episode; episode `i` has `seed + i`.
        env_kwargs: Arguments for an id or factory. The dataset stores their names, but not their values.
        sample: Whether a policy samples its actions as in training, instead of acting greedily.
        max_steps: Cap on an episode's length; by default the environment's time limit, or else 10,000.

    Returns:
        The absolute path of `output`, which `load_demonstrations` takes.

    Raises:
        UsageError: If `output` is not empty or cannot be written, or if the policy does not fit the environment.
    """
    episodes, seed = validate_integer("episodes", episodes), validate_integer("seed", seed, 0)
    if output is None:
        raise UsageError("record_demonstrations needs output, a new directory for the dataset.")
    directory = resolve_local_path(output)
    if directory.is_file() or (directory.exists() and any(directory.iterdir())):
        raise UsageError(f"output={directory} is not empty. Record into a new directory.")
    if not callable(policy) or isinstance(policy, BasePolicy):
        policy = resolve_policy(policy)
        env_factory = build_env_factory(policy, env, env_kwargs)
    else:
        env_factory = EnvFactory(env, env_kwargs)
    with DeferredSignals() as signals, contextlib.closing(env_factory.open()) as batched_env:
        if isinstance(policy, BasePolicy):
            check_compatible(policy, batched_env)
        space_spec = batched_env.space_spec = _widen_dtypes(batched_env.space_spec)
        actor = (
            _Float32Policy(policy, space_spec)
            if isinstance(policy, BasePolicy)
            else _FunctionPolicy(policy, space_spec)
        )
        with _create_dataset(directory, env_factory, batched_env, episodes) as writer:
            for episode_seed in range(seed, seed + episodes):
                signals.raise_if_received()
                episode = _record_episode(actor, batched_env, episode_seed, sample, max_steps, signals)
                with translate_write_errors(directory):
                    writer.add_episode(episode, episode_seed)
    return directory


@contextlib.contextmanager
def _create_dataset(
    directory: pathlib.Path, env_factory: EnvFactory, batched_env: BatchedEnv, episode_count: int
) -> Iterator[DatasetWriter]:
    """Yields a writer, and removes the dataset again if no episode is added."""
    metadata = batched_env.env_metadata
    description: dict[str, Any] = {"env": env_factory.name, "env_kwargs": env_factory.kwargs}
    description |= {"wrappers": metadata.wrappers, "preprocessing": metadata.preprocessing}
    env_spec = batched_env.envs[0].spec if isinstance(batched_env, LocalBatchedEnv) else None
    data_directory, writer = directory / DATA_DIRECTORY, None
    created_directory = data_directory if directory.exists() else directory
    with translate_write_errors(directory):
        data_directory.mkdir(parents=True)
    try:
        with translate_write_errors(directory):
            writer = DatasetWriter(data_directory, batched_env.space_spec, description, env_spec)
        yield writer
    finally:
        if not (writer and writer.returns):
            shutil.rmtree(created_directory, ignore_errors=True)
        elif len(writer.returns) < episode_count:
            log_warning(
                f"Recording stopped early. {directory} holds {len(writer.returns)} of {episode_count} episodes."
            )


def _record_episode(
    policy: BasePolicy,
    batched_env: BatchedEnv,
    seed: int,
    sample: bool,
    max_steps: int | None,
    signals: DeferredSignals,
) -> Episode:
    """Returns one episode of the first environment of `batched_env`."""
    steps: list[tuple[Arrays, Arrays, StepResult]] = []

    def record_step(inputs: Arrays, outputs: Arrays, result: StepResult) -> None:
        steps.append((inputs, outputs, result))
        if not result.done[0]:
            signals.raise_if_received()

    run_episodes(policy, batched_env, 1, seed, sample, max_steps, record_step)
    step_inputs, step_outputs, results = zip(*steps, strict=True)
    space_spec = batched_env.space_spec
    inputs = {name: np.array([step[name][0] for step in (*step_inputs, results[-1].inputs)]) for name in step_inputs[0]}
    actions = {leaf.name: np.array([step[leaf.name][0] for step in step_outputs]) for leaf in space_spec.actions}
    return Episode(
        nest_observations(space_spec, inputs),
        space_spec.build_action(actions, slice(None)),
        np.array([result.reward[0] for result in results], float),
        bool(results[-1].terminated[0]),
        inputs.get(MASK),
    )


def _widen_dtypes(space_spec: SpaceSpec) -> SpaceSpec:
    """Returns a copy whose leaves are float64 wherever float32 would round the values of their space."""

    def widen_leaf(leaf: Leaf) -> Leaf:
        is_rounded = leaf.dtype == np.float32 and not np.can_cast(leaf.space.dtype, np.float32)
        return copy.replace(leaf, dtype=np.dtype(np.float64)) if is_rounded else leaf

    widened = copy.copy(space_spec)
    widened.observations = list(map(widen_leaf, space_spec.observations))
    widened.actions = list(map(widen_leaf, space_spec.actions))
    return widened


class _Float32Policy(BasePolicy):
    """Casts the inputs of a widened `space_spec` to the dtypes of `policy`, and drops a mask that it ignores."""

    def __init__(self, policy: BasePolicy, space_spec: SpaceSpec) -> None:
        self.space_spec, self.state_size, self.description = space_spec, policy.state_size, policy.description
        self._policy, self._layout = policy, policy.get_input_layout(sample=True)

    @override
    def run_signature(self, inputs: Arrays) -> Arrays:
        return self._policy.run_signature(
            {
                name: inputs[name].astype(dtype, copy=False)
                for name, (_, dtype) in self._layout.items()
                if name in inputs
            }
        )


class _FunctionPolicy(BasePolicy):
    """Calls a function on the first environment's observation, and repeats its action for the others."""

    def __init__(self, function: Callable[..., Any], space_spec: SpaceSpec) -> None:
        self.space_spec, self.state_size, self.description = space_spec, 0, {}
        self._function, self._has_clipped = function, False
        self._takes_mask = (
            space_spec.masked
            and "mask" in inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters
        )

    @override
    def run_signature(self, inputs: Arrays) -> Arrays:
        observation = slice_arrays(nest_observations(self.space_spec, inputs), 0)
        action = self._function(observation, **{"mask": inputs[MASK][0].astype(np.int8)} if self._takes_mask else {})
        env_count = len(inputs[self.space_spec.observations[0].name])
        with prefix_errors("The function's action does not fit the environment"):
            return {
                leaf.name: self._convert_action(leaf, action).repeat(env_count, 0) for leaf in self.space_spec.actions
            }

    def _convert_action(self, leaf: Leaf, action: Any) -> np.ndarray:
        value = leaf.convert_value(leaf.select_value(action))
        if value.shape != leaf.shape and not value.size == leaf.size == 1:
            raise UsageError(f"{leaf.name} has shape {value.shape}, expected {leaf.shape}.")
        value = value.reshape(1, *leaf.shape)
        if error := leaf.find_error(value):
            raise UsageError(f"{error}.")
        if not leaf.is_box:
            return value
        clipped = value.clip(leaf.space.low, leaf.space.high).astype(leaf.dtype)
        if not self._has_clipped and not np.array_equal(clipped, value):
            self._has_clipped = True
            log_warning(f"The function's {leaf.name} is outside {leaf.space}. It is clipped, then taken and recorded.")
        return clipped
