"""
Any setting as JSON that is equal when a worker would do the same with it.

A class or function reaches a worker by name if it can be imported, and then its file is what counts. Otherwise, as
for a lambda or anything defined in a script or notebook, it travels whole, and its code and the values that it reads
are what count.
"""

import copyreg
import dis
import json
import math
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property, partial, reduce
from types import CodeType, FunctionType, ModuleType, SimpleNamespace

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_reinforce.experiments.sources import Root, digest, is_own

type Json = bool | int | float | str | list[Json] | dict[str, Json] | None

LARGEST_LISTED_ARRAY = 100
# What Python, pickling and Gymnasium write into a class, and what says nothing about its behaviour.
BOOKKEEPING = {
    *("__annotate_func__", "__annotations__", "__annotations_cache__", "__dict__", "__doc__", "__firstlineno__"),
    *("__module__", "__slotnames__", "__weakref__", "_abc_impl", "metadata"),
}


class Describer:
    """Call it on values. ``roots`` gathers the modules that they need, for ``sources.code_of``."""

    def __init__(self) -> None:
        self.roots: set[Root] = set()
        self._open: list[object] = []  # the objects being described, which may refer to themselves

    def __call__(self, value: object) -> Json:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, str):
            return value  # type: ignore[return-value]
        if isinstance(value, float):
            return value if math.isfinite(value) else repr(value)
        if any(value is other for other in self._open):
            return "itself"
        self._open.append(value)
        try:
            return self._compound(value)
        finally:
            self._open.pop()

    def each(self, settings: Mapping[str, object]) -> dict[str, Json]:
        return {name: self(value) for name, value in settings.items()}

    def _compound(self, value: object) -> Json:
        match value:
            case bytes():
                return f"bytes {digest(value)}"
            case th.Tensor():
                return self(value.detach().cpu().numpy())
            case np.ndarray() if value.size <= LARGEST_LISTED_ARRAY or value.dtype == object:
                return self(value.tolist())
            case np.ndarray():
                return f"array {value.shape} {digest(value.tobytes())}"
            case spaces.Space():  # drawing from a space changes its generator, and not the space
                return self([type(value), {key: part for key, part in vars(value).items() if key != "_np_random"}])
            case Mapping():
                return {key if type(key) is str else json.dumps(self(key)): self(item) for key, item in value.items()}
            case list() | tuple():
                return [self(item) for item in value]
            case set() | frozenset():
                return sorted(map(self, value), key=json.dumps)
            case ModuleType():
                self.roots.add((value.__name__, None))
                return value.__name__
            case type() | FunctionType() if _importable(value):
                self.roots.add((value.__module__, value.__qualname__.partition(".")[0]))
                return f"{value.__module__}.{value.__qualname__}"
            case type():
                members = {key: member for key, member in vars(value).items() if key not in BOOKKEEPING}
                return {"class": value.__name__, "code": self._digest(value.__bases__, members)}
            case FunctionType():
                return {"function": value.__name__, "code": self._function(value)}
            case CodeType():
                imports = [step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME"]
                self.roots.update((module, None) for module in imports if module)
                return self([value.co_code, value.co_names, value.co_consts])
            case property():
                return self([value.fget, value.fset])
            case cached_property():
                return self(value.func)
            case classmethod() | staticmethod():
                return self(value.__func__)
        return self._instance(value)

    def _digest(self, *values: object) -> str:
        return digest(json.dumps(self(values), sort_keys=True).encode())

    def _function(self, function: FunctionType) -> str:
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = function.__defaults__, function.__kwdefaults__
        return self._digest(function.__code__, defaults, captured, _globals_read(function))

    def _instance(self, value: object) -> Json:
        """By what pickling it would keep."""
        if wrapped := getattr(value, "__wrapped__", None):  # such as a cached function
            return self(wrapped)
        reducer = copyreg.dispatch_table.get(type(value))
        try:
            parts = reducer(value) if reducer else value.__reduce_ex__(4)
        except TypeError:  # such as a lock or a file, which holds nothing to compare
            parts = ""
        state = parts if isinstance(parts, str) else [list(x) if isinstance(x, Iterator) else x for x in parts[1:]]
        return {"class": type(value).__name__, "code": self._digest(type(value), state)}


def _importable(value: type | FunctionType) -> bool:
    module = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
    found = reduce(lambda owner, name: getattr(owner, name, None), value.__qualname__.split("."), module)
    return found is value or value.__module__ == "builtins"


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _globals_read(function: FunctionType) -> dict[str, object]:
    names = {step.argval for step in _instructions(function.__code__) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}


def snapshot(value: object, copies: dict[FunctionType, FunctionType] | None = None) -> object:
    """
    A setting whose functions travel whole, with the globals that they read as those are now.

    A worker that imported a schedule by name would miss a global that was changed after the import.
    """
    copies = {} if copies is None else copies
    if type(value) is dict:
        return {key: snapshot(item, copies) for key, item in value.items()}
    if type(value) is partial and callable(function := snapshot(value.func, copies)):
        return partial(function, *value.args, **value.keywords)
    if not (isinstance(value, FunctionType) and is_own(value.__module__)):
        return value
    if value not in copies:
        scope = {key: value.__globals__.get(key) for key in ("__builtins__", "__name__", "__package__")}
        copies[value] = copy = FunctionType(value.__code__, scope, None, value.__defaults__, value.__closure__)
        copy.__kwdefaults__ = value.__kwdefaults__
        words = {step.argval for step in _instructions(value.__code__) if isinstance(step.argval, str)}
        for name, item in _globals_read(value).items():
            scope[name] = snapshot(_constants(item, words) or item, copies)
    return copies[value]


def _constants(module: object, words: set[str]) -> SimpleNamespace | None:
    """What a function reads from a module of the user's, such as ``config.RATE``, if that is only plain values."""
    if not (isinstance(module, ModuleType) and is_own(module.__name__)) or "getattr" in words:
        return None
    read = {name: item for name, item in vars(module).items() if name in words}
    plain = all(isinstance(item, int | float | str | list | tuple | dict) for item in read.values())
    return SimpleNamespace(**read) if read and plain else None
