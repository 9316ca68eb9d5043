"""Return against steps and time. Results go to docs/results/curves.csv, and `report` draws them.

python -m experiments.benchmarks.learning --suite=noisy_model
"""

import itertools
import re
from typing import Any, NamedTuple

from absl import flags

from experiments.benchmarks.libraries import SBX, TFAL, Worker, store_results
from tf_agents_lite.cli import main as binary

FLAGS = flags.FLAGS
LOCOMOTION = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")
MUJOCO = (*LOCOMOTION, "Ant-v5")
HELD_OUT = ("Humanoid-v5", "Swimmer-v5", "Pusher-v5")  # No default was chosen on these.


class Variant(NamedTuple):
    label: str
    agent: str
    envs: tuple[str, ...]
    steps: int
    eval_every: int
    options: dict[str, Any] = {}
    library: str = TFAL


_CROSSQ_256 = dict(learning_starts=5000, policy_kwargs=dict(net_arch=dict(pi=[256, 256], qf=[256, 256])))
_PENDULUM = ("Pendulum-v1",), 6000, 1000
SUITES = {
    "sac": [
        Variant("SAC", "SAC", MUJOCO, 100_000, 5000),
        Variant("SAC, float32", "SAC", LOCOMOTION, 100_000, 5000, dict(precision="float32")),
        Variant("SAC, preset sb3", "SAC", LOCOMOTION[:1], 100_000, 5000, dict(preset="sb3")),
        Variant("SBX SAC", "SAC", LOCOMOTION, 100_000, 5000, dict(learning_starts=5000), SBX),
        Variant("SBX CrossQ-256", "CrossQ", MUJOCO, 100_000, 5000, _CROSSQ_256, SBX),
    ],
    "held_out": [
        Variant("SAC", "SAC", HELD_OUT, 100_000, 5000),
        Variant("SBX CrossQ-256", "CrossQ", HELD_OUT, 100_000, 5000, _CROSSQ_256, SBX),
    ],
    "units": [Variant("SAC, float32", "SAC", LOCOMOTION, 50_000, 5000, dict(precision="float32"))],
    "expansion": [
        Variant(agent, agent, LOCOMOTION[:2], steps, 5000)
        for agent, steps in {"DDPG": 50_000, "MVE": 25_000, "STEVE": 25_000}.items()
    ],
    "noisy_model": [
        Variant("DDPG", "DDPG", *_PENDULUM),
        Variant("STEVE's learner with no model", "STEVE", *_PENDULUM, dict(horizon=0)),
        *(
            Variant(f"{agent}, model noise {level}", agent, *_PENDULUM, dict(model_noise=level))
            for agent, level in itertools.product(("MVE", "STEVE"), (0, 5))
        ),
    ],
    "defaults": [
        Variant("SAC", "SAC", *_PENDULUM),
        Variant("PPO", "PPO", ("CartPole-v1",), 50_000, 10_000),
        Variant("PPO", "PPO", ("Acrobot-v1",), 150_000, 50_000),
        Variant("PPO", "PPO", ("Taxi-v4",), 200_000, 50_000),
        Variant("PPO", "PPO", ("Hopper-v5",), 1_000_000, 100_000),
        Variant("DQN", "DQN", ("CartPole-v1",), 50_000, 5000),
    ],
}
TIMED_VARIANTS = [variant for variant in SUITES["sac"] if variant.label == "SAC" or variant.library != TFAL]


def define_flags() -> None:
    flags.DEFINE_enum("suite", "sac", list(SUITES), f"One of {', '.join(SUITES)}.")
    flags.DEFINE_string("only", "", "A pattern that 'LABEL on ENV' must match.")
    flags.DEFINE_list("seeds", ["0", "1", "2"], "One run each.")
    binary.define_count("max_steps", None, "Ends each run early.")
    flags.DEFINE_bool("timed", True, "Pass --notimed on a busy machine, and no seconds are stored.")
    flags.DEFINE_string("peers_python", None, "An interpreter with the peer libraries; by default they are installed.")


def measure_curve(worker: Worker, variant: Variant, env: str, seed: int) -> list[dict[str, Any]]:
    """Seconds include import, construction and compilation, and exclude evaluation."""
    options = variant.options | ({"schedule_steps": variant.steps} if variant.library == TFAL else {})
    seconds, rows = worker.build(variant.agent, env, options, seed=seed)["seconds"], []
    episodes = 5 if env in MUJOCO + HELD_OUT else 100 if env == "Taxi-v4" else 20
    for step in range(variant.eval_every, min(variant.steps, FLAGS.max_steps or variant.steps) + 1, variant.eval_every):
        response = worker.send_request("train", variant.eval_every)
        seconds += response["seconds"]
        model_use = response["result"].get("model_use")
        rows.append(
            {"suite": FLAGS.suite, "label": variant.label, "env": env, "seed": seed, "step": step}
            | {
                "seconds": round(seconds, 1) if FLAGS.timed else "",
                "model_use": "" if model_use is None else round(model_use, 3),
            }
            | {"return": round(worker.send_request("evaluate", episodes)["result"], 1)}
        )
    return rows


def run_benchmark() -> None:
    for seed, variant in itertools.product(map(int, FLAGS.seeds), SUITES[FLAGS.suite]):
        for env in variant.envs:
            if re.search(FLAGS.only, f"{variant.label} on {env}"):
                with Worker(variant.library, FLAGS.peers_python) as worker:
                    rows = measure_curve(worker, variant, env, seed)
                store_results("curves", rows, ("suite", "label", "env", "seed"))
                print(f"{variant.label} on {env}, seed {seed}:", *(round(row["return"], 1) for row in rows), flush=True)


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
