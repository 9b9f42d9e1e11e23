"""Finds the user's own modules that a job needs, and packs them for its workers."""

import ast
import hashlib
import os
import pickle
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from zipimport import zipimporter

from flowmr.core.errors import PlanError
from flowmr.core.own_code import is_installed
from flowmr.core.shipping.broadcast import Broadcast
from flowmr.core.shipping.importing import Code, Module, current_folder
from flowmr.core.shipping.side_files import SideFiles

MOST_CODE_BYTES = 64 << 20
MOST_UNNAMED_MODULES = 2000
"""Of a package with more modules than this, only those that import statements lead to are shipped."""

LIBRARY_PACKAGES = ("flowmr", "flowmr_local", "flowmr_dask", "flowmr_ray")

_NEVER_SHIPPED = {"__main__", *LIBRARY_PACKAGES}
_CLOCK_SLACK_NS = 2_000_000_000

_sources: dict[str, tuple[tuple[int, ...], bytes]] = {}


def pack_code(found: dict[str, Module], argv: tuple[str, ...], files: SideFiles | None) -> Broadcast:
    """These modules, with the current folder and the script's arguments, which they may read at import."""
    if (size := sum(len(module.source) for module in found.values())) > MOST_CODE_BYTES:
        largest = max(found.values(), key=lambda module: len(module.source))
        raise PlanError(
            f"The job's own modules come to {size >> 20} MB, and at most {MOST_CODE_BYTES >> 20} MB are sent "
            f"to workers. The largest is {largest.path}. Keep data in files, or install the package."
        )
    code = Code(current_folder(), dict(sorted(found.items())), files, argv)
    digest = hashlib.blake2b(repr((code.folder, code.files, code.argv)).encode(), digest_size=16)
    for name, module in code.modules.items():
        digest.update(repr((name, module.path, module.folders, _digest(module.source))).encode())
    return Broadcast(f"code-{digest.hexdigest()}", pickle.dumps(code))


def own_modules(names: Collection[str], carried: Mapping[str, Module] | None = None) -> dict[str, Module]:
    """The user's modules among `names`, those that they import, and the rest of their packages."""
    finder = _OwnModules(carried or {})
    pending, seen = list(names), set(names)
    while pending:
        name = pending.pop()
        needed = {name.rpartition(".")[0]}
        if module := finder.get(name):
            package = name if module.folders is not None else name.rpartition(".")[0]
            needed |= imported_by(module.source, package)
        pending += needed - seen
        seen |= needed
    for name in [name for name, module in finder.found().items() if module.path and module.folders]:
        finder.add_package(name)
    found = finder.found()
    # A namespace is shipped only as the way to a module in it.
    ways = {name[:at] for name in found if found[name].path for at, dot in enumerate(name) if dot == "."}
    return {name: module for name, module in found.items() if module.path or name in ways}


class _OwnModules:
    """Looks modules up without importing any."""

    def __init__(self, carried: Mapping[str, Module]) -> None:
        self._known: dict[str, Module | None] = {"": None, **carried}
        self._walked: set[str] = set()

    def found(self) -> dict[str, Module]:
        return {name: module for name, module in self._known.items() if module}

    def get(self, name: str) -> Module | None:
        if name not in self._known:
            spec = self._spec(name)
            self._known[name] = _load(spec) if spec else None
        return self._known[name]

    def add_package(self, name: str) -> None:
        """Add the modules that only a computed name may lead to, such as plug-ins."""
        package = self.get(name)
        if name in self._walked or not (package and package.path and package.folders):
            return
        self._walked.add(name)
        from pkgutil import iter_modules

        for child in iter_modules(package.folders, f"{name}."):
            if len(self._known) < MOST_UNNAMED_MODULES:
                self.add_package(child.name)

    def _spec(self, name: str) -> ModuleSpec | None:
        parent_name, _, _ = name.rpartition(".")
        parent = self.get(parent_name)
        if name in _NEVER_SHIPPED or (parent_name and not (parent and parent.folders is not None)):
            return None
        if name in sys.modules:
            spec: ModuleSpec | None = getattr(sys.modules[name], "__spec__", None)
            return spec if spec and spec.name == name else None
        if parent:
            return _child_spec(name, parent.folders or ())
        return None if name in sys.stdlib_module_names else find_spec(name)


def _child_spec(name: str, folders: tuple[str, ...]) -> ModuleSpec | None:
    # Asked by its last name alone: for a namespace, the finder would look for an imported parent.
    return PathFinder.find_spec(name.rpartition(".")[2], list(folders))


def _load(spec: ModuleSpec) -> Module | None:
    locations = spec.submodule_search_locations
    folders = None if locations is None else tuple(map(os.path.abspath, locations))
    if spec.origin is None:
        return Module(None, b"", folders or ())
    path = os.path.abspath(spec.origin)
    if not path.endswith(".py") or is_installed(path, folders):
        return None
    try:
        source = spec.loader.get_data(spec.origin) if isinstance(spec.loader, zipimporter) else _read(path)
    except OSError:
        return None
    return Module(path, source, folders)


def _read(path: str) -> bytes:
    status = os.stat(path)
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if (cached := _sources.get(path)) and cached[0] == stamp:
        return cached[1]
    with open(path, "rb") as file:
        source = file.read()
    # A file this new could change again within one tick of the file system's clock.
    if time.time_ns() - status.st_ctime_ns > _CLOCK_SLACK_NS:
        _sources[path] = (stamp, source)
    return source


@lru_cache(maxsize=4096)
def _digest(source: bytes) -> bytes:
    return hashlib.blake2b(source, digest_size=16).digest()


@lru_cache(maxsize=4096)
def imported_by(source: bytes, package: str) -> frozenset[str]:
    """Every name that the source may import, wherever the statement stands."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return frozenset()
    names = set()
    for node in ast.walk(tree):
        for name in _named_by(node):
            with suppress(ImportError):
                names.add(resolve_name(name, package))
    return frozenset(names)


def _named_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            base = "." * level + (module or "")
            yield base
            yield from (f"{base}{'.' if module else ''}{alias.name}" for alias in aliases)
        case ast.Call(
            func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            yield name
