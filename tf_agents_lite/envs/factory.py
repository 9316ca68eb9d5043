"""Creates batched environments from an id, a factory or an instance."""

import contextlib
import difflib
import functools
import traceback
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.imports import import_user_module
from tf_agents_lite.core.validation import check_keywords
from tf_agents_lite.envs import atari, threaded, wrappers
from tf_agents_lite.envs.base import BatchedEnv
from tf_agents_lite.envs.generators import restart_global_generators
from tf_agents_lite.envs.local import LocalBatchedEnv
from tf_agents_lite.envs.masks import StepMasks
from tf_agents_lite.envs.protocol import OLD_API_REMEDY, SECOND_INSTANCE_NOTE
from tf_agents_lite.envs.vector import VectorBatchedEnv

Instance = gym.Env | gym.vector.VectorEnv
EnvLike = str | Instance | Callable[..., Instance]


class EnvFactory:
    """Selects the backend for an environment, and opens it.

    Args:
        env: An id, a factory or an instance.
        env_kwargs: For an id or factory.
        atari_preprocessing: Whether an Atari id opens ale-py's native vector environment.
        spare_core: Whether nothing else runs while the environments step.
        step_masks: How to treat masks that only `step` returns. The first `open` replaces a probe with its result.

    Attributes:
        name: The id or `module:function`, or None for an object.
        identity: After the first `open`, the class name of the unwrapped environment. None if it is not
            accessible, as in an asynchronous or native vector environment.
    """

    def __init__(
        self,
        env: Any,
        env_kwargs: Mapping[str, Any] | None = None,
        atari_preprocessing: bool = True,
        spare_core: bool = False,
        step_masks: StepMasks = StepMasks.PROBE,
    ) -> None:
        if not isinstance(env_kwargs, Mapping | None) or not all(isinstance(key, str) for key in env_kwargs or ()):
            raise UsageError(f"env_kwargs must be a dict with string keys, not this {type(env_kwargs).__name__}.")
        self.kwargs = dict(env_kwargs or {})
        self.name = env.strip() if isinstance(env, str) else None
        self.instance = env if isinstance(env, Instance) else None
        self.identity: str | None = None
        self.step_masks, self._spare_core = step_masks, spare_core
        self._atari_id: str | None = None
        self._has_opened = False
        self._batched_envs: weakref.WeakSet[LocalBatchedEnv] = weakref.WeakSet()
        if self.instance is not None:
            if self.kwargs:
                raise UsageError("env_kwargs cannot change an environment instance. Pass its id or class instead.")
            if step_masks is StepMasks.PROBE:
                self.step_masks = StepMasks.PROBE_HARDWARE
        elif self.name is not None:
            self.make = self._resolve_name(self.name, atari_preprocessing)
        elif callable(env):
            self.make = self._bind_kwargs(env, getattr(env, "__name__", "the factory"))
        else:
            raise UsageError(
                "env must be a Gymnasium id, a gymnasium.Env, a VectorEnv or a function that returns one, not "
                f"{env!r:.80}.{_format_old_api_hint(env)}"
            )

    def open(self, count: int = 1, workers: int = 0, seed: int = 0) -> BatchedEnv:
        """Opens `count` environments, or as many as a VectorEnv has. `seed` is for the workers' global generators."""
        if self._atari_id:
            return atari.open_games(self._atari_id, count, self.kwargs)
        if workers:
            from tf_agents_lite.envs.workers import WorkerBatchedEnv

            return WorkerBatchedEnv(self, count, workers, seed)
        return self.open_in_process(count)

    def open_in_process(self, count: int, stride: int | None = None) -> BatchedEnv:
        """`stride` is the run's number of environments, if these are only some of them."""
        restart_global_generators()
        is_additional = any(batched_env.envs for batched_env in self._batched_envs) or (stride or count) > count
        with contextlib.ExitStack() as cleanup:
            first = self._create_env(cleanup, self._has_opened) if self.instance is None else self.instance
            owned = self.instance is None
            if isinstance(unwrapped := wrappers.list_layers(first)[-1], gym.Env):
                self.identity = type(unwrapped).__qualname__
            batched_env: LocalBatchedEnv | VectorBatchedEnv
            if type(first) is gym.vector.SyncVectorEnv:  # Stepping its environments directly spends no step on resets.
                batched_env = LocalBatchedEnv(first.envs, owned, self.step_masks)
            elif isinstance(first, gym.vector.VectorEnv):
                batched_env = VectorBatchedEnv(first, owned, self.step_masks)
            else:
                envs = [first, *(self._create_env(cleanup, True) for _ in range(count - 1 if owned else 0))]
                all_envs = envs + [env for other in self._batched_envs for env in other.envs]
                if owned and len({id(env.unwrapped) for env in all_envs}) < len(all_envs):
                    cleanup.pop_all()
                    raise UsageError(
                        "The factory returned the same environment twice. "
                        "Create a new one in each call, or pass the instance itself."
                    )
                use_threads = self._spare_core and threaded.is_supported(envs)
                backend = threaded.ThreadedBatchedEnv if use_threads else LocalBatchedEnv
                batched_env = backend(envs, owned, self.step_masks, stride, is_additional)
                self._batched_envs.add(batched_env)
            cleanup.pop_all()
        self.step_masks, self._has_opened = batched_env.masks.step_masks, True
        return batched_env

    def __getstate__(self) -> dict[str, Any]:
        """Open environments are not sent to another process."""
        return vars(self) | {"_batched_envs": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _batched_envs=weakref.WeakSet())

    def _create_env(self, cleanup: contextlib.ExitStack, is_additional: bool) -> Any:
        try:
            env = self.make()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            if isinstance(error, EOFError | ConnectionError) and any("async_vector_env" in f.filename for f in frames):
                raise UsageError(
                    "A process of the AsyncVectorEnv exited at start-up. Each one imports the main script, so put "
                    'the code that trains under `if __name__ == "__main__":`, or use env_workers, which needs no guard.'
                ) from error
            if is_additional:
                error.add_note(SECOND_INSTANCE_NOTE)
            raise
        if not isinstance(env, Instance):
            raise UsageError(f"The factory must return a gymnasium.Env, not {env!r:.80}.{_format_old_api_hint(env)}")
        cleanup.callback(env.close)
        return env

    def _bind_kwargs(self, factory: Callable[..., Any], name: str) -> Callable[[], Any]:
        check_keywords(factory, self.kwargs, name)
        return functools.partial(factory, **self.kwargs)

    def _resolve_name(self, name: str, atari_preprocessing: bool) -> Callable[[], Any]:
        module_name, _, env_id = name.rpartition(":")
        if module_name:
            module = import_user_module(module_name)
            if callable(factory := getattr(module, env_id, None)):
                return self._bind_kwargs(factory, name)
        if atari.is_atari(env_id) and atari_preprocessing:
            self._atari_id = env_id
        if env_id not in gym.registry:
            ids_by_lower_case = {registered_id.lower(): registered_id for registered_id in gym.registry}
            matches = difflib.get_close_matches(env_id.lower(), ids_by_lower_case, n=1)
            raise UsageError(
                f"There is no environment {name!r}."
                + (f" Did you mean {ids_by_lower_case[matches[0]]!r}?" if matches else "")
                + " Name your own as module:Id-v0 or module:function."
            )
        return functools.partial(_make_registered_env, gym.registry[env_id], self.kwargs)


def _format_old_api_hint(env: Any) -> str:
    return f" {OLD_API_REMEDY}" if hasattr(env, "reset") and hasattr(env, "step") else ""


def _make_registered_env(spec: gym.envs.registration.EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    """Takes the spec, because a worker process may not have registered the id."""
    try:
        entry_point: Any = spec.entry_point
        creator = gym.envs.registration.load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
        if isinstance(creator, type) and not issubclass(creator, gym.Env):
            raise UsageError(f"{spec.id} is a {creator.__name__}, which is not a gymnasium.Env. {OLD_API_REMEDY}")
        check_keywords(creator, {name: kwargs[name] for name in kwargs.keys() - {"max_episode_steps"}}, spec.id)
        return gym.make(spec.id if spec.id in gym.registry else spec, disable_env_checker=True, **kwargs)
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(f"{spec.id} needs another package: {error}") from None
