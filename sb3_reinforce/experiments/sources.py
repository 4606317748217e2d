"""
The code that a run depends on, so that runs of different code are never taken for the same.

A released library counts by its version. Any other module counts by its source, without comments and layout, and so
does every module that it imports.
"""

import ast
import hashlib
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

type Root = tuple[str, str | None]  # a module, and the name in it that is used, or None for all of it
type Code = dict[str, str]  # a version for each library, and a digest for each file

LIBRARIES = ("sb3-reinforce", "stable-baselines3", "gymnasium", "torch", "numpy")  # these count for every run
OUR_PACKAGES = ("sb3_reinforce", "reinforce_envs")
# Code with one of these words can reach a definition without naming it.
REFLECTION = {"globals", "eval", "exec", "__subclasses__", "__init_subclass__", "modules"}


_STARTED = time.time()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def code_of(roots: Iterable[Root], read: Callable[[Path], bytes] = Path.read_bytes) -> Code:
    code = {library: _release(library) for library in LIBRARIES}
    used: dict[str, set[str | None]] = {}
    pending = list(roots)
    while pending:
        module, name = pending.pop()
        package = module.partition(".")[0]
        if package in sys.stdlib_module_names or name in used.setdefault(module, set()):
            continue
        used[module].add(name)
        if libraries := _libraries_behind(package):
            code |= {library: _release(library) for library in libraries}
        elif (spec := _locate(module)) and spec.origin and spec.has_location:
            path = Path(spec.origin)
            if path.suffix != ".py":
                code[f"{module}{path.suffix}"] = digest(read(path))
                continue
            code[f"{module}.py"], imports = _summarize(read(path), frozenset(used[module]), spec.parent)
            # What our own packages take from other libraries, such as a progress bar, changes no score.
            pending += [(other, None) for other in imports if package not in OUR_PACKAGES or other.startswith(package)]
    return dict(sorted(code.items()))


def may_be_stale(roots: Iterable[Root]) -> bool:
    """Whether a file has been edited while this process ran, as under a notebook, which still holds the old code."""
    times = []

    def read(path: Path) -> bytes:
        times.append(path.stat().st_mtime)
        return path.read_bytes()

    code_of(roots, read)
    return max(times, default=0) > _STARTED


_first_read = cache(Path.read_bytes)


@cache
def code_as_imported(roots: frozenset[Root]) -> Code:
    """For a worker, which goes on running a module as it first met it, whatever becomes of the file."""
    return code_of(roots, _first_read)


def changes(before: Code, now: Code) -> list[str]:
    """What differs. A library that only one side has is an optional import, and does not count."""
    return [
        f"the code of {name}" if "." in name else f"{name} ({before[name]} against {now[name]})"
        for name in sorted(before.keys() | now.keys())
        if before.get(name) != now.get(name) and ("." in name or (name in before and name in now))
    ]


def is_own(module: str | None) -> bool:
    """Whether a module is the user's own, and not Python's, ours or a released library's."""
    package = str(module).partition(".")[0]
    return package not in (*sys.stdlib_module_names, *OUR_PACKAGES) and not _libraries_behind(package)


@cache
def _release(library: str) -> str:
    return metadata.version(library).partition("+")[0]  # without the build, as in 2.13.0+cpu


_distributions = cache(metadata.packages_distributions)


def _libraries_behind(package: str) -> list[str]:
    """The released libraries that provide a package. One installed from a folder or from Git is not released."""
    if (library := package.replace("_", "-")) in LIBRARIES and package not in OUR_PACKAGES:
        return [library]
    spec = _locate(package)
    places = [] if spec is None else spec.submodule_search_locations or [str(spec.origin)]
    if package in OUR_PACKAGES or not any(re.search(r"(site|dist)-packages", str(place)) for place in places):
        return []
    return [re.sub(r"[._]", "-", name) for name in _distributions().get(package, ()) if _is_released(name)]


def _is_released(library: str) -> bool:
    files = metadata.distribution(library)
    from_source = re.search("dir_info|vcs_info", files.read_text("direct_url.json") or "")
    return not from_source or "conda" in (files.read_text("INSTALLER") or "")  # conda builds all it ships from source


def _locate(module: str) -> ModuleSpec | None:
    """Where a module is, without importing it or its parents."""
    parent, _, name = module.rpartition(".")
    if not parent:
        return getattr(sys.modules[module], "__spec__", None) if module in sys.modules else find_spec(module)
    package = _locate(parent)
    places = list(package.submodule_search_locations or []) if package else []
    if spec := PathFinder.find_spec(name, places):
        spec.name = module
    return spec


@lru_cache(maxsize=1024)
def _summarize(source: bytes, names: frozenset[str | None], package: str) -> tuple[str, list[str]]:
    """The digest of the statements that the ``names`` need, and what those may import."""
    try:
        statements = [node for node in ast.parse(source).body if not _is_main_block(node)]
    except SyntaxError:  # a module that is never imported, or whose import will say what is wrong
        return digest(source), []
    if None not in names:
        statements = _needed(statements, set(map(str, names)))
    imports = [module for statement in statements for module in _imports(statement, package)]
    return digest("\n".join(map(ast.unparse, statements)).encode()), imports


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def _needed(statements: list[ast.stmt], words: set[str]) -> list[ast.stmt]:
    """All but the definitions that nothing mentions, so that adding a class to a file leaves the others the same."""
    kept: set[ast.stmt] = set()
    while found := [node for node in statements if node not in kept and _is_needed(node, words)]:
        kept.update(found)
        for node in found:
            words.update(re.findall(r"\w+", ast.unparse(node)))
    return [node for node in statements if node in kept]


def _is_needed(node: ast.stmt, words: set[str]) -> bool:
    match node:
        case ast.FunctionDef(name=name, decorator_list=[]) | ast.ClassDef(name=name, decorator_list=[], keywords=[]):
            defined = [name]
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant()):
            defined = [name]
        case ast.ImportFrom(names=aliases) if aliases[0].name != "*":
            defined = [alias.asname or alias.name for alias in aliases]
        case ast.Expr(value=ast.Call()) if env := re.match(r"[\w.]*\bregister\((id=)?'(\w+)", ast.unparse(node)):
            defined = [env[2]] if "make" in words else []  # it matters only to an env that makes another
        case _:
            return True
    return not words.isdisjoint([*defined, *REFLECTION])


def _imports(statement: ast.stmt, package: str) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)  # each may be a module too
