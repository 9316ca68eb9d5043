"""The flags that select one of a run's checkpoints, and name the custom code that built its policy."""

from typing import TYPE_CHECKING

from absl import flags

import tf_agents_lite as tfal
from tf_agents_lite.cli import main
from tf_agents_lite.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from tf_agents_lite.policies.keras_policy import Policy

FLAGS = flags.FLAGS
_ENCODER_FLAG = "config.encoder"


def define_flags() -> None:
    flags.DEFINE_string("checkpoint", "latest", "For a run directory: latest, best (by evaluation), or a step.")
    flags.DEFINE_string("agent", None, "module:Class, if the run's agent built a custom policy class.")
    flags.DEFINE_string(_ENCODER_FLAG, None, "module:function, if the run had a custom encoder.")


def has_custom_code_flags() -> bool:
    return bool(FLAGS.agent or FLAGS[_ENCODER_FLAG].value)


def load_checkpoint_policy(run_dir: str, env: str | None) -> Policy:
    """Loads the policy of --checkpoint. Only a custom agent needs `env`."""
    run, encoder = RunDirectory.open_existing(run_dir), FLAGS[_ENCODER_FLAG].value
    snapshot = run.checkpoints.load_policy_snapshot(FLAGS.checkpoint)
    main.load_tensorflow(with_probability=True)
    from tf_agents_lite.policies.keras_policy import Policy

    if not FLAGS.agent:
        return Policy.from_snapshot(snapshot, run.path, encoder)
    with tfal.load_agent(run.path, env, agent=FLAGS.agent, **({"encoder": encoder} if encoder else {})) as agent:
        agent.policy.set_weights(snapshot["weights"])
        agent.policy.description.update(snapshot["description"])
        return agent.policy
