"""Whether runs may join those of a folder. Each function gives the first reason why not, or ``None``."""

from sb3_reinforce.experiments.fingerprint import Json
from sb3_reinforce.experiments.manifest import AlgorithmEntry, EnvEntry, Manifest, entries
from sb3_reinforce.experiments.records import Job
from sb3_reinforce.experiments.sources import Code, changes

type Entry = EnvEntry | AlgorithmEntry


def conflict(saved: Manifest, wanted: Manifest) -> str | None:
    reasons = [env_conflict(label, saved[label], env) for label, env in wanted.items() if label in saved]
    for env, label, entry in entries(wanted):
        if env in saved and label in saved[env].algorithms:
            reasons.append(algorithm_conflict(label, saved[env].algorithms[label], entry))
        # Across envs a label must stand for one algorithm, though its settings may suit each env.
        for other in (own.algorithms[label] for own in saved.values() if label in own.algorithms):
            if other.code is not None:
                reasons.append(_code_difference(label, other, entry))
    return next(filter(None, reasons), None)


def conflict_with_version_1(saved: Manifest, wanted: Manifest, new: set[Job]) -> str | None:
    """Runs of 0.1.0 can be read and compared with, but they were trained and scored by other code."""
    for env, label in sorted({(job.env, job.algorithm) for job in new if job.env in saved}):
        if label in saved[env].algorithms and saved[env].algorithms[label].code is None:
            return f"its runs of {label} were made by release 0.1.0, so new seeds need a label of their own"
        if saved[env].code is None and wanted[env].is_users_own:
            return f"release 0.1.0 made it, and did not record the code of {env}, which may have changed"
    return None


def env_conflict(label: str, saved: EnvEntry, wanted: EnvEntry) -> str | None:
    if reason := _difference(label, saved, wanted, ["env_kwargs", "wrappers", "steps"]):
        return reason
    if saved.code is not None and wanted.code is not None:
        if reason := _code_difference(label, saved, wanted) or _difference(label, saved, wanted, ["horizon"]):
            return reason
        if saved.behaviour and wanted.behaviour and saved.behaviour != wanted.behaviour:
            return f"{label} answered the same seed and actions differently there"
    return _difference(label, saved, wanted, ["threshold"])


def algorithm_conflict(label: str, saved: AlgorithmEntry, wanted: AlgorithmEntry) -> str | None:
    if saved.code is None:
        return _difference(label, saved, wanted, ["name", "settings", "batched"])
    return (
        _difference(label, saved, wanted, ["settings", "batched"])
        or _code_difference(label, saved, wanted)
        or _changed(label, saved.other_code, wanted.other_code)
    )


def _difference(label: str, saved: Entry, wanted: Entry, fields: list[str]) -> str | None:
    for name in fields:
        there, here = getattr(saved, name), getattr(wanted, name)
        if saved.code is None:
            there, here = _without_objects(there), _without_objects(here)
        if there != here:
            return f"for {label}, {name} is {there} there and {here} here"
    return None


def _without_objects(value: Json) -> Json:
    """Version 1 described functions and objects in another way, so only plain values can be compared with it."""
    if isinstance(value, dict):
        is_object = value.keys() in ({"function", "uses"}, {"class", "state"}, {"function", "code"}, {"class", "code"})
        return "an object" if is_object else {key: _without_objects(item) for key, item in value.items()}
    return value


def _code_difference(label: str, saved: Entry, wanted: Entry) -> str | None:
    if saved.code is None or wanted.code is None:
        return None
    redefined = f"{label} was defined differently there" if saved.definition != wanted.definition else None
    return _changed(label, saved.code, wanted.code) or redefined


def _changed(label: str, saved: Code, wanted: Code) -> str | None:
    changed = changes(saved, wanted)
    return f"the runs of {label} there differ from these in {', '.join(changed[:3])}" if changed else None
