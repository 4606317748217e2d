"""The bias and variance of each estimator, for an untrained policy on the gridworld. About two minutes."""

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
