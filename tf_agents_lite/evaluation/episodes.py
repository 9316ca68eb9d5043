"""Runs complete episodes with any policy: live, loaded or served."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from tf_agents_lite.collection.collector import check_inputs
from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.imports import check_import_trusted
from tf_agents_lite.core.spaces import MASK, STATE, Arrays
from tf_agents_lite.core.validation import validate_integer
from tf_agents_lite.envs import atari
from tf_agents_lite.envs.base import BatchedEnv, StepResult
from tf_agents_lite.envs.factory import EnvFactory, EnvLike
from tf_agents_lite.envs.masks import StepMasks
from tf_agents_lite.policies.base import SEED, BasePolicy

DEFAULT_MAX_STEPS = 10_000

# Receives each step's inputs, the policy's outputs and the result. It may raise to abort.
StepCallback = Callable[[Arrays, Arrays, StepResult], None]
PolicyLike = BasePolicy | str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        returns: The undiscounted return of each episode, in the order of their seeds.
        lengths: The number of steps of each episode.
        capped: The number of episodes that were stopped at `max_steps`.
        info: The mean of each number in the episodes' last `info`.
    """

    returns: list[float]
    lengths: list[int]
    capped: int
    info: dict[str, float]

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        """The population standard deviation of `returns`."""
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        """The mean of `lengths`."""
        return float(np.mean(self.lengths))

    def __repr__(self) -> str:
        return f"Evaluation(mean_return={self.mean_return:.6g} ± {self.std_return:.4g}, episodes={len(self.returns)})"


def evaluate(
    policy: PolicyLike,
    env: EnvLike | None = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    sample: bool = False,
    max_steps: int | None = None,
) -> Evaluation:
    """Runs a policy for complete episodes, with the seeds `seed`, `seed + 1`, and so on.

    Example:
        >>> tfal.evaluate("runs/cartpole", episodes=20).mean_return

    Args:
        policy: A policy, or a path or URL that `load_policy` accepts.
        env: An id, a factory or an instance. By default, the environment that the policy was trained on.
        episodes: The number of episodes.
        seed: The seed of the first episode.
        env_kwargs: For an id or factory. By default, those of training if `env` is the training environment. An
            export stores only their names, so pass them again, or `{}` for the environment's defaults.
        sample: Whether to sample actions as in training, instead of taking the greedy action.
        max_steps: The maximum episode length. By default the environment's time limit, or else 10,000.

    Returns:
        The return and length of each episode.

    Raises:
        UsageError: If the policy's spaces do not match the environment's, `env` or `env_kwargs` is needed and
            missing, or the environment returns an invalid observation or reward.
    """
    policy = resolve_policy(policy)
    with contextlib.closing(build_env_factory(policy, env, env_kwargs).open()) as batched_env:
        return run_episodes(policy, batched_env, episodes, seed, sample, max_steps)


def resolve_policy(policy: Any) -> BasePolicy:
    if isinstance(policy, str | os.PathLike):
        from tf_agents_lite.serving.loading import load_policy

        return load_policy(policy)
    if not isinstance(policy, BasePolicy):
        raise UsageError(
            f"Expected a policy, such as agent.policy or load_policy(directory), not {type(policy).__name__}."
        )
    return policy


def build_env_factory(policy: BasePolicy, env: Any, env_kwargs: dict[str, Any] | None) -> EnvFactory:
    """Returns the factory of the policy's training environment, with `env` and `env_kwargs` as overrides."""
    training_env = policy.description.get("env")
    if env is None:
        if training_env is None:
            raise UsageError("This policy does not name an environment. Pass one: --env=ID, or env= in Python.")
        check_import_trusted("env", env := training_env, "The policy")
    if env_kwargs is None and isinstance(env, str) and env == training_env:
        env_kwargs = policy.description.get("env_kwargs")
        if not env_kwargs and (keys := policy.description.get("env_kwargs_keys")):
            raise UsageError(
                f"The policy was trained on {env} with the env_kwargs {', '.join(keys)}, whose values an export does "
                "not store. Pass them again (--env_kwargs='{...}', or env_kwargs= in Python), or {} for the defaults."
            )
    preprocessed = policy.description.get("preprocessing") or policy.observation_space.shape == atari.PREPROCESSED_SHAPE
    step_masks = StepMasks.PROBE if policy.space_spec.masked else StepMasks.IGNORE
    return EnvFactory(env, env_kwargs, bool(preprocessed), step_masks=step_masks)


def check_compatible(policy: BasePolicy, batched_env: BatchedEnv) -> None:
    if difference := policy.space_spec.find_difference(batched_env.space_spec, for_acting=True):
        wrappers = ", ".join(policy.description.get("wrappers") or ())
        raise UsageError(
            f"The policy does not fit the environment: {difference}. Use the environment that it was trained on"
            + (f", with its wrappers ({wrappers})." if wrappers else ".")
        )


def run_episodes(
    policy: BasePolicy,
    batched_env: BatchedEnv,
    episodes: int,
    seed: int = 0,
    sample: bool = False,
    max_steps: int | None = None,
    on_step: StepCallback | None = None,
) -> Evaluation:
    """Runs in rounds of one episode per environment, so that short episodes are not favoured."""
    episodes, seed = validate_integer("episodes", episodes), validate_integer("seed", seed, 0)
    max_steps = validate_integer(
        "max_steps", (batched_env.env_metadata.time_limit or DEFAULT_MAX_STEPS) if max_steps is None else max_steps
    )
    check_compatible(policy, batched_env)
    returns, lengths, infos, capped = [], [], [], 0
    rng = np.random.default_rng(seed)
    for finished_count in range(0, episodes, batched_env.count):
        batched_env.reset(seed + finished_count)
        is_counted = np.arange(batched_env.count) < episodes - finished_count
        is_running, total, length = is_counted.copy(), np.zeros(batched_env.count), np.zeros(batched_env.count, int)
        state = {STATE: np.zeros((batched_env.count, policy.state_size), np.float32)} if policy.state_size else {}
        for _ in range(max_steps):
            observation, _ = batched_env.observe()
            check_inputs(batched_env, observation, True, "during evaluation")
            inputs = {
                name: array for name, array in observation.items() if name != MASK or policy.space_spec.masked
            } | state
            outputs = policy.run_signature(
                inputs | {SEED: rng.integers(2**62, size=batched_env.count)} if sample else inputs
            )
            step_result = batched_env.step(outputs)
            if on_step:
                on_step(observation, outputs, step_result)
            state = {name: outputs[name] for name in state}
            total += step_result.reward * is_running
            length += is_running
            if step_result.final_infos:
                infos += [info for index, info in step_result.final_infos.items() if is_running[index]]
                is_running &= ~step_result.done
                if not is_running.any():
                    break
        if not np.isfinite(total).all():
            raise UsageError("The environment's reward is NaN or infinity during evaluation. Fix the environment.")
        returns += total[is_counted].tolist()
        lengths += length[is_counted].tolist()
        capped += int(is_running.sum())
    if capped:
        log_warning(
            f"{capped} of {episodes} evaluation episodes were stopped at the cap of {max_steps:,} steps (max_steps)."
        )
    names = dict.fromkeys(name for info in infos for name in info)
    means = {name: float(np.mean([info[name] for info in infos if name in info])) for name in names}
    return Evaluation(returns, lengths, capped, means)
