"""Workers as executors of ``concurrent.futures``: local processes through loky, or those of a Dask cluster."""

import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any

import loky

from sb3_reinforce.extras import missing_extra

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
CONNECT_SECONDS, WORKER_SECONDS = 15, 120  # how long to wait for a scheduler, and for it to have a worker


def new_process() -> loky.ProcessPoolExecutor:
    """A pool of one, because a process that crashes takes its whole pool with it."""
    variables = ONE_THREAD | {"PYTHONHASHSEED": "0"}  # so that all go through a set of names in the same order
    return loky.ProcessPoolExecutor(1, initializer=_obey, initargs=(os.getpid(),), env=variables)


def _obey(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def connect(cluster: Any) -> Any:
    """A Dask client of our own, from a scheduler's address, a cluster or another client."""
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("A cluster", "dask") from error
    address = cluster.scheduler.address if isinstance(cluster, distributed.Client) else cluster
    security = cluster.security if isinstance(cluster, distributed.Client) else None
    address = address.strip() if isinstance(address, str) else address
    return distributed.Client(address, security=security, set_as_default=False, timeout=CONNECT_SECONDS)


@dataclass(eq=False)
class Worker:
    executor: Executor
    has: dict[str, str] = field(default_factory=dict)  # the version of each parcel that it has been sent
    busy_with: Future | None = None


class Pool(ABC):
    latency: float  # about how many seconds a job spends on the way

    @abstractmethod
    def workers(self) -> list[Worker]:
        """Those that there are now."""

    @abstractmethod
    def revive(self, worker: Worker, error: BaseException) -> bool:
        """After a job has ended in this error: whether the worker had died, and is now ready for another try."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the workers, without waiting for their jobs."""


class LocalPool(Pool):
    latency = 0.001

    def __init__(self, n_workers: int | None) -> None:
        self._workers = [Worker(new_process()) for _ in range(n_workers or loky.cpu_count())]

    def workers(self) -> list[Worker]:
        return self._workers

    def revive(self, worker: Worker, error: BaseException) -> bool:
        if died := isinstance(error, loky.BrokenProcessPool):
            worker.executor.shutdown(kill_workers=True)  # type: ignore[call-arg]
            worker.executor, worker.has = new_process(), {}
        return died

    def close(self) -> None:
        for worker in self._workers:
            worker.executor.shutdown(kill_workers=True)  # type: ignore[call-arg]


class ClusterPool(Pool):
    """Each job names the worker that has its parcels. One that dies is no longer listed, and may come back anew."""

    latency = 0.02

    def __init__(self, cluster: object, n_workers: int | None) -> None:
        self._client, self._most = connect(cluster), n_workers
        self._workers: dict[str, Worker] = {}

    def workers(self) -> list[Worker]:
        while not (listed := self._client.nthreads()):
            self._client.wait_for_workers(1, WORKER_SECONDS)
        addresses = sorted(listed, key=lambda address: address not in self._workers)[: self._most]
        self._workers = {address: self._workers.get(address) or self._worker_at(address) for address in addresses}
        return list(self._workers.values())

    def _worker_at(self, address: str) -> Worker:
        return Worker(self._client.get_executor(workers=[address], pure=False))

    def revive(self, worker: Worker, error: BaseException) -> bool:
        return type(error).__name__ == "KilledWorker"  # one that came back at the same address, and died again

    def close(self) -> None:
        self._client.close()
