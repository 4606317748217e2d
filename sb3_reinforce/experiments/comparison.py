"""Comparing algorithms on the same seeds, step budget and evaluation."""

import math
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path

from tqdm import tqdm

from sb3_reinforce.experiments import default_folder, workers
from sb3_reinforce.experiments.experiment import Algorithms, Experiment, GivenWrapper, Options, plan
from sb3_reinforce.experiments.folder import Folder
from sb3_reinforce.experiments.manifest import Manifest
from sb3_reinforce.experiments.names import DEFAULT_ALGORITHMS, Settings, unknown
from sb3_reinforce.experiments.publish import publish
from sb3_reinforce.experiments.records import Job, Record
from sb3_reinforce.experiments.run import attempt, failure

MAX_SEEDS = 10_000
type ScoreRanges = Mapping[str, Sequence[float]]


@dataclass(frozen=True, repr=False)
class Comparison:
    """
    Print it for the tables.

    :param runs: A dict for each finished run, with the columns of ``runs.csv`` and its curves
    :param failures: A dict for each failed run, with its ``error`` and ``traceback``
    :param kept: How many of the ``runs`` had been trained before
    """

    folder: Path
    runs: list[Record]
    failures: list[Record]
    summary: str
    kept: int

    def __repr__(self) -> str:
        kept = f"Kept from before: {self.kept:,} of the {len(self.runs):,} runs.\n" if self.kept else ""
        where = f"The report, figures and models are in {self.folder}. To see the logs:"
        return f"{self.summary}\n\n{kept}{where}\n{_tensorboard_command(self.folder)}"

    @classmethod
    def load(cls, folder: str | Path, score_range: ScoreRanges | None = None) -> Comparison:
        """Rewrite a folder's report from the runs that it holds. It trains nothing, and needs none of their code."""
        found = Folder(Path(folder).expanduser())
        if not found.manifest:
            raise ValueError(f"{found.path} is not a comparison's folder: it has no experiment.json")
        with found.claimed():
            _set_ranges(found, _checked_ranges(score_range, found.manifest))
            return _summarize(found, len(found.finished()))


def compare(
    env: str | Iterable[str] = "GridWorld-v0",
    algorithms: Algorithms = DEFAULT_ALGORITHMS,
    seeds: int = 5,
    first_seed: int = 0,
    steps: int | None = None,
    tuned: bool = False,
    out: str | Path | None = None,
    *,
    env_kwargs: Settings | None = None,
    wrapper: GivenWrapper | list[GivenWrapper] | None = None,
    n_envs: int | None = None,
    batched: bool = False,
    threshold: float | None = None,
    score_range: ScoreRanges | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress_bar: bool = True,
) -> Comparison:
    """
    Train each algorithm on each env and seed, and write the results to a folder. Runs that it already holds are kept.

    :param env: A Gymnasium id or ``module:Id``, with optional arguments as in ``"GridWorld-v0:slip=0.2"``, or several
    :param algorithms: A list of contenders, or a dict of them by your own labels. Each is a name with optional
        settings, such as ``"baseline:learning_rate=1e-3"``, a ``"module:Class"``, an SB3 algorithm's class, or a pair
        of one of those and a dict of settings.
    :param seeds: How many, counted from ``first_seed``
    :param steps: The budget of each run: 100,000, or with ``tuned`` that of ``natural``'s preset
    :param tuned: Start from the presets for each env, which for A2C and PPO are RL Zoo's
    :param out: The folder, by default one under ``runs/`` that is named after the experiment
    :param env_kwargs: Arguments for every env
    :param wrapper: A wrapper's class, its ``"module:Name"``, a pair of that and a dict of arguments, or a list of
        those from the inside out
    :param n_envs: The envs in each run
    :param batched: Give this package's algorithms ``gym.make_vec``'s env
    :param threshold: The mean return of 100 training episodes that counts as solved
    :param score_range: For any of the envs, the two returns that count as 0 and 1 across envs
    :param workers: How many processes, by default one per core. The scores do not depend on it.
    :param cluster: The address of a Dask scheduler to run on instead
    """
    seeds, first_seed = _whole("seeds", seeds, 1, MAX_SEEDS), _whole("first_seed", first_seed, 0, 2**31)
    steps = None if steps is None else _whole("steps", steps, 1, 10**12)
    workers = None if workers is None else _whole("workers", workers, 1, 4096)
    if threshold is not None and not _is_finite(threshold):
        raise ValueError(f"threshold must be a finite number, not {threshold!r}")
    if workers is not None and cluster is not None:
        raise ValueError("Give workers or cluster, not both: a cluster brings its own workers")

    named = None if out is None else Folder(Path(out).expanduser())
    saved = named.manifest if named else {}
    options = Options(steps, tuned, env_kwargs or {}, wrapper or [], n_envs, batched, threshold)
    experiment = plan(env, algorithms, options, saved)
    ranges = _checked_ranges(score_range, saved | experiment.manifest)
    jobs = [Job(*key, seed) for seed in range(first_seed, first_seed + seeds) for key in experiment.setups]

    folder = named or default_folder.folder_for(experiment.manifest)
    with folder.claimed():
        is_new = not folder.manifest
        kept = dict.fromkeys(folder.admit(experiment.manifest, jobs), folder.path)
        _set_ranges(folder, ranges)
        if is_new and not named:
            kept = default_folder.borrow(folder, jobs)
        missing = [job for job in jobs if job not in kept]
        _announce(experiment, kept, len(missing))
        if missing:
            _run(folder, experiment, missing, workers, cluster, progress_bar)
        return _summarize(folder, len(kept))


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _whole(name: str, value: int, least: int, most: int) -> int:
    if not (_is_finite(value) and value == int(value) and least <= value <= most):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


def _checked_ranges(given: ScoreRanges | None, manifest: Manifest) -> dict[str, list[float]]:
    """By the envs' labels. As elsewhere, letter case may differ and the version may be left out."""
    ranges: dict[str, list[float]] = {}
    for name, ends in (given or {}).items():
        labels = [label for label in manifest if name.strip().lower() in (label.lower(), label.lower().split("-v")[0])]
        if not labels:
            raise unknown("env in score_range:", name, manifest)
        if len(ends) != 2 or not all(map(_is_finite, ends)) or ends[0] >= ends[1]:
            raise ValueError(f"The score range of {name} must be two finite numbers, the lower first, not {ends!r}")
        ranges |= {label: [float(end) for end in ends] for label in labels}
    return ranges


def _set_ranges(folder: Folder, ranges: dict[str, list[float]]) -> None:
    for label, entry in folder.manifest.items():
        entry.score_range = ranges.get(label, entry.score_range)
    folder.save_manifest()


def _announce(experiment: Experiment, kept: dict[Job, Path], n_missing: int) -> None:
    """What the user should know before the wait, with or without a progress bar."""
    lines = [f"{label}: {env.out_of_reach}" for label, env in experiment.manifest.items() if env.out_of_reach]
    for path, count in Counter(kept.values()).items():
        lines.append(f"Keeping {count:,} finished run{'s' * (count > 1)} from {path}.")
    if kept:
        lines[-1] += f" Left to train: {n_missing:,}."
    print(*lines, sep="\n", end="\n" if lines else "", file=sys.stderr)


def _run(
    folder: Folder, experiment: Experiment, jobs: list[Job], n_workers: int | None, cluster: str | None, bar: bool
) -> None:
    if cluster is None:
        logs = {key: folder.logs(*key).absolute() for key in experiment.setups}
        finished = workers.on_local_cores(partial(attempt, experiment.setups, logs), jobs, n_workers)
        if bar:
            print("To watch the runs:", _tensorboard_command(folder.path), file=sys.stderr)
    else:
        finished = workers.on_cluster(partial(attempt, experiment.setups, {}), jobs, cluster)
    with closing(finished):
        for job, outcome in tqdm(finished, total=len(jobs), unit="run", smoothing=0, disable=not bar):
            folder.store(failure(job, outcome) if isinstance(outcome, Exception) else outcome)


def _tensorboard_command(folder: Path) -> str:
    return shlex.join(["tensorboard", "--logdir", str(folder.absolute() / "tensorboard")])


def _summarize(folder: Folder, kept: int) -> Comparison:
    records = list(folder.records())
    finished, failures = ([run for run in records if ("error" in run) is failed] for failed in (False, True))
    return Comparison(folder.path, finished, failures, publish(folder, records), kept)
