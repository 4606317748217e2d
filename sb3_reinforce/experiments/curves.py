"""Learning curves over seeds, and their figure."""

from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_reinforce.experiments.experiment import Experiment
from sb3_reinforce.experiments.statistics import Estimate, iqm_interval

TITLES = {"training": "Training: mean of the last 100 episodes", "greedy": "Evaluation: greedy actions"}
Runs = dict[str, list[dict[str, Any]]]  # the finished runs by label


def aggregate(runs: list[dict[str, Any]], kind: str, steps: int) -> tuple[np.ndarray, np.ndarray, Estimate]:
    """The steps at which every run has a score, those scores as ``(n_runs, n_points)``, and their IQM."""
    scores = np.array([run[f"{kind}_curve"] for run in runs], float)
    known = ~np.isnan(scores).any(axis=0)
    x, scores = np.linspace(0, steps, len(known))[known], scores[:, known]
    return x, scores, iqm_interval(scores, n_resamples=2000) if known.any() else Estimate(x, x, x)


@rc_context({"text.parse_math": False})
def draw(experiment: Experiment, runs: Runs) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for ax, (kind, title) in zip(figure.subplots(1, 2), TITLES.items(), strict=True):
        lines = []
        for index, label in enumerate(runs):
            x, scores, (value, low, high) = aggregate(runs[label], kind, experiment.steps)
            colour, dashes = f"C{index}", ["-", "--", "-.", ":"][index % 4]  # so that equal curves both show
            ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
            lines += ax.plot(x, value, dashes, color=colour, linewidth=2, zorder=3)
            ax.plot(x, scores.T, color=colour, alpha=0.25, linewidth=0.5)
        ax.set(title=title, xlabel="Environment steps", ylabel="Return", xlim=(0, experiment.steps))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.grid(alpha=0.3)
    labels = [f"{label} (n = {len(runs[label])})" for label in runs]
    figure.legend(lines, labels, loc="outside lower center", ncols=max(1, 120 // (max(map(len, labels)) + 8)))
    figure.suptitle(f"{experiment.spec.id}: interquartile mean, 95% bootstrap band and each run")
    return figure
