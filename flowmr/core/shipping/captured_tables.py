"""The large containers that a function captures. A worker loads each once, and tasks cannot change it."""

import pickle
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection
from itertools import chain
from typing import Any, Literal, NamedTuple

from flowmr.core.data.immutable import ATOMS

FEWEST_ITEMS = 256

Sharing = Literal["share", "copy", "copy rows", "load"]

_DICTS = frozenset({dict, Counter, OrderedDict, defaultdict})
_IMMUTABLE = frozenset({tuple, frozenset})
CONTAINERS = _DICTS | _IMMUTABLE | {list, set}


class Table(NamedTuple):
    data: bytes
    sharing: Sharing
    """The cheapest way to give a task a table that it cannot tell from a fresh one."""


def mutable_parts(table: Any) -> set[int] | None:
    """The ids of what can be changed within it. `None` unless it is a tree of built-in values and arrays."""
    parts: set[int] = set()
    level = [table]
    while level:
        if any(type(each) is defaultdict and each.default_factory not in _FACTORIES for each in level):
            return None
        values = list(chain(*level, *(each.values() for each in level if type(each) in _DICTS)))
        kinds = {kind for kind in set(map(type, values)) - ATOMS if not _is_number(kind)}
        if not all(kind in CONTAINERS or _is_array(kind) for kind in kinds):
            return None
        mutable = kinds - _IMMUTABLE
        found = [id(each) for each in values if type(each) in mutable] if mutable else []
        expected = len(parts) + len(found)
        parts.update(found)
        if len(parts) < expected:
            return None
        nested = kinds & CONTAINERS
        level = [each for each in values if type(each) in nested] if nested else []
    return parts


_FACTORIES: Collection[Any] = (None, int, float, str, *CONTAINERS)


def _is_number(kind: type) -> bool:
    if (kind.__module__, kind.__name__) == ("decimal", "Decimal"):
        return True
    return kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint", "float", "bool", "str"))


def _is_array(kind: type) -> bool:
    return (kind.__module__, kind.__name__) == ("numpy", "ndarray")


class CopiedRows(dict[Any, Any]):
    """Stands for a dict that is only used for lookups, and copies each value when it is first looked up."""

    def __init__(self, table: dict[Any, Any]) -> None:
        self._table = table

    def __missing__(self, key: Any) -> Any:
        row = self._table[key]
        if type(row) in (dict, list, set) and ATOMS.issuperset(
            map(type, row.values() if type(row) is dict else row)
        ):
            return self.setdefault(key, row.copy())
        return self.setdefault(key, pickle.loads(pickle.dumps(row, pickle.HIGHEST_PROTOCOL)))

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self._table else default

    def __contains__(self, key: object) -> bool:
        return key in self._table

    def __len__(self) -> int:
        return len(self._table)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._table | dict(self.items()),)
