"""Finds an agent's class by name, and restores an agent from its run directory."""

import importlib
from typing import Any, overload

from tf_agents_lite.agents.base import Agent
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.files import PathLike
from tf_agents_lite.core.imports import check_import_trusted, import_user_object
from tf_agents_lite.settings import get_settings_class
from tf_agents_lite.storage.run_directory import RunDirectory

_MODULES = {"td3": "ddpg", "mve": "ddpg", "steve": "ddpg"}


def get_agent_class(agent: str | type[Agent]) -> type[Agent]:
    """`agent` is a built-in name, a class, or a `module:Class` that the user passed."""
    if isinstance(agent, str) and ":" not in agent:
        get_settings_class(name := agent.lower())  # Validates the name.
        return getattr(importlib.import_module(f"tf_agents_lite.agents.{_MODULES.get(name, name)}"), name.upper())
    agent_class = import_user_object(agent) if isinstance(agent, str) else agent
    if not (isinstance(agent_class, type) and issubclass(agent_class, Agent)):
        raise UsageError(f"{agent!r} is not an agent. Name a subclass of one, such as of tf_agents_lite.SAC.")
    return agent_class


@overload
def load_agent[T: Agent](run_dir: PathLike, env: Any = None, *, agent: type[T], **arguments: Any) -> T: ...
@overload
def load_agent(run_dir: PathLike, env: Any = None, *, agent: str | None = None, **arguments: Any) -> Agent: ...
def load_agent(
    run_dir: PathLike, env: Any = None, *, agent: str | type[Agent] | None = None, **arguments: Any
) -> Agent:
    """Restores an agent from its latest checkpoint, to inspect it or to continue training in the same directory.

    Args:
        run_dir: The run directory.
        env: Required if the run's environment was an object, or came from your own module.
        agent: The agent's class, which also types the result. Required if it was your own subclass.
        **arguments: Other arguments of the agent, such as `eval_env`, your own `encoder`, a larger
            `schedule_steps`, or BC's `demonstrations` if they were in memory or have moved.

    Returns:
        The agent, with its networks, optimizers, replay and history.

    Raises:
        UsageError: If the directory is not a run, has no intact checkpoint, or names a module that no argument
            names too, or if an argument contradicts the stored settings.
    """
    directory = RunDirectory.open_existing(run_dir)
    stored_agent = directory.read_config().get("agent")
    if agent is None:
        check_import_trusted("agent", stored_agent, directory.config_path)
    if env is not None:
        arguments["env"] = env
    restored = get_agent_class(agent or str(stored_agent))(config_file=directory.config_path, **arguments)
    try:
        restored.restore(directory)
    except BaseException:
        restored.close()
        raise
    return restored
