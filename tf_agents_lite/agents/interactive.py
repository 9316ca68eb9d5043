"""The base class of agents that learn from each environment step in their own way."""

from typing import override

from tf_agents_lite.agents.base import Agent
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.training.schedulers import EnvironmentScheduler


class InteractiveAgent(Agent):
    """Collects one step of each environment at a time, and passes it to `learn`. `PPO` is an example.

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: Settings, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the environment is invalid.
    """

    accepts_demonstrations = False
    update_scheduler: EnvironmentScheduler

    def learn(self, step: Step) -> bool:
        """Learns from one step of each environment, which `self.steps` already counts.

        Args:
            step: NumPy arrays with one row per environment.

        Returns:
            Whether the policy's weights changed.
        """
        raise NotImplementedError

    def estimate_actions_per_update(self) -> float:
        """Returns how often the policy acts between two changes of its weights, which selects the faster actor."""
        return 1

    @override
    def _build_scheduler(self) -> EnvironmentScheduler:
        spec = self._build_collection_spec()
        return EnvironmentScheduler(self.run_state, spec, self.learn, self.estimate_actions_per_update())
