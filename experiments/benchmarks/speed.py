"""Steps per second against Stable-Baselines3 and SBX, on the same work. Results go to docs/results/.

    python -m experiments.benchmarks.speed [--only=PPO] [--env=Ant-v5]

The libraries' short rounds are interleaved, so drift in the machine's speed affects them equally.
"""

import contextlib
import re
import time
from typing import Any, NamedTuple

import gymnasium
from absl import flags

from experiments.benchmarks.arithmetic import count_operations_per_step
from experiments.benchmarks.libraries import SB3, SBX, SIMULATOR, TFAL, Worker, store_results
from tf_agents_lite.cli import main as binary

FLAGS = flags.FLAGS
FLOAT32 = f"{TFAL} float32"
ROUND_SECONDS = 1.5


class Case(NamedTuple):
    agent: str
    env: str
    num_envs: int
    steps: int  # A round is a multiple of this, so it holds complete rollouts.

    def __str__(self) -> str:
        return f"{self.agent}, {self.env}, {self.num_envs} env{'s' * (self.num_envs > 1)}"


CASES = [
    Case("SAC", "Pendulum-v1", 1, 120),
    Case("SAC", "HalfCheetah-v5", 1, 120),
    Case("SAC", "Humanoid-v5", 1, 120),
    Case("SAC", "HalfCheetah-v5", 16, 1920),
    Case("TD3", "HalfCheetah-v5", 1, 120),
    Case("TD3", "Humanoid-v5", 1, 120),
    Case("DQN", "CartPole-v1", 1, 2000),
    Case("DQN", "CartPole-v1", 16, 16_000),
    Case("PPO", "CartPole-v1", 1, 2048),
    Case("PPO", "HalfCheetah-v5", 1, 2048),
    Case("PPO", "Humanoid-v5", 1, 2048),
    Case("PPO", "CartPole-v1", 16, 32_768),
    Case("PPO", "HalfCheetah-v5", 16, 32_768),
    Case("PPO", "Humanoid-v5", 16, 32_768),
    Case("PPO", "PongNoFrameskip-v4", 8, 1024),
]


def get_options(case: Case, library: str) -> dict[str, Any] | None:
    """Returns Stable-Baselines3's default hyperparameters under `library`'s names, or None to skip the case."""
    is_atari, is_tfal = "NoFrameskip" in case.env, library in (TFAL, FLOAT32)
    if library == FLOAT32 and case.agent != "SAC":
        return None
    if is_tfal:
        settings: dict[str, Any] = dict(preset="atari" if is_atari else "sb3", schedule_steps=10**7)
        settings |= dict(precision="float32") if library == FLOAT32 else {}
        if case.agent != "PPO":  # The peers update once per so many steps of all their environments together.
            settings["updates_per_step"] = (0.25 if case.agent == "DQN" else 1) / case.num_envs
        return settings | (dict(exploration_fraction=0.0) if case.agent == "DQN" else {})
    if is_atari:  # SBX's PPO has no convolutional policy.
        atari_options = dict(
            n_steps=128, batch_size=256, n_epochs=4, learning_rate=2.5e-4, clip_range=0.1, ent_coef=0.01
        )
        return atari_options if library == SB3 else None
    if case.agent == "DQN":  # Timed after exploration has decayed, when nearly every action needs the network.
        return dict(policy_kwargs=dict(net_arch=[64, 64]), exploration_initial_eps=0.05)
    return dict(policy_kwargs=dict(net_arch=[400, 300]), learning_rate=1e-3) if case.agent == "TD3" else {}


def measure_simulator_rate(name: str, steps: int = 2000) -> float:
    """Steps per second of one bare environment under random actions."""
    with gymnasium.make(name) as env:
        env.reset(seed=0)
        actions, start = [env.action_space.sample() for _ in range(steps)], time.perf_counter()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        seconds = time.perf_counter() - start
    return steps / seconds


def measure_steady_state(case: Case, workers: dict[str, Worker]) -> None:
    active_workers = {name: worker for name, worker in workers.items() if get_options(case, name) is not None}
    steps = {}
    for name, worker in active_workers.items():
        worker.build(case.agent, case.env, get_options(case, name) or {}, case.num_envs)
        worker.send_request("train", case.steps)  # Past the warm-up and all compilation.
        steps[name] = case.steps * max(1, round(ROUND_SECONDS / worker.send_request("train", case.steps)["seconds"]))
    operations = count_operations_per_step(case.agent, case.env, case.num_envs)
    limits = {
        name: worker.send_request("measure_peak_flops", 2048)["result"]
        for name, worker in active_workers.items()
        if worker.library == TFAL
    }

    def measure_rate(name: str) -> float:
        if name == SIMULATOR:
            return measure_simulator_rate(case.env)
        return steps[name] / active_workers[name].send_request("train", steps[name])["seconds"]

    names = [*active_workers, *[SIMULATOR] * ("NoFrameskip" not in case.env)]
    rows = [
        {"case": str(case), "library": name, "round": index, "steps_per_second": round(measure_rate(name))}
        | {"operations_per_step": round(operations), "gigaflops_limit": round(limits.get(name, 0) / 1e9) or ""}
        for index in range(FLAGS.rounds)
        for name in names
    ]
    store_results("speed_untuned" if FLAGS.env else "speed", rows, ("case",))
    print(
        case,
        {name: [row["steps_per_second"] for row in rows if row["library"] == name] for name in names},
        flush=True,
    )


def measure_startup(workers: dict[str, Worker]) -> None:
    """Times a new process's imports, construction, and first updates of SAC on HalfCheetah."""
    case, rows = CASES[1], []
    for name, worker in workers.items():
        built, trained = (
            worker.build(case.agent, case.env, get_options(case, name) or {}),
            worker.send_request("train", 110),
        )
        seconds = round(built["seconds"] + trained["seconds"], 1)
        rows.append({"library": name, "seconds": seconds, "megabytes": round(trained["megabytes"])})
    store_results("start_up", rows, ("library",))


def define_flags() -> None:
    flags.DEFINE_string("only", "", "A pattern that a case's name must match.")
    flags.DEFINE_string("env", None, "Times the selected cases on this environment instead.")
    binary.define_count("rounds", 5, "Timed rounds of each case.")
    flags.DEFINE_string("peers_python", None, "An interpreter with the peer libraries; by default they are installed.")


def run_benchmark() -> None:
    cases = [case._replace(env=FLAGS.env or case.env) for case in CASES if re.search(FLAGS.only, str(case))]
    with contextlib.ExitStack() as stack:
        names = TFAL, FLOAT32, SB3, SBX
        workers = {name: stack.enter_context(Worker(name.split()[0], FLAGS.peers_python)) for name in names}
        if not FLAGS.env:
            measure_startup(workers)
        for case in dict.fromkeys(cases):
            measure_steady_state(case, workers)


if __name__ == "__main__":
    binary.run_binary(run_benchmark, __doc__, define_flags)
