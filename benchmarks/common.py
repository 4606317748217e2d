"""What the benchmarks share. Import it first: it sets the thread counts before NumPy and torch load."""

import os

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
if not os.environ.get("BENCHMARK_DEFAULT_THREADS"):
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))

import time  # noqa: E402

import loky  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402

from sb3_reinforce import Reinforce  # noqa: E402
from sb3_reinforce.experiments.report import table  # noqa: E402

FIRST_SEED = 1000  # the defaults and presets were tuned on seeds 100 to 199


def over_seeds(function, n_seeds):
    """`function(seed)` for each seed, on all cores."""
    return list(loky.get_reusable_executor().map(function, range(FIRST_SEED, FIRST_SEED + n_seeds)))


def show(rows):
    print(table([[str(cell) for cell in row] for row in rows]), end="\n\n", flush=True)


def trained_steps_per_second(model, steps, callback: BaseCallback | None = None):
    """By the wall clock, updates included, counting only the steps that enter a batch."""
    sizes, train = [], model.train

    def counting_train():
        sizes.append(len(model.rollout_buffer) if isinstance(model, Reinforce) else model.n_steps * model.n_envs)
        train()

    model.train = counting_train
    start = time.perf_counter()
    model.learn(steps, callback)
    return sum(sizes) / (time.perf_counter() - start)
