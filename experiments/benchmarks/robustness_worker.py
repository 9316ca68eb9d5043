"""Trains default agents under changes of units. It runs as a script, also in the peers' environment.

Each line of input is a case as JSON, and each line of output is that case with its score.
"""

import json
import sys
from typing import Any

from robustness_tasks import TASKS, TRANSFORMATIONS, ChangedUnits, compute_score

TOTAL_STEPS = {"SAC": 1500, "TD3": 2000, "STEVE": 1800, "DQN": 6000, "PPO": 30_720}


def measure_score(library: str, agent: str, task: str, transformation: str, seed: int) -> float:
    def make_env() -> ChangedUnits:
        return ChangedUnits(TASKS[task](is_discrete=agent == "DQN"), **TRANSFORMATIONS[transformation])

    if library == "tf_agents_lite":
        import tf_agents_lite as tfal

        learner = getattr(tfal, agent)(make_env, seed=seed, eval_every=0)
        learner.train(TOTAL_STEPS[agent], progress=False)
        return compute_score(make_env(), lambda observation: learner.policy.act(observation).action)

    import stable_baselines3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env: Any = DummyVecEnv([make_env])
    env = VecNormalize(env) if library.endswith("VecNormalize") else env
    normalize = getattr(env, "normalize_obs", lambda observation: observation)
    try:
        model = getattr(stable_baselines3, agent)("MlpPolicy", env, seed=seed, device="cpu").learn(TOTAL_STEPS[agent])
    except ValueError:  # PyTorch's distributions reject the NaN of a diverged network.
        return 0.0
    return compute_score(make_env(), lambda observation: model.predict(normalize(observation), deterministic=True)[0])


if __name__ == "__main__":
    for line in sys.stdin:
        case = json.loads(line)
        print(json.dumps(case | {"score": round(measure_score(**case), 3)}), flush=True)
