"""What a worker does with a message. Both ways it is bytes, so a Dask scheduler needs none of the user's modules."""

import pickle
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

MOST_CREWS = 8  # a Dask worker outlives its clients, and one that crashed never says goodbye

_lock = threading.Lock()  # an episode seeds the process's global generators, so only one may play at a time
_kept: dict[str, dict[str, tuple[str, Any]]] = {}  # by crew and name: each parcel's version and contents


class Parcel(NamedTuple):
    """Something that a worker keeps from one job to the next. ``pickled`` is ``None`` where it should have it."""

    version: str
    pickled: bytes | None


class Failure(NamedTuple):
    error: Exception
    traceback: str


def serve(message: bytes) -> bytes:
    """
    Answer ``(crew, parcels, job)`` with the episodes that the parcel named ``player`` plays, given the other parcels.

    If one raises, the list ends there with a :class:`Failure`. It is empty if a parcel that was left out is not here.
    """
    crew, parcels, job = pickle.loads(message)
    answers: list[bytes] = []
    with _lock:
        try:
            for episode in _play(crew, parcels, job):
                answers.append(cloudpickle.dumps(episode))
        except (Exception, SystemExit) as error:
            where = _kept[crew]["player"][1].whereabouts if "player" in _kept[crew] else ""
            answers.append(cloudpickle.dumps(Failure(_portable(error), where + traceback.format_exc())))
    return pickle.dumps(answers)


def _play(crew: str, parcels: dict[str, Parcel], job: object) -> Iterable[object]:
    kept = _kept[crew] = _kept.pop(crew, {})
    for oldest in list(_kept)[:-MOST_CREWS]:
        _close(oldest)
    for name, (version, pickled) in parcels.items():
        if name not in kept or kept[name][0] != version:
            if pickled is None:
                return []
            kept[name] = version, pickle.loads(pickled)
    contents = {name: kept[name][1] for name in parcels}
    return contents.pop("player").play(job, **contents)


def _portable(error: BaseException) -> Exception:
    """Not every exception survives pickling, and a ``SystemExit`` would end the user's program without a word."""
    with suppress(Exception):
        if isinstance(error, Exception):
            return pickle.loads(cloudpickle.dumps(error))
    return RuntimeError(f"{type(error).__name__}: {error}")


def forget(crew: str) -> None:
    """Close this crew's env."""
    with _lock:
        _close(crew)


def _close(crew: str) -> None:
    if "player" in (kept := _kept.pop(crew, {})):
        kept["player"][1].close()
