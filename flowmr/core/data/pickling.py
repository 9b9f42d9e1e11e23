"""Pickles records, so that instances of a script's own classes come back as those classes.

cloudpickle gives each such class an id, and on loading rewrites the class that already has that id. That
must never outlast a task for the user's original, nor happen on the arrival of mere records.

This is the only file that uses cloudpickle's private names. Stored failure records name `_known_class`,
`load_code` and `_load_whole`.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import cloudpickle
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID, _class_setstate, _get_or_create_tracker_id

from flowmr.core.data import pickle_reducers as reducers
from flowmr.core.data.immutable import all_immutable

_MOST_CLASSES = 24

defined_here: WeakSet[type] = WeakSet()
"""The classes that this process has pickled by value: the originals."""

_definitions: WeakKeyDictionary[type, bytes] = WeakKeyDictionary()


def dumps(value: Any) -> bytes:
    return _plain(value) or _memoised(value, set())


def dump_records(records: Any, modules: set[str] | None = None) -> bytes:
    """Like `dumps`, but no two of the loaded records share an object, unless one contains itself.

    Adds to `modules`, if given, the modules that it will take to load them.
    """
    modules = set() if modules is None else modules
    return _plain(records) or _unshared(records, modules) or _memoised(records, modules)


def copied(records: list[Any]) -> list[Any]:
    """The records, with no mutable object shared among them or with anyone else."""
    return records if all_immutable(records) else list(loads(dump_records(records)))


loads = pickle.loads


def load_code(payload: bytes) -> Any:
    """Load what cloudpickle wrote, leaving original classes as they are."""
    return CodeUnpickler(payload).load()


def whole(payload: bytes, tables: Sequence[bytes], buffers: Sequence[bytes]) -> bytes:
    """One pickle for `load_code`, of a value whose tables and buffers were pickled apart."""

    class Whole:
        def __reduce__(self) -> tuple[Any, ...]:
            return _load_whole, (payload, tables, buffers)

    return pickle.dumps(Whole()) if tables or buffers else payload


def _load_whole(payload: bytes, tables: Sequence[bytes], buffers: Sequence[bytes]) -> Any:
    return CodeUnpickler(payload, list(map(loads, tables)), map(bytearray, buffers)).load()


def class_id(cls: type) -> str:
    """What a class that is pickled by value is known by in every process."""
    return str(_get_or_create_tracker_id(cls))


def defines_class(reduced: Any) -> bool:
    """Whether this is how cloudpickle reduces a class that it pickles by value."""
    return reduced[-1] is _class_setstate


def classes_of_records() -> list[type]:
    """The classes that this process has pickled by value as part of a record."""
    return list(_definitions)


def fill_class(cls: type, state: Any) -> Iterable[str]:
    """Give a class the attributes that it was pickled with, and name them."""
    _class_setstate(cls, state)
    return list(state[0])


def _plain(value: Any) -> bytes | None:
    plain = _PlainPickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    # Without the memo, pickle is faster and equal values give equal bytes.
    plain.fast = True
    try:
        plain.dump(value)
    except (ValueError, RecursionError):  # an instance of some class, or a value that contains itself
        return None
    return buffer.getvalue()


def _unshared(value: Any, modules: set[str]) -> bytes | None:
    """A first pickle puts the classes in the memo. The value follows in the same stream, and adds nothing."""
    classes: list[Any] = []
    while len(classes) <= _MOST_CLASSES:
        pickler = _RecordPickler(buffer := io.BytesIO(), modules)
        pickler.dump(classes)
        buffer.seek(-len(pickle.STOP), io.SEEK_END)
        buffer.write(pickle.POP)
        pickler.fast = True
        try:
            pickler.dump(value)
            return buffer.getvalue()
        except _NotInMemo as found:
            classes += found.args
        except (ValueError, RecursionError):
            break
    return None


def _memoised(value: Any, modules: set[str]) -> bytes:
    _RecordPickler(buffer := io.BytesIO(), modules).dump(value)
    return buffer.getvalue()


class _NotInMemo(Exception):
    pass


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = reducers.reduce(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        raise ValueError("not a built-in value")


class _RecordPickler(CodePickler):
    def __init__(self, file: io.BytesIO, modules: set[str]) -> None:
        super().__init__(file)
        self._modules = modules

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return super().reducer_override(value)
        if not isinstance(value, type | FunctionType):
            return NotImplemented
        if self.fast:
            raise _NotInMemo(value)
        self._modules.add(value.__module__ or "builtins")
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not isinstance(value, type) or value.__module__ == "builtins":
            return reduced
        if value not in _definitions:
            CodePickler(definition := io.BytesIO()).dump(value)
            _definitions[value] = definition.getvalue()
        return _known_class, (class_id(value), _definitions[value])


def _fill_copied_class(cls: type, state: Any) -> None:
    if cls not in defined_here:
        fill_class(cls, state)


class CodeUnpickler(pickle.Unpickler):
    """`fill` is called with each class that was pickled by value, and its state."""

    def __init__(
        self,
        payload: bytes,
        tables: Sequence[Any] = (),
        buffers: Iterable[Any] = (),
        fill: Callable[[type, Any], None] = _fill_copied_class,
    ) -> None:
        super().__init__(io.BytesIO(payload), buffers=buffers)
        self._tables = tables
        self._fill = fill

    def persistent_load(self, number: int) -> Any:
        return self._tables[number]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._fill if found is _class_setstate else found


def _known_class(tracker_id: str, definition: bytes) -> Any:
    known = _DYNAMIC_CLASS_TRACKER_BY_ID.get(tracker_id)
    return load_code(definition) if known is None else known
