"""The training and evaluation environments of a run, and the settings that depend on them."""

from typing import Any

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.envs.base import BatchedEnv
from tf_agents_lite.envs.factory import EnvFactory
from tf_agents_lite.envs.local import LocalBatchedEnv
from tf_agents_lite.envs.masks import StepMasks
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.settings.off_policy import OffPolicySettings
from tf_agents_lite.settings.resolution import PYTHON_OBJECT, RunDefinition


class Environments:
    """`train_factory` and `eval_factory` are None where the run has no such environment.

    Args:
        definition: Has `env`, `env_kwargs` and `eval_env`.
        settings: As parsed, before `open_training`.
    """

    def __init__(self, definition: RunDefinition, settings: Settings) -> None:
        self._definition = definition
        self._unclaimed: BatchedEnv | None = None
        step_masks = StepMasks.PROBE if settings.restore_episodes else StepMasks.PROBE_HARDWARE
        options: dict[str, Any] = {
            "atari_preprocessing": settings.atari_preprocessing,
            "step_masks": StepMasks.IGNORE if settings.step_masks == "ignore" else step_masks,
        }
        env, eval_env = definition.env, definition.eval_env
        has_spare_core = not isinstance(settings, OffPolicySettings)  # Their updates run while the environments step.
        self.train_factory = self.eval_factory = (
            None if env is None else EnvFactory(env, definition.env_kwargs, spare_core=has_spare_core, **options)
        )
        if eval_env is not None and not (isinstance(eval_env, str) and eval_env == env):
            self.eval_factory = EnvFactory(eval_env, **options)

    def describe(self) -> dict[str, Any]:
        """Returns the entries of config.yaml."""
        train, evaluation = self.train_factory, self.eval_factory
        entries = {"env": train.name, "env_class": train.identity, "env_kwargs": train.kwargs} if train else {}
        is_default = evaluation is None or self._definition.eval_env is None
        return entries | {"eval_env": None if is_default else evaluation.name or PYTHON_OBJECT}  # type: ignore[union-attr]

    def open_evaluation(self) -> BatchedEnv | None:
        return self.eval_factory.open() if self.eval_factory else None

    def open_training(self, settings: Settings, agent_name: str) -> tuple[BatchedEnv, Settings]:
        """Returns the environments, only one if workers will step them, and the settings that match them."""
        if self.train_factory is None:
            if run_dir := self._definition.config.run_dir:
                raise UsageError(f"The environment of the run in {run_dir} was a Python object. Pass it again as env.")
            raise UsageError(f"{agent_name} needs an environment, such as 'Pendulum-v1' (--env on the command line).")
        self._separate_evaluation(self.train_factory.instance, settings)
        count = 1 if settings.env_workers or settings.ray_workers else settings.num_envs
        self._unclaimed = batched_env = self.train_factory.open(count)
        values: dict[str, Any] = {"num_envs": self._resolve_num_envs(settings, batched_env)}
        if self._definition.config.is_rollout_total:
            values["rollout_steps"] = -(-dict(settings)["rollout_steps"] // values["num_envs"])
        # A preset's segments apply only to observations of their total width.
        segments = self._definition.preset.get("layer_norm_segments")
        width = sum(leaf.size for leaf in batched_env.space_spec.observations)
        if segments and "layer_norm_segments" not in self._definition.overrides and sum(segments) != width:
            values["layer_norm_segments"] = ()
        return batched_env, settings.model_copy(update=values)

    def claim_training(self, settings: Settings) -> BatchedEnv | None:
        """Passes the open environments to their collector, unless workers will create their own."""
        if settings.env_workers or settings.ray_workers:
            self.close_unclaimed()
        batched_env, self._unclaimed = self._unclaimed, None
        return batched_env

    def close_unclaimed(self) -> None:
        batched_env, self._unclaimed = self._unclaimed, None
        if batched_env:
            batched_env.close()

    def warn_if_not_evaluating(self) -> None:
        if self.train_factory and not self.eval_factory:
            log_warning("Not evaluating during training: with an environment instance, that needs eval_env.")

    def _separate_evaluation(self, instance: Any, settings: Settings) -> None:
        """Evaluating in the training instance would reset its episodes."""
        if instance is None or self.eval_factory is None:
            return
        if self.eval_factory is self.train_factory:
            if settings.eval_episodes and settings.eval_every not in (0, settings.get_default_values()["eval_every"]):
                raise UsageError("Evaluating in the training instance would reset its episodes. Pass eval_env too.")
            self.eval_factory = None
        elif self.eval_factory.instance is not None and self.eval_factory.instance.unwrapped is instance.unwrapped:
            raise UsageError("eval_env is the training environment, whose episodes it would reset. Pass a second one.")

    def _resolve_num_envs(self, settings: Settings, batched_env: BatchedEnv) -> int:
        is_explicit = "num_envs" in self._definition.overrides
        if not (worker_count := settings.env_workers or settings.ray_workers):
            if is_explicit and batched_env.count != settings.num_envs:
                raise UsageError(
                    f"num_envs={settings.num_envs}, but env contains {batched_env.count}, and is never copied. "
                    "Pass an id or a function that creates one environment, or omit num_envs."
                )
            return batched_env.count
        is_atari_on_ray = settings.ray_workers and batched_env.env_metadata.preprocessing
        is_single = batched_env.count == 1 and (isinstance(batched_env, LocalBatchedEnv) or is_atari_on_ray)
        if not is_single or (self.train_factory and self.train_factory.instance is not None):
            name = "env_workers" if settings.env_workers else "ray_workers"
            raise UsageError(f"{name} needs an id or a function that creates single Python environments. Set it to 0.")
        if settings.ray_workers and getattr(settings, "rollout_episodes", 0):
            raise UsageError(
                "With rollout_episodes, a Ray worker cannot predict the next update, and would act with stale weights. "
                "Set it to 0 and use rollout_steps, or use env_workers instead of ray_workers."
            )
        if is_explicit and settings.num_envs < settings.ray_workers:
            raise UsageError(
                f"num_envs={settings.num_envs} leaves some of the {settings.ray_workers} ray_workers with no "
                "environment. Increase it, or omit it for one each."
            )
        return settings.num_envs if is_explicit else max(settings.num_envs, worker_count)
