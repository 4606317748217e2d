"""Bias and variance on the gridworld, and variance on a task with random starts. About four minutes."""

import gymnasium as gym

from common import FIRST_SEED, show
from sb3_reinforce import Reinforce, ReinforceWithBaseline
from sb3_reinforce.analysis import measure_estimator

CRITIC = {"bootstrap_truncated": False}
ESTIMATORS = {
    "No baseline": (Reinforce, {}),
    '`baseline="mean"`': (Reinforce, {"baseline": "mean"}),
    '`baseline="leave_one_out"`': (Reinforce, {"baseline": "leave_one_out"}),
    "Critic": (ReinforceWithBaseline, CRITIC),
    "Critic, `gae_lambda=0.8`": (ReinforceWithBaseline, {"gae_lambda": 0.8, **CRITIC}),
    "Whitened over the batch": (Reinforce, {"normalize_advantage": True}),
    "Whitened within one episode": (Reinforce, {"normalize_advantage": True, "n_episodes": 1}),
    "Clipped to 0.5": (Reinforce, {"max_grad_norm": 0.5}),
}

rows = [["Estimator", "Bias", "Sampling error", "Cosine", "Variance per episode"]]
for name, (algorithm, settings) in ESTIMATORS.items():
    model = algorithm("MlpPolicy", gym.make("GridWorld-v0"), gamma=1, seed=FIRST_SEED, **{"n_episodes": 8} | settings)
    report = measure_estimator(model, n_batches=40_000 // model.n_episodes, warmup=300)
    figures = (report.bias, report.standard_error, report.cosine)
    rows.append([name, *(f"{x:.3f}" for x in figures), f"{report.variance * report.episodes_per_batch:.3g}"])
show(rows)

rows = [["On Tour-v0, 10 cities", "Variance, relative to no baseline"]]
model = Reinforce("PointerPolicy", env := gym.make_vec("Tour-v0", 16, n_cities=10), gamma=1, seed=FIRST_SEED)
trained, variances = model.learn(10_000).policy.state_dict(), []
for name, settings in {
    "No baseline": {},
    '`baseline="leave_one_out"`': {"baseline": "leave_one_out"},
    "The same with `group_size=4`": {"baseline": "leave_one_out", "group_size": 4},
    '`baseline="greedy"`': {"baseline": "greedy"},
}.items():
    model = Reinforce("PointerPolicy", env, gamma=1, n_episodes=64, seed=FIRST_SEED, **settings)
    model.policy.load_state_dict(trained)
    variances.append(measure_estimator(model, n_batches=200, warmup=0).variance)
    rows.append([name, f"{variances[-1] / variances[0]:.3f}"])
show(rows)
