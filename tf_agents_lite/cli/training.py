"""The flags that describe a training run, and their conversion to a Job. Built-in agents need no TensorFlow here."""

import pathlib
import re
from typing import Any

from absl import flags

from tf_agents_lite.agents.job import Job
from tf_agents_lite.cli import main
from tf_agents_lite.core.errors import UsageError
from tf_agents_lite.core.imports import check_import_trusted
from tf_agents_lite.core.validation import validate_integer
from tf_agents_lite.settings import AGENT_SETTINGS, get_settings_class
from tf_agents_lite.settings.base import ARCHITECTURE_SETTINGS, Settings
from tf_agents_lite.settings.files import check_trainer, list_presets, read_config, read_preset
from tf_agents_lite.settings.reference import describe_settings
from tf_agents_lite.storage.run_directory import RunDirectory

FLAGS = flags.FLAGS
DEFAULT_TOTAL_STEPS = 100_000


def define_flags() -> None:
    flags.DEFINE_string(
        "agent", None, f"One of {', '.join(AGENT_SETTINGS)}, or your subclass as module:Class. The default is sac."
    )
    flags.DEFINE_string("env", None, "A Gymnasium id, module:Id-v0, or a factory as module:function.")
    main.define_json("env_kwargs", "Arguments for the environment, as JSON.")
    flags.DEFINE_string("eval_env", None, "The environment for evaluation during training. The default is --env.")
    main.define_count(
        "total_steps", None, f"The step count to reach, also on resume. The default is {DEFAULT_TOTAL_STEPS:,}."
    )
    flags.DEFINE_string("preset", None, "Named settings, which --config_file and --config.NAME override.")
    flags.DEFINE_string("config_file", None, "A YAML file of settings, such as a run's config.yaml or ML-Agents'.")
    flags.DEFINE_string("behavior", None, "Which behaviour of an ML-Agents --config_file to train.")
    flags.DEFINE_string(
        "demonstrations",
        None,
        "To clone, or to prefill a replay: a Minari dataset, .demo or .npz files, or a run with a replay.",
    )
    flags.DEFINE_string("init_from", None, "A run or an export whose policy to start from.")


def format_settings_help() -> str:
    name = FLAGS.agent or "sac"
    settings_class = _load_settings_class(name)
    lines = [f"\nsettings of {name} (choose another with --agent):"]
    lines += [
        f"  --config.{setting}={default}\n      {description}"
        for setting, default, description in describe_settings(settings_class)
    ]
    return "\n".join([*lines, f"\npresets: {', '.join(list_presets(name.lower())) or 'none'}\n"])


def build_job(settings: dict[str, Any], run_dir: str | None) -> Job:
    """Validates the flags. Unless they describe a run themselves, an existing run supplies its config.yaml."""
    directory = RunDirectory(run_dir) if run_dir else None
    agent, config_file = FLAGS.agent, FLAGS.config_file
    # A run of the user's own agent needs --agent again, only to permit the import.
    is_described = config_file or FLAGS.preset or (agent and (":" not in agent or FLAGS.env or FLAGS.demonstrations))
    if directory and directory.is_started and not is_described:
        config_file = str(directory.config_path)
    config = read_config(config_file or None, FLAGS.behavior)
    if not agent:
        check_import_trusted("agent", agent := config.run.get("agent", "sac"), config_file)
    if not FLAGS.env:
        check_import_trusted("env", config.run.get("env"), config_file)
        has_demonstrations = FLAGS.demonstrations or "demonstrations" in config.run
        is_env_optional = agent.lower() == "bc" or (":" in agent and has_demonstrations)
        if "env" not in config.run and not is_env_optional:
            hint = "To clone the demonstrations, pass --agent=bc." if has_demonstrations else "See --help."
            raise UsageError(f"--env is required, as in --env=Pendulum-v1. {hint}")
    if agent.lower() == "bc" and not (FLAGS.demonstrations or "demonstrations" in config.run):
        raise UsageError("--demonstrations is required for bc: a Minari dataset, .demo or .npz files, or a run.")
    if ":" not in agent:
        check_trainer(config, agent.lower(), config_file)
        preset = FLAGS.preset or config.run.get("preset")
        settings_class = get_settings_class(agent)
        settings_class.parse((read_preset(preset, agent.lower()) if preset else {}) | config.settings | settings)
    argument_names = "env", "env_kwargs", "eval_env", "preset", "init_from", "demonstrations", "behavior"
    flag_values = {name: FLAGS[name].value for name in argument_names}
    arguments = settings | {
        name: value for name, value in (flag_values | {"config_file": config_file}).items() if value is not None
    }
    if (
        directory
        and directory.is_started
        and directory.checkpoints.list_steps()
        and (FLAGS.init_from or "init_from" in config.run)
    ):
        # A resumed run no longer needs its source, only the architecture that it took from there.
        stored = {
            name: value
            for name, value in directory.read_config().items()
            if name in ARCHITECTURE_SETTINGS and name not in config.settings
        }
        if "encoder" not in settings:
            check_import_trusted("encoder", stored.get("encoder"), directory.config_path)
        arguments = stored | arguments | {"init_from": False}
    total_steps = FLAGS.total_steps or config.run.get("total_steps", DEFAULT_TOTAL_STEPS)
    return Job(agent, arguments, validate_integer("total_steps", total_steps))


def format_default_run_dir(job: Job) -> str:
    subject = job.arguments.get("env") or pathlib.Path(job.arguments.get("demonstrations", "")).stem
    parts = job.agent, subject, f"seed{job.arguments.get('seed', 0)}"
    return "runs/" + "_".join(re.sub(r"[^\w.-]+", "-", str(part)) for part in parts if part)


def _load_settings_class(agent: str) -> type[Settings]:
    if ":" not in agent:
        return get_settings_class(agent)
    main.load_tensorflow(with_probability=True)

    from tf_agents_lite.agents.loading import get_agent_class

    return get_agent_class(agent).settings_class
