"""Reinforcement learning for TensorFlow 2 and Keras 3.

Names are imported on first use, so that settings and `--help` do not need TensorFlow.
"""

from typing import TYPE_CHECKING, Any

from tf_agents_lite.backend import startup
from tf_agents_lite.core.errors import UsageError as UsageError

__version__ = "0.2.0"

_NAMES_BY_MODULE = {
    "agents.base": ["Agent"],
    "agents.bc": ["BC"],
    "agents.ddpg": ["DDPG", "MVE", "STEVE", "TD3"],
    "agents.dqn": ["DQN"],
    "agents.interactive": ["InteractiveAgent"],
    "agents.loading": ["load_agent"],
    "agents.off_policy": ["OffPolicyAgent"],
    "agents.offline": ["OfflineAgent"],
    "agents.ppo": ["PPO"],
    "agents.sac": ["SAC"],
    "datasets.loading": ["load_demonstrations"],
    "evaluation.episodes": ["evaluate"],
    "evaluation.recording": ["record_demonstrations"],
    "evaluation.video": ["record_video"],
    "networks.preprocessing": ["Features"],
    "ops.optimizer": ["Adam"],
    "ops.returns": ["value_expansion"],
    "serving.export": ["export_policy"],
    "serving.loading": ["load_policy"],
    "training.updates": ["Phase"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = ["UsageError", *_MODULES]

if TYPE_CHECKING:
    from tf_agents_lite.agents.base import Agent as Agent
    from tf_agents_lite.agents.bc import BC as BC
    from tf_agents_lite.agents.ddpg import DDPG as DDPG
    from tf_agents_lite.agents.ddpg import MVE as MVE
    from tf_agents_lite.agents.ddpg import STEVE as STEVE
    from tf_agents_lite.agents.ddpg import TD3 as TD3
    from tf_agents_lite.agents.dqn import DQN as DQN
    from tf_agents_lite.agents.interactive import InteractiveAgent as InteractiveAgent
    from tf_agents_lite.agents.loading import load_agent as load_agent
    from tf_agents_lite.agents.off_policy import OffPolicyAgent as OffPolicyAgent
    from tf_agents_lite.agents.offline import OfflineAgent as OfflineAgent
    from tf_agents_lite.agents.ppo import PPO as PPO
    from tf_agents_lite.agents.sac import SAC as SAC
    from tf_agents_lite.datasets.loading import load_demonstrations as load_demonstrations
    from tf_agents_lite.evaluation.episodes import evaluate as evaluate
    from tf_agents_lite.evaluation.recording import record_demonstrations as record_demonstrations
    from tf_agents_lite.evaluation.video import record_video as record_video
    from tf_agents_lite.networks.preprocessing import Features as Features
    from tf_agents_lite.ops.optimizer import Adam as Adam
    from tf_agents_lite.ops.returns import value_expansion as value_expansion
    from tf_agents_lite.serving.export import export_policy as export_policy
    from tf_agents_lite.serving.loading import load_policy as load_policy
    from tf_agents_lite.training.updates import Phase as Phase
else:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(startup.import_with_tensorflow(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
