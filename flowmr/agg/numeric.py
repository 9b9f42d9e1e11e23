"""Sums, extremes and counts."""

from typing import Any

from flowmr.agg.arithmetic import as_number, plus
from flowmr.agg.base import Aggregator
from flowmr.core.data.order import ORDERED, Last, sort_key

_ASCENDING, _DESCENDING = Last.ASCENDING, Last.DESCENDING
_COMPARE_AS_THEY_ARE = ORDERED | {float}  # a NaN is never held, and never wins


class Sum(Aggregator[Any]):
    """The accumulator is the total, or `None`."""

    def create(self) -> Any:
        return None

    def add(self, total: Any, value: Any) -> Any:
        if value is None:
            return total
        if type(value) is int or type(value) is float:
            return value if total is None else total + value
        return as_number(value) if total is None else plus(total, as_number(value))

    merge = add

    def __repr__(self) -> str:
        return "sum"


class Plus(Sum):
    """`operator.add`: as `Sum`, but it joins text, tuples and lists too."""

    def add(self, total: Any, value: Any) -> Any:
        if type(value) is list and (total is None or type(total) is list):
            joined = [] if total is None else total
            joined += value  # in place, or it would be quadratic
            return joined
        if isinstance(value, str | bytes | tuple | list):
            return value if total is None else total + value
        return super().add(total, value)

    merge = add

    def __repr__(self) -> str:
        return "add"


def _starts_lower(one: Any, other: Any) -> Any:
    """Settles most comparisons of tuples, such as `(score, name)`, without making their sort keys."""
    return (
        type(one) is type(other) is tuple
        and one
        and other
        and type(one[0]) is type(other[0]) in _COMPARE_AS_THEY_ARE
        and one[0] < other[0]
    )


class Min(Aggregator[Any]):
    """The accumulator is the first of the least values, or `None`."""

    def create(self) -> Any:
        return None

    def add(self, least: Any, value: Any) -> Any:
        if type(value) is type(least) in _COMPARE_AS_THEY_ARE:
            return value if value < least else least
        if (loses := _starts_lower(least, value)) or _starts_lower(value, least):
            return least if loses else value
        if (rank := sort_key(value, _ASCENDING)) is _ASCENDING:
            return least
        return value if least is None or rank < sort_key(least, _ASCENDING) else least

    merge = add

    def __repr__(self) -> str:
        return "min"


class Max(Aggregator[Any]):
    """The accumulator is the first of the greatest values, or `None`."""

    def create(self) -> Any:
        return None

    def add(self, greatest: Any, value: Any) -> Any:
        if type(value) is type(greatest) in _COMPARE_AS_THEY_ARE:
            return value if value > greatest else greatest
        if (loses := _starts_lower(value, greatest)) or _starts_lower(greatest, value):
            return greatest if loses else value
        if (rank := sort_key(value, _DESCENDING)) is _DESCENDING:
            return greatest
        return value if greatest is None or rank > sort_key(greatest, _DESCENDING) else greatest

    merge = add

    def __repr__(self) -> str:
        return "max"


class Len(Aggregator[int]):
    """Counts every value."""

    def create(self) -> int:
        return 0

    def add(self, count: int, value: Any) -> int:
        return count + 1

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later

    def __repr__(self) -> str:
        return "len"


class Count(Len):
    """Counts the values that are not `None`."""

    def add(self, count: int, value: Any) -> int:
        return count if value is None else count + 1

    def __repr__(self) -> str:
        return "count"
