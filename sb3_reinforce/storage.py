"""Saved models: SB3's zip file, with a format version, written so that a crash loses nothing."""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

FORMAT_VERSION = 1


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


def read_header(path: Any, algorithm: str) -> dict[str, Any]:
    """A saved model's attributes, still serialised, once it is known to be whole and of this algorithm."""
    is_name = isinstance(path, str | Path)
    if is_name and Path(path).is_dir():  # SB3 would not try "name.zip" beside a folder called "name"
        raise IsADirectoryError(f"{path} is a folder. Give the model's file, with its .zip")
    file = open_path(path, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
            header = json.loads(archive.read("data"))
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
    return header
