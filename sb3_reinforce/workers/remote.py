"""What a worker does with a message. Both ways it is bytes, so a Dask scheduler needs none of the user's modules."""

import pickle
import threading
import traceback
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
    Answer ``(crew, parcels, job)`` with what the parcel named ``player`` makes of the job and the other parcels.

    The answer is a :class:`Failure` if that raises, and ``None`` if a parcel that was left out is not here.
    """
    crew, parcels, job = pickle.loads(message)
    with _lock:
        try:
            return cloudpickle.dumps(_answer(crew, parcels, job))
        except Exception as error:
            where = _kept[crew]["player"][1].whereabouts if "player" in _kept[crew] else ""
            return cloudpickle.dumps(Failure(_portable(error), where + traceback.format_exc()))


def _answer(crew: str, parcels: dict[str, Parcel], job: object) -> object:
    kept = _kept[crew] = _kept.pop(crew, {})
    for oldest in list(_kept)[:-MOST_CREWS]:
        _close(oldest)
    for name, (version, pickled) in parcels.items():
        if name not in kept or kept[name][0] != version:
            if pickled is None:
                return None
            kept[name] = version, pickle.loads(pickled)
    contents = {name: kept[name][1] for name in parcels}
    return contents.pop("player").play(job, **contents)


def _portable(error: Exception) -> Exception:
    """An exception whose class takes its own arguments, or that holds a lock or a file, does not survive pickling."""
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def forget(crew: str) -> None:
    """Close this crew's env."""
    with _lock:
        _close(crew)


def _close(crew: str) -> None:
    if "player" in (kept := _kept.pop(crew, {})):
        kept["player"][1].close()
