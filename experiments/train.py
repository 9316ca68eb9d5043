"""Trains an agent, and exports its policy at the end. The same command again resumes the run.

tfal-train --agent=sac --env=Pendulum-v1 --total_steps=6000 --run_dir=runs/pendulum
"""

from typing import Any

from absl import flags

from tf_agents_lite.cli import main as binary
from tf_agents_lite.cli import training
from tf_agents_lite.serving import model_directory
from tf_agents_lite.storage.run_directory import RunDirectory

FLAGS = flags.FLAGS


def define_flags() -> None:
    training.define_flags()
    binary.define_count("seed", None, "Seeds the run. The default is 0.", minimum=0)
    flags.DEFINE_string(
        "run_dir", None, "The directory for metrics, checkpoints and the export. The default is runs/AGENT_ENV_SEED."
    )


def train_agent(settings: dict[str, Any]) -> None:
    if FLAGS.seed is not None:
        settings["seed"] = FLAGS.seed
    job = training.build_job(settings, FLAGS.run_dir)
    run_dir = FLAGS.run_dir or training.format_default_run_dir(job)
    job.run(run_dir)
    for version in model_directory.list_versions(RunDirectory(run_dir).export_path)[-1:]:
        print(f"The policy is exported in {version}")


def main() -> None:
    binary.run_binary(train_agent, __doc__, define_flags, training.format_settings_help)


if __name__ == "__main__":
    main()
