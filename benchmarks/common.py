"""What the benchmarks share. Importing it limits this process and its children to one thread."""

import os
import time

import loky
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from threadpoolctl import threadpool_limits

from sb3_reinforce import Reinforce
from sb3_reinforce.experiments.report import table
from sb3_reinforce.workers.pool import ONE_THREAD

if not os.environ.get("BENCHMARK_DEFAULT_THREADS"):
    os.environ.update(ONE_THREAD)
    threadpool_limits(1)
    th.set_num_threads(1)

FIRST_SEED = 4000  # the defaults and presets were tuned on seeds 100 to 199


def over_seeds(function, n_seeds, first=FIRST_SEED):
    """`function(seed)` for each seed, on all cores."""
    return list(loky.get_reusable_executor().map(function, range(first, first + n_seeds)))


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
