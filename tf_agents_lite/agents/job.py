"""A training run as serializable data, for the binaries and sweep trials. Importing it does not import TensorFlow."""

import dataclasses
from typing import Any

from tf_agents_lite.backend import process_startup
from tf_agents_lite.core.processes import seed_global_generators
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.settings.files import read_config


@dataclasses.dataclass
class Job:
    """The agent's name or `module:Class`, its constructor's arguments, and the step count to reach."""

    agent: str
    arguments: dict[str, Any]
    total_steps: int

    def merge_config_file(self) -> dict[str, Any]:
        """Returns the arguments, with `config_file` replaced by its content."""
        arguments = dict(self.arguments)
        config = read_config(arguments.pop("config_file", None) or None, arguments.get("behavior"))
        return config.run | config.settings | arguments

    def run(self, run_dir: str, progress: bool = True) -> Any:
        """Trains, and returns the agent. It seeds `np.random`, so only a process that the library owns may call it."""
        process_startup.load_tensorflow(with_probability=True)
        from tf_agents_lite.agents.loading import get_agent_class

        # An environment may draw from the global generators in its constructor too.
        seed_global_generators(Settings.parse({"seed": self.merge_config_file().get("seed", 0)}).seed)
        with get_agent_class(self.agent)(**self.arguments) as agent:
            seed_global_generators(agent.settings.seed)
            agent.train(self.total_steps, run_dir, progress=progress)
        return agent
