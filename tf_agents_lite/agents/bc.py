"""Behavioural cloning: supervised learning of the policy from demonstrations."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, override

import numpy as np
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.agents.offline import OfflineAgent
from tf_agents_lite.backend.compiled import CompiledFunction, Tensors
from tf_agents_lite.components.model_selection import ModelSelector
from tf_agents_lite.datasets.examples import Examples, split_runs
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.ops.distributions import FORBIDDEN_LOGIT, Categorical, Distribution, Hybrid
from tf_agents_lite.ops.optimizer import Loss, Metrics
from tf_agents_lite.replay.sequences import PADDING, make_minibatches
from tf_agents_lite.settings.cloning import BCSettings
from tf_agents_lite.settings.keywords import BCKeywords
from tf_agents_lite.training.metrics import Row
from tf_agents_lite.training.updates import Phase, UpdateContext

# A larger validation set is subsampled once, so that validation stays cheap compared with training.
MAX_VALIDATION_STEPS = 8192
VALIDATION_BATCH_SIZE = 512


class Batch(NamedTuple):
    """Recorded steps. With an LSTM, they are complete sequences, concatenated."""

    observation: Features
    first: tf.Tensor | None  # [sequences, length], true where a sequence starts.
    action: tf.Tensor
    weight: tf.Tensor  # Sums to 1, and is 0 for padding.
    seeds: tf.Tensor | None  # One per row, for dropout; None in validation.
    progress: tf.Tensor | None

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values * self.weight)


class BC(OfflineAgent):
    """Behavioural cloning, for any observation and action space. A step is one update.

    It minimises the squared error of continuous actions and the cross-entropy of discrete ones.

    Args:
        demonstrations: Anything that `load_demonstrations` takes or returns.
        env: An optional environment, which provides the spaces and is used for evaluation.
        **arguments: The fields of `BCSettings`, and the other arguments of `Agent`.

    Raises:
        UsageError: If a setting or the demonstrations are invalid, or they do not match `env`.

    Attributes:
        learner: The network that is trained.
        policy: Its copy with the lowest validation loss, which is evaluated and exported.
    """

    name, settings_class, heads = "bc", BCSettings, ("gaussian", "squashed")
    settings: BCSettings

    if TYPE_CHECKING:

        def __init__(self, demonstrations: Any = None, *, env: Any = None, **arguments: Unpack[BCKeywords]) -> None: ...

    @override
    def build(self) -> None:
        settings, rng = self.settings, self.run_state.rng
        self.learner = self.build_policy()
        self.optimizer = self.build_optimizer(self.learner.trainable_weights)
        self._examples = Examples(self.demonstrations, self.policy.preprocessor, self.policy.state_size)
        # Ranges of rows of `demonstrations.inputs`.
        self.training_rows, self.validation_rows = self._examples.split(settings.validation_fraction, rng)
        max_length = int(self.demonstrations.lengths.max())
        self._length = length = min(settings.sequence_length, max_length) if settings.memory_size else 1
        self._sequences = split_runs(self.training_rows, length)
        self._sequences_per_batch = min(max(1, settings.batch_size // length), len(self._sequences))
        sequences = rng.permutation(split_runs(self.validation_rows or self.training_rows, length))
        sequences = sequences[: max(1, MAX_VALIDATION_STEPS // length)]
        self._validation_batches = make_minibatches(
            sequences, min(max(1, VALIDATION_BATCH_SIZE // length), len(sequences))
        )
        self.compiled_update = self.compile_update([Phase(self.update)])
        self._evaluate_batch = CompiledFunction(self._trace_evaluation, self.compiled_update.uses_xla)
        self._selector = ModelSelector(self.policy, self._validate, settings.validate_every, bool(self.validation_rows))

    @override
    def synchronize(self) -> None:
        if leaves := self.policy.preprocessor.normalized_leaves:
            indices, inputs = self._sequences[self._sequences != PADDING], self.demonstrations.inputs
            for chunk in np.array_split(indices, -(-len(indices) // 4096)):
                batch = {leaf.name: inputs[leaf.name][chunk] for leaf in leaves}
                self.policy.preprocessor.update(batch, self.run_state.is_warm_started, self.settings.robust_statistics)
        self.learner.set_weights(self.policy.get_weights())

    @override
    def run_update(self) -> None:
        indices = self.run_state.rng.integers(len(self._sequences), size=self._sequences_per_batch)
        batch = self._examples.take(self._sequences[indices].ravel())
        self.compiled_update.launch(batch, 1, self.steps - 1, in_background=False)()
        if self._selector.is_scheduled(self.steps):
            self._selector.select_weights(self.steps)

    def predict(self, batch: Batch) -> Distribution:
        dropout = 0.0 if batch.seeds is None else self.settings.dropout
        hidden, _ = self.learner.compute_hidden_state(batch.observation, batch.first, dropout, batch.seeds)
        return self.learner.head.distribution(hidden, batch.observation.mask)

    def continuous_loss(self, batch: Batch, distribution: Distribution, action: tf.Tensor) -> Loss:
        """Computes the squared error, averaged over dimensions, or the negative log-likelihood.

        Args:
            batch: Recorded steps.
            distribution: The learner's, over the continuous dimensions.
            action: The recorded values of those dimensions, scaled to [-1, 1].

        Returns:
            The scalar loss, and metrics.
        """
        error = batch.mean(tf.reduce_mean(tf.square(distribution.mode() - action), 1))
        uses_likelihood = self.settings.continuous_loss == "likelihood"
        return -batch.mean(distribution.log_prob(action)) if uses_likelihood else error, {"squared_error": error}

    def discrete_loss(self, batch: Batch, distribution: Categorical, action: tf.Tensor) -> Loss:
        """Computes the cross-entropy with smoothed labels, summed over branches.

        Args:
            batch: Recorded steps.
            distribution: The learner's, over the discrete branches.
            action: The recorded index of each branch.

        Returns:
            The scalar loss, and metrics.
        """
        allowed, smoothing = tf.cast(distribution.logits > FORBIDDEN_LOGIT, tf.float32), self.settings.label_smoothing
        uniform = allowed / tf.reduce_sum(allowed, -1, keepdims=True)
        uniform_log_prob = tf.reduce_sum(uniform * tf.nn.log_softmax(distribution.logits), [1, 2])
        loss = -(1 - smoothing) * batch.mean(distribution.log_prob(action)) - smoothing * batch.mean(uniform_log_prob)
        accuracy = tf.reduce_mean(tf.cast(tf.equal(distribution.mode(), action), tf.float32), 1)
        return loss, {"accuracy": batch.mean(accuracy)}

    def loss(self, batch: Batch) -> Loss:
        """Computes `continuous_loss + discrete_loss`.

        Args:
            batch: Recorded steps.

        Returns:
            The scalar loss, and the metrics of both parts.
        """
        distribution, size = self.predict(batch), self.space_spec.continuous_size
        if isinstance(distribution, Categorical):
            return self.discrete_loss(batch, distribution, batch.action)
        if not isinstance(distribution, Hybrid):
            return self.continuous_loss(batch, distribution, batch.action)
        continuous, continuous_metrics = self.continuous_loss(batch, distribution.continuous, batch.action[:, :size])
        discrete, discrete_metrics = self.discrete_loss(batch, distribution.discrete, batch.action[:, size:])
        return continuous + discrete, continuous_metrics | discrete_metrics

    def update(self, batch: Batch) -> Metrics:
        return self.minimize_loss(self.optimizer, self.loss, batch)

    @override
    def build_batch(self, tensors: Tensors, context: UpdateContext | None) -> Batch:
        batch_size = tensors["weight"].shape[0]
        first = tf.constant(np.arange(batch_size).reshape(-1, self._length) % self._length == 0)
        return Batch(
            self.learner.preprocessor.compute_features(tensors),
            first if self.settings.memory_size else None,
            tensors["action"],
            tensors["weight"] / tf.reduce_sum(tensors["weight"]),
            None if context is None else noise.split(context.seed, batch_size),
            None if context is None else context.progress,
        )

    @override
    def on_report_begin(self) -> Row:
        return dict(self._selector.select_weights(self.steps))

    @override
    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"best": self._selector.best}

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._selector.restore(state["best"])

    def _trace_evaluation(self, tensors: Tensors) -> Tensors:
        batch = self.build_batch(tensors, None)
        loss, metrics = self.loss(batch)
        squared_errors = tf.square(self.predict(batch).mode() - batch.action) * batch.weight[:, None]
        means = {name: tf.reduce_mean(tf.cast(value, tf.float32)) for name, value in metrics.items()}
        return means | {"loss": loss, "squared_errors": tf.reduce_sum(squared_errors, 0)}

    def _validate(self) -> tuple[Row, Callable[[], None]]:
        results = [self._evaluate_batch(self._examples.take(indices)) for indices in self._validation_batches]
        row_counts = np.count_nonzero(self._validation_batches != PADDING, axis=1)
        means = {name: np.average([result[name] for result in results], 0, row_counts) for name in results[0]}
        squared_errors = means.pop("squared_errors")[: self.space_spec.continuous_size]

        def copy_learner() -> None:
            self.policy.set_weights(self.learner.get_weights())
            if squared_errors.size and self.settings.continuous_loss == "squared_error":
                self._assign_standard_deviation(np.sqrt(squared_errors))

        return {name: float(value) for name, value in means.items()}, copy_learner

    def _assign_standard_deviation(self, errors: np.ndarray) -> None:
        """Squared error does not train the standard deviation, with which fine-tuning explores."""
        head, size = self.policy.head, len(errors)
        low, high = self.settings.log_std_bounds
        log_std = np.log(np.maximum(errors, max(self.settings.noise_floor, 1e-30)))
        # Strictly inside the bounds, where its gradient is not zero.
        scaled = np.clip(2 * (log_std - low) / (high - low) - 1, -0.99, 0.99)
        if self.settings.action_head == "gaussian":
            head.log_std.assign(low + (scaled + 1) * (high - low) / 2)
        else:
            kernel, bias = head.dense.get_weights()
            kernel[:, size : 2 * size], bias[size : 2 * size] = 0, np.arctanh(scaled)
            head.dense.set_weights([kernel, bias])
