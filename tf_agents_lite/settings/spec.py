"""The immutable inputs from which an agent builds its networks."""

import dataclasses
from typing import Any

from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.settings.base import Settings


@dataclasses.dataclass(frozen=True)
class AgentSpec:
    """An agent that is constructed from this, as in a Ray worker, has only its `policy`.

    Attributes:
        settings: With every default resolved.
        space_spec: The observation and action spaces.
        env_metadata: The environment's wrappers, preprocessing, frame stack and time limit.
        encoder: The user's Keras model or function, or None for the one that `settings.encoder` names.
    """

    settings: Settings
    space_spec: SpaceSpec
    env_metadata: Any
    encoder: Any = None
