"""Keeps the weights with the lowest validation loss in the exported policy."""

import math
from collections.abc import Callable
from typing import Any

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.training.metrics import Row


class ModelSelector:
    """Validates on a schedule, and at each report.

    The result of a validation that only a report causes is not kept in `best`, so neither `report_every` nor a
    resume changes the final policy.

    Args:
        policy: Receives the selected weights.
        validate: Returns the candidate's metrics, with `loss`, and a function that copies it into `policy`.
        period: Steps between scheduled validations.
        has_validation_data: If false, the latest weights are always selected, and no metrics are reported.
    """

    def __init__(
        self,
        policy: Policy,
        validate: Callable[[], tuple[Row, Callable[[], None]]],
        period: int,
        has_validation_data: bool,
    ) -> None:
        self._policy, self._validate, self._period = policy, validate, period
        self._has_validation_data = has_validation_data
        self.restore(None)

    def restore(self, best: dict[str, Any] | None) -> None:
        self.best, self._validated_step = best, -1
        self._metrics: Row = {}

    def is_scheduled(self, step: int) -> bool:
        """It is ten times as frequent in the first period, within which a small dataset can be overfitted."""
        return step % (self._period if step >= self._period else max(1, self._period // 10)) == 0

    def select_weights(self, step: int) -> Row:
        """Assigns the better of the candidate and the best so far to the policy, and returns the metrics."""
        if step == self._validated_step:
            return self._metrics
        (metrics, accept_candidate), best = self._validate(), self.best
        if not math.isfinite(loss := metrics["loss"]):
            raise UsageError(f"The validation loss is NaN or infinity at step {step:,}. Lower learning_rate.")
        if best is None or loss < best["loss"] or not self._has_validation_data:
            accept_candidate()
            best = {"loss": loss, "step": step, "weights": self._policy.get_weights()}
        elif self._metrics.get("best_step") != best["step"]:
            self._policy.set_weights(best["weights"])
        if self.is_scheduled(step):
            self.best = best
        metrics = {f"validation_{name}": value for name, value in metrics.items()}
        metrics |= {"best_validation_loss": best["loss"], "best_step": best["step"]}
        self._validated_step, self._metrics = step, metrics if self._has_validation_data else {}
        return self._metrics
