"""Measures cloning and fine-tuning, and prints a line of JSON for each seed. Datasets are kept and reused.

python -m experiments.benchmarks.cloning --task=clone --env=Hopper-v5 --expert_steps=300000 --work_dir=runs/cloning
"""

import json
import pathlib
import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from absl import flags

import tf_agents_lite as tfal
from tf_agents_lite.cli import main as binary

FLAGS = flags.FLAGS
RECORDED_EPISODES = 20
EXPERT_SEED = 100
# Far from the seeds of the recorded episodes.
TEST_SEED = 10_000
type Results = Iterator[dict[str, Any]]


def define_flags() -> None:
    flags.DEFINE_enum("task", "clone", list(TASKS), "What to measure.")
    flags.DEFINE_string("env", "CartPole-v1", "For clone and fine_tune.")
    flags.DEFINE_string("demonstrations", None, "For held_out.")
    flags.DEFINE_string("work_dir", "runs/cloning", "Holds the datasets.")
    flags.DEFINE_list("seeds", "0,1,2", "Seeds of the clones and the PPO runs.")
    flags.DEFINE_float("solved", None, "For fine_tune: the return that solves --env, if not its reward_threshold.")
    binary.define_count("expert_steps", 20_000, "For clone: steps of PPO that make the expert.")
    binary.define_count("updates", 10_000, "Updates of each clone.")
    binary.define_count("max_steps", 500_000, "Step limit of a fine-tuning or from-scratch run.")
    binary.define_count("eval_every", 2048, "Steps between the evaluations of those runs.")
    binary.define_count("episodes", 10, "Episodes in each of those evaluations.")


def record_expert(expert: Any) -> pathlib.Path:
    dataset = pathlib.Path(FLAGS.work_dir) / f"{FLAGS.env}_{expert.steps}-v0"
    if not dataset.exists():
        tfal.record_demonstrations(expert.policy, FLAGS.env, dataset, RECORDED_EPISODES)
    return dataset


def evaluate_on_test_seeds(agent: Any) -> float:
    return tfal.evaluate(agent.policy, FLAGS.env, 20, TEST_SEED).mean_return


def train_clone(demonstrations: Any, seed: int) -> Any:
    agent = tfal.BC(demonstrations, seed=seed)
    agent.train(FLAGS.updates)
    return agent


def measure_clone(seeds: list[int]) -> Results:
    with tfal.PPO(FLAGS.env, seed=EXPERT_SEED, eval_every=0) as expert:
        expert.train(FLAGS.expert_steps)
    dataset, expert_return = record_expert(expert), evaluate_on_test_seeds(expert)
    for seed in seeds:
        score = evaluate_on_test_seeds(train_clone(dataset, seed))
        yield {"seed": seed, "expert": expert_return, "clone": score, "share": score / expert_return}


def train_until(score: float, seed: int, init_from: Any = None) -> tuple[Any, list[float]]:
    """Default PPO, trained until an evaluation first reaches `score`; and its evaluations."""
    evaluation = {"eval_every": FLAGS.eval_every, "report_every": FLAGS.eval_every, "eval_episodes": FLAGS.episodes}
    with tfal.PPO(FLAGS.env, seed=seed, init_from=init_from, **evaluation) as agent:
        history = agent.train(FLAGS.max_steps, callback=lambda _, metrics: metrics["eval_return"] >= score)
    return agent, [row["eval_return"] for row in history]


def measure_fine_tune(seeds: list[int]) -> Results:
    """The intermediate expert is a PPO run that is stopped when it first has half of the solved score."""
    solved = FLAGS.solved or gym.spec(FLAGS.env).reward_threshold
    if solved is None:
        raise tfal.UsageError(f"{FLAGS.env} has no reward_threshold. Pass --solved.")
    expert, _ = train_until(solved / 2, EXPERT_SEED)
    dataset = record_expert(expert)
    for seed in seeds:
        policy = train_clone(dataset, seed).policy
        score = tfal.evaluate(policy, FLAGS.env, FLAGS.episodes).mean_return  # On the evaluation seeds.
        result: dict[str, Any] = {"seed": seed, "expert": evaluate_on_test_seeds(expert), "clone": score}
        for start, init_from in ("clone", policy), ("scratch", None):
            agent, scores = train_until(solved, seed, init_from)
            result[f"steps_from_{start}"] = agent.steps if scores[-1] >= solved else None
            result.setdefault("lowest_share", min(scores) / score)
        yield result


def measure_held_out(seeds: list[int]) -> Results:
    """The best policy's validation figures, against the mean or most frequent action of the training steps."""
    demonstrations = tfal.load_demonstrations(binary.get_required_flag("demonstrations"))
    size = demonstrations.space_spec.continuous_size
    for seed in seeds:
        agent = train_clone(demonstrations, seed)
        training_indices, validation_indices = (
            np.concatenate(ranges) for ranges in (agent.training_rows, agent.validation_rows)
        )
        outputs = agent.policy.run_signature(
            {name: array[validation_indices] for name, array in demonstrations.inputs.items()}
        )
        predictions = demonstrations.space_spec.encode_actions(outputs)
        training_actions, targets = demonstrations.vectors[training_indices], demonstrations.vectors[validation_indices]
        result = {"seed": seed, "steps": len(validation_indices)}
        if size:
            errors = {
                "squared_error": predictions - targets,
                "squared_error_of_mean": training_actions.mean(0) - targets,
            }
            result |= {name: np.mean(error[:, :size] ** 2).item() for name, error in errors.items()}
        if demonstrations.space_spec.branches:
            mode = [np.bincount(branch).argmax() for branch in training_actions[:, size:].T.astype(int)]
            choices = {"accuracy": predictions[:, size:], "accuracy_of_mode": mode}
            result |= {name: np.mean(choice == targets[:, size:]).item() for name, choice in choices.items()}
        yield result


def measure_loading(seeds: list[int]) -> Results:
    """The best of three loads of CartPole recordings, as a Minari dataset and as .npz."""
    for episodes in 40, 400:
        dataset = pathlib.Path(FLAGS.work_dir) / f"loading_{episodes}-v0"
        if not dataset.exists():
            tfal.record_demonstrations(lambda state: int(state[3] > 0), "CartPole-v1", dataset, episodes, seeds[0])
        loaded = tfal.load_demonstrations(dataset)
        np.savez(
            file := dataset.with_suffix(".npz"),
            observations=np.concatenate([episode.observations[:-1] for episode in loaded.episodes]),
            actions=np.concatenate([episode.actions for episode in loaded.episodes]),
            terminations=np.isin(np.arange(len(loaded)) + 1, np.cumsum(loaded.lengths)),
        )
        for path in dataset, file:
            seconds = []
            for _ in range(3):
                start = time.process_time()
                tfal.load_demonstrations(path, action_space=loaded.action_space)
                seconds.append(time.process_time() - start)
            yield {"source": path.name, "steps": len(loaded), "processor_seconds": min(seconds)}


TASKS = {
    "clone": measure_clone,
    "fine_tune": measure_fine_tune,
    "held_out": measure_held_out,
    "loading": measure_loading,
}


def run_task() -> None:
    binary.load_tensorflow()
    for result in TASKS[FLAGS.task](list(map(int, FLAGS.seeds))):
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    binary.run_binary(run_task, __doc__, define_flags)
