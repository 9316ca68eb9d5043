"""The weight of entropy in soft actor-critic, which is optimised as its logarithm."""

import math

import keras
import tensorflow as tf

from tf_agents_lite.ops.optimizer import Adam
from tf_agents_lite.settings.off_policy import SACSettings
from tf_agents_lite.training.state import StateRegistry


class EntropyTemperature:
    def __init__(self, settings: SACSettings, default_target_entropy: float, registry: StateRegistry) -> None:
        self.target_entropy = default_target_entropy if settings.target_entropy is None else settings.target_entropy
        log_value = keras.Variable(math.log(settings.initial_temperature), dtype="float32")
        self.log_value = registry.register("log_temperature", log_value)
        # Without target networks, Q-values grow quickly, and exploration collapses unless the temperature follows.
        learning_rate_multiplier = 10 if settings.critic_normalization == "batch" else 1
        learning_rate = settings.temperature_learning_rate or learning_rate_multiplier * settings.learning_rate
        betas = settings.temperature_adam_betas or settings.adam_betas
        optimizer = Adam([log_value], learning_rate, betas, settings.adam_epsilon, max_gradient_norm=0.0)
        self.optimizer = registry.register("temperature_optimizer", optimizer)

    @property
    def value(self) -> tf.Tensor:
        return tf.exp(self.log_value.value)
