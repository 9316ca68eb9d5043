"""Runs episodes with a policy, local or served. The last line of output is JSON with mean_return.

tfal-evaluate --policy=runs/pendulum --episodes=10
"""

import json

from absl import flags

import tf_agents_lite as tfal
from tf_agents_lite.cli import main as binary
from tf_agents_lite.cli import policies
from tf_agents_lite.core.processes import seed_global_generators
from tf_agents_lite.policies.base import BasePolicy
from tf_agents_lite.serving import client

FLAGS = flags.FLAGS


def define_flags() -> None:
    flags.DEFINE_string("policy", None, "A run, model or version directory, or http://HOST:8501/v1/models/NAME.")
    flags.DEFINE_string("env", None, "The environment, if not the one that the policy was trained on.")
    binary.define_json("env_kwargs", "Arguments for the environment, as JSON. An export stores only their names.")
    binary.define_count("episodes", 10, "The number of episodes.")
    binary.define_count("seed", 0, "The seed of the first episode.", minimum=0)
    binary.define_count("max_steps", None, "Stops an episode; by default at its time limit, or else at 10,000 steps.")
    flags.DEFINE_bool("sample", False, "Sample actions as in training, instead of the greedy actions.")
    flags.DEFINE_string("video", None, "An .mp4 file to record the episodes in.")
    flags.DEFINE_bool("force", False, "Replace the --video file if it exists.")
    flags.DEFINE_float("timeout", client.DEFAULT_TIMEOUT, "For a server: the limit in seconds for each action.")
    policies.define_flags()


def load_selected_policy(path: str) -> BasePolicy:
    if policies.has_custom_code_flags() and not client.is_address(path):
        return policies.load_checkpoint_policy(path, FLAGS.env)
    return tfal.load_policy(path, FLAGS.checkpoint, timeout=FLAGS.timeout)


def evaluate_policy() -> None:
    path = binary.get_required_flag("policy")
    binary.load_tensorflow()
    seed_global_generators(FLAGS.seed)
    options = {name: getattr(FLAGS, name) for name in ("env", "episodes", "seed", "env_kwargs", "sample", "max_steps")}
    if FLAGS.video is None:
        result = tfal.evaluate(load_selected_policy(path), **options)
    else:
        from tf_agents_lite.evaluation.video import check_destination

        check_destination(FLAGS.video, FLAGS.force)
        video = tfal.record_video(load_selected_policy(path), **options)
        print(f"The video is in {video.save(FLAGS.video, force=FLAGS.force)}")
        result = video.evaluation
    names = "mean_return", "std_return", "mean_length", "capped", "returns", "info"
    print(json.dumps({name: getattr(result, name) for name in names} | {"episodes": FLAGS.episodes}))


def main() -> None:
    binary.run_binary(evaluate_policy, __doc__, define_flags)


if __name__ == "__main__":
    main()
