"""Finds what a function has captured, and whether it changes any of that other than to memoise."""

import functools
import operator
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from flowmr.agg.base import Aggregator
from flowmr.core.data.immutable import ATOMS, is_array
from flowmr.core.own_code import is_installed, is_library
from flowmr.core.shipping.bytecode import names_in
from flowmr.debug.check.contents import contents_of, show

Replay = Callable[[], bool]
"""Makes one of the function's calls again, and says whether it came out the same."""

_ABSENT: Any = object()
_MARKER = object()
_MOST_OBJECTS = 20_000
_MOST_MEMBERS = 5000
_LARGEST_ARRAY = 16 << 20


class _Entries:
    """A dict's entries, as they were when it was made."""

    def __init__(self, name: str, owner: Any) -> None:
        self.name = name
        self.owner = owner
        self.before = self.read()

    def read(self) -> dict[Any, Any]:
        return dict(self.owner)

    def put(self, key: Any, value: Any) -> None:
        if value is _ABSENT:
            self.owner.pop(key, None)
        else:
            self.owner[key] = value

    def name_of(self, key: Any) -> str:
        return f"{self.name}[{show(key)}]"


class _Attributes(_Entries):
    """Variables too: `name` is a format for an attribute's. Without `keys`, all that the owner has."""

    def __init__(self, name: str, owner: Any, keys: Collection[str] | None = None) -> None:
        self._keys = keys
        super().__init__(name, owner)

    def read(self) -> dict[Any, Any]:
        found = dict(getattr(self.owner, "__dict__", {}))
        for slot in _slots(self.owner):
            with suppress(AttributeError, ValueError):  # not set yet
                found[slot] = getattr(self.owner, slot)
        keys = found if self._keys is None else sorted(self._keys)
        return {key: found[key] for key in keys if key in found and not key.endswith("__")}

    def put(self, key: Any, value: Any) -> None:
        with suppress(AttributeError, ValueError):
            if value is _ABSENT:
                delattr(self.owner, key)
            else:
                setattr(self.owner, key, value)

    def name_of(self, key: Any) -> str:
        return self.name.format(key)


class _Globals:
    def __init__(self, function: FunctionType) -> None:
        self.__dict__ = function.__globals__


class _Change(NamedTuple):
    name: str
    old: Any
    new: Any
    place: tuple[_Entries, Any] | None = None

    @property
    def may_memoise(self) -> bool:
        """An entry that came or went, or a variable that was filled on first use."""
        return bool(self.place) and (self.old is None or self.old is _ABSENT or self.new is _ABSENT)

    def __str__(self) -> str:
        old, new = ("not set" if value is _ABSENT else show(value) for value in (self.old, self.new))
        return f"{self.name} was {old}, and is now {new}"


class CapturedState:
    """Shallow copies of the variables, containers and own objects that a function can reach."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._tables: list[_Entries] = []
        self._copies: list[tuple[str, Any, Any]] = []
        self._names: set[str] = set()
        pending = deque([("self", function)])
        seen: dict[int, Any] = {}
        while pending and len(seen) < _MOST_OBJECTS:
            name, value = pending.popleft()
            if type(value) not in ATOMS and id(value) not in seen:
                seen[id(value)] = value
                pending += islice(self._parts(name, value), _MOST_MEMBERS)

    def harmful_change(self, replays: Sequence[Replay]) -> str | None:
        changes = list(self._changes())
        harmful = next((change for change in changes if not change.may_memoise), None)
        if harmful or (changes and not self._is_memo(changes, replays)):
            return str(harmful or changes[0])
        return None

    def _is_memo(self, changes: list[_Change], replays: Sequence[Replay]) -> bool:
        """A memo, full or empty, changes no result, and its entries are read and never written again."""
        if not self._is_steady(replays):
            return False
        for order in (replays, replays[::-1]):
            for change in self._changes():
                if change.place:
                    change.place[0].put(change.place[1], change.old)
            if not (all(replay() for replay in order[:1]) and self._is_steady(order[1:])):
                return False
        places = [change.place for change in changes if change.place and type(change.place[0]) is _Entries]
        return not any(_overwrites(replay, places[:_MOST_MEMBERS]) for replay in replays)

    def _is_steady(self, replays: Sequence[Replay]) -> bool:
        now = CapturedState(self._function)
        return all(replay() for replay in replays) and all(change.may_memoise for change in now._changes())

    def _changes(self) -> Iterator[_Change]:
        for name, live, before in self._copies:
            if not _holds_the_same(before, live):
                yield _Change(name, before, live)
        for table in self._tables:
            now = table.read()
            if _same_items(table.before, now) and _same_items(table.before.values(), now.values()):
                continue
            for key in table.before | now:
                old, new = table.before.get(key, _ABSENT), now.get(key, _ABSENT)
                if old is not new and (
                    old is _ABSENT or new is _ABSENT or contents_of(old) != contents_of(new)
                ):
                    yield _Change(table.name_of(key), old, new, (table, key))

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            yield from self._note(_Entries(name, value))
        elif isinstance(value, list | set | deque | bytearray | tuple):
            if not isinstance(value, tuple):
                self._copies.append((name, value, set(value) if isinstance(value, set) else list(value)))
            if not isinstance(value, set | bytearray):
                yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
        elif is_array(value):
            if value.nbytes <= _LARGEST_ARRAY:
                self._copies.append((name, value, value.copy()))
        elif isinstance(value, FunctionType) and not is_installed(value.__code__.co_filename):
            yield from self._variables(value)
        elif isinstance(value, ModuleType):
            if _is_own(value):
                yield from self._note(_Attributes(name + ".{}", value, self._names))
        elif isinstance(value, SimpleNamespace) or _is_own(value if isinstance(value, type) else type(value)):
            yield from self._note(_Attributes(_literal(name) + ".{}", value))
            classes = value.__bases__ if isinstance(value, type) else [type(value)]
            yield from ((kind.__name__, kind) for kind in classes)
        else:
            yield from _wrapped_by(name, value)

    def _variables(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        code = function.__code__
        self._names |= (names := names_in(code))
        yield from self._note(_Attributes("{}", _Globals(function), names))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield from self._note(_Attributes(name, cell, ["cell_contents"]))
        yield from self._note(_Attributes(function.__name__ + ".{}", function))
        parameters = reversed(code.co_varnames[: code.co_argcount])
        yield from zip(parameters, reversed(function.__defaults__ or ()), strict=False)
        yield from (function.__kwdefaults__ or {}).items()

    def _note(self, table: _Entries) -> Iterator[tuple[str, Any]]:
        self._tables.append(table)
        return ((table.name_of(key), item) for key, item in table.before.items() if type(item) not in ATOMS)


def _overwrites(replay: Replay, places: Sequence[tuple[_Entries, Any]]) -> bool:
    """Whether a call sets an entry that is there already, as one that collects results would."""
    replay()
    held = [(table.owner, key, table.owner[key]) for table, key in places if key in table.owner]
    for owner, key, _ in held:
        owner[key] = _MARKER
    try:
        replay()
        return any(owner.get(key, _MARKER) is not _MARKER for owner, key, _ in held)
    finally:
        for owner, key, value in held:
            owner[key] = value


def _wrapped_by(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A library's objects, such as `lru_cache` or a logger, keep what state they like."""
    if isinstance(value, functools.partial):
        yield from ((name, value.func), *value.keywords.items())
        yield from ((f"argument {number}", each) for number, each in enumerate(value.args, start=1))
    elif isinstance(value, MethodType | BuiltinMethodType):
        yield from ((name, value.__self__), (name, getattr(value, "__func__", None)))
    elif callable(value):
        yield name, getattr(value, "__dict__", {}).get("__wrapped__")


def _holds_the_same(before: Any, live: Any) -> bool:
    if isinstance(before, list):
        return before == list(live) if isinstance(live, bytearray) else _same_items(before, live)
    return bool(before == live if isinstance(before, set) else before.tobytes() == live.tobytes())


def _same_items(before: Collection[Any], live: Collection[Any]) -> bool:
    return len(before) == len(live) and all(map(operator.is_, before, live))


def _slots(owner: Any) -> Iterator[str]:
    for kind in type(owner).__mro__:
        names = ["cell_contents"] if kind is CellType else vars(kind).get("__slots__", ())
        yield from (name for name in names if name in vars(kind))


def _is_own(code: type | ModuleType) -> bool:
    """flowmr's aggregators count, since they hold the user's functions."""
    return not is_library(code) or (isinstance(code, type) and issubclass(code, Aggregator))


def _literal(name: str) -> str:
    return name.replace("{", "{{").replace("}", "}}")
