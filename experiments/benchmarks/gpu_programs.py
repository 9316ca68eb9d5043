"""Stores the updates that a GPU would run, for `gpu_runner.py`. It needs no GPU. Files go to build/gpu/.

    python -m experiments.benchmarks.gpu_programs [--only=SAC]

Each agent trains briefly with a mocked GPU. Its next update is stored as a StableHLO program, with its real batch,
weights and optimiser state, and the metrics that TensorFlow gets from them.
"""

import re
from typing import Any
from unittest import mock

import numpy as np
from absl import flags

import tf_agents_lite as tfal
from experiments.benchmarks.libraries import ROOT
from tf_agents_lite.cli import main as binary

FLAGS = flags.FLAGS
OUTPUT_DIRECTORY = ROOT / "build" / "gpu"
CHEETAH, PONG = "HalfCheetah-v5", "PongNoFrameskip-v4"
EXPANSION = dict(preset="steve_small", updates_per_step=1, warmup_steps=600, model_pretrain_updates=0)
# Agent, environment, steps to train, and settings.
CASES: dict[str, tuple[str, str, int, dict[str, Any]]] = {
    "SAC": ("SAC", CHEETAH, 3640, {}),
    "SAC, preset sb3": ("SAC", CHEETAH, 740, dict(preset="sb3")),
    "SAC, preset sb3, bfloat16": ("SAC", CHEETAH, 740, dict(preset="sb3", precision="bfloat16")),
    "TD3, preset sb3": ("TD3", CHEETAH, 740, dict(preset="sb3")),
    "STEVE, preset steve_small": ("STEVE", CHEETAH, 728, EXPANSION),
    "DQN, preset sb3": ("DQN", "CartPole-v1", 2000, dict(preset="sb3")),
    "PPO, preset sb3": ("PPO", CHEETAH, 4096, dict(preset="sb3")),
    "PPO with an LSTM": ("PPO", "CartPole-v1", 4096, dict(memory_size=64)),
    "PPO, preset atari": ("PPO", PONG, 1024, dict(preset="atari")),
}


def store_program(label: str, agent_name: str, env: str, steps: int, settings: dict[str, Any]) -> None:
    agent_class = getattr(tfal, agent_name)  # Imports TensorFlow quietly.
    import tensorflow as tf

    from tf_agents_lite.training.updates import COUNTERS, CompiledUpdate

    with (
        mock.patch.object(tf.config, "list_logical_devices", return_value=["GPU"]),
        mock.patch.object(CompiledUpdate, "launch", autospec=True, side_effect=CompiledUpdate.launch) as launch,
        agent_class(env, eval_every=0, **settings) as agent,
    ):
        agent.train(steps, progress=False)
        update, batch, count, step = launch.call_args.args[:4]
        program = update.loop_functions[count] if count > 1 else update.group_functions[0]
        inputs = {
            COUNTERS: np.array([agent.updates, step, agent.run_state.schedule_steps, agent.settings.seed]),
            **batch,
        }
        inputs = dict(sorted(inputs.items()))
        tensors = {name: tf.constant(array) for name, array in inputs.items()}
        text = program.function.experimental_get_compiler_ir(tensors)(stage="stablehlo")
        concrete = program.function.get_concrete_function(tensors)
        variables = {id(variable.handle): variable for variable in concrete.variables}
        state = [variables[id(handle)].numpy() for handle in concrete.captured_inputs if id(handle) in variables]
        metrics = np.concatenate([row for _, row in sorted(program(inputs).items())])
    text = text.replace("mhlo.copy", "stablehlo.convert")  # The one operation in it that is not StableHLO.
    metadata: dict[str, Any] = dict(label=label, env=env, updates=count, program=text, metrics=metrics)
    np.savez_compressed(OUTPUT_DIRECTORY / re.sub(r"\W+", "_", label), *inputs.values(), *state, **metadata)


def run_benchmark() -> None:
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for label, case in CASES.items():
        if re.search(FLAGS.only, label):
            store_program(label, *case)


def define_flags() -> None:
    flags.DEFINE_string("only", "", "A pattern for the cases to store.")


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
