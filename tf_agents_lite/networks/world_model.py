"""Ensembles that predict a transition: the change in the observation, the reward and termination."""

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.networks.critics import Ensemble, apply_members_to_slices
from tf_agents_lite.networks.layers import MLP
from tf_agents_lite.networks.normalizer import Normalizer
from tf_agents_lite.settings.off_policy import ActorCriticSettings

# A larger change is an outlier, whose squared error would dominate the loss.
MAX_STANDARDIZED_CHANGE = 20.0


class WorldModel(keras.Model):
    """Takes and returns raw observations, and rewards as the critics get them. It standardises both."""

    def __init__(self, observation_size: int, action_size: int, settings: ActorCriticSettings) -> None:
        super().__init__()
        self.noise_std, self.is_robust = settings.model_noise, settings.robust_statistics
        self.observations, self.changes = Normalizer(observation_size), Normalizer(observation_size)
        self.rewards = Normalizer(1)
        input_size, transition_size = observation_size + action_size, 2 * observation_size + action_size

        def build_ensemble(count: int, input_size: int, hidden_sizes: tuple[int, ...], output_size: int) -> Ensemble:
            return Ensemble([MLP(input_size, hidden_sizes, output_size) for _ in range(count)])

        count = settings.transition_members
        self.transition = build_ensemble(count, input_size, settings.transition_hidden_sizes, observation_size)
        self.termination = build_ensemble(count, transition_size, settings.reward_hidden_sizes, 1)
        self.reward = build_ensemble(settings.reward_members, transition_size, settings.reward_hidden_sizes, 1)
        self.built = True

    def update_statistics(self, observation: np.ndarray, reward: np.ndarray, next_observation: np.ndarray) -> None:
        self.observations.update(observation, robust=self.is_robust)
        self.changes.update(next_observation - observation, robust=self.is_robust)
        self.rewards.update(reward[:, None], robust=self.is_robust)

    def compute_errors(
        self,
        observation: tf.Tensor,
        action: tf.Tensor,
        reward: tf.Tensor,
        terminated: tf.Tensor,
        next_observation: tf.Tensor,
        members: int,
        seed: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        """Returns the mean squared standardised errors and the cross-entropy. Each row is from one member."""
        inputs = tf.concat([self.observations(observation), action], 1)
        transition = tf.concat([inputs, self.observations(next_observation)], 1)
        change = apply_members_to_slices(self.transition.sample_members(members, seed), inputs)
        predicted_reward = apply_members_to_slices(self.reward.sample_members(members, seed), transition)
        done_logits = apply_members_to_slices(self.termination.sample_members(members, seed), transition)[:, 0]
        target_change = self.changes.standardize(next_observation - observation)
        if self.is_robust:
            target_change = tf.clip_by_value(target_change, -MAX_STANDARDIZED_CHANGE, MAX_STANDARDIZED_CHANGE)
        return {
            "transition": tf.reduce_mean(tf.square(change - target_change)),
            "reward": tf.reduce_mean(tf.square(predicted_reward - self.rewards.standardize(reward[:, None]))),
            "termination": tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(terminated, done_logits)),
        }

    def predict_step(
        self, observation: tf.Tensor, action: tf.Tensor, members: int, member_seed: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Predicts one step of T model rollouts, whose rows are grouped by member: [T * B, ...].

        Returns the next observations [T * B, size], rewards [R, T * B] and termination probabilities [T * B].
        """
        inputs = tf.concat([self.observations(observation), action], 1)
        change = apply_members_to_slices(self.transition.sample_members(members, member_seed), inputs)
        if self.noise_std:
            change += self.noise_std * noise.normal(noise.fork(seeds, "model noise"), change.shape[1])
        next_observation = observation + self.changes.destandardize(change)
        transition = tf.concat([inputs, self.observations(next_observation)], 1)
        rewards = tf.stack([member(transition) for member in self.reward.sample_members(members, member_seed)])
        done_logits = apply_members_to_slices(self.termination.sample_members(members, member_seed), transition)
        return next_observation, self.rewards.destandardize(rewards)[..., 0], tf.sigmoid(done_logits[:, 0])
