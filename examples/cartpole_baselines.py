"""
The set-up of Cheng Xi Tsou's "Policy Gradients: REINFORCE with Baseline" (2021) on CartPole-v1, over many seeds.

One hidden layer of 128 ReLU units, Adam at 0.01, one episode per update. The score is the mean of 50 episodes with
sampled actions. The article gives the critic a rate of 0.1, and its notebook 0.01.
"""

import argparse

import numpy as np
import torch as th
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_reinforce import Reinforce, ReinforceWithBaseline
from sb3_reinforce.analysis import TrainingHistory
from sb3_reinforce.experiments.statistics import iqm_interval
from sb3_reinforce.experiments.tables import with_interval

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=10)
parser.add_argument("--episodes", type=int, default=1000)
args = parser.parse_args()

CRITIC = {"n_value_steps": 1, "ent_coef": 0, "bootstrap_truncated": False}
METHODS = {
    "no baseline": (Reinforce, {}),
    "whitening": (Reinforce, {"normalize_advantage": True}),
    "learned value, 0.1": (ReinforceWithBaseline, {"value_learning_rate": 0.1, **CRITIC}),
    "learned value, 0.01": (ReinforceWithBaseline, {"value_learning_rate": 0.01, **CRITIC}),
}
th.set_num_threads(1)

for name, (algorithm, settings) in METHODS.items():
    scores, solved_at = [], []
    for seed in range(args.seeds):
        network = {"net_arch": [128], "activation_fn": th.nn.ReLU, "ortho_init": False}
        model = algorithm("MlpPolicy", "CartPole-v1", 0.01, n_episodes=1, policy_kwargs=network, seed=seed, **settings)
        model.learn(total_episodes=args.episodes, callback=(history := TrainingHistory()))
        scores.append(evaluate_policy(model, model.get_env(), 50, deterministic=False)[0])
        last_100 = np.convolve(history.returns, np.ones(100))[99 : args.episodes] / 100
        solved_at += [100 + int(index) for index in np.flatnonzero(last_100 >= 450)[:1]]
    print(f"{name}: IQM {with_interval(iqm_interval(scores))}, from {min(scores):.0f} to {max(scores):.0f}")
    if solved_at:
        print(f"    {len(solved_at)} of {args.seeds} averaged 450, after a mean {np.mean(solved_at):.0f} episodes")
