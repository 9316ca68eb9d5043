"""Trains with one library on request, so that all are driven and timed by the same code.

It runs as a script, also in the peers' environment, and reads one JSON request per line.
"""

import json
import os
import resource
import sys
import time
import timeit
from typing import Any

EVALUATION_SEED = 1000


class TfalLearner:
    def __init__(self, library: str, agent: str, env: str, num_envs: int, seed: int, options: dict[str, Any]) -> None:
        import tf_agents_lite as tfal

        self.env, self._evaluate = env, tfal.evaluate
        self.agent = getattr(tfal, agent)(env, num_envs=num_envs, seed=seed, eval_every=0, **options)

    def train(self, steps: int) -> dict[str, float]:
        return self.agent.train(self.agent.steps + steps, progress=False)[-1]

    def get_warmup_steps(self, _: None) -> int:
        return self.agent.settings.warmup_steps

    def evaluate(self, episodes: int) -> float:
        return self._evaluate(self.agent.policy, self.env, episodes, EVALUATION_SEED).mean_return

    def measure_peak_flops(self, matrix_size: int) -> float:
        """Operations per second in a large matrix product, at the agent's precision."""
        import tensorflow as tf

        from tf_agents_lite.backend import precision

        @tf.function(jit_compile=True)
        def multiply_matrix(matrix: Any) -> Any:
            with precision.use_precision(self.agent.settings.precision, uses_xla=True):
                return precision.matmul(matrix, matrix)

        matrix = tf.random.normal((matrix_size, matrix_size))
        return 2 * matrix_size**3 / min(timeit.repeat(lambda: multiply_matrix(matrix), number=1, repeat=8))


class PeerLearner:
    """Stable-Baselines3 and SBX share one interface."""

    def __init__(self, library: str, agent: str, env: str, num_envs: int, seed: int, options: dict[str, Any]) -> None:
        import importlib

        from stable_baselines3.common import env_util, vec_env

        self.env, is_atari = env, "NoFrameskip" in env
        if is_atari:
            envs = vec_env.VecFrameStack(env_util.make_atari_env(f"ale_py:{env}", num_envs, seed), 4)
        else:
            envs = env_util.make_vec_env(env, num_envs, seed)
        agent_class = getattr(importlib.import_module(library), agent)
        self.model = agent_class("CnnPolicy" if is_atari else "MlpPolicy", envs, seed=seed, **options)

    def train(self, steps: int) -> dict[str, float]:
        self.model.learn(steps, reset_num_timesteps=False)
        return {}

    def get_warmup_steps(self, _: None) -> int:
        return self.model.learning_starts

    def evaluate(self, episodes: int) -> float:
        import gymnasium

        total = 0.0
        with gymnasium.make(self.env) as env:
            for episode in range(episodes):
                observation, done = env.reset(seed=EVALUATION_SEED + episode)[0], False
                while not done:
                    action, _ = self.model.predict(observation, deterministic=True)
                    observation, reward, terminated, truncated, _ = env.step(action)
                    total, done = total + float(reward), terminated or truncated
        return total / episodes


def main() -> None:
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print.
    for line in sys.stdin:
        (method, argument), start = json.loads(line), time.perf_counter()
        result = None
        if method == "build":
            learner: Any = (TfalLearner if argument["library"] == "tf_agents_lite" else PeerLearner)(**argument)
        else:
            result = getattr(learner, method)(argument)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        response = {"result": result, "seconds": time.perf_counter() - start, "megabytes": megabytes}
        print(json.dumps(response), file=responses, flush=True)


if __name__ == "__main__":
    main()
