"""What a comparison adds to TensorBoard: the HParams table, and curves over seeds with their bands."""

import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tensorboard.plugins.hparams import summary_v2 as hp
from torch.utils.tensorboard import SummaryWriter

from sb3_reinforce.experiments.curves import TITLES, Runs, aggregate
from sb3_reinforce.experiments.experiment import Experiment, slug

METRICS = ("final_return", "sampled_return", "steps_to_solve", "seconds")


def _columns(experiment: Experiment) -> list[str]:
    return sorted({key for _, settings in experiment.algorithms.values() for key in settings})


def write_hparams(writer: Any, experiment: Experiment, record: dict[str, Any]) -> None:
    """One run's row."""
    settings = experiment.describe()["algorithms"][record["algorithm"]]["settings"]
    row = {key: str(settings.get(key, "default")) for key in _columns(experiment)}
    row |= {"algorithm": record["algorithm"], "seed": record["seed"]}
    writer.file_writer.add_summary(hp.hparams_pb(row, trial_id=f"{slug(record['algorithm'])}/seed{record['seed']}"))
    for metric in METRICS:
        if metric in record:
            writer.add_scalar(f"result/{metric}", record[metric], experiment.steps)


def write_summary(folder: Path, experiment: Experiment, runs: Runs, figure: Figure) -> None:
    """Rewrite everything that depends on more than one run."""
    charts: dict[str, dict[str, Any]] = {title: {} for title in TITLES.values()}
    for label in runs:
        with _fresh_writer(folder / slug(label) / "iqm") as writer:
            for kind, title in TITLES.items():
                x, _, estimate = aggregate(runs[label], kind, experiment.steps)
                # Custom Scalars reads tags as patterns, and gives each band a chart of its own.
                tags = [
                    f"with_band/{re.sub(r'[^a-z0-9-]', '_', slug(label))}/{kind}_{part}" for part in estimate._fields
                ]
                charts[title][label] = ["Margin", tags]
                for tag, values in zip([f"aggregate/{kind}_return", *tags], [estimate.value, *estimate], strict=True):
                    for step, value in zip(x, np.where(np.isnan(values), estimate.value, values), strict=True):
                        writer.add_scalar(tag, value, round(step))
    with _fresh_writer(folder / "_summary") as writer:
        writer.add_custom_scalars(charts)
        writer.add_figure("learning_curves", figure, experiment.steps, close=False)
        columns = [hp.HParam(name) for name in ["algorithm", *_columns(experiment)]]
        seed = hp.HParam("seed", hp.Discrete(sorted({run["seed"] for group in runs.values() for run in group})))
        metrics = [hp.Metric(f"result/{metric}", display_name=metric) for metric in METRICS]
        writer.file_writer.add_summary(hp.hparams_config_pb([*columns, seed], metrics))


def _fresh_writer(folder: Path) -> Any:
    shutil.rmtree(folder, ignore_errors=True)
    return SummaryWriter(str(folder))
