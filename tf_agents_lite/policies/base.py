"""`act()`, written once for live, loaded and served policies."""

import secrets
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.spaces import MASK, STATE, Arrays, SpaceSpec

SEED = "seed"
LOG_PROB = "log_prob"
GREEDY_SIGNATURE = "serving_default"
SAMPLE_SIGNATURE = "sample"
DESCRIBE_SIGNATURE = "describe"


class PolicyStep(NamedTuple):
    """The result of `act()`. For a batch of observations, each field has a leading batch axis.

    Attributes:
        action: An element of the action space, for `env.step`.
        state: The `state` argument for the episode's next `act()`, or None if the policy is not recurrent.
        log_prob: The log-probability of a sampled action. None without `sample=True`, and for DQN and the DDPG family.
    """

    action: Any
    state: np.ndarray | None
    log_prob: Any


class BasePolicy:
    """The interface of live, loaded and served policies. A subclass sets the attributes and implements `run_signature`.

    Attributes:
        space_spec: The observation and action spaces, as named tensors.
        state_size: The number of floats in the recurrent state, or 0.
        description: The policy's origin: `agent`, `steps`, `env`, `preprocessing`, `wrappers` and `env_kwargs`. An
            export has `env_kwargs_keys`, the names alone, instead of `env_kwargs`.
    """

    space_spec: SpaceSpec
    state_size: int
    description: dict[str, Any]

    @property
    def observation_space(self) -> spaces.Space[Any]:
        """The Gymnasium space of the observations that `act()` takes."""
        return self.space_spec.observation_space

    @property
    def action_space(self) -> spaces.Space[Any]:
        """The Gymnasium space of the actions that `act()` returns."""
        return self.space_spec.action_space

    def run_signature(self, inputs: Arrays) -> Arrays:
        """Computes the outputs for a validated batch, named as in the export. Samples if `inputs` has a `seed`."""
        raise NotImplementedError

    def get_input_layout(self, sample: bool) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        """Returns each input's shape, without the batch axis, and dtype."""
        layout = {leaf.name: (leaf.shape, leaf.dtype) for leaf in self.space_spec.observations}
        if self.state_size:
            layout[STATE] = (self.state_size,), np.dtype(np.float32)
        if self.space_spec.masked:
            layout[MASK] = (self.space_spec.mask_size,), np.dtype(np.int32)
        if sample:
            layout[SEED] = (), np.dtype(np.int64)
        return layout

    def build_example_inputs(self, sample: bool = False, batch_size: int = 1) -> Arrays:
        """Returns a valid request: the start of an episode, with every action allowed."""
        inputs = {
            name: np.full((batch_size, *shape), name == MASK, dtype)
            for name, (shape, dtype) in self.get_input_layout(sample).items()
        }
        for leaf in self.space_spec.observations:
            if leaf.is_box:
                inputs[leaf.name][:] = np.clip(0, leaf.space.low, leaf.space.high)
            else:
                inputs[leaf.name][:] = leaf.start.reshape(leaf.shape)
        return inputs

    def act(
        self, observation: Any, state: Any = None, mask: Any = None, sample: bool = False, seed: Any = None
    ) -> PolicyStep:
        """Computes the action for one observation, or for a batch.

        Args:
            observation: As the environment returns it, or a batch with a leading axis in each array.
            state: For a recurrent policy, the previous step's `state`. None, or a zero row, starts an episode.
            mask: 1 for each allowed action, for a policy that was trained with masks.
            sample: Sample the action as in training, instead of returning the greedy action.
            seed: For `sample`: one integer per row, or one integer, to which the row index is added. Random if None.

        Returns:
            The action, the next state and the log-probability.

        Raises:
            UsageError: If an argument has the wrong shape or is not finite, a discrete observation is outside its
                space, or `mask` allows no action in a branch.
            ServerError: For a served policy, if the request fails or the response is invalid.

        Example:
            ```python
            action, state, _ = policy.act(observation, state)
            ```
        """
        inputs, batched = self.space_spec.build_inputs(observation, mask)
        validation_error = self.space_spec.find_observation_error(inputs)
        if not validation_error and self.space_spec.masked:
            validation_error = self.space_spec.find_mask_error(inputs[MASK])
        if validation_error:
            raise UsageError(f"Cannot act: {validation_error}.")
        batch_size = len(inputs[self.space_spec.observations[0].name])
        if not batch_size:
            raise UsageError("Cannot act: the batch is empty.")
        if self.state_size:
            inputs[STATE] = self._convert_state(state, batch_size, batched)
        elif state is not None and np.size(state):
            raise UsageError("This policy has no state. Pass state=None.")
        if sample:
            inputs[SEED] = _build_row_seeds(seed, batch_size)
        outputs = self.run_signature(inputs)
        index = slice(None) if batched else 0
        return PolicyStep(
            self.space_spec.build_action(outputs, index),
            outputs[STATE][index].copy() if self.state_size else None,
            outputs[LOG_PROB][index] if LOG_PROB in outputs else None,
        )

    def close(self) -> None:
        """Closes a served policy's connection. Does nothing for a local policy."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _convert_state(self, state: Any, batch_size: int, batched: bool) -> np.ndarray:
        shape = (batch_size, self.state_size) if batched else (self.state_size,)
        try:
            array = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
        except TypeError, ValueError:
            raise UsageError(f"state must be the previous step's, of shape {shape}, received {state!r:.80}.") from None
        if array.shape != shape:
            raise UsageError(f"state has shape {array.shape}, expected {shape}. Pass the previous step's `state`.")
        if np.count_nonzero(np.isfinite(array)) < array.size:
            raise UsageError("state contains NaN or infinity. Pass None to start a new episode.")
        return array.reshape(batch_size, self.state_size)

    def __repr__(self) -> str:
        description = self.description
        fields = {
            "agent": description.get("agent"),
            "trained on": f"{description.get('env') or 'an unnamed source'}, {description.get('steps', 0):,} steps",
            "observation": self.observation_space,
            "action": f"{self.action_space}{', masked' if self.space_spec.masked else ''}",
            "state": f"{self.state_size} floats" if self.state_size else None,
            "preprocessing": description.get("preprocessing"),
            "wrappers": ", ".join(description.get("wrappers") or ()),
        }
        return "\n".join([type(self).__name__, *(f"  {name:<14}{value}" for name, value in fields.items() if value)])


def _build_row_seeds(seed: Any, batch_size: int) -> np.ndarray:
    seeds = np.asarray(secrets.randbits(62) if seed is None else seed)
    if seeds.dtype.kind not in "iu" or seeds.shape not in ((), (batch_size,)):
        raise UsageError(f"seed must be one integer or {batch_size}, one per row, received {seed!r:.80}.")
    return seeds.astype(np.int64) if seeds.ndim else seeds.astype(np.int64) + np.arange(batch_size)
