"""The base class of agents that learn from replay."""

from typing import Any, ClassVar, override

import keras

from tf_agents_lite import noise
from tf_agents_lite.agents.base import Agent
from tf_agents_lite.backend.compiled import Tensors
from tf_agents_lite.components.base import Batch
from tf_agents_lite.components.statistics import ObservationStatistics, RewardStatistics
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.transitions import Step
from tf_agents_lite.datasets.examples import Examples
from tf_agents_lite.datasets.loading import get_source_path, load_for_spaces
from tf_agents_lite.networks.critics import Critic
from tf_agents_lite.policies.keras_policy import Policy
from tf_agents_lite.replay.buffer import NEXT_PREFIX, ReplayBuffer
from tf_agents_lite.replay.reward_transform import RewardTransform
from tf_agents_lite.replay.sampler import Sampler
from tf_agents_lite.settings.base import Settings
from tf_agents_lite.settings.off_policy import OffPolicySettings
from tf_agents_lite.training.schedulers import ReplayCallback, ReplayScheduler
from tf_agents_lite.training.updates import Phase, UpdateContext


class OffPolicyAgent(Agent):
    """Stores every step in a replay buffer, and runs the subclass's `phases` on batches from it.

    Args:
        env: A Gymnasium id, a function that creates an environment, or an instance.
        **arguments: Settings, and the other arguments of `Agent`. `demonstrations` are added to the replay first.

    Raises:
        UsageError: If a setting, the environment or the demonstrations are invalid.

    Attributes:
        replay_callbacks: Components that follow the data in the replay. `build` may append to it.
    """

    settings: OffPolicySettings
    replay: ReplayBuffer
    reward_magnitude: ClassVar[float] = 1.0
    """The root mean square to which `normalize_rewards` scales the rewards."""
    update_scheduler: ReplayScheduler
    _prefill: dict[str, Any]  # The checksum and path of the demonstrations.
    _prefill_note: str
    _reward_statistics: RewardStatistics | None

    def phases(self) -> list[Phase]:
        """Defines the update.

        Returns:
            Its parts, in order. Each receives the same `Batch`.
        """
        raise NotImplementedError

    def learn(self, step: Step) -> bool:
        """Adds one step of each environment to the replay, and runs the updates that are still due.

        Args:
            step: NumPy arrays with one row per environment.

        Returns:
            Whether the policy's weights may have changed.
        """
        return self.update_scheduler.add_step(step)

    def list_value_layers(self) -> list[tuple[keras.Layer, float]]:
        """Lists the dense layers whose outputs are values, which are converted when the rewards' units change.

        Returns:
            Each layer, with 1 divided by the number of its outputs that are summed in one value. By default, the last
            layers of the agent's critics and Q-networks.
        """
        networks = [
            each for entry in self.registry.find_entries().values() for each in getattr(entry, "members", [entry])
        ]
        return [(critic.body.last, 1.0) for critic in networks if isinstance(critic, Critic)] + [
            (policy.head.dense, 1 / len(self.space_spec.branches))
            for policy in networks
            if isinstance(policy, Policy) and policy.architecture.action_head == "values"
        ]

    @override
    def build_batch(self, tensors: Tensors, context: UpdateContext) -> Batch:
        next_inputs = {name: tensors[NEXT_PREFIX + name] for name in tensors if NEXT_PREFIX + name in tensors}
        return Batch(
            self.policy.preprocessor.compute_features(tensors),
            tensors["action"],
            tensors["reward"] * self.settings.reward_scale,
            tensors["discount"],
            self.policy.preprocessor.compute_features(next_inputs),
            noise.split(context.seed, tensors["reward"].shape[0]),
            context.progress,
        )

    @override
    def on_train_begin(self) -> None:
        super().on_train_begin()
        self._prefill_replay()

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"demonstrations": self._prefill["path"]} if self._prefill["path"] else {})

    @override
    def get_state(self) -> dict[str, Any]:
        reward_state = self._reward_statistics.get_state() if self._reward_statistics else {}
        return super().get_state() | reward_state | {"prefill": self._prefill}

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        if self._prefill["checksum"] not in (None, state["prefill"]["checksum"]):
            raise UsageError(
                "The run did not begin with these demonstrations, and a replay is prefilled only at the start. "
                f"Omit them to resume it, or use a new run_dir. {self._prefill_note}"
            )
        super().set_state(state)
        self._prefill = state["prefill"]
        if self._reward_statistics:
            self._reward_statistics.set_state(state)

    @override
    def _resolve_defaults(self) -> Settings:
        settings, preprocessor = self.settings, self.policy.preprocessor
        self.replay = ReplayBuffer(
            self.policy.get_input_layout(sample=False),
            self.space_spec.action_size,
            settings.replay_capacity,
            settings.num_envs,
            self.env_metadata.frame_stack,
            Sampler(settings.n_step, settings.discount),
        )
        self.replay_callbacks: list[ReplayCallback] = []
        if preprocessor.normalized_leaves:
            self.replay_callbacks.append(ObservationStatistics(preprocessor, settings, self.run_state))
        self._reward_statistics = None
        if settings.normalize_rewards:
            transform = self.replay.reward_transform = RewardTransform(
                settings.discount, magnitude=self.reward_magnitude
            )
            self._reward_statistics = RewardStatistics(transform, self.policy, self.run_state, self.list_value_layers)
            self.replay_callbacks.append(self._reward_statistics)
        return super()._resolve_defaults().model_copy(update={"replay_capacity": self.replay.capacity})

    @override
    def _build_scheduler(self) -> ReplayScheduler:
        self._prefill = {"checksum": None, "path": get_source_path(self._definition.demonstrations)}
        # A stored run's replay has them already, and their file may be gone.
        if not self._definition.is_stored_with_run("demonstrations"):
            self._prefill_replay()
        return ReplayScheduler(
            self.run_state,
            self._build_collection_spec(),
            self.learn if type(self).learn is OffPolicyAgent.learn else self._learn_after_updates,
            self.replay,
            lambda: self.compile_update(self.phases()),
            self.replay_callbacks,
        )

    def _learn_after_updates(self, step: Step) -> bool:
        self.wait_for_updates()  # An override of `learn` may read or assign weights.
        return self.learn(step)

    def _prefill_replay(self) -> None:
        if self._definition.demonstrations is not None and not self.steps and self._prefill["checksum"] is None:
            demonstrations = load_for_spaces(self.space_spec, self._definition.demonstrations)
            examples = Examples(demonstrations, self.policy.preprocessor, self.policy.state_size)
            examples.fill(self.replay, self.env_metadata.frame_stack, self.settings.clip_rewards)
            self._prefill["checksum"], self._prefill_note = demonstrations.checksum, demonstrations.describe_change()
