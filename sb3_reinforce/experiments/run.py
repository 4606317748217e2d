"""One run: train an algorithm on a seed, and return its scores and files. It needs no shared disk."""

import io
import platform
import tempfile
import threading
import traceback
import warnings
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import torch as th
from matplotlib.figure import Figure
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from threadpoolctl import threadpool_limits
from torch.utils.tensorboard import SummaryWriter

from reinforce_envs import GridWorld
from sb3_reinforce.analysis import plot_policy
from sb3_reinforce.experiments.board import write_hparams
from sb3_reinforce.experiments.evaluation import Evaluator
from sb3_reinforce.experiments.experiment import Setup
from sb3_reinforce.experiments.models import absorb_normalization, build
from sb3_reinforce.experiments.records import Job, Outcome, Record, versions
from sb3_reinforce.experiments.sources import changes, code_as_imported
from sb3_reinforce.experiments.tracker import OutOfSteps, Tracker

EVALUATIONS_PER_PICTURE = 4

_one_at_a_time = threading.Lock()  # SB3 seeds global generators, which two threads of a Dask worker would share


def attempt(setups: dict[tuple[str, str], Setup], logs: dict[tuple[str, str], Path], job: Job) -> Outcome:
    """What a worker does. A failure is an outcome too, so that it costs no other run."""
    key = job.env, job.algorithm
    try:
        setup = setups[key]
        if changed := changes(setup.code, code_as_imported(setup.roots)):
            raise RuntimeError(
                f"The comparison and this worker differ in {', '.join(changed)}. On a cluster, install the same code "
                "on every machine and restart its workers."
            )
        return run(setup, job.seed, logs[key] / f"seed{job.seed}" if logs else None)
    except (Exception, SystemExit) as error:
        return failure(job, error)


def failure(job: Job, error: BaseException) -> Outcome:
    message = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(job._asdict() | {"error": message, "traceback": "".join(traceback.format_exception(error))})


def run(setup: Setup, seed: int, logs: Path | None = None) -> Outcome:
    """:param logs: Where to write for TensorBoard as the run goes. Without it, the events are returned."""
    th.set_num_threads(1)
    with _one_at_a_time, threadpool_limits(1), warnings.catch_warnings(), ExitStack() as stack:
        # A cap in the settings is meant, and the report names the algorithms that made no update.
        warnings.filterwarnings("ignore" if "max_episode_steps" in setup.settings else "default", "An episode was cut")
        warnings.filterwarnings("ignore", "learn made no update")
        folder = logs or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = build(setup.algorithm, setup.settings, setup.task.maker, seed, setup.batched)
        assert model.env is not None
        with closing(model.env), closing(TensorBoardOutputFormat(str(folder))) as board:
            model.set_logger(Logger(str(folder), [board]))
            record = Job(setup.task.label, setup.label, seed)._asdict() | _train(model, setup, seed, board.writer)
            write_hparams(board.writer, record, setup.shown_settings)
        absorb_normalization(model)
        model.save(file := io.BytesIO())
        return Outcome(record, file.getvalue(), None if logs else next(folder.glob("events.*")).read_bytes())


def _train(model: BaseAlgorithm, setup: Setup, seed: int, writer: SummaryWriter) -> Record:
    task = setup.task
    evaluator = Evaluator(model, task.maker, seed, task.facts.horizon, task.facts.best is not None)
    world = evaluator.envs[0]

    def evaluate(step: int) -> float:
        # Past the model's logger, whose pending training values belong to another step.
        writer.add_scalar("eval/mean_reward", score := evaluator.curve_point(), step)
        due = len(tracker.greedy) % EVALUATIONS_PER_PICTURE == 0
        if due and evaluator.knows_probabilities and isinstance(world.unwrapped, GridWorld):
            picture = plot_policy(model, world, Figure(figsize=(4, 4)).subplots())  # type: ignore[arg-type]
            writer.add_figure("policy", picture, step, close=False)
        writer.flush()
        return score

    tracker = Tracker(task.steps, task.threshold, evaluate)
    with closing(evaluator):
        with suppress(OutOfSteps):
            model.learn(task.steps, callback=tracker)
        spent = tracker.finish()
        return {
            "final_return": evaluator.final(deterministic=True),
            "sampled_return": evaluator.final(deterministic=False),
            "random_return": evaluator.random_return(),
            "exact": evaluator.table is not None,
            "episodes_cut": evaluator.n_cut,
            "ignored_masks": evaluator.ignores_masks,
            "solved": None if task.threshold is None else bool(tracker.solved),
            **tracker.solved,
            **spent,
            "updates": model._n_updates,
            "greedy_curve": tracker.greedy,
            "training_curve": tracker.training,
            "seconds_curve": tracker.seconds,
            "versions": versions(),
            "machine": f"{platform.system()} {platform.machine()}",
        }
