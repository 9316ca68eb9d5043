"""Runs a policy in a batch of environments, one step at a time."""

import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tf_agents_lite.collection.episode_log import MAX_RESTORED_STEPS, EpisodeLog
from tf_agents_lite.core import processes
from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.spaces import MASK, STATE, Arrays
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.envs.base import MAX_SEED, BatchedEnv, StepResult, compute_checksums
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.envs.generators import get_global_fingerprint
from tf_agents_lite.settings.base import Settings

# The actor's output that holds the library's action vectors.
ACTION_VECTOR = "vector"
# How long `close` waits for an environment whose step has failed.
FAILED_CLOSE_TIMEOUT_SECONDS = 5
# The global generators are checked at each of the first steps, and then periodically. The period is prime, so that
# the checks fall on every position of an episode.
GENERATOR_CHECK_STEPS = 128
GENERATOR_CHECK_PERIOD = 1021

Actor = Callable[[Arrays, int], Arrays]


def check_inputs(batched_env: BatchedEnv, inputs: Arrays, check_mask: bool, context: str) -> None:
    validation_error = batched_env.space_spec.find_observation_error(inputs)
    if not validation_error and check_mask and batched_env.space_spec.masked:
        validation_error = batched_env.space_spec.find_mask_error(inputs[MASK])
    if validation_error:
        raise UsageError(
            f"The environment returned an invalid observation {context}: {validation_error}. Fix the environment."
        )


class Collector:
    """Owns the training environments and the episodes in progress.

    A step is committed only after it has succeeded. So during a step, and after one has raised, `get_state` returns
    the state from before it, with the action that was drawn. It never calls an environment.

    Args:
        source: Creates the environments when collection starts.
        settings: The agent's settings.
        state_size: The size of the policy's state.
        on_episode: Receives each finished episode's return, length and the numbers in its last `info`.
        batched_env: Environments that are already open.
    """

    def __init__(
        self,
        source: EnvFactory,
        settings: Settings,
        state_size: int,
        on_episode: Callable[[dict[str, float]], None],
        batched_env: BatchedEnv | None = None,
    ) -> None:
        self._source, self._settings, self._state_size = source, settings, state_size
        self._on_episode, self._batched_env = on_episode, batched_env
        # Whether the environments are in the committed state, and whether a call to them is unfinished.
        self._is_synchronized = self._is_in_call = False
        self._has_warned_of_generators, self._call_count = False, 0
        self._stored: dict[str, Any] | None = None
        self._log: EpisodeLog | None = None
        # The observation and outputs of the unfinished step, and those of a step that failed before the resume.
        self._drawn: tuple[Arrays, Arrays] | None = None
        self._pending: dict[str, Any] | None = None
        self._clear_episodes()

    def start(self, actor: Actor, steps: int) -> None:
        """Continues the episodes in progress if they can be restored, and otherwise starts new ones."""
        self._actor, settings = actor, self._settings
        if self._batched_env is None:
            self._batched_env = self._source.open(settings.num_envs, settings.env_workers, settings.seed)
        if self._is_synchronized:
            return
        batched_env, stored = self._batched_env, self.get_state()
        self._is_in_call = True
        if stored and settings.restore_episodes and batched_env.restore_episodes(stored["envs"]):
            self._log = EpisodeLog(batched_env.space_spec, stored["envs"])
            self._returns, self._lengths = stored["returns"].tolist(), stored["lengths"].tolist()
            self._state, self._lives, self._life_lost = stored["state"], stored["lives"], stored["life_lost"]
            self._pending, self._drawn = stored.get("pending"), None
        else:
            if steps:
                log_warning(f"Starting new episodes at step {steps:,}: {self._explain_restart()}.")
            batched_env.reset(seed := int(np.random.default_rng([settings.seed, steps]).integers(MAX_SEED)))
            self._clear_episodes()
            if batched_env.is_restorable:
                self._log = EpisodeLog.from_seed(batched_env.space_spec, batched_env.count, seed)
        batched_env.monitor_precision(strict=not steps)  # A run that has begun must stay resumable.
        self._stored, self._is_synchronized, self._is_in_call = None, True, False

    def step(self, steps: int) -> Step:
        """Takes one step in each environment, after `steps` steps in all."""
        batched_env = self._batched_env
        assert batched_env is not None
        self._is_synchronized, self._is_in_call = False, True
        self._call_count += 1
        checks_generators = self._call_count <= GENERATOR_CHECK_STEPS or not self._call_count % GENERATOR_CHECK_PERIOD
        observation, first = self._check_generators(batched_env.observe) if checks_generators else batched_env.observe()
        if self._settings.episodic_life:
            first = first | self._life_lost
        inputs, is_starting = observation, np.count_nonzero(first)
        if is_starting or batched_env.space_spec.masked:
            check_inputs(batched_env, inputs, True, f"at step {steps:,}")
        if self._state_size:
            inputs = inputs | {STATE: np.where(first[:, None], 0, self._state) if is_starting else self._state}

        self._is_in_call = False
        outputs = self._actor(inputs, steps)
        # The weights may have been updated since the failed step drew its action.
        if self._pending and self._pending["checksums"] == compute_checksums(observation, batched_env.count):
            outputs = self._pending["outputs"]
        action = outputs[ACTION_VECTOR]
        if np.count_nonzero(np.isfinite(action)) != action.size:
            raise UsageError(
                f"The policy's action contains NaN or infinity at step {steps:,}. Lower the learning rate."
            )
        self._drawn, self._is_in_call = (observation, outputs), True

        try:
            result = (
                self._check_generators(batched_env.step, outputs) if checks_generators else batched_env.step(outputs)
            )
            if batched_env.space_spec.find_observation_error(result.inputs):
                check_inputs(batched_env, result.inputs, False, f"at step {steps + 1:,}")
            if not abs(sum(result.reward.tolist())) < 1e38:
                raise UsageError(
                    f"The environment's reward is NaN or infinity at step {steps + 1:,}. Fix the environment."
                )
        except Exception as error:
            if self._pending:
                error.add_note("This step also failed before the resume. restore_episodes=false starts new episodes.")
            raise
        if self._log:
            self._log.add_step(observation, outputs, result)
        self._pending = self._drawn = None
        step = self._commit_step(inputs, first, outputs, result)
        self._is_synchronized, self._is_in_call = True, False
        return step

    def pause(self) -> None:
        """Between two `train` calls no worker keeps running, and the user may use an instance."""
        if self._source.instance is not None:
            self._is_synchronized = False
        elif self._settings.env_workers:
            self.close()

    def close(self) -> None:
        batched_env, has_failed = self._batched_env, self._is_in_call
        self._batched_env, self._is_synchronized, self._is_in_call = None, False, False
        if batched_env is not None:
            if has_failed:
                _close_failed_env(batched_env)
            else:
                batched_env.close()

    def get_state(self) -> dict[str, Any] | None:
        if self._log is None:
            return self._stored
        if (episodes := self._log.get_state()) is None:
            return None
        state = {"envs": episodes, "state": self._state, "lives": self._lives, "life_lost": self._life_lost}
        state |= {"returns": np.array(self._returns), "lengths": np.array(self._lengths)}
        pending = self._pending
        if drawn := self._drawn:
            pending = {"checksums": compute_checksums(drawn[0], len(episodes)), "outputs": dict(drawn[1])}
        return state | {"pending": pending} if pending else state

    def set_state(self, state: dict[str, Any] | None) -> None:
        self._stored, self._is_synchronized = state, False
        self._log = self._drawn = None

    def _commit_step(self, inputs: Arrays, first: np.ndarray, outputs: Arrays, result: StepResult) -> Step:
        next_inputs, reward, terminated, done = result[:4]
        if self._state_size:
            self._state = outputs[STATE]
            next_inputs = next_inputs | {STATE: self._state}
        self._returns = list(map(operator.add, self._returns, reward.tolist(), strict=True))
        self._lengths = list(map(operator.add, self._lengths, result.valid.tolist(), strict=True))
        for index, info in result.final_infos.items():
            totals = {"episode_return": self._returns[index], "episode_length": self._lengths[index]}
            self._on_episode(totals | {f"info_{key}": value for key, value in info.items()})
            self._returns[index] = self._lengths[index] = 0.0
        if self._settings.episodic_life:
            self._life_lost = (result.lives < self._lives) & ~done & result.valid
            self._lives = np.where(done, 0, result.lives)
            terminated, done = terminated | self._life_lost, done | self._life_lost
        if self._settings.clip_rewards:
            reward = np.sign(reward)
        return Step(inputs, first, outputs[ACTION_VECTOR], reward, terminated, done, result.valid, next_inputs)

    def _clear_episodes(self) -> None:
        count = self._settings.num_envs
        self._state = np.zeros((count, self._state_size), np.float32)
        self._returns, self._lengths = [0.0] * count, [0.0] * count  # Faster than small arrays.
        self._lives, self._life_lost = np.zeros(count), np.zeros(count, bool)
        self._log = self._drawn = self._pending = None

    def _check_generators[T](self, method: Callable[..., T], *arguments: Any) -> T:
        """Calls `method`, and warns once if it draws from a global generator that the run's seed does not control."""
        if self._has_warned_of_generators or processes.global_seed is not None or self._settings.env_workers:
            return method(*arguments)
        fingerprint, result = get_global_fingerprint(), method(*arguments)
        if fingerprint != get_global_fingerprint():
            self._has_warned_of_generators = True
            log_warning(
                f"The environment draws from the global np.random or random, which seed={self._settings.seed} does "
                "not control, so the run may not repeat or resume exactly. Draw from self.np_random, after calling "
                "super().reset(seed=seed) in reset()."
            )
        return result

    def _explain_restart(self) -> str:
        if self._source.instance is not None:
            return "the environment is an instance, which may have been used since the last step"
        if not self._settings.restore_episodes:
            return "restore_episodes is off"
        return (
            "the stored episodes could not be reproduced by replaying their seeds and actions, which needs a single, "
            f"deterministic environment and at most {MAX_RESTORED_STEPS:,} steps"
        )


def _close_failed_env(batched_env: BatchedEnv) -> None:
    """Neither raises nor blocks for long, although the simulator may be dead."""

    def close_env() -> None:
        try:
            batched_env.close()
        except Exception as error:
            log_warning(f"Closing the failed environment raised {error!r}.")

    thread = threading.Thread(target=close_env, name="close environment", daemon=True)
    thread.start()
    thread.join(FAILED_CLOSE_TIMEOUT_SECONDS)
