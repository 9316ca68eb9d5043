"""The batch of an off-policy update, and what components need of the agent that they belong to."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import keras
import tensorflow as tf

from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.networks.critics import Ensemble
from tf_agents_lite.networks.preprocessing import Features
from tf_agents_lite.networks.world_model import WorldModel
from tf_agents_lite.ops.optimizer import Adam, Loss, Metrics
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.replay.buffer import ReplayBuffer
from tf_agents_lite.training.schedulers import ReplayCallback
from tf_agents_lite.training.state import RunState, StateRegistry
from tf_agents_lite.training.updates import CompiledUpdate, Phase


class Batch(NamedTuple):
    """Transitions from replay. The target of each is `reward + discount * value(next_observation)`.

    Attributes:
        observation: The preprocessed observations.
        action: [batch, action_size], with continuous dimensions scaled to [-1, 1].
        reward: Normalised, multiplied by `reward_scale`, and summed with discounting over up to `n_step` steps.
        discount: `discount` to the power of the steps summed, or 0 after a termination.
        next_observation: The observations after those steps.
        seeds: One int64 per row, for `noise.fork`.
        progress: A scalar from 0 to 1 over `schedule_steps`.
    """

    observation: Features
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    next_observation: Features
    seeds: tf.Tensor
    progress: tf.Tensor


class ActorCritic(Protocol):
    policy: Policy
    critics: Ensemble
    registry: StateRegistry
    run_state: RunState
    replay_callbacks: list[ReplayCallback]

    @property
    def settings(self) -> Any: ...
    @property
    def space_spec(self) -> SpaceSpec: ...
    @property
    def replay(self) -> ReplayBuffer: ...
    def sample_target_action(self, features: Features, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]: ...
    def compute_target_q_values(self, features: Features, action: tf.Tensor, seed: tf.Tensor) -> tf.Tensor: ...
    def critic_targets(self, batch: Batch) -> tuple[tf.Tensor, Metrics]: ...
    def model_loss(self, batch: Batch) -> Loss: ...
    def build_world_model(self) -> WorldModel: ...
    def build_optimizer(self, weights: Iterable[keras.Variable], learning_rate: Any, betas: Any) -> Adam: ...
    def compile_update(self, phases: Sequence[Phase]) -> CompiledUpdate: ...


# Maps features and actions to the Q-values [critics, batch] that an update trains.
type QFunction = Callable[[Features, tf.Tensor], tf.Tensor]
# Reduces the critics' axis: tf.reduce_min or tf.reduce_mean.
type Reduction = Callable[[tf.Tensor, int], tf.Tensor]
