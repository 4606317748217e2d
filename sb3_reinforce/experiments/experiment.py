"""What a comparison is of, checked before any training."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec

from sb3_reinforce.experiments.envs import find_spec, make_env, solved_threshold
from sb3_reinforce.experiments.models import build, check_normalize, check_setting_names, combine, preset
from sb3_reinforce.experiments.names import parse_algorithm

Algorithms = Iterable[str] | Mapping[str, str | tuple[str, dict[str, Any]]]
DEFAULT_STEPS = 100_000


@dataclass(frozen=True)
class Experiment:
    """:param algorithms: For each label, the algorithm's name and all of its settings"""

    spec: EnvSpec
    env_kwargs: dict[str, Any]
    algorithms: dict[str, tuple[str, dict[str, Any]]]
    steps: int
    batched: bool
    threshold: float | None

    def describe(self) -> dict[str, Any]:
        """As JSON. Two experiments are the same when these are equal."""
        description = {"env": self.spec.id} | {key: value for key, value in vars(self).items() if key != "spec"}
        description["algorithms"] = {label: {"name": n, "settings": s} for label, (n, s) in self.algorithms.items()}
        return json.loads(json.dumps(description, default=_describe_object))


def plan(
    env: str,
    algorithms: Algorithms,
    steps: int | None,
    env_kwargs: dict[str, Any],
    n_envs: int | None,
    batched: bool,
    tuned: bool,
    threshold: float | None,
) -> Experiment:
    spec = find_spec(env)
    resolved = {}
    for label, entry in _labelled(algorithms):
        text, extra = (entry, {}) if isinstance(entry, str) else entry
        name, own = parse_algorithm(text)
        own |= extra
        label = label or name + (":" if own else "") + ",".join(f"{key}={value}" for key, value in own.items())
        if not (label[0].isalnum() and label.isprintable()):  # a spreadsheet would run "=..." as a formula
            raise ValueError(f"A label must start with a letter or digit and fit on one line, unlike {label!r}")
        if label in resolved:
            raise ValueError(f"The algorithm {label!r} is given twice")
        check_setting_names(name, own)
        resolved[label] = name, combine(name, spec.id, tuned, ({} if n_envs is None else {"n_envs": n_envs}) | own)
    if not resolved:
        raise ValueError("algorithms must name at least one")

    with make_env(spec, env_kwargs) as probe:
        threshold = solved_threshold(probe) if threshold is None else threshold
    for label, (name, settings) in resolved.items():
        try:
            model = build(name, settings, spec, env_kwargs, None, batched)
            check_normalize(model)
            model.env.close()  # type: ignore[union-attr]
        except Exception as error:
            raise ValueError(f"{label}: {error}") from error
    if steps is None:
        steps = int(preset("natural", spec.id).get("n_timesteps", DEFAULT_STEPS)) if tuned else DEFAULT_STEPS
    return Experiment(spec, env_kwargs, resolved, steps, batched, threshold)


def _labelled(algorithms: Algorithms) -> list[tuple[str, Any]]:
    if isinstance(algorithms, Mapping):
        return [(str(label).strip(), entry) for label, entry in algorithms.items()]
    return [("", entry) for entry in ([algorithms] if isinstance(algorithms, str) else algorithms)]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def slug(label: str) -> str:
    """A file name for a label. Labels that differ get names that differ, also where letter case is ignored."""
    safe = re.sub(r"[^a-z0-9.=-]+", "_", label.lower())[:60].strip(".")
    return label if safe == label else f"{safe}-{digest(label.encode())}"


def _describe_object(value: Any) -> Any:
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if hasattr(value, "tolist"):
        return value.tolist()
    if code := getattr(value, "__code__", None):  # a schedule: what it computes, and not where it was written
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [value.__globals__.get(name) for name in code.co_names]
        constants = [x for x in (*code.co_consts, *used) if isinstance(x, int | float | str)]
        return {"function": digest(code.co_code), "uses": [code.co_names, constants, captured, value.__defaults__]}
    if hasattr(value, "__dict__") and not hasattr(value, "__path__"):
        return {"class": type(value).__qualname__, "state": vars(value)}
    return f"{type(value).__qualname__} {digest(cloudpickle.dumps(value))}"
