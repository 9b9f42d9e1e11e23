"""Files and archives that travel with a command, and the folder in which a task finds them."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from flowmr.core.errors import InputError, PlanError
from flowmr.core.scratch import Scratch, unwritable
from flowmr.io.storage.addresses import is_url, pin, shown
from flowmr.io.storage.store import Entry, Store, store_for
from flowmr.runtime.process.archives import create_executable, unpack
from flowmr.runtime.process.command import Command
from flowmr.runtime.task.state import TaskState

_MOST_BYTES = 1 << 30

Shipped = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""Paths or URLs. Each may end in `#name`, to be called that instead of by its base name."""


class MissingFile(InputError):
    """A file that was to be shipped does not exist."""


@dataclass(frozen=True, eq=False)
class Cargo:
    """Contents, by their paths in the task's folder."""

    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    archives: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return bool(self.files or self.archives)

    def lay_out(self, task: TaskState) -> str:
        """A new folder that holds it all, until the task ends. Beside it there is room for more."""
        scratch = Scratch(task.stage.temp_dir)
        task.cleanup.callback(scratch.remove)
        folder = os.path.join(scratch.path, "work")
        try:
            os.mkdir(folder)
            for name, contents in self.files.items():
                os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
                with create_executable(path) as file:
                    file.write(contents)
            for name, contents in self.archives.items():
                unpacked = task.once_per_worker((self, name), partial(_Unpacked, name, contents, task))
                os.symlink(unpacked.path, os.path.join(folder, name))
        except OSError as error:
            raise unwritable(os.path.dirname(scratch.path), error) from None
        return folder


def load_cargo(files: Shipped, archives: Shipped, storage_options: Mapping[str, Any]) -> Cargo:
    """Read them now, so that a plan needs nothing more from the driver's disk."""
    sources: dict[str, str] = {}
    cargo: tuple[dict[str, bytes], dict[str, bytes]] = {}, {}
    size = 0
    for held, given in zip(cargo, (files, archives), strict=True):
        for address, name in map(address_and_name, listed(given)):
            if sources.setdefault(name, address) != address:
                raise PlanError(
                    f"{shown(sources[name])} and {shown(address)} would both be shipped as {name}. "
                    "Give one another name, as in path#name."
                )
            store, path = store_for(address, storage_options)
            with store.reading(path):
                for inner, entry in _entries(store, path, may_be_folder=held is cargo[0]):
                    if (size := size + (entry.size or 0)) > _MOST_BYTES:
                        raise PlanError(
                            f"With {shown(address)}, the shipped files pass the limit of "
                            f"{_MOST_BYTES >> 30} GB. Put large files where the workers can read them."
                        )
                    with store.open(entry.path) as file:
                        held[name + inner] = file.read()
    return Cargo(*cargo)


def listed(paths: Shipped) -> Sequence[str]:
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(each) for each in paths]


def address_and_name(given: str) -> tuple[str, str]:
    path, _, alias = (given, "", "") if "#" not in given or os.path.exists(given) else given.rpartition("#")
    address = pin(path)
    name = alias or os.path.basename(shown(address).rstrip("/"))
    if "/" in name or name in ("", ".", ".."):
        raise PlanError(f"{shown(address)} cannot be shipped as {name!r}. After the #, give a plain name.")
    return address, name


def found_in(folder: str, command: Command) -> Command:
    """A program in the task's folder comes before one on PATH."""
    program, *arguments = command.argv
    if os.path.isabs(program) or not os.path.isfile(os.path.join(folder, program)):
        return command
    return replace(command, argv=[os.path.join(os.curdir, program), *arguments])


def _entries(store: Store, path: str, *, may_be_folder: bool) -> Iterator[tuple[str, Entry]]:
    entry = store.stat(path)
    if entry is None:
        raise MissingFile(
            f"{shown(store.name(path))} does not exist, so it cannot be shipped. Check the path."
        )
    if not entry.is_folder:
        yield "", entry
    elif not may_be_folder or is_url(store.name(path)):
        raise PlanError(f"{shown(store.name(path))} is a folder. Ship a zip or tar archive of it instead.")
    else:
        for folder, _, names in os.walk(path, followlinks=True):
            found = filter(None, (store.stat(os.path.join(folder, name)) for name in names))
            yield from ((each.path.removeprefix(path), each) for each in found if each.size is not None)


class _Unpacked:
    """An archive's contents, on the disk for as long as the worker keeps this."""

    def __init__(self, name: str, contents: bytes, task: TaskState) -> None:
        scratch = Scratch(task.stage.temp_dir)
        remove = weakref.finalize(self, scratch.remove)
        self.path = os.path.join(scratch.path, "unpacked")
        try:
            os.mkdir(self.path)
            unpack(name, contents, self.path)
        except BaseException:
            remove()
            raise
