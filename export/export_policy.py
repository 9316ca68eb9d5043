"""Exports a run's policy as the next version of a model, and prints the commands that serve and query it.

tfal-export --run_dir=runs/pendulum --model_dir=models/pendulum
"""

from absl import flags

import tf_agents_lite as tfal
from tf_agents_lite.cli import main as binary
from tf_agents_lite.cli import policies
from tf_agents_lite.serving import deployment, model_directory

FLAGS = flags.FLAGS


def define_flags() -> None:
    flags.DEFINE_string("run_dir", None, "The directory of a training run.")
    flags.DEFINE_string("model_dir", None, "The directory of the model's numbered versions.")
    flags.DEFINE_enum(
        "format", "saved_model", model_directory.FORMATS, "tflite adds the greedy policy as model.tflite."
    )
    flags.DEFINE_bool("force", False, "Export even if the previous version has other spaces; breaks its clients.")
    policies.define_flags()
    flags.DEFINE_string("env", None, "With --agent: the run's environment, if it came from your own code.")


def export_checkpoint() -> None:
    run_dir, model_dir = binary.get_required_flag("run_dir"), binary.get_required_flag("model_dir")
    policy = policies.load_checkpoint_policy(run_dir, FLAGS.env)
    version = tfal.export_policy(policy, model_dir, format=FLAGS.format, force=FLAGS.force)
    print(f"The policy of step {policy.description['steps']:,} is exported in {version}")
    if FLAGS.format == "tflite":
        print(f"The TFLite model is {version / model_directory.TFLITE}")
    if preprocessing := policy.description.get("preprocessing"):
        print(f"Clients must prepare observations as in training, with {preprocessing}.")
    print(f"\nServe it:\n  {deployment.build_docker_command(version.parent)}")
    print(f"Request an action:\n  {deployment.build_curl_command(version)}")


def main() -> None:
    binary.run_binary(export_checkpoint, __doc__, define_flags)


if __name__ == "__main__":
    main()
