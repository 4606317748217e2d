"""Running many runs at once, on local cores or on a Dask cluster."""

import os
import queue
import threading
import time
import traceback
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed

import loky

from sb3_reinforce.experiments.envs import missing_extra
from sb3_reinforce.experiments.experiment import Experiment
from sb3_reinforce.experiments.run import Outcome, run

Job = tuple[str, int]  # label, seed
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def attempt(experiment: Experiment, job: Job) -> Outcome:
    """A run's outcome. A failure is one too, so that it costs no other run."""
    try:
        return run(experiment, *job)
    except (Exception, SystemExit) as error:
        return _failure(job, error)


def _failure(job: Job, error: BaseException) -> Outcome:
    message = " ".join(f"{type(error).__name__}: {error}".split())
    details = "".join(traceback.format_exception(error))
    return {"algorithm": job[0], "seed": job[1], "error": message, "traceback": details}, {}


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def on_local_cores(experiment: Experiment, jobs: list[Job], n_workers: int | None) -> Generator[Outcome, None, None]:
    """Each worker is a pool of one process, because a process that crashes takes its whole pool with it."""
    n_workers = min(n_workers or loky.cpu_count(), len(jobs))
    pools: list[loky.ProcessPoolExecutor] = []
    idle: queue.SimpleQueue = queue.SimpleQueue()

    def add_pool() -> None:
        pools.append(loky.ProcessPoolExecutor(1, initializer=_die_with, initargs=(os.getpid(),), env=ONE_THREAD))
        idle.put(pools[-1])

    def work(job: Job) -> Outcome:
        pool = idle.get()
        try:
            outcome = pool.submit(attempt, experiment, job).result()
        except Exception as error:
            add_pool()
            return _failure(job, error)
        idle.put(pool)
        return outcome

    for _ in range(n_workers):
        add_pool()
    threads = ThreadPoolExecutor(n_workers)
    try:
        for future in as_completed([threads.submit(work, job) for job in jobs]):
            yield future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for pool in pools:
            pool.shutdown(kill_workers=True)


def on_cluster(experiment: Experiment, jobs: list[Job], address: str) -> Generator[Outcome, None, None]:
    """Dask gives the runs of a worker that dies to another."""
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("--cluster", "dask") from error

    with distributed.Client(address.strip(), set_as_default=False, timeout=15) as client:
        futures = {client.submit(_Task(experiment, job), pure=False): job for job in jobs}
        for future in distributed.as_completed(list(futures), loop=client.loop):
            job = futures.pop(future)
            try:
                yield future.result()
            except Exception as error:
                yield _failure(job, error)


class _Task:
    """Keeps Dask from looking inside the experiment for tasks of its own."""

    def __init__(self, experiment: Experiment, job: Job) -> None:
        self.experiment, self.job = experiment, job

    def __call__(self) -> Outcome:
        return attempt(self.experiment, self.job)
