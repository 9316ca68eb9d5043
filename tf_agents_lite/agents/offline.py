"""The base class of agents that learn from a fixed dataset."""

import contextlib
from typing import Any, override

from tf_agents_lite.agents.base import Agent
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.datasets.demonstrations import Demonstrations
from tf_agents_lite.datasets.loading import load_demonstrations, load_for_spaces
from tf_agents_lite.envs.base import EnvMetadata
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.settings.spec import AgentSpec
from tf_agents_lite.storage import format_1
from tf_agents_lite.storage.run_directory import RunDirectory
from tf_agents_lite.training.schedulers import DatasetScheduler


class OfflineAgent(Agent):
    """Learns from demonstrations, with no environment. A step is one update. `BC` is an example.

    Args:
        demonstrations: Anything that `load_demonstrations` takes or returns.
        env: An optional environment, which provides the spaces and is used for evaluation.
        **arguments: Settings, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the demonstrations are invalid, or they do not match `env`.
    """

    demonstrations: Demonstrations

    def __init__(self, demonstrations: Any = None, *, env: Any = None, **arguments: Any) -> None:
        is_spec = isinstance(demonstrations, AgentSpec)
        super().__init__(demonstrations if is_spec else env, demonstrations=demonstrations, **arguments)

    def run_update(self) -> None:
        """Samples a batch and runs one update. `self.steps` already counts it."""
        raise NotImplementedError

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"demonstrations": self.demonstrations.path}

    @override
    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"demonstrations": self.demonstrations.checksum}

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if state["demonstrations"] != self.demonstrations.checksum:  # The policy can still be evaluated and exported.
            message = (
                f"{self.demonstrations.origin}: these are not the demonstrations that the run began with. Pass those "
                f"to resume it, or start a new run_dir with init_from. {self.demonstrations.describe_change()}"
            )
            self._definition.deferred_errors.append(UsageError(message))

    @override
    def _open_data_source(self, settings: Settings) -> AgentSpec:
        definition, environments, metadata = self._definition, self.environments, EnvMetadata()
        if (source := definition.demonstrations) is None:
            raise UsageError(
                f"{type(self).__name__} needs demonstrations: --demonstrations=PATH, or in Python demonstrations=, "
                "also in load_agent."
            )
        if factory := environments.train_factory or environments.eval_factory:
            with contextlib.closing(factory.open()) as batched_env:
                self.demonstrations, metadata = (
                    load_for_spaces(batched_env.space_spec, source),
                    batched_env.env_metadata,
                )
        elif definition.is_stored_with_run("demonstrations") and definition.config.run_dir:
            # The run's spaces may have been the user's, and not the file's.
            snapshot = RunDirectory(definition.config.run_dir).checkpoints.load_policy_snapshot()
            self.demonstrations = load_for_spaces(SpaceSpec.from_json(snapshot[format_1.SPACE_SPEC]), source)
        else:
            self.demonstrations = source if isinstance(source, Demonstrations) else load_demonstrations(source)
        return AgentSpec(settings, self.demonstrations.space_spec, metadata, definition.encoder)

    @override
    def _describe_data_source(self) -> dict[str, Any]:
        if factory := self.environments.train_factory or self.environments.eval_factory:
            return super()._describe_data_source() | {"env": factory.name, "env_kwargs": factory.kwargs}
        return dict(self.demonstrations.description)

    @override
    def _build_scheduler(self) -> DatasetScheduler:
        return DatasetScheduler(self.run_state, self.run_update)
