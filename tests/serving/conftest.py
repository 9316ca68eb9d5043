import functools

import pytest

import tf_agents_lite as tfal
from tests.serving import small_policies


@pytest.fixture(scope="session")
def get_export(tmp_path_factory):
    """Maps a name in `POLICY_CONFIGS` to (live policy, version directory). Each is exported once, and only read."""
    models_directory = tmp_path_factory.mktemp("models")

    @functools.cache
    def export_policy(name):
        policy, export_format = (
            small_policies.build_policy(name),
            "tflite" if name in small_policies.TFLITE else "saved_model",
        )
        return policy, tfal.export_policy(policy, models_directory / name, format=export_format)

    return export_policy


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """A read-only run with checkpoints at steps 64 and 128, a best checkpoint and an export."""
    run_directory = tmp_path_factory.mktemp("runs") / "cartpole"
    settings = dict(hidden_sizes=(8,), warmup_steps=32, batch_size=8, learning_rate=0.01, eval_episodes=1)
    with tfal.DQN("CartPole-v1", eval_every=64, checkpoint_every=64, keep_checkpoints=2, **settings) as agent:
        agent.train(128, run_directory)
    return run_directory
