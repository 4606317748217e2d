"""
Code in a saved model that another version of Python compiled.

A lambda, or a class or function from a script or notebook, is saved as bytecode, and running that in another version of
Python crashes the process. So a class is taken by its name from the running script, and the rest must be given again.
"""

import base64
import io
import pickle
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Self

import cloudpickle

RUNNING = f"{sys.version_info.major}.{sys.version_info.minor}"
# A model can act without these arguments. It holds these values until they are given again.
ONLY_FOR_TRAINING = {"learning_rate": 0.0, "value_learning_rate": None, "target_kl": None, "baseline": None}
DERIVED = {"lr_schedule", "_baseline"}  # a model builds these from its arguments


def recover(
    header: Mapping[str, Any], given: Mapping[str, Any], synonyms: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """
    What to load in place of each attribute with such code, and the pickles of those that are still missing.

    A model keeps the missing ones as text, so that saving it again loses nothing. Any that it needs to act is an error.
    """
    texts = dict(header.get("_missing_code", {}))
    if header["python"] != RUNNING:
        saved = {name: item.get(":serialized:", "") for name, item in header.items() if isinstance(item, dict)}
        texts |= {name: text for name, text in saved.items() if b"CodeType" in base64.b64decode(text)}
    stand_ins = {name: given.get(name) for name in texts}
    missing = {}
    for name in sorted(texts.keys() - DERIVED - given.keys() - synonyms.keys()):
        stand_ins[name] = _rebuilt(base64.b64decode(texts[name]))
        if stand_ins[name] is None:
            stand_ins[name], missing[name] = ONLY_FOR_TRAINING.get(name), texts[name]
    if needed := sorted(missing.keys() - ONLY_FOR_TRAINING.keys()):
        entries = ", ".join(f"{name!r}: ..." for name in needed)
        raise ValueError(_advice(needed, f"Python {header['python']}", f"custom_objects={{{entries}}}"))
    return stand_ins, missing


def refuse_to_learn_without(names: Collection[str]) -> None:
    if names:
        keywords = ", ".join(f"{name}=..." for name in names)
        raise ValueError(_advice(names, "another version of Python", f"env, {keywords}"))


def _advice(names: Collection[str], python: str, arguments: str) -> str:
    return (
        f"This model has code of your own in {' and '.join(names)}, which {python} saved and Python {RUNNING} cannot "
        "run. If that code is in classes, define or import them at the top level of your script before loading, and "
        f"their objects keep their state. Otherwise give it anew, as in load(path, {arguments})."
    )


def _rebuilt(data: bytes) -> object:
    """The pickled value, or ``None`` unless all of its code was in classes that the running script has."""
    with suppress(Exception):  # a pickle from another Python can fail in any way, and the advice is the same
        value = _UnpicklerWithoutCode(data).load()
        if _LeftOutCode.__name__.encode() not in cloudpickle.dumps(value):
            return value
    return None


class _LeftOutCode:
    """It takes the place of a class or a function, and does nothing with what a pickle hands it."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...

    def __call__(self, *_: object) -> Self:
        return self


class _UnpicklerWithoutCode(pickle.Unpickler):
    """It replaces the calls by which cloudpickle's files make classes and functions."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self._data = data

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle"):
            if name == "_make_skeleton_class":
                return self._class_in_script
            if name in ("_builtin_type", "_make_function", "_function_setstate", "_class_setstate"):
                return _LeftOutCode
        try:
            return super().find_class(module, name)
        except AttributeError:  # such as a private part of a dataclass, which this Python no longer has
            return _LeftOutCode

    def _class_in_script(self, _metaclass: type, name: str, *_: object) -> type:
        """A class inside a function or another class, as its methods' names show, is not the script's of that name."""
        found = getattr(sys.modules["__main__"], name, None)
        return found if isinstance(found, type) and f".{name}.".encode() not in self._data else _LeftOutCode
