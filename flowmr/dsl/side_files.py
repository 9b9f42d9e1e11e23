"""Reads the side files of a command, on the driver."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from flowmr.core.errors import InputError, PlanError
from flowmr.core.shipping.side_files import File, SideFiles
from flowmr.io.storage.addresses import is_url, pin, shown
from flowmr.io.storage.store import Entry, Store, store_for

_MOST_BYTES = 1 << 30

Shipped = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""Paths or URLs. Each may end in `#name`, to be called that instead of by its base name."""


class MissingFile(InputError):
    """A file that was to be shipped does not exist."""


def read_side_files(paths: Shipped, storage_options: Mapping[str, Any]) -> SideFiles:
    """Read them now, so that a plan needs nothing more from the driver's disk."""
    sources: dict[str, str] = {}
    contents = {}
    size = 0
    for address, name in map(address_and_name, listed(paths)):
        if sources.setdefault(name, address) != address:
            raise PlanError(
                f"{shown(sources[name])} and {shown(address)} would both be shipped as {name}. "
                "Give one another name, as in path#name."
            )
        store, path = store_for(address, storage_options)
        with store.reading(path):
            for inner, entry in _entries(store, path):
                if (size := size + (entry.size or 0)) > _MOST_BYTES:
                    raise PlanError(
                        f"With {shown(address)}, the shipped files pass the limit of "
                        f"{_MOST_BYTES >> 30} GB. Put large files where the workers can read them."
                    )
                with store.open(entry.path) as file:
                    contents[name + inner] = File(file.read(), executable=True)
    return SideFiles(contents)


def listed(paths: Shipped) -> Sequence[str]:
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(each) for each in paths]


def address_and_name(given: str) -> tuple[str, str]:
    path, _, alias = (given, "", "") if "#" not in given or os.path.exists(given) else given.rpartition("#")
    address = pin(path)
    name = alias or os.path.basename(shown(address).rstrip("/"))
    if "/" in name or name in ("", ".", ".."):
        raise PlanError(f"{shown(address)} cannot be shipped as {name!r}. After the #, give a plain name.")
    return address, name


def folder_refused(address: str) -> PlanError:
    return PlanError(f"{shown(address)} is a folder. Ship a zip or tar archive of it instead.")


def _entries(store: Store, path: str) -> Iterator[tuple[str, Entry]]:
    entry = store.stat(path)
    if entry is None:
        raise MissingFile(
            f"{shown(store.name(path))} does not exist, so it cannot be shipped. Check the path."
        )
    if not entry.is_folder:
        yield "", entry
    elif is_url(store.name(path)):
        raise folder_refused(store.name(path))
    else:
        for folder, _, names in os.walk(path, followlinks=True):
            found = filter(None, (store.stat(os.path.join(folder, name)) for name in names))
            yield from ((each.path.removeprefix(path), each) for each in found if each.size is not None)
