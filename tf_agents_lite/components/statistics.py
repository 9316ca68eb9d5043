"""Keeps the normalisation of observations and rewards up to date with the data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, override

import keras
import numpy as np

from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.networks.preprocessing import Preprocessor
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.replay.reward_transform import RewardTransform, ValueUnits
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.storage import format_1
from tf_agents_lite.training.schedulers import ReplayCallback
from tf_agents_lite.training.state import RunState


class ObservationStatistics(ReplayCallback):
    def __init__(self, preprocessor: Preprocessor, settings: Settings, run_state: RunState) -> None:
        self._preprocessor, self._is_robust, self._run_state = preprocessor, settings.robust_statistics, run_state

    @override
    def update_statistics(self, transitions: Arrays) -> None:
        # Changing the statistics of a trained policy would change its actions.
        self._preprocessor.update(transitions, self._run_state.is_warm_started, self._is_robust)


class RewardStatistics(ReplayCallback):
    """Updates a RewardTransform, and converts the value networks' outputs when its units change (as in PopArt).

    Args:
        transform: To update.
        policy: Its description records the units, so that `init_from` can continue with copied value networks.
        run_state: Says whether the value networks have been trained.
        list_value_layers: Returns each output layer that predicts values, with its share of a value's offset.
    """

    def __init__(
        self,
        transform: RewardTransform,
        policy: Policy,
        run_state: RunState,
        list_value_layers: Callable[[], Sequence[tuple[keras.Layer, float]]],
    ) -> None:
        self.transform, self._policy, self._list_value_layers = transform, policy, list_value_layers
        self._run_state = run_state

    @override
    def update_reward_statistics(self, reward: np.ndarray, terminated: np.ndarray) -> None:
        if self.transform.units is None and (units := self._policy.description.get(format_1.VALUE_UNITS)):
            self.transform.set_units(ValueUnits(*units))
        old = self.transform.units
        if self.transform.update(reward, terminated) and (new := self.transform.units):
            self._policy.description[format_1.VALUE_UNITS] = list(new)
            if self._run_state.updates:
                # Values that were learned at a far coarser scale, or from no reward, are noise at the new one.
                self._convert_outputs(old if old and old.scale < new.scale else ValueUnits(new.offset, 0.0), new)

    def get_state(self) -> dict[str, Any]:
        return {"reward_transform": self.transform.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.transform.set_state(state["reward_transform"])
        if self.transform.units:
            self._policy.description[format_1.VALUE_UNITS] = list(self.transform.units)

    def _convert_outputs(self, old: ValueUnits, new: ValueUnits) -> None:
        factor, shift = old.scale / new.scale, (old.offset - new.offset) / new.scale
        for layer, share in self._list_value_layers():
            layer.kernel.assign(layer.kernel * factor)
            layer.bias.assign(layer.bias * factor + share * shift)
