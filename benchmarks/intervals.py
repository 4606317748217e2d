"""How often `compare`'s 95% intervals hold the true IQM, and how often its test separates an algorithm from itself."""

import tempfile

import numpy as np

from common import FIRST_SEED, show
from sb3_reinforce.experiments import compare
from sb3_reinforce.experiments.statistics import ALPHA, iqm, p_value, stratified_iqm

N_SAMPLES = 2000
POPULATION = 1_000_000
rng = np.random.default_rng(FIRST_SEED)


def coverage(populations, n_runs, widen=True):
    """Each population is the scores that one env can give."""
    truth = iqm(np.concatenate(populations))
    samples = ([rng.choice(scores, n_runs) for scores in populations] for _ in range(N_SAMPLES))
    intervals = (stratified_iqm(sample, widen) for sample in samples)
    return f"{np.mean([low <= truth <= high for _, low, high in intervals]):.0%}"


def false_findings(scores, n_runs):
    pairs = rng.choice(scores, (N_SAMPLES, 2, 1, n_runs))
    return f"{np.mean([p_value(*pair) < ALPHA for pair in pairs]):.1%}"


def short_cartpole_runs():
    env, algorithms = "CartPole-v1:max_episode_steps=100", {"mean": ("mean", {"policy_kwargs": {"net_arch": [8]}})}
    with tempfile.TemporaryDirectory() as out:
        runs = compare(env, algorithms, 1000, FIRST_SEED, steps=400, out=out, progress_bar=False).runs
    return np.array([run["final_return"] for run in runs])


normal, cartpole = rng.normal(size=POPULATION), short_cartpole_runs()
skewed, clusters = np.exp(normal), normal + 20 * rng.binomial(1, 0.7, POPULATION)
shapes = {
    "Normal": normal,
    "Log-normal": skewed,
    "Two distant clusters, of 30% and 70%": clusters,
    "CartPole": cartpole,
}
sizes = 5, 10, 20
show(
    [
        ["Intervals that hold the IQM", *(f"{n} runs" for n in sizes)],
        ["Normal, with the plain percentile interval", *(coverage([normal], n, widen=False) for n in sizes)],
        *([name, *(coverage([scores], n) for n in sizes)] for name, scores in shapes.items()),
    ]
)
show([["False findings", *(f"{n} runs" for n in sizes)], ["CartPole", *(false_findings(cartpole, n) for n in sizes)]])

across = {"Alike": [normal] * 3, "Two deviations apart": [normal - 2, normal, normal + 2]}
sizes = 3, 5, 10
show(
    [
        ["Three envs with normal scores", *(f"{n} runs an env" for n in sizes)],
        *([name, *(coverage(envs, n) for n in sizes)] for name, envs in across.items()),
    ]
)
