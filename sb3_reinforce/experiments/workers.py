"""Calling a function on many jobs at once, on local cores or on a Dask cluster."""

import queue
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import cloudpickle
import loky

from sb3_reinforce.workers.pool import connect, new_process

# Each job with what it returned or raised, as they finish. Closing the generator stops the rest.
type Finished[Job, Result] = Generator[tuple[Job, Result | Exception]]


class _Sealed[Job, Result]:
    """
    A function as bytes, which only the worker opens, and afresh for each job.

    So no job sees what another did to the function's objects, a module that a worker lacks is that job's error and
    not a crash, and a Dask scheduler needs none of the user's modules.
    """

    def __init__(self, function: Callable[[Job], Result]) -> None:
        self.pickled = cloudpickle.dumps(function)

    def __call__(self, job: Job) -> Result:
        return cloudpickle.loads(self.pickled)(job)


def on_local_cores[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], n_workers: int | None
) -> Finished[Job, Result]:
    n_workers, sealed = min(n_workers or loky.cpu_count(), len(jobs)), _Sealed(function)
    pools: list[loky.ProcessPoolExecutor] = []
    idle: queue.SimpleQueue[loky.ProcessPoolExecutor] = queue.SimpleQueue()

    def add_pool() -> None:
        pools.append(new_process())
        idle.put(pools[-1])

    def work(job: Job) -> tuple[Job, Result | Exception]:
        pool = idle.get()
        try:
            result = pool.submit(sealed, job).result()
        except Exception as error:
            add_pool()
            pool.shutdown(kill_workers=True)
            return job, error
        idle.put(pool)
        return job, result

    for _ in range(n_workers):
        add_pool()
    threads = ThreadPoolExecutor(n_workers)
    try:
        for future in as_completed(threads.submit(work, job) for job in jobs):  # which lets go of each result
            yield future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for pool in pools:
            pool.shutdown(kill_workers=True)


def on_cluster[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], address: str
) -> Finished[Job, Result]:
    """Dask gives the jobs of a worker that dies to another."""
    with connect(address) as client:
        from distributed import as_completed  # which `connect` has found to be installed

        futures = dict(zip(client.map(_Sealed(function), jobs, pure=False), jobs, strict=True))
        for future in as_completed(list(futures), loop=client.loop):
            try:
                result = future.result()
            except Exception as error:
                result = error
            yield futures.pop(future), result
