"""The base class of every agent."""

import copy
import dataclasses
import math
import pathlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from tf_agents_lite.agents.warm_start import WarmStart
from tf_agents_lite.backend import runtime, startup
from tf_agents_lite.backend.compiled import Tensors
from tf_agents_lite.core.errors import UsageError, log_warning
from tf_agents_lite.core.files import PathLike
from tf_agents_lite.core.spaces import SpaceSpec
from tf_agents_lite.core.validation import validate_integer
from tf_agents_lite.envs.base import EnvMetadata
from tf_agents_lite.networks import preprocessing
from tf_agents_lite.networks.heads import HeadType
from tf_agents_lite.networks.initializers import seed_initializers
from tf_agents_lite.ops.optimizer import Adam, Loss, Metrics
from tf_agents_lite.policies.keras_policy import Architecture, Policy, has_matching_shapes
from tf_agents_lite.settings import AGENT_SETTINGS
from tf_agents_lite.settings.base import ENCODERS, Settings
from tf_agents_lite.settings.resolution import PYTHON_OBJECT, resolve_run
from tf_agents_lite.settings.spec import AgentSpec
from tf_agents_lite.storage import format_1
from tf_agents_lite.storage.run_directory import RunDirectory, read_config_file
from tf_agents_lite.training.environments import Environments
from tf_agents_lite.training.loop import Callback, run_training
from tf_agents_lite.training.metrics import History, Row
from tf_agents_lite.training.progress import Progress, build_progress
from tf_agents_lite.training.schedulers import CollectionSpec, UpdateScheduler
from tf_agents_lite.training.session import RunSession
from tf_agents_lite.training.state import RunState, StateRegistry
from tf_agents_lite.training.updates import CompiledUpdate, Phase, UpdateContext


class Agent:
    """An algorithm: its settings, its networks and its update.

    Subclass `OffPolicyAgent`, `InteractiveAgent` or `OfflineAgent`, which select how updates are scheduled. Every
    Keras model, optimizer and variable that is reachable from the agent's attributes is checkpointed.

    Args:
        env: A Gymnasium id (also `module:Id-v0`), a function that creates an environment (also `module:function`),
            or a `gymnasium.Env` or `VectorEnv`, which is never copied or closed.
        **arguments: Settings, which override all other sources, and these:

            - `preset`: named settings, such as `sb3`.
            - `config_file`: a YAML file of settings, which overrides the preset; `behavior` selects a section of an
              ML-Agents trainer file.
            - `env_kwargs`: arguments for the id or function. A run directory stores them; exports do not.
            - `eval_env`: the environment for evaluation; by default a second `env`, unless that is an instance.
            - `init_from`: a run directory, checkpoint, export or policy to start from.
            - `demonstrations`: for off-policy agents, transitions to put in the replay first.

    Raises:
        UsageError: If a setting, a file or the environment is invalid, or the agent does not support its spaces.

    Attributes:
        name: The agent's name in presets.
        settings_class: Declares the agent's settings.
        heads: The policy heads that it can train. The first is the default.
        settings: The resolved settings.
        policy: The policy that is evaluated and exported.
    """

    name: ClassVar[str]
    settings_class: ClassVar[type[Settings]]
    heads: ClassVar[tuple[HeadType, ...]]
    # Gains of the policy's orthogonal initializers.
    hidden_gain: ClassVar[float] = math.sqrt(2)
    head_gain: ClassVar[float] = 0.01
    # The checkpoint keys of the networks that `init_from` copies besides the policy.
    warm_start_keys: ClassVar[tuple[str, ...]] = ()
    accepts_demonstrations: ClassVar[bool] = True

    settings: Settings
    policy: Policy
    update_scheduler: UpdateScheduler
    replay: Any = None

    def __init__(self, env: Any = None, **arguments: Any) -> None:
        runtime.check_not_forked()
        startup.check_keras_backend()
        if isinstance(env, AgentSpec):
            self.spec, self.settings = env, env.settings
            self.policy = self.build_policy()
            return
        config = read_config_file(arguments.get("config_file"), arguments.get("behavior"))
        self._definition = definition = resolve_run(self.name, config, env, arguments)
        if definition.demonstrations is not None and not self.accepts_demonstrations:
            raise UsageError(
                f"{type(self).__name__} cannot learn from demonstrations. Clone them with BC (--agent=bc), and pass "
                "that run as init_from."
            )
        # A run with checkpoints is usually resumed, and then does not need its source, which may have been deleted.
        is_deferred = definition.init_from is None or definition.is_stored_with_run("init_from")
        self._warm_start = None if is_deferred else WarmStart(definition.init_from)
        inherited = self._warm_start.get_settings(self.settings_class, definition) if self._warm_start else {}
        self._session = RunSession(self)
        self._initialize(definition.parse_settings(self.settings_class, inherited))

    # Hooks.

    def build(self) -> None:
        """Creates the other networks and the optimizers. `self.policy` exists, and `self.settings` is final."""

    def build_policy(self) -> Policy:
        """Creates a policy network.

        Returns:
            An untrained policy for `space_spec`, with the layers that the settings describe.
        """
        return Policy(self.space_spec, self.build_architecture(), self.spec.encoder)

    def build_architecture(self) -> Architecture:
        """Describes the policy's layers.

        Returns:
            The settings of the same names, with the agent's head and gains. A `deterministic` head explores with
            Gaussian noise of standard deviation `exploration_noise`, if the agent has that setting, or else 0.1.
        """
        values = self.settings.model_dump(include={field.name for field in dataclasses.fields(Architecture)})
        if values.setdefault("action_head", self.heads[0]) == "deterministic":
            values["exploration_levels"] = getattr(self.settings, "exploration_noise", 0.1), 0.0
        return Architecture(hidden_gain=self.hidden_gain, head_gain=self.head_gain, **values)

    def build_batch(self, tensors: Tensors, context: UpdateContext) -> Any:
        """Converts the inputs of an update to the argument of its phases.

        Args:
            tensors: The arrays that were passed to the compiled update, by name.
            context: The update's seed, and the progress of the schedules.

        Returns:
            The batch. `minimize_loss` reads its `progress`.
        """
        raise NotImplementedError

    def synchronize(self) -> None:
        """Copies weights into target networks. It is called after `build`, and after `init_from` has been applied."""

    def on_train_begin(self) -> None:
        """Is called in each `train` call that has steps to run, after any checkpoint has been restored."""
        if self._definition.init_from is not None and not (self.steps or self.run_state.is_warm_started):
            self._apply_warm_start(WarmStart(self._definition.init_from))
            self.synchronize()

    def on_report_begin(self) -> Row:
        """Is called before each report and its evaluation, and returns additional metrics."""
        return {}

    def get_state(self) -> dict[str, Any]:
        """Returns what a checkpoint must contain besides variables.

        Returns:
            JSON values and NumPy arrays. An override adds its own keys to those of `super().get_state()`.
        """
        return self.run_state.get_state() | self.update_scheduler.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        """Restores the state of a checkpoint.

        Args:
            state: What `get_state` returned.
        """
        self.run_state.set_state(state)
        self.update_scheduler.set_state(state)

    # Helpers for subclasses.

    def build_feature_extractor(self) -> preprocessing.FeatureExtractor:
        """Creates image encoders and layer normalisation like the policy's, with their own weights."""
        encoder = self.settings.encoder if self.spec.encoder is None else self.spec.encoder
        return preprocessing.FeatureExtractor(self.policy.preprocessor, encoder, self.settings.layer_norm_segments)

    def build_optimizer(
        self,
        weights: Iterable[keras.Variable],
        learning_rate: float | None = None,
        betas: tuple[float, float] | None = None,
    ) -> Adam:
        """Creates an optimizer with the agent's settings.

        Args:
            weights: The variables to train.
            learning_rate: Overrides the setting.
            betas: Overrides `adam_betas`.

        Returns:
            The optimizer, to assign to an attribute.
        """
        settings = self.settings
        learning_rate, betas = learning_rate or settings.learning_rate, betas or settings.adam_betas
        return Adam(weights, learning_rate, betas, settings.adam_epsilon, settings.max_gradient_norm)

    def compile_update(self, phases: Sequence[Phase]) -> CompiledUpdate:
        """Compiles phases, which receive the result of `build_batch`.

        Args:
            phases: In order.

        Returns:
            An object whose `run(arrays)` performs one update on a dict of NumPy arrays, and logs its metrics.
        """
        has_images = self.policy.has_images
        return CompiledUpdate(phases, self.build_batch, self.settings, has_images, self.run_state, self.registry)

    def minimize_loss(self, optimizer: Adam, loss_function: Callable[[Any], Loss], batch: Any) -> Metrics:
        """Takes one gradient step at the scheduled learning rate.

        Args:
            optimizer: Has the weights to train.
            loss_function: A method that maps `batch` to `(loss, metrics)`.
            batch: The argument of the current phase.

        Returns:
            The metrics, and the loss under the method's name.

        Raises:
            UsageError: If `loss_function` does not return a pair.
        """
        factor = self.compute_schedule("learning_rate", batch.progress)
        return optimizer.minimize(loss_function.__name__, lambda: loss_function(batch), factor)

    def compute_schedule(self, name: str, progress: tf.Tensor) -> Any:
        """Returns the factor on the setting `name`, which a linear schedule decays from 1 to 0."""
        return 1 - progress if getattr(self.settings, f"{name}_schedule") == "linear" else 1.0

    # The public interface.

    @property
    def space_spec(self) -> SpaceSpec:
        """The observation and action spaces, as named tensors."""
        return self.spec.space_spec

    @property
    def env_metadata(self) -> EnvMetadata:
        """The environment's wrappers, preprocessing, frame stack and time limit."""
        return self.spec.env_metadata

    @property
    def steps(self) -> int:
        """The steps so far, counted over all environments."""
        return self.run_state.steps

    @property
    def updates(self) -> int:
        """The updates so far."""
        return self.run_state.updates

    @property
    def history(self) -> History:
        """The metrics of every report so far."""
        return self.run_state.history

    @property
    def run_dir(self) -> pathlib.Path | None:
        """The run directory that the agent was trained in or loaded from."""
        return self._session.directory.path if self._session.directory else None

    def train(
        self,
        total_steps: int | None = None,
        run_dir: PathLike | None = None,
        callback: Callback | None = None,
        progress: bool | Progress | None = None,
    ) -> History:
        """Trains until the agent has taken `total_steps` steps in all.

        An exception from the environment, an evaluation or the callback, and SIGINT, SIGTERM or SIGHUP, first save
        a checkpoint and then take effect.

        Args:
            total_steps: The total to reach; by default, the config file's.
            run_dir: Receives metrics, checkpoints and an export. A run that is already there is resumed. Later
                calls use the same directory by default.
            callback: Is called as `callback(agent, metrics)` at each report. Numbers that it adds to `metrics` are
                logged. If it returns True, training stops.
            progress: Whether to display progress; by default, only on a terminal or in a notebook.

        Returns:
            The history of the entire run.

        Raises:
            UsageError: If `run_dir` has other files or a run with other settings, or is locked; if the environment
                returns invalid data; or if a loss becomes NaN.
        """
        runtime.check_not_forked()
        default_total = self._definition.config.run.get("total_steps")
        total_steps = validate_integer("total_steps", default_total if total_steps is None else total_steps)
        if callback is not None and not callable(callback):
            raise UsageError(f"callback must be a function of (agent, metrics), not {callback!r:.80}.")
        self.check_trainable()
        directory = self._session.select_directory(run_dir)
        if directory and directory.is_started and not self.steps:
            self._keep_stored_defaults(directory)
        run_training(self, self._session, directory, total_steps, callback, build_progress(progress))
        return self.history

    def restore(self, directory: RunDirectory) -> None:
        """Loads the latest checkpoint of a run that has this agent's settings."""
        self._keep_stored_defaults(directory)
        directory.check_config(self.get_config())
        self._session.restore(directory)

    def check_trainable(self) -> None:
        self._definition.check_trainable(self.settings)

    def wait_for_updates(self) -> None:
        """Blocks until no update is running. Call it before using the weights inside the environment."""
        self.update_scheduler.wait_for_updates()

    def close(self) -> None:
        """Closes the environments that the agent created. A later `train` call opens them again."""
        self.update_scheduler.close()

    def get_config(self) -> dict[str, Any]:
        """Returns the content of config.yaml, except for the value of `total_steps`."""
        source = self._definition.init_from
        init_from = None if source is None else WarmStart.get_path(source) or PYTHON_OBJECT
        run = {
            "agent": self.get_reference(),
            **self.environments.describe(),
            "init_from": init_from,
            "total_steps": None,
        }
        return run | self.settings.model_dump(mode="json") | {"schedule_steps": self.run_state.schedule_steps}

    @classmethod
    def get_reference(cls) -> str:
        """Returns the value of `--agent` that selects this class."""
        is_built_in = cls.__module__.startswith("tf_agents_lite.agents.") and cls.name in AGENT_SETTINGS
        return cls.name if is_built_in else f"{cls.__module__}:{cls.__qualname__}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        subject = self.policy.description.get("env") or self.space_spec.observation_space
        return f"{type(self).__name__}({subject}, steps={self.steps:,})"

    # Construction.

    def _open_data_source(self, settings: Settings) -> AgentSpec:
        """Opens the environments, and returns their spaces with the settings that match them."""
        batched_env, settings = self.environments.open_training(settings, type(self).__name__)
        _check_action_space(type(self).__name__, self.heads, batched_env.space_spec)
        return AgentSpec(settings, batched_env.space_spec, batched_env.env_metadata, self._definition.encoder)

    def _build_scheduler(self) -> UpdateScheduler:
        raise NotImplementedError

    def _build_collection_spec(self) -> CollectionSpec:
        agent_class, spec, factory = type(self), self.spec, self.environments.train_factory
        assert factory is not None
        batched_env = self.environments.claim_training(self.settings)
        return CollectionSpec(self.settings, self.policy, factory, batched_env, lambda: agent_class(spec).policy)

    def _initialize(self, settings: Settings, previous_policy: Policy | None = None) -> None:
        self.environments = Environments(self._definition, settings)
        try:
            spec = self._open_data_source(settings)
            if self._definition.is_encoder_chosen_by_user and previous_policy is None:
                _check_encoder(spec)
            if self._warm_start:
                self._warm_start.check_compatible(spec.space_spec, self.heads)
            self._build_networks(spec, previous_policy)
            self._initialize_run()
        finally:
            self.environments.close_unclaimed()

    def _initialize_run(self) -> None:
        self.policy.description.update(agent=self.get_reference(), steps=0, **self._describe_data_source())
        if self._warm_start:
            self._apply_warm_start(self._warm_start)
            self._warm_start = None
        self.update_scheduler = self._build_scheduler()
        self.synchronize()

    def _describe_data_source(self) -> dict[str, Any]:
        factory, metadata = self.environments.train_factory, self.env_metadata
        origin = {"env": factory.name, "env_kwargs": factory.kwargs} if factory else {}
        return origin | {"wrappers": list(metadata.wrappers), "preprocessing": metadata.preprocessing}

    def _build_networks(self, spec: AgentSpec, previous_policy: Policy | None) -> None:
        self.spec, self.settings, self.registry = spec, spec.settings, StateRegistry(self)
        self.run_state = RunState(np.random.default_rng(spec.settings.seed), spec.settings.schedule_steps)
        with seed_initializers(spec.settings.seed, has_user_layers=":" in self.get_reference()):
            self.policy = self.build_policy()
            if previous_policy and _has_same_layers(previous_policy, self.policy):
                self.policy = previous_policy  # The user may have a reference to it.
            self.settings = self._resolve_defaults()
            self.spec = copy.replace(spec, settings=self.settings)
            self.build()
        self.registry.check_optimizers()

    def _resolve_defaults(self) -> Settings:
        feature_size = self.policy.feature_extractor.width
        return self.settings.resolve_defaults(self.space_spec, feature_size, self.policy.has_images)

    def _apply_warm_start(self, warm_start: WarmStart) -> None:
        entries = self.registry.find_entries()
        networks = {key: entries[key] for key in self.warm_start_keys if key in entries}
        self.run_state.warm_started = warm_start.copy_weights(self.policy, networks)

    def _keep_stored_defaults(self, directory: RunDirectory) -> None:
        """Rebuilds this untrained agent if the run in `directory` began when a default had another value."""
        stored, definition = directory.read_config(), self._definition
        names = set(format_1.CHANGED_DEFAULTS) - definition.overrides.keys() - definition.preset.keys()
        values = {
            name: stored[name] for name, value in self.settings if name in names and stored.get(name, value) != value
        }
        if values:
            directory.check_config(self.get_config() | values)
            self.close()
            self._initialize(self.settings_class.parse(dict(self.settings) | values), self.policy)


def _has_same_layers(first: Policy, second: Policy) -> bool:
    return first.space_spec.masked == second.space_spec.masked and has_matching_shapes(first, second.get_weights())


def _check_encoder(spec: AgentSpec) -> None:
    """A built-in name may come from a file that serves several environments, so it only causes a warning."""
    try:
        preprocessing.check_encoder_is_used(spec.space_spec, spec.encoder or spec.settings.encoder)
    except UsageError as error:
        if spec.settings.encoder not in ENCODERS:
            raise
        log_warning(str(error))


def _check_action_space(agent_name: str, heads: Sequence[HeadType], space_spec: SpaceSpec) -> None:
    space = space_spec.action_space
    if space_spec.branches and "gaussian" not in heads and "values" not in heads:
        raise UsageError(f"{agent_name} needs continuous (Box) actions, and action_space is {space}. Use PPO or DQN.")
    if space_spec.continuous_size and heads[0] == "values":
        raise UsageError(f"{agent_name} needs discrete actions, and action_space is {space}. Use PPO or SAC.")
