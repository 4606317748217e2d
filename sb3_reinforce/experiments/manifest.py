"""``experiment.json``: what a folder's runs are of."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from sb3_reinforce.experiments.fingerprint import Json
from sb3_reinforce.experiments.records import versions
from sb3_reinforce.experiments.short_names import short_name, slug
from sb3_reinforce.experiments.sources import OUR_PACKAGES, Code

FORMAT_VERSION = 2


@dataclass
class AlgorithmEntry:
    """
    :param definition: Its class, as ``fingerprint`` describes it
    :param code: Of the class. It is ``None`` for runs of 0.1.0, which did not record it.
    :param other_code: Of all else that its runs use: the env, and any classes in the settings
    :param short: Its name in TensorBoard
    :param stem: How the names of its records and models start
    """

    name: str
    settings: dict[str, Json]
    batched: bool
    definition: Json = None
    code: Code | None = None
    other_code: Code = field(default_factory=dict)
    short: str = ""
    stem: str = ""


@dataclass
class EnvEntry:
    """
    An env with its algorithms. Fields mean what they mean in ``AlgorithmEntry`` and in ``probe.Facts``.

    :param score_range: The returns that count as 0 and 1 across envs, if the user gave them
    """

    id: str
    env_kwargs: dict[str, Json]
    steps: int
    threshold: float | None
    wrappers: list[str] = field(default_factory=list)
    horizon: int | None = None
    definition: Json = None
    code: Code | None = None
    behaviour: str | None = None
    best: float | None = None
    out_of_reach: str | None = None
    score_range: list[float] | None = None
    short: str = ""
    algorithms: dict[str, AlgorithmEntry] = field(default_factory=dict)

    @property
    def is_users_own(self) -> bool:
        own_file = any("." in name and not name.startswith(OUR_PACKAGES) for name in self.code or {})
        return own_file or '"code":' in json.dumps(self.definition)


type Manifest = dict[str, EnvEntry]  # by the env's label


def entries(manifest: Manifest) -> Iterator[tuple[str, str, AlgorithmEntry]]:
    """Each algorithm on each env, after their two labels."""
    return ((env, label, entry) for env in manifest for label, entry in manifest[env].algorithms.items())


def dumps(manifest: Manifest) -> str:
    envs = {label: asdict(entry) for label, entry in manifest.items()}
    return json.dumps({"format_version": FORMAT_VERSION, "envs": envs, "versions": versions()}, indent=2) + "\n"


def load(path: Path) -> Manifest:
    try:
        header = json.loads(path.read_bytes())
        if (version := header["format_version"]) <= FORMAT_VERSION:
            return _from_json(_from_version_1(header["experiment"]) if version == 1 else header["envs"])
    except ValueError, KeyError, TypeError, AttributeError:
        raise ValueError(f"{path} is damaged, or is not a comparison's") from None
    raise ValueError(f"{path.parent} was written by a newer sb3-reinforce. Upgrade it.")


def _from_json(envs: dict[str, dict]) -> Manifest:
    manifest = {label: EnvEntry(**fields) for label, fields in envs.items()}
    for label, env in manifest.items():
        env.algorithms = {name: AlgorithmEntry(**own) for name, own in envs[label]["algorithms"].items()}
    name_entries(manifest)
    names = [env.short for env in manifest.values()]
    names += [name for _, _, entry in entries(manifest) for name in (entry.short, entry.stem)]
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
        raise ValueError("These name files that are written and deleted, so they must stay inside the folder")
    return manifest


def _from_version_1(experiment: dict) -> dict[str, dict]:
    """Version 1 held one env. Its records and models stay as they are, under the names that it gave them."""
    algorithms = {
        label: own | {"batched": experiment["batched"] and own["name"][:3] not in ("a2c", "ppo"), "stem": slug(label)}
        for label, own in experiment["algorithms"].items()
    }
    kept = {key: experiment[key] for key in ("env_kwargs", "steps", "threshold")}
    return {experiment["env"]: kept | {"id": experiment["env"], "algorithms": algorithms}}


def name_entries(manifest: Manifest) -> None:
    """Give short names and stems to the entries that lack them. Those of the others never change."""
    shorts = {label: entry.short for _, label, entry in entries(manifest) if entry.short}
    stems = {entry.stem: label for _, label, entry in entries(manifest)}
    taken = {*shorts.values(), *(env.short for env in manifest.values())}
    for label, env in manifest.items():
        env.short = env.short or short_name(label, taken | stems.keys())
        taken.add(env.short)
    for env_label, label, entry in entries(manifest):
        others = {stem for stem, owner in stems.items() if owner != label}
        entry.short = shorts.setdefault(label, short_name(label, taken | others))
        taken.add(entry.short)
        entry.stem = entry.stem or (f"{manifest[env_label].short}/" if len(manifest) > 1 else "") + entry.short


def merged(saved: Manifest, wanted: Manifest) -> Manifest:
    """What the folder holds, and after that what is new."""
    envs = saved | {label: env for label, env in wanted.items() if label not in saved}
    manifest = {label: replace(env, algorithms={}) for label, env in envs.items()}
    for env, label, entry in (*entries(saved), *entries(wanted)):
        manifest[env].algorithms.setdefault(label, replace(entry))
    name_entries(manifest)
    return manifest
