"""Prints the models.config with which one TF Serving server runs every model in a directory.

tfal-models-config --models_dir=models > models/models.config
"""

from absl import flags

from tf_agents_lite.cli import main as binary
from tf_agents_lite.core.files import resolve_local_path
from tf_agents_lite.serving import deployment

FLAGS = flags.FLAGS


def define_flags() -> None:
    flags.DEFINE_string("models_dir", None, "The parent of the model directories.")
    flags.DEFINE_string("mounted_at", "/models", "The path of that directory on the server.")


def print_config() -> None:
    print(
        deployment.build_models_config(resolve_local_path(binary.get_required_flag("models_dir")), FLAGS.mounted_at),
        end="",
    )


def main() -> None:
    binary.run_binary(print_config, __doc__, define_flags)


if __name__ == "__main__":
    main()
