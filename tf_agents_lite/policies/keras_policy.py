"""The policy of every agent: (observation, state, mask) -> (distribution, state)."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.backend import runtime, startup
from tf_agents_lite.backend.compiled import Tensors, should_act_with_xla
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.imports import check_import_trusted
from tf_agents_lite.core.spaces import STATE, Arrays, SpaceSpec
from tf_agents_lite.networks import heads
from tf_agents_lite.networks.encoders import EncoderLike, ImageDetection
from tf_agents_lite.networks.initializers import seed_initializers, use_float32_layers
from tf_agents_lite.networks.layers import MLP
from tf_agents_lite.networks.lstm import LSTM
from tf_agents_lite.networks.preprocessing import FeatureExtractor, Features, Preprocessor, has_images
from tf_agents_lite.ops.distributions import Distribution
from tf_agents_lite.policies.base import LOG_PROB, SEED, BasePolicy
from tf_agents_lite.policies.signatures import SignatureDispatcher
from tf_agents_lite.settings.base import CUSTOM_ENCODER

# Architecture field: its key in checkpoints and exports. A field can be renamed; its key cannot.
ARCHITECTURE_KEYS = {
    "action_head": "action_head",
    "hidden_sizes": "hidden_sizes",
    "activation": "activation",
    "layer_norm": "layer_norm",
    "normalize_observations": "normalize_observations",
    "layer_norm_segments": "layer_norm_segments",
    "observation_stack": "observation_stack",
    "encoder": "encoder",
    "memory_size": "memory_size",
    "log_std_bounds": "log_std_bounds",
    "initial_log_std": "initial_log_std",
    "exploration_levels": "exploration_levels",
    "hidden_gain": "hidden_gain",
    "head_gain": "head_gain",
    "image_detection": "image_detection",
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """With a SpaceSpec, all that is needed to rebuild a policy. A field that is a setting has the setting's name."""

    action_head: heads.HeadType = "gaussian"
    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: str = "relu"
    layer_norm: bool = False
    normalize_observations: bool = True
    layer_norm_segments: tuple[int, ...] | str = ()
    observation_stack: int = 1
    encoder: str = "auto"
    memory_size: int = 0
    log_std_bounds: tuple[float, float] = (-5.0, 2.0)
    initial_log_std: float = 0.0
    # For a deterministic head: the noise's standard deviation, and the probability of resampling a dimension.
    exploration_levels: tuple[float, float] = (0.0, 0.0)
    # Gains of the orthogonal initialisers.
    hidden_gain: float = math.sqrt(2)
    head_gain: float = 0.01
    image_detection: ImageDetection = "bounds"
    jit_compile: bool = dataclasses.field(default=True, compare=False)  # Not stored.

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, field) for field, key in ARCHITECTURE_KEYS.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Architecture:
        fields = {key: field for field, key in ARCHITECTURE_KEYS.items()}
        if unknown_keys := sorted(stored.keys() - fields.keys()):
            raise UsageError(f"The stored architecture has unknown keys {unknown_keys}. Upgrade tf_agents_lite.")
        values: dict[str, Any] = {"image_detection": "shape"}  # The rule of policies that were stored without it.
        values |= {fields[key]: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
        return cls(**values)


class _UntrackedAttributes:
    """Holds what Keras must not track: it would copy dicts and search compiled functions for weights."""

    def __init__(self) -> None:
        self.description: dict[str, Any] = {}
        self.programs: SignatureDispatcher | None = None


class Policy(BasePolicy, keras.Model):
    """Maps observations to actions. It contains all preprocessing, so training, evaluation and exports agree.

    An agent builds its own, as `agent.policy`. Call `act` with observations from the environment, and `distribution`
    with Features in a loss. Save it with `export_policy`.

    Args:
        space_spec: The observation and action spaces.
        architecture: The layers.
        encoder: A user-defined image encoder, which replaces the one that `architecture` names.

    Attributes:
        preprocessor: Converts observations to Features, and holds the normaliser.
        body: The hidden layers, a Keras model.
        head: The output layer, which builds the action distribution.
        state_size: The number of floats in the state that `act` takes and returns; 0 if there is none.

    Raises:
        UsageError: If the architecture does not support the spaces, Keras does not use TensorFlow, or the process
            was forked after TensorFlow had run.
    """

    @use_float32_layers()
    def __init__(self, space_spec: SpaceSpec, architecture: Architecture, encoder: EncoderLike | None = None) -> None:
        startup.check_keras_backend()
        runtime.check_not_forked()
        keras.Model.__init__(self, name="policy", autocast=False)
        if space_spec.continuous_size and not space_spec.bounded and architecture.action_head != "gaussian":
            raise UsageError(
                f"This agent squashes actions into their bounds, but {space_spec.action_space} is unbounded. "
                "Declare finite bounds, or use PPO with its Gaussian head."
            )
        encoder = architecture.encoder if encoder is None else encoder
        if encoder == CUSTOM_ENCODER and has_images(space_spec, encoder):
            raise UsageError("This policy has a user-defined encoder. Pass the same one as `encoder`.")
        self.space_spec, self.architecture, self._attributes = space_spec, architecture, _UntrackedAttributes()
        self.preprocessor = Preprocessor(
            space_spec,
            encoder,
            architecture.normalize_observations,
            architecture.observation_stack,
            architecture.image_detection,
        )
        self.feature_extractor = FeatureExtractor(self.preprocessor, encoder, architecture.layer_norm_segments)
        self.body = MLP(
            self.feature_extractor.width,
            architecture.hidden_sizes,
            activation=architecture.activation,
            normalization="layer" if architecture.layer_norm else "none",
            gain=architecture.hidden_gain,
        )
        self.memory = LSTM(self.body.width, architecture.memory_size) if architecture.memory_size else None
        # A skip connection around the LSTM, so that it does not slow the learning of reactive behaviour.
        self.width = self.body.width + architecture.memory_size
        self.head = heads.Head(
            self.width,
            space_spec,
            architecture.action_head,
            architecture.head_gain,
            architecture.log_std_bounds,
            architecture.initial_log_std,
            architecture.exploration_levels,
        )
        self.state_size = self.preprocessor.state_size + 2 * architecture.memory_size
        self.built = True

    @property
    def description(self) -> dict[str, Any]:  # type: ignore[override]
        return self._attributes.description

    @property
    def has_images(self) -> bool:
        return bool(self.preprocessor.image_specs)

    def call(self, inputs: Tensors) -> tuple[Distribution, tf.Tensor | None]:
        """Takes one step of tensors, named as in the export, and returns the distribution and the next state."""
        features = self.preprocessor.compute_features(inputs)
        hidden, memory = self.compute_hidden_state(features)
        state = [self.preprocessor.compute_next_state(features)] if self.preprocessor.state_size else []
        state += [] if memory is None else [memory]
        return self.head.distribution(hidden, features.mask), tf.concat(state, 1) if state else None

    def compute_hidden_state(
        self, features: Features, first: tf.Tensor | None = None, dropout: float = 0.0, seeds: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the head's input and the LSTM's state. With `first`, rows are sequences as `LSTM` takes them."""
        hidden = self.body(self.feature_extractor(features), dropout=dropout, seeds=seeds)
        if self.memory is None:
            return hidden, None
        assert features.state is not None
        memory = self.memory(hidden, features.state[:, self.preprocessor.state_size :], first)
        return tf.concat([hidden, memory[:, : self.memory.units]], 1), memory

    def distribution(self, features: Features) -> Distribution:
        """Computes the action distribution, differentiably.

        Args:
            features: Preprocessed observations, such as `batch.observation`.

        Returns:
            A distribution over action vectors [batch, action_size]: the continuous dimensions, scaled so that the
            bounds are -1 and 1, then one index per discrete branch. It has `mode()`, `sample(seeds)`,
            `sample_with_log_prob(seeds)`, `log_prob(action)` and `entropy()`.
        """
        return self.head.distribution(self.compute_hidden_state(features)[0], features.mask)

    def compute_outputs(self, inputs: Tensors) -> Tensors:
        """Implements both of the export's signatures: it samples if `inputs` has a `seed`."""
        distribution, state = self.call(inputs)
        action, log_prob = (
            distribution.sample_with_log_prob(inputs[SEED]) if SEED in inputs else (distribution.mode(), None)
        )
        outputs = heads.decode_action(self.space_spec, action) | {STATE: state, LOG_PROB: log_prob}
        return {name: tensor for name, tensor in outputs.items() if tensor is not None}

    def run_signature(self, inputs: Arrays) -> Arrays:
        if self._attributes.programs is None:
            xla = should_act_with_xla(self.has_images, self.architecture.encoder, 1, self.architecture.jit_compile)
            self._attributes.programs = SignatureDispatcher(self, self.compute_outputs, xla)
        return self._attributes.programs(inputs)

    def reset_constant_feature_weights(self) -> None:
        """Zeroes the input weights of features that have been constant, so that a warm start ignores them at first.

        Such a feature was always normalised to 0, so its weights are untrained and outputs on that data do not change.
        """
        preprocessor = self.preprocessor
        # Layer normalisation makes the input non-zero, and a subclass may connect its layers differently.
        if preprocessor.normalizer is None or self.feature_extractor.norms or type(self) is not Policy:
            return
        offsets = preprocessor.raw_width * np.arange(preprocessor.stack)
        indices = np.add.outer(offsets, preprocessor.normalizer.find_constant_features()).ravel()
        memory_layers = [] if self.memory is None else [self.memory.input_projection]
        for layer in self.body.hidden[:1] or [self.head.dense, *memory_layers]:
            kernel = layer.kernel.numpy()
            kernel[indices] = 0
            layer.kernel.assign(kernel)

    def save(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises a UsageError: Keras's formats cannot store the spaces or the signatures. Use `export_policy`."""
        raise UsageError(
            "A policy cannot be saved, pickled or cloned through Keras. Write it with "
            "tf_agents_lite.export_policy(policy, model_dir), and read it with tf_agents_lite.load_policy(model_dir)."
        )

    export = get_config = save

    def get_snapshot(self) -> dict[str, Any]:
        """Returns plain data from which `from_snapshot` rebuilds this policy."""
        return {
            "interface": self.space_spec.to_json(),
            "architecture": self.architecture.to_json(),
            "description": dict(self.description),
            "custom_class": type(self) is not Policy,
            "weights": self.get_weights(),
        }

    @staticmethod
    def from_snapshot(snapshot: Mapping[str, Any], origin: object, encoder: EncoderLike | None = None) -> Policy:
        architecture = Architecture.from_json(snapshot["architecture"])
        space_spec = SpaceSpec.from_json(snapshot["interface"])
        if encoder is None and has_images(space_spec, architecture.encoder):  # Otherwise it is never imported.
            check_import_trusted("encoder", architecture.encoder, origin)
        with seed_initializers(0):  # Loading must not advance Python's global generator.
            policy = Policy(space_spec, architecture, encoder)
        if snapshot["custom_class"] or not has_matching_shapes(policy, snapshot["weights"]):
            raise UsageError(
                f"The policy in {origin} was built by user-defined code. Load it with load_agent(agent=...), "
                "or pass --agent=module:Class."
            )
        policy.set_weights(snapshot["weights"])
        policy.description.update(snapshot["description"])
        return policy

    __repr__ = __str__ = BasePolicy.__repr__


def has_matching_shapes(network: keras.Layer, weights: list[Any]) -> bool:
    return [tuple(weight.shape) for weight in network.weights] == [weight.shape for weight in weights]
