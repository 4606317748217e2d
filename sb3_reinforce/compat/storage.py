"""Saved models: SB3's zip file, with a format version, written so that a crash loses nothing."""

import json
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.save_util import open_path

FORMAT_VERSION = 2
BUILT_IN = ("use_sde", "normalize_observations", "use_rms_prop", "rms_prop_eps")  # `load` cannot change these


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path, which takes the place of ``path`` in one step once it is written whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing_model(path: Any) -> Iterator[Any]:
    """A file for SB3 to write a model to. A name gets its ``.zip``, and a file object is used as it is."""
    if not isinstance(path, str | Path):
        yield path
        return
    path = Path(path) if Path(path).suffix else Path(f"{path}.zip")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a name for the model's file.")
    with replacing(path) as temporary, temporary.open("wb") as file:
        yield file


def read_header(path: Any, algorithm: str) -> dict[str, Any]:
    """A saved model's attributes, still serialised, and its Python, once it proves whole and of this algorithm."""
    is_name = isinstance(path, str | Path)
    if is_name and Path(path).is_dir():  # SB3 would not try "name.zip" beside a folder called "name"
        raise IsADirectoryError(f"{path} is a folder. Give the model's file, with its .zip")
    file = open_path(path, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
            header = json.loads(archive.read("data"))
            system = archive.read("system_info.txt").decode()
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise ValueError(f"{path} is not a whole saved model: the zip file is truncated, damaged or foreign") from error
    finally:
        if is_name:
            file.close()
    saved_by = header.get("algorithm")
    if saved_by != algorithm:
        owner = f"{saved_by}, so use {saved_by}.load" if saved_by else "another library's algorithm, such as A2C or PPO"
        raise ValueError(f"{algorithm} cannot load {path}: it was saved by {owner}")
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this sb3-reinforce reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )
    return header | {"python": re.findall(r"- Python: (\d+\.\d+)", system)[0]}


def attributes_to_load(header: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What to set over the saved attributes: the user's ``given`` ones, and those that bring an old file up to date."""
    built = header | {"normalize_observations": header.get("_normalizes", header["normalize_observations"])}
    for name in given.keys() & BUILT_IN:
        if given[name] != header[name] and (given[name] or None) != (built[name] or None):
            raise ValueError(f"{name} is built into the saved weights and optimiser, so it stays {built[name]}")
    attributes: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if header["format_version"] == 1:
        attributes["_normalizes"] = header["normalize_observations"]
        attributes["_action_unit"] = None  # its learning rate was for steps in the env's own units
        attributes["use_masking"] = False  # it acts as it did, without masks
        if header["algorithm"] != "Reinforce":
            attributes["baseline"] = "critic"
        if header["n_episodes"] == header.get("_default_n_episodes"):
            attributes["n_episodes"] = None
    for name, other in ("n_steps", "n_episodes"), ("n_episodes", "n_steps"):
        if given.get(name) is not None:
            attributes[other] = None
    if given.get("baseline", "critic") != "critic" and "n_value_steps" in header:  # the critic's settings go with it
        attributes |= {"value_learning_rate": None, "n_value_steps": None, "gae_lambda": 1.0}
    return attributes | given


def current_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held the critic's optimiser inside its state."""
    if "optimizer" in (critic := parameters.get("critic", {})):
        return parameters | {"critic": {"scale": critic["scale"]}, "critic.optimizer": critic["optimizer"]}
    return parameters


def reading_numpy_numbers() -> AbstractContextManager:
    """Let torch's safe loader read them. An optimiser's settings hold one wherever an argument did."""
    kinds = [np.float64(0).__reduce__()[0], np.dtype, *(type(np.dtype(code)) for code in "dfqli")]
    return th.serialization.safe_globals([x for x in kinds if x not in th.serialization.get_safe_globals()])  # type: ignore[misc]
