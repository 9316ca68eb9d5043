"""The policy as the collector calls it: one compiled program that samples an action for each environment."""

import contextlib
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite import noise
from tf_agents_lite.backend import executor
from tf_agents_lite.backend.compiled import CompiledFunction, InPlaceFunction, Tensors, should_act_with_xla
from tf_agents_lite.collection.collector import ACTION_VECTOR
from tf_agents_lite.core.spaces import STATE, Arrays
from tf_agents_lite.networks.heads import decode_action
from tf_agents_lite.policies.keras_policy import Policy

_CPU = "/device:CPU:0"


def sample_exploration_action(policy: Policy, inputs: Tensors, counters: tf.Tensor, random_steps: int) -> Tensors:
    """`counters` holds the step count and the run's seed."""
    distribution, state = policy.call(inputs)
    step, run_seed = tf.unstack(counters)
    seeds = noise.split(noise.fork(run_seed, "acting") + step, inputs[policy.space_spec.observations[0].name].shape[0])
    action = distribution.sample(seeds)
    if random_steps:
        action = tf.where(step < random_steps, distribution.sample_uniformly(seeds), action)
    outputs = {ACTION_VECTOR: action, **decode_action(policy.space_spec, action)}
    return outputs if state is None else outputs | {STATE: state}


class CompiledActor:
    """Always runs on the CPU, where a call is cheapest. If the policy is on another device, it acts on a copy.

    Args:
        policy: The policy to sample from.
        seed: Together with the step count, determines every random draw.
        random_steps: Before this step, actions are uniformly random.
    """

    def __init__(self, policy: Policy, seed: int, random_steps: int = 0) -> None:
        self._policy, self._seed, self._random_steps = policy, seed, random_steps
        self._copies = []
        if not policy.weights[-1].value.device.endswith(_CPU):
            with tf.device(_CPU):
                self._copies = [(weight, tf.Variable(weight.numpy())) for weight in policy.weights]
        self._program: CompiledFunction | None = None

    def __call__(self, inputs: Arrays, step: int) -> Arrays:
        return self.launch(inputs, step)()

    def launch(self, inputs: Arrays, step: int) -> Callable[[], Arrays]:
        """Queues the call behind any background updates. Without any, running it immediately is cheaper."""
        if self._program is None:
            batch_size, architecture = len(next(iter(inputs.values()))), self._policy.architecture
            xla = should_act_with_xla(
                self._policy.has_images, architecture.encoder, batch_size, architecture.jit_compile
            )
            self._program = (InPlaceFunction if xla else CompiledFunction)(
                self._act, xla, device=_CPU if self._copies else None
            )
        return self._program.launch({"counters": np.array([step, self._seed]), **inputs}, executor.is_busy())

    def refresh(self) -> None:
        """Call after the policy's weights have changed."""
        for weight, copy in self._copies:
            executor.wait_until_idle()
            copy.assign(weight.value, read_value=False)

    def _act(self, inputs: Tensors) -> Tensors:
        copies = [(weight, copy.read_value()) for weight, copy in self._copies]
        with keras.StatelessScope(copies) if copies else contextlib.nullcontext():
            return sample_exploration_action(self._policy, inputs, inputs["counters"], self._random_steps)
