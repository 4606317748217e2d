"""Sharing out a batch's episodes, so that all workers finish at about the same time and none that dies loses any."""

import math
import pickle
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from typing import Any

from sb3_reinforce.workers.player import Episode, Job, Rules, Seeds
from sb3_reinforce.workers.pool import Pool, Worker
from sb3_reinforce.workers.remote import Failure, Parcel, forget, serve

SHORTEST_JOB = 8  # times the pool's latency, so that little of a worker's time goes on waiting for the next
LONGEST_JOB = 1.0  # seconds, unless it is a single episode, so that callbacks hear of progress
MOST_DEATHS = 3  # in one episode, after which the env is taken to be the cause
POLL_SECONDS, CLOSING_SECONDS = 0.5, 5


class WorkerTraceback(Exception):
    """The cause of an exception that was raised in a worker. Its text is the traceback there."""


def parcel(pickled: bytes) -> Parcel:
    return Parcel(uuid.uuid4().hex, pickled)


class Crew:
    """The workers of a pool, each with a ``Player`` of its own. They are let go when the crew is closed or dropped."""

    def __init__(self, pool: Pool, player: Parcel) -> None:
        self._pool, self._name = pool, uuid.uuid4().hex
        self.abandon = weakref.finalize(self, pool.close)
        self._parcels = {"player": player}
        self._episode_seconds = math.inf  # lately
        self.size = 0

    def start(self) -> None:
        """Have every worker make its env, and wait for that, so that what goes wrong there shows at once."""
        starting = {worker: self._submit(worker, None) for worker in self._pool.workers()}
        while wait(starting.values(), POLL_SECONDS).not_done and starting.keys() <= set(self._pool.workers()):
            pass
        for future in starting.values():
            if not future.done() or future.exception():
                raise RuntimeError("A worker died while it made its env. Try make_env in a process of its own.")
            for failure in _opened(future):
                _checked(failure)
        self.size = len(starting)

    def play(self, seeds: Sequence[Seeds], rules: Rules, parcels: dict[str, Parcel]) -> Iterator[Episode]:
        """An episode for each of the ``seeds``, in their order, whoever plays it. A failure raises in its turn."""
        workers, batch = self._pool.workers(), _Batch(seeds)
        self._parcels, self.size = self._parcels | parcels, len(workers)
        for number in range(len(seeds)):
            while True:
                for worker in workers:
                    if worker.busy_with is not None and worker.busy_with.done():
                        self._take_answer(worker, worker.busy_with, batch)
                    if worker.busy_with is None and batch.todo:
                        numbers = batch.under_way[worker] = self._take_job(batch.todo)
                        worker.busy_with = self._submit(worker, Job([seeds[each] for each in numbers], rules))
                if number in batch.arrived:
                    break
                workers = self._wait(workers, batch)
            yield _checked(batch.arrived.pop(number))

    def _wait(self, workers: list[Worker], batch: _Batch) -> list[Worker]:
        """Until some job is done, or a while has passed. Return the workers that there are then."""
        jobs = [worker.busy_with for worker in workers if worker.busy_with is not None]
        if wait(jobs, POLL_SECONDS, FIRST_COMPLETED).done:
            return workers
        remaining = self._pool.workers()
        for worker in workers:
            if worker not in remaining and worker.busy_with is not None:
                worker.busy_with.cancel()
                batch.note_death(worker, None)
        return remaining

    def _take_answer(self, worker: Worker, future: Future, batch: _Batch) -> None:
        worker.busy_with = None
        if (error := future.exception()) is not None and self._pool.revive(worker, error):
            batch.note_death(worker, error)
        elif (numbers := batch.under_way.pop(worker, None)) is not None:  # and not a job of a batch that was stopped
            answers = _opened(future)
            batch.arrived.update(zip(numbers, answers, strict=False))
            if not answers:  # it has lost its parcels
                worker.has = {}
                batch.todo.appendleft(numbers)
            elif isinstance(answers[-1], Episode):
                self._episode_seconds = sum(episode.seconds for episode in answers) / len(answers)

    def _take_job(self, todo: deque[range]) -> range:
        """Jobs start large, to save messages, and shrink, so that no worker is left with much at the end."""
        share, seconds = sum(map(len, todo)) / self.size, max(self._episode_seconds, 1e-6)
        worth_sending = min(SHORTEST_JOB * self._pool.latency / seconds, share)
        size = max(math.ceil(min(max(share / 2, worth_sending), LONGEST_JOB / seconds)), 1)
        numbers = todo.popleft()
        if len(numbers) > size:
            todo.appendleft(numbers[size:])
        return numbers[:size]

    def _submit(self, worker: Worker, job: Job | None) -> Future:
        """Send a job, with the parcels that this worker lacks."""
        parcels = {
            name: each._replace(pickled=None) if worker.has.get(name) == each.version else each
            for name, each in self._parcels.items()
        }
        worker.has = {name: each.version for name, each in parcels.items()}
        try:
            return worker.executor.submit(serve, pickle.dumps((self._name, parcels, job)))
        except BrokenExecutor as error:  # it died while it was idle
            if not self._pool.revive(worker, error):
                raise
            return self._submit(worker, job)

    def close(self) -> None:
        """Give the workers a moment to close their envs, and let them go."""
        closing = []
        for worker in self._pool.workers() if self.abandon.alive else []:
            with suppress(BrokenExecutor):
                closing.append(worker.executor.submit(forget, self._name))
        wait(closing, CLOSING_SECONDS)
        self.abandon()


class _Batch:
    """Where each episode stands, by its number."""

    def __init__(self, seeds: Sequence[Seeds]) -> None:
        self._seeds, self._deaths = seeds, Counter[int]()
        self.todo = deque([range(len(seeds))])
        self.under_way: dict[Worker, range] = {}
        self.arrived: dict[int, Episode | Failure] = {}

    def note_death(self, worker: Worker, cause: BaseException | None) -> None:
        """Its episodes are played again one at a time, which shows if one of them is to blame."""
        numbers = self.under_way.pop(worker, range(0))
        self._deaths.update(numbers)
        for number in reversed(numbers):
            if self._deaths[number] < MOST_DEATHS:
                self.todo.appendleft(range(number, number + 1))
            else:
                error = RuntimeError(
                    f"{MOST_DEATHS} workers died in the episode from reset(seed={self._seeds[number].reset}). "
                    "The env probably crashes its process, or runs out of memory."
                )
                self.arrived[number] = Failure(error, str(cause or "The worker left the cluster."))


def _opened(future: Future) -> list[Any]:
    return [pickle.loads(answer) for answer in pickle.loads(future.result())]


def _checked(answer: Episode | Failure) -> Episode:
    if isinstance(answer, Failure):
        raise answer.error from WorkerTraceback(f"\n{answer.traceback}")
    return answer
