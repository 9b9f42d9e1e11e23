"""The one order of sorts, `min`, `max` and `top`: `None` and NaN last at any depth, and times by instant."""

from datetime import date, datetime, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from typing import Any, NoReturn

from flowmr.core.data.keys import by_instant, compared_fields, is_generated

ORDERED = frozenset({str, int, bool, bytes, date, timedelta})
"""Types whose values are sort keys just as they are."""

_MAY_BE_MISSING = frozenset({"NaTType", "NAType", "datetime64", "timedelta64"})


class Last(Enum):
    """Stands in for `None` and NaN in a sort key, and comes after everything else."""

    ASCENDING = True
    DESCENDING = False

    def __lt__(self, other: object) -> bool:
        return other is not self and not self.value

    def __gt__(self, other: object) -> bool:
        return other is not self and self.value

    def __repr__(self) -> str:
        return "None"


class _Unordered(frozenset[Any]):
    """Between sets, `<` means "is a subset of", which would put them in an arbitrary order."""

    def __lt__(self, other: object) -> NoReturn:
        raise TypeError("sets have no total order, so they cannot be sort keys: use sorted(the_set)")

    __gt__ = __lt__

    def __repr__(self) -> str:
        return repr(set(self))


def sort_key(key: Any, last: Last) -> Any:
    """What to compare in place of `key`. It is `last` itself for `None` and NaN."""
    kind = type(key)
    if kind in ORDERED:
        return key
    if kind is float:
        return key if key == key else last
    if kind is tuple or kind is list or kind.__lt__ in (tuple.__lt__, list.__lt__):
        for part in key:
            if type(part) not in ORDERED and (type(part) is not float or part != part):
                parts = [sort_key(part, last) for part in key]
                return parts if isinstance(key, list) else tuple(parts)
        return key
    if key is None:
        return last
    if kind is datetime:
        return by_instant(key)
    if kind.__name__ in _MAY_BE_MISSING or isinstance(key, Number):
        return key if kind.__name__ != "NAType" and key == key else last
    if isinstance(key, datetime):
        return by_instant(key)
    if isinstance(key, set | frozenset):
        return _Unordered(key)
    return sort_key(tuple(compared_fields(key).values()), last) if is_generated(key, "__lt__") else key


def sortable(keys: list[Any], reverse: bool) -> list[Any]:
    """The `sort_key` of each."""
    if ORDERED.issuperset(map(type, keys)):
        return keys
    last = Last(not reverse)
    return [sort_key(key, last) for key in keys]


def sort_in_place(values: list[Any], keys: list[Any], reverse: bool) -> None:
    # `sort` asks for each value's key once, in order, and never compares the values.
    values.sort(key=partial(next, iter(keys)), reverse=reverse)
