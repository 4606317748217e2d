"""What is kept of a run."""

import platform
from importlib.metadata import version
from typing import Any, NamedTuple

from sb3_reinforce.experiments.sources import LIBRARIES

# A run as JSON: the COLUMNS that apply to it, and either its curves and versions or its traceback.
type Record = dict[str, Any]
type Runs = dict[str, list[Record]]  # the finished runs on one env, by algorithm

EVALUATIONS, TRAINING_POINTS = 20, 100  # the even parts into which the two curves cut the budget
COLUMNS = (
    *("algorithm", "seed", "final_return", "sampled_return"),
    *("solved", "steps_to_solve", "episodes_to_solve", "seconds_to_solve"),
    *("steps", "episodes", "seconds", "updates", "model", "error", "env"),
)


class Job(NamedTuple):
    """A run's place in a comparison: two labels and a seed."""

    env: str
    algorithm: str
    seed: int

    @classmethod
    def of(cls, record: Record) -> Job:
        return cls(record["env"], record["algorithm"], record["seed"])


class Outcome(NamedTuple):
    """
    :param model: The saved model, unless the run failed
    :param events: The TensorBoard file, if the run could not write it in its place
    """

    record: Record
    model: bytes | None = None
    events: bytes | None = None


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {library: version(library) for library in (*LIBRARIES, "scipy")}
