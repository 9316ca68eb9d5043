"""Compiles the phases of an update, and runs them on NumPy batches."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.backend import precision
from tf_agents_lite.backend.compiled import CompiledFunction, Tensors, should_train_with_xla
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import Arrays
from tf_agents_lite.ops.optimizer import Metrics
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.training.metrics import Row
from tf_agents_lite.training.state import RunState, StateRegistry, check_assigned_variables

# The input that holds the update's index, the step, `schedule_steps` and the run's seed.
COUNTERS = "counters"


class Phase(NamedTuple):
    """One part of an update, such as the critics' gradient step.

    Attributes:
        run: Takes the batch, changes variables, and returns scalar metrics or None. It is traced once.
        every: The number of updates between two runs.
        start: The index of the first update in which it runs.
    """

    run: Callable[[Any], Metrics | None]
    every: int = 1
    start: int = 0


class UpdateContext(NamedTuple):
    seed: tf.Tensor  # An int64 scalar that is unique to the update.
    progress: tf.Tensor  # From 0 to 1 over `schedule_steps`.


class _PhaseGroup:
    """Consecutive phases with the same timing, which are compiled together."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        self.phases, self.every, self.start = phases, phases[0].every, phases[0].start
        self.metric_names: list[str] = []

    def is_due(self, index: Any) -> Any:
        return (index >= self.start) & ((index - self.start) % self.every == 0)


class CompiledUpdate:
    """A single update calls one function per group of phases that is due, because a branch in XLA copies the weights.

    Several updates at once run in one `tf.while_loop`, which saves the overhead of the calls.

    Args:
        phases: In order.
        build_batch: Converts named tensors and an UpdateContext to the argument of each phase.
        settings: The agent's.
        has_images: Whether the networks have convolutions.
        run_state: Has the counters, and receives the metrics.
        registry: Has every variable that the phases may assign.
    """

    def __init__(
        self,
        phases: Sequence[Phase],
        build_batch: Callable[[Tensors, UpdateContext], Any],
        settings: Settings,
        has_images: bool,
        run_state: RunState,
        registry: StateRegistry,
    ) -> None:
        self._groups = [_PhaseGroup(list(group)) for _, group in itertools.groupby(phases, lambda phase: phase[1:])]
        self._build_batch, self._settings, self._run_state, self._registry = build_batch, settings, run_state, registry
        self.uses_xla = should_train_with_xla(has_images, settings.jit_compile)
        self.group_functions = [
            CompiledFunction(functools.partial(self._run_group, group), self.uses_xla) for group in self._groups
        ]
        self.loop_functions: dict[int, CompiledFunction] = {}

    def run(self, batch: Arrays, count: int = 1) -> Row:
        """Runs `count` updates on equal slices of `batch`, counts them, and logs and returns their mean metrics."""
        return self.launch(batch, count, self._run_state.steps, in_background=False)()

    def launch(self, batch: Arrays, count: int, steps: int, in_background: bool) -> Callable[[], Row]:
        """Starts `run` with the schedules' values at `steps`, and returns a function that waits for its result."""
        run_state = self._run_state
        get_metrics = self._launch(batch, run_state.updates, count, steps, in_background)
        run_state.updates += count

        def finish() -> Row:
            run_state.averages.add(metrics := get_metrics())
            return metrics

        return finish

    def run_uncounted(self, batch: Arrays, index: int) -> Row:
        """Runs with the seed of update `index`, and neither counts the update nor logs its metrics."""
        return self._launch(batch, index, 1, self._run_state.steps, in_background=False)()

    def _launch(self, batch: Arrays, index: int, count: int, steps: int, in_background: bool) -> Callable[[], Row]:
        inputs = {COUNTERS: np.array([index, steps, self._run_state.schedule_steps or 1, self._settings.seed]), **batch}
        if count == 1:
            results = [
                (group, function.launch(inputs, in_background))
                for group, function in zip(self._groups, self.group_functions, strict=True)
                if group.is_due(index)
            ]
            return lambda: _build_metrics(((group, get_result()["metrics"]) for group, get_result in results), steps)
        if count not in self.loop_functions:
            self.loop_functions[count] = CompiledFunction(functools.partial(self._run_loop, count), self.uses_xla)
        get_totals = self.loop_functions[count].launch(inputs, in_background)

        def compute_means() -> Iterator[tuple[_PhaseGroup, np.ndarray]]:
            totals = get_totals()
            for group_index, group in enumerate(self._groups):
                if run_count := np.count_nonzero(group.is_due(index + np.arange(count))):
                    yield group, totals[str(group_index)] / run_count

        return lambda: _build_metrics(compute_means(), steps)

    def _run_group(self, group: _PhaseGroup, inputs: Tensors) -> Tensors:
        index, steps, schedule_steps, run_seed = tf.unstack(inputs[COUNTERS])
        seed = noise.fork(noise.fork(run_seed, "updates") + index, "update")
        progress = tf.minimum(tf.cast(steps, tf.float32) / tf.cast(schedule_steps, tf.float32), 1.0)
        handle_ids = self._registry.get_handle_ids()
        metrics: Metrics = {}
        with precision.use_precision(self._settings.precision, self.uses_xla, self._settings.jit_compile):
            batch = self._build_batch(inputs, UpdateContext(seed, progress))
            for phase in group.phases:
                metrics |= phase.run(batch) or {}
        check_assigned_variables(tf.compat.v1.get_default_graph(), handle_ids)
        group.metric_names = list(metrics)
        means = [tf.reduce_mean(tf.cast(value, tf.float32)) for value in metrics.values()]
        return {"metrics": tf.stack(means) if means else tf.zeros([0])}

    def _run_loop(self, count: int, inputs: Tensors) -> Tensors:
        batches = {
            name: tf.reshape(tensor, [count, -1, *tensor.shape[1:]])
            for name, tensor in inputs.items()
            if name != COUNTERS
        }

        def get_inputs(offset: Any) -> Tensors:
            counters = inputs[COUNTERS] + tf.cast(offset, tf.int64) * [1, 0, 0, 0]
            return {COUNTERS: counters} | {name: tf.gather(stacked, offset) for name, stacked in batches.items()}

        functions = [
            tf.function(functools.partial(self._run_group, group), autograph=False).get_concrete_function(get_inputs(0))
            for group in self._groups
        ]
        zeros = [tf.zeros([len(group.metric_names)]) for group in self._groups]

        def run_update(offset: tf.Tensor, totals: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            update_inputs, results = get_inputs(offset), []
            for group, function, zero in zip(self._groups, functions, zeros, strict=True):
                run, skip = functools.partial(function, update_inputs), {"metrics": zero}.copy
                is_always_due = (group.every, group.start) == (1, 0)
                result = run() if is_always_due else tf.cond(group.is_due(update_inputs[COUNTERS][0]), run, skip)
                results.append(result["metrics"])
            return offset + 1, [total + result for total, result in zip(totals, results, strict=True)]

        _, totals = tf.while_loop(lambda offset, _: offset < count, run_update, (0, zeros), parallel_iterations=1)
        return {str(group_index): total for group_index, total in enumerate(totals)}


def _build_metrics(results: Iterable[tuple[_PhaseGroup, np.ndarray]], steps: int) -> Row:
    metrics = {
        name: value
        for group, values in results
        for name, value in zip(group.metric_names, values.tolist(), strict=True)
    }
    if not math.isfinite(sum(metrics.values())):
        name = next(name for name, value in metrics.items() if not math.isfinite(value))
        raise UsageError(
            f"{name} became NaN or infinity at step {steps:,}, so training stopped; existing checkpoints are intact. "
            "Lower learning_rate. With very large rewards, set normalize_rewards=true."
        )
    return metrics
