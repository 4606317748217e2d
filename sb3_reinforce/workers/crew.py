"""Sharing out a batch's episodes, so that all workers finish at about the same time and none that dies loses any."""

import math
import pickle
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress

import cloudpickle

from sb3_reinforce.workers.player import Episode, Job, Player, Rules, Seeds
from sb3_reinforce.workers.pool import Pool, Worker
from sb3_reinforce.workers.remote import Failure, Parcel, forget, serve

SHORTEST_JOB = 8  # times the pool's latency, so that little of a worker's time goes on waiting for the next
LONGEST_JOB = 1.0  # seconds, unless it is a single episode, so that callbacks hear of progress
MOST_DEATHS = 3  # in one job, after which the env is taken to be the cause
CLOSING_SECONDS = 5


class WorkerTraceback(Exception):
    """The cause of an exception that was raised in a worker. Its text is the traceback there."""


def parcel(pickled: bytes) -> Parcel:
    return Parcel(uuid.uuid4().hex, pickled)


class Crew:
    """The workers of a pool, each with a copy of ``player``. They are let go when the crew is closed or dropped."""

    def __init__(self, pool: Pool, player: Player) -> None:
        self._pool, self._name = pool, uuid.uuid4().hex
        self.abandon = weakref.finalize(self, pool.close)
        self._parcels = {"player": parcel(cloudpickle.dumps(player))}
        self._episode_seconds = math.inf  # lately
        self.size = 0

    def start(self) -> None:
        """Have every worker make its env, and wait for that, so that what goes wrong there shows at once."""
        workers = self._pool.workers()
        for future in [self._submit(worker, None) for worker in workers]:
            _opened(future)
        self.size = len(workers)

    def play(self, seeds: Sequence[Seeds], rules: Rules, parcels: dict[str, Parcel]) -> Iterator[Episode]:
        """An episode for each of the ``seeds``, in their order, whoever plays it."""
        workers = self._pool.workers()
        self._parcels, self.size = self._parcels | parcels, len(workers)
        todo, deaths = deque([range(len(seeds))]), Counter[int]()
        under_way: dict[Worker, range] = {}
        arrived: dict[int, Episode] = {}
        n_yielded = 0
        while n_yielded < len(seeds):
            for worker in workers:
                if worker.busy_with is not None and worker.busy_with.done():
                    future, worker.busy_with = worker.busy_with, None
                    numbers = under_way.pop(worker, None)  # none for a job of a batch that was stopped
                    if (error := future.exception()) is not None and self._pool.revive(worker, error):
                        deaths.update((numbers or [])[:1])
                        _refuse_killer(deaths, seeds, error)
                    elif numbers and (episodes := _opened(future)) is not None:
                        arrived.update(zip(numbers, episodes, strict=True))
                        self._episode_seconds = sum(episode.seconds for episode in episodes) / len(episodes)
                        continue
                    worker.has = {}
                    todo.extendleft([numbers] if numbers else [])
                if worker.busy_with is None and todo:
                    numbers = under_way[worker] = self._take_job(todo)
                    worker.busy_with = self._submit(worker, Job([seeds[number] for number in numbers], rules))
            if n_yielded in arrived:
                yield arrived.pop(n_yielded)
                n_yielded += 1
            else:
                wait([x.busy_with for x in workers if x.busy_with is not None], return_when=FIRST_COMPLETED)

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


def _opened(future: Future) -> list[Episode] | None:
    answer = pickle.loads(future.result())
    if isinstance(answer, Failure):
        raise answer.error from WorkerTraceback(f"\n{answer.traceback}")
    return answer


def _refuse_killer(deaths: Counter[int], seeds: Sequence[Seeds], error: BaseException) -> None:
    for number, count in deaths.most_common(1):
        if count >= MOST_DEATHS:
            raise RuntimeError(
                f"A worker died {count} times in the episode with reset seed {seeds[number].reset}, or in one just "
                "after it. The env probably crashes its process, or runs out of memory."
            ) from error
