"""Finds where an environment provides its action masks."""

import copy
import enum
import inspect
import marshal
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.spaces import MASK, SpaceSpec
from tf_agents_lite.envs.protocol import split_results, translate_api_error
from tf_agents_lite.envs.wrappers import list_layers

MAX_PROBE_STEPS = 100


class StepMasks(enum.Enum):
    """What to do about masks that `step` returns although `reset` returns none.

    The mask is an input of the policy, so its presence must be known before the policy is built.
    """

    PROBE = enum.auto()  # Take trial steps, and become APPLY or REFUSE.
    PROBE_HARDWARE = enum.auto()  # The same, with at most one step, and only if the code refers to a mask.
    APPLY = enum.auto()  # A missing mask allows every action.
    REFUSE = enum.auto()  # Raise at the first mask.
    IGNORE = enum.auto()  # Warn at the first mask. For a policy that was trained without masks.


class MaskSource:
    """Resets an environment with discrete actions once, and may step it, to determine its `space_spec`.

    Attributes:
        step_masks: The argument, with the result in place of a probe.
        uses_method: Whether masks come from `action_masks()`.
        is_watching: Whether the caller must pass each step's infos to `check_unused`.
    """

    def __init__(self, env: Any, step_masks: StepMasks) -> None:
        is_vector = isinstance(env, gym.vector.VectorEnv)
        spaces = [getattr(env, "single_" * is_vector + name) for name in ("observation_space", "action_space")]
        self.space_spec, self.step_masks = SpaceSpec(*spaces), step_masks
        self.uses_method = self.is_watching = self._is_optional = False
        if not self.space_spec.branches or self.space_spec.masked:
            return
        try:
            _, (info,) = split_results([env.reset(seed=0)], "reset")
            self.uses_method = MASK not in info and _has_mask_method(env)
            if MASK not in info and not self.uses_method:
                if step_masks in (StepMasks.PROBE, StepMasks.PROBE_HARDWARE):
                    self.step_masks = _probe_steps(env, step_masks)
                self._is_optional = self.step_masks is StepMasks.APPLY
                self.is_watching = not self._is_optional
        except (TypeError, ValueError) as error:
            translate_api_error(error)
            raise
        self.space_spec = SpaceSpec(spaces[0], spaces[1], masked=not self.is_watching)

    def stack_masks(self, masks: Sequence[Any], is_optional: Iterable[bool]) -> np.ndarray:
        """A missing mask allows every action where `is_optional`, as in a final state."""
        filled = (
            np.ones(self.space_spec.mask_size) if mask is None and (optional or self._is_optional) else mask
            for mask, optional in zip(masks, is_optional, strict=False)
        )
        return np.concatenate([self.space_spec.convert_mask(mask, ()) for mask in filled])

    def check_unused(self, infos: Iterable[dict[str, Any]]) -> None:
        for info in infos:
            if MASK in info and info[MASK] is not None:
                if self.step_masks is not StepMasks.IGNORE:
                    raise UsageError(
                        f"The environment returned info[{MASK!r}], but the policy was built without action masks "
                        "because there was none at the start. Return one from reset() in every episode, all ones if "
                        "every action is allowed, and start a new run."
                    )
                log_warning(f"The policy was trained without action masks, so it ignores the info[{MASK!r}] of step().")
                self.is_watching = False
                return


def _has_mask_method(env: Any) -> bool:
    if isinstance(env, gym.vector.VectorEnv):
        return hasattr(env.unwrapped, "call") and env.unwrapped.call("has_wrapper_attr", "action_masks")[0]
    return env.has_wrapper_attr("action_masks")


def _refers_to_masks(env: Any) -> bool:
    """Whether a method of the user's environment or wrappers has "mask" in a name or a constant."""
    classes = {base for layer in list_layers(env) for base in type(layer).__mro__}
    members = [
        member for cls in classes if not cls.__module__.startswith("gymnasium.") for member in vars(cls).values()
    ]
    codes = [member.__code__.replace(co_filename="") for member in members if inspect.isfunction(member)]
    return b"mask" in marshal.dumps(codes).lower()


def _probe_steps(env: Any, step_masks: StepMasks) -> StepMasks:
    is_likely = _refers_to_masks(env)
    if step_masks is StepMasks.PROBE:
        step_count = MAX_PROBE_STEPS if is_likely else 1
    else:  # An AsyncVectorEnv's code is in other processes, and cannot be inspected.
        step_count = int(is_likely or isinstance(env.unwrapped, gym.vector.AsyncVectorEnv))
    action_space = copy.deepcopy(env.action_space)
    action_space.seed(0)
    for _ in range(step_count):
        _, _, terminated, truncated, (info,) = split_results([env.step(action_space.sample())], "step")
        if info.get(MASK) is not None or MASK in info.get("final_info", ()):
            return StepMasks.APPLY
        if np.any(terminated) or np.any(truncated):
            break
    return StepMasks.REFUSE
