"""
Code in a saved model that another version of Python compiled.

A lambda, or a class or function from a script or notebook, is saved as bytecode, and running that in another version of
Python crashes the process. So a class is taken by its name from the running script, and the rest must be given again.
"""

import base64
import io
import pickle
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import cloudpickle

RUNNING = f"{sys.version_info.major}.{sys.version_info.minor}"
ONLY_FOR_TRAINING = {"learning_rate", "value_learning_rate", "target_kl", "baseline"}
DERIVED = {"lr_schedule", "_baseline"}  # a model builds these from its arguments


def stand_ins(header: Mapping[str, Any]) -> dict[str, Any]:
    """Each saved attribute that holds such code, rebuilt with the running script's classes, or else ``None``."""
    if header["python"] == RUNNING:
        return {}
    texts = {name: item.get(":serialized:", "") for name, item in header.items() if isinstance(item, dict)}
    pickles = {name: base64.b64decode(text) for name, text in texts.items()}
    return {name: _rebuilt(data) for name, data in pickles.items() if b"CodeType" in data}


def missing(
    header: Mapping[str, Any], rebuilt: Mapping[str, Any], given: Collection[str], synonyms: Mapping[str, str]
) -> list[str]:
    """The arguments that must be given again before the model can learn. One that it needs to act is needed now."""
    lost = {synonyms.get(name, name) for name, value in rebuilt.items() if value is None and name not in DERIVED}
    names = lost.union(header.get("_missing_code", ())).difference(given)
    if needed := sorted(names - ONLY_FOR_TRAINING):
        entries = ", ".join(f"{name!r}: ..." for name in needed)
        raise ValueError(
            f"This model was saved by Python {header['python']} with code of your own in {' and '.join(needed)}, which "
            f"Python {RUNNING} cannot run. Define or import its classes in your script before loading, or give it "
            f"again, as in load(path, custom_objects={{{entries}}})."
        )
    return sorted(names)


def refuse_to_learn_without(names: Collection[str]) -> None:
    if names:
        keywords = ", ".join(f"{name}=..." for name in names)
        raise ValueError(
            f"This model's {' and '.join(names)} held code of your own from another version of Python, which this one "
            f"cannot run. To go on learning, give that again, as in load(path, env, {keywords})."
        )


def _rebuilt(data: bytes) -> object:
    with suppress(pickle.UnpicklingError):
        value = _UnpicklerWithoutCode(io.BytesIO(data)).load()
        if _no_code.__name__.encode() not in cloudpickle.dumps(value):  # so all of its code was in classes
            return value
    return None


class _UnpicklerWithoutCode(pickle.Unpickler):
    """It replaces the calls by which cloudpickle's files make classes and functions."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle"):
            if name == "_make_skeleton_class":
                return _class_in_script
            if name in ("_builtin_type", "_make_function", "_function_setstate", "_class_setstate"):
                return _no_code
        return super().find_class(module, name)


def _no_code(*_: object) -> Callable[..., object]:
    return _no_code


def _class_in_script(_metaclass: type, name: str, *_: object) -> type:
    if not isinstance(found := getattr(sys.modules["__main__"], name, None), type):
        raise pickle.UnpicklingError(f"The script has no class {name}")
    return found
