"""The arguments that a user's class or function takes."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping


def parameters_of(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """Also where an annotation names something that is imported only for a type checker."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def keywords_of(function: Callable[..., object]) -> tuple[set[str], bool]:
    """The names of its arguments, and whether it takes others through ``**kwargs``."""
    parameters = parameters_of(function).values()
    names = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    return names, any(p.kind is p.VAR_KEYWORD for p in parameters)
