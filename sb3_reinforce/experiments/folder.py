"""
A comparison's folder. Each file is replaced in one step, and a run's record is written after its other files, so
being killed at any moment loses only the runs under way.
"""

import json
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

from sb3_reinforce.compat.storage import replacing
from sb3_reinforce.experiments import manifest
from sb3_reinforce.experiments.conflicts import conflict, conflict_with_version_1
from sb3_reinforce.experiments.manifest import Manifest, entries
from sb3_reinforce.experiments.records import Job, Outcome, Record

ADVICE = "Choose another folder with --out."


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


class Folder:
    """:param path: An empty or missing folder, or a comparison's. Nothing is written to it until it is ``claimed``."""

    def __init__(self, path: Path) -> None:
        self.path, self.tensorboard, self._manifest_file = path, path / "tensorboard", path / "experiment.json"
        self.manifest = self._read_manifest()

    def _read_manifest(self) -> Manifest:
        if self._manifest_file.exists():
            return manifest.load(self._manifest_file)
        if self.path.exists() and (self.path.is_file() or any(self.path.glob("[!.]*"))):
            raise ValueError(f"{self.path} exists, and is neither empty nor a comparison's folder. {ADVICE}")
        return {}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other comparisons out of the folder."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise ValueError(f"Another comparison is running in {self.path}") from None
        try:
            self.manifest = self._read_manifest()
            yield
        finally:
            lock.release()

    def admit(self, wanted: Manifest, jobs: list[Job]) -> set[Job]:
        """Make room for the wanted runs, or refuse them and change nothing. Returns the runs that are finished."""
        finished = self.finished()
        held = self._having(finished)  # what has no scores binds nothing, so a mended env can have its folder back
        reason = conflict(held, wanted) or conflict_with_version_1(held, wanted, set(jobs) - finished)
        if reason:
            raise ValueError(
                f"{self.path} holds a different experiment: {reason}. {ADVICE} To see the runs that it holds: "
                f"sb3-reinforce report {shlex.quote(str(self.path))}"
            )
        self._clear_unfinished(finished, held)
        self.manifest = manifest.merged(held, wanted)
        self.save_manifest()
        return finished

    def _having(self, jobs: set[Job]) -> Manifest:
        keys = {(job.env, job.algorithm) for job in jobs}
        having = {
            env: replace(own, algorithms={label: e for label, e in own.algorithms.items() if (env, label) in keys})
            for env, own in self.manifest.items()
        }
        return {env: own for env, own in having.items() if own.algorithms}

    def _clear_unfinished(self, finished: set[Job], held: Manifest) -> None:
        """Remove the half-drawn curves of runs that were killed or failed, and the failures of what is not held."""
        self._move_logs()
        for env, label, entry in entries(self.manifest):
            for logs in self.logs(env, label).glob("seed*"):
                if (seed := logs.name.removeprefix("seed")).isdigit() and (env, label, int(seed)) not in finished:
                    shutil.rmtree(logs)
            if env not in held or label not in held[env].algorithms:
                for path in self._record_files(entry.stem):
                    path.unlink()

    def save_manifest(self) -> None:
        write(self._manifest_file, manifest.dumps(self.manifest))
        self._move_logs()

    def logs(self, env: str, label: str) -> Path:
        """The folder above an algorithm's runs in TensorBoard. It names the env only where there are several."""
        entry = self.manifest[env]
        return self.tensorboard / (entry.short if len(self.manifest) > 1 else "") / entry.algorithms[label].short

    def _move_logs(self) -> None:
        """From where they belonged when the folder had fewer envs, or more, or format version 1."""
        for env, label, entry in entries(dict(list(self.manifest.items())[:1])):
            for name in entry.stem, entry.short, f"{self.manifest[env].short}/{entry.short}":
                if (self.tensorboard / name).is_dir() and not self.logs(env, label).exists():
                    self.logs(env, label).parent.mkdir(exist_ok=True)
                    (self.tensorboard / name).rename(self.logs(env, label))

    def _file(self, kind: str, job: Job, suffix: str) -> str:
        return f"{kind}/{self.manifest[job.env].algorithms[job.algorithm].stem}_seed{job.seed}{suffix}"

    def store(self, outcome: Outcome) -> None:
        record, job = outcome.record, Job.of(outcome.record)
        if outcome.model is not None:
            record = record | {"model": self._file("models", job, ".zip")}
            write(self.path / record["model"], outcome.model)
        if outcome.events is not None:
            write(self.logs(job.env, job.algorithm) / f"seed{job.seed}/events.out.tfevents.run", outcome.events)
        write(self.path / self._file("records", job, ".json"), json.dumps(record))

    def outcome(self, job: Job) -> Outcome | None:
        """A run as it was stored, if it finished and still has its model."""
        record, model = (self.path / self._file(*kind) for kind in [("records", job, ".json"), ("models", job, ".zip")])
        if not (record.exists() and model.exists()) or "error" in (found := _read_record(record)):
            return None
        events = next(self.logs(job.env, job.algorithm).glob(f"seed{job.seed}/events.*"), None)
        return Outcome(found, model.read_bytes(), events.read_bytes() if events else None)

    def finished(self) -> set[Job]:
        return {Job.of(record) for record in self.records() if "error" not in record}

    def records(self) -> Iterator[Record]:
        """Every run in the folder, failed ones included, by env, algorithm and seed."""
        for env, _, entry in entries(self.manifest):
            for path in self._record_files(entry.stem):
                yield {"env": env} | _read_record(path)  # version 1 had no need to name the env

    def _record_files(self, stem: str) -> list[Path]:
        start = self.path / "records" / f"{stem}_seed"
        seeds = {path.stem.removeprefix(start.name): path for path in start.parent.glob(f"{start.name}*.json")}
        return [seeds[seed] for seed in sorted(filter(str.isdigit, seeds), key=int)]


# Thousands of records repeat the same keys and many of the same numbers, which need to be in memory only once.
_shared_float = lru_cache(maxsize=2**16)(float)


def _with_shared_keys(pairs: list[tuple[str, object]]) -> Record:
    return {sys.intern(key): value for key, value in pairs}


def _read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes(), parse_float=_shared_float, object_pairs_hook=_with_shared_keys)
        if {"algorithm", "seed"} <= record.keys() and record.keys() & {"final_return", "error"}:
            return record
    except ValueError, AttributeError:
        pass
    raise ValueError(f"{path} is damaged. Delete it, and that run will be made again.")
