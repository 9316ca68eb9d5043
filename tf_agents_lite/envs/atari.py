"""Atari games, through ale-py's native vector environment."""

import importlib.util
import re
from typing import Any

import gymnasium as gym

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.imports import import_optional
from tf_agents_lite.core.validation import check_keywords
from tf_agents_lite.envs.base import EnvMetadata
from tf_agents_lite.envs.masks import StepMasks
from tf_agents_lite.envs.vector import VectorBatchedEnv

FRAMES_PER_STEP = 4
STACK_SIZE = 4
PREPROCESSED_SHAPE = (STACK_SIZE, 84, 84)


def is_atari(env_id: str) -> bool:
    """Also registers ale-py's ids, if `env_id` may be one of them."""
    is_candidate = env_id not in gym.registry and re.search(r"-v[04]$", env_id) and importlib.util.find_spec("ale_py")
    if is_candidate or env_id.startswith("ALE/") or "NoFrameskip-" in env_id:
        import_optional("ale_py", "atari")
    return env_id in gym.registry and str(gym.registry[env_id].entry_point).startswith("ale_py")


def open_games(env_id: str, count: int, env_kwargs: dict[str, Any]) -> VectorBatchedEnv:
    """The id determines whether actions are sticky. Rewards and lives are the game's own."""
    import_optional("ale_py", "atari")  # Registers the ids, which a worker process has not done.
    registered = gym.spec(env_id).kwargs
    if registered["frameskip"] not in (1, FRAMES_PER_STEP):
        raise UsageError(
            f"{env_id} skips a random number of frames, which the native Atari environment cannot. "
            "Use the NoFrameskip-v4 or ALE/...-v5 id, or set atari_preprocessing=false."
        )
    inherited_keys = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
    options = (
        {name: registered[name] for name in inherited_keys}
        | {"frameskip": FRAMES_PER_STEP, "stack_num": STACK_SIZE}
        | env_kwargs
    )
    fixed_options = {
        "reward_clipping": False,
        "episodic_life": False,
        "autoreset_mode": gym.vector.AutoresetMode.SAME_STEP,
    }
    if conflicts := fixed_options.keys() & env_kwargs.keys():
        raise UsageError(
            f"Leave {', '.join(conflicts)} out of env_kwargs; see the settings clip_rewards and episodic_life."
        )
    env_class = import_optional("ale_py.vector_env", "atari").AtariVectorEnv
    check_keywords(env_class, options, env_id)
    env = env_class(num_envs=count, **options | fixed_options)
    preprocessing = (
        f"ale-py's AtariVectorEnv: {options['frameskip']} frames a step with the last two max-pooled, resized and "
        f"stacked oldest first to {env.single_observation_space.shape}; no-ops and FIRE at reset"
    )
    time_limit = options["max_num_frames_per_episode"] // options["frameskip"] + 1
    return VectorBatchedEnv(
        env, True, StepMasks.REFUSE, EnvMetadata((), preprocessing, options["stack_num"], time_limit)
    )
