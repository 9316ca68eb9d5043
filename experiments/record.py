"""Records a policy's episodes as a Minari dataset, which then works as --demonstrations.

tfal-record --policy=runs/pendulum --episodes=50 --output=datasets/pendulum-v0
"""

import json

from absl import flags

import tf_agents_lite as tfal
from tf_agents_lite.cli import main as binary
from tf_agents_lite.core.processes import seed_global_generators

FLAGS = flags.FLAGS


def define_flags() -> None:
    flags.DEFINE_string("policy", None, "A run directory, a model directory or one of its versions.")
    flags.DEFINE_string("checkpoint", "latest", "For a run directory: latest, best, or a step.")
    flags.DEFINE_string("output", None, "A new or empty directory for the dataset.")
    flags.DEFINE_string("env", None, "The environment, if not the one that the policy was trained on.")
    binary.define_json("env_kwargs", "Arguments for the environment, as JSON.")
    binary.define_count("episodes", 50, "Number of episodes to record.")
    binary.define_count("seed", 0, "Seed of the first episode.", minimum=0)
    binary.define_count("max_steps", None, "Cap on an episode; by default its time limit, or else 10,000 steps.")
    flags.DEFINE_bool("sample", False, "Sample actions as in training, instead of acting greedily.")


def record_dataset() -> None:
    path, output = binary.get_required_flag("policy"), binary.get_required_flag("output")
    binary.load_tensorflow()
    from tf_agents_lite.datasets import minari_dataset

    policy = tfal.load_policy(path, FLAGS.checkpoint)
    seed_global_generators(FLAGS.seed)
    options = {"env_kwargs": FLAGS.env_kwargs, "sample": FLAGS.sample, "max_steps": FLAGS.max_steps}
    directory = tfal.record_demonstrations(policy, FLAGS.env, output, FLAGS.episodes, FLAGS.seed, **options)
    metadata = minari_dataset.read_metadata(directory / minari_dataset.DATA_DIRECTORY)
    summary = {"output": str(directory), "episodes": metadata["total_episodes"], "steps": metadata["total_steps"]}
    print(json.dumps(summary | {"mean_return": metadata[minari_dataset.METADATA_KEY]["mean_return"]}))


def main() -> None:
    binary.run_binary(record_dataset, __doc__, define_flags)


if __name__ == "__main__":
    main()
