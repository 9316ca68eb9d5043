"""Every agent's settings. Nothing here imports TensorFlow."""

from tf_agents_lite.core.errors import UsageError, format_suggestion
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.settings.cloning import BCSettings
from tf_agents_lite.settings.off_policy import (
    DDPGSettings,
    DQNSettings,
    MVESettings,
    SACSettings,
    STEVESettings,
    TD3Settings,
)
from tf_agents_lite.settings.on_policy import PPOSettings

AGENT_SETTINGS: dict[str, type[Settings]] = {
    "sac": SACSettings,
    "ddpg": DDPGSettings,
    "td3": TD3Settings,
    "mve": MVESettings,
    "steve": STEVESettings,
    "ppo": PPOSettings,
    "dqn": DQNSettings,
    "bc": BCSettings,
}


def get_settings_class(agent: str) -> type[Settings]:
    if agent.lower() not in AGENT_SETTINGS:
        raise UsageError(
            f"There is no agent {agent!r}.{format_suggestion(agent, AGENT_SETTINGS)} "
            f"Use one of {', '.join(AGENT_SETTINGS)}, or name your own as module:Class."
        )
    return AGENT_SETTINGS[agent.lower()]
