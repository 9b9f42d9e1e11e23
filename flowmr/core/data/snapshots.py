"""Copies the parts of a record that someone else could still change, so that it keeps its value."""

import os
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from functools import lru_cache
from itertools import chain, repeat
from types import SimpleNamespace
from typing import Any

from flowmr.core.data import pickling
from flowmr.core.data.immutable import ATOMS, has_plain_state, is_array, is_constant
from flowmr.core.data.sizes import hides_memory, owner_of
from flowmr.core.errors import RecordError

UNSHARED = max(map(sys.getrefcount, [object()]))
"""The reference count of an object that only its container holds, as `map` sees it."""

_DEEPEST = 24
_CHEAP_TO_COMPARE = 4096
_DICTS = (dict, defaultdict, Counter, OrderedDict)
_flat = ATOMS.issuperset


class _TooDeep(Exception):
    """The record may contain itself."""


class Snapshotter:
    """A module's own instance that is known by its identity would not equal a copy, so it is watched."""

    def __init__(self, keeps_singletons: bool = True) -> None:
        self._keeps_singletons = keeps_singletons
        self._singletons: dict[int, tuple[Any, bytes | None]] = {}

    def take(self, box: list[Any]) -> Any:
        """The one record in `box`. If nothing else refers to it, only its shared parts are copied."""
        try:
            return self._value(max(map(sys.getrefcount, box)) <= UNSHARED, box[0], _DEEPEST)
        except _TooDeep:
            return _pickled_copy(box[0])

    def each(self, records: Iterable[Any]) -> Iterator[Any]:
        """The records, each as it is when it is produced."""
        for record in records:
            if type(record) not in ATOMS:
                box, record = [record], None
                record = self.take(box)
            yield record

    def check_singletons(self) -> None:
        for value, state in self._singletons.values():
            _require_unchanged(value, state)

    def _watch(self, singleton: Any) -> None:
        if id(singleton) not in self._singletons:
            self._singletons[id(singleton)] = singleton, _state_of(singleton)
        elif (state := self._singletons[id(singleton)][1]) and len(state) < _CHEAP_TO_COMPARE:
            _require_unchanged(singleton, state)

    def _parts(self, own: bool, parts: Collection[Any], depth: int) -> list[Any]:
        if not depth:
            raise _TooDeep
        counts = list(map(sys.getrefcount, parts)) if own else repeat(sys.maxsize)
        return [
            part if type(part) in ATOMS else self._value(count <= UNSHARED, part, depth - 1)
            for part, count in zip(parts, counts)  # noqa: B905
        ]

    def _value(self, own: bool, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is tuple:
            return value if _flat(map(type, value)) else tuple(self._parts(own, value, depth))
        if kind in _DICTS:
            made = value if own else value.copy()
            if not _flat(map(type, value.values())):
                for key, part in zip(value, self._parts(own, value.values(), depth), strict=True):
                    made[key] = part
            return made
        if kind is list:
            if _flat(map(type, value)):
                return value if own else value.copy()
            return self._parts(own, value, depth)
        if kind is frozenset or is_constant(value):
            return value
        if kind is set or kind is bytearray:
            return value if own else value.copy()
        return self._object(own, value, depth)

    def _object(self, own: bool, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        if isinstance(value, tuple) and not hasattr(value, "__dict__"):
            return value if _flat(map(type, value)) else tuple.__new__(kind, self._parts(own, value, depth))
        if is_array(value) and value.dtype != object:
            return value if _cannot_change(value, own) else copy(value)
        if (
            self._keeps_singletons
            and not own
            and kind.__eq__ is object.__eq__
            and id(value) in _singletons_of(kind)
        ):
            self._watch(value)
            return value
        if kind is SimpleNamespace or (has_plain_state(kind) and not _is_installed(kind)):
            return self._instance(own, value, depth)
        if hasattr(kind, "snapshot_of_record"):
            return value.snapshot_of_record()
        if hasattr(kind, "clone") and hasattr(kind, "__array__"):  # a tensor's pickle holds all that it views
            return value.clone()
        # A library's fresh object may refer to much that is no part of its value, such as a vocabulary.
        holds_users_values = isinstance(value, dict | list | tuple | deque) or hasattr(kind, "__array__")
        return value if own and _is_installed(kind) and not holds_users_values else _pickled_copy(value)

    def _instance(self, own: bool, value: Any, depth: int) -> Any:
        made = value if own else object.__new__(type(value))
        if attributes := getattr(value, "__dict__", None):
            vars(made).update(zip(attributes, self._parts(own, attributes.values(), depth), strict=True))
        if hasattr(type(value), "__slots__") and isinstance(state := object.__getstate__(value), tuple):
            for name, part in zip(state[1], self._parts(False, state[1].values(), depth), strict=True):
                object.__setattr__(made, name, part)
        return made


def _require_unchanged(singleton: Any, state: bytes | None) -> None:
    if _state_of(singleton) != state:
        raise RecordError(
            f"a function emitted a {type(singleton).__name__} that its module keeps, which then changed. "
            "That would change the emitted record too. Emit a copy, or give the class an __eq__"
        )


def _cannot_change(array: Any, own: bool) -> bool:
    if array.base is None:
        return own
    owner = owner_of(array)
    read_only = isinstance(owner, bytes) or getattr(array, "mode", None) == "r"  # a memory map has a mode
    return read_only and not hides_memory(array)


def _pickled_copy(value: Any) -> Any:
    """What an exchange would deliver. A lock, a file or a connection has no value to keep."""
    if isinstance(value, memoryview):
        return memoryview(value.tobytes())
    data = _state_of(value)
    try:
        return value if data is None else pickling.loads(data)
    except Exception:
        return value


def _state_of(value: Any) -> bytes | None:
    try:
        return pickling.dumps(value)
    except Exception:
        return None


@lru_cache(maxsize=1024)
def _is_installed(kind: type) -> bool:
    """Whether the class belongs to Python or to a library, and not to the user."""
    package = str(kind.__module__).partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names or (
        package != "__main__" and not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    )


@lru_cache(maxsize=1024)
def _singletons_of(kind: type) -> dict[int, Any]:
    """The instances that the class or its module names, by themselves or in a collection."""
    module = None if kind.__module__ == "__main__" else sys.modules.get(kind.__module__)
    named = [*vars(kind).values(), *(vars(module).values() if module else ())]
    held = (
        each.values() if type(each) is dict else each for each in named if type(each) in (dict, list, tuple)
    )
    return {id(each): each for each in chain(named, *held) if type(each) is kind}
