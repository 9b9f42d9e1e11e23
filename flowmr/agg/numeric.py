"""Aggregators whose accumulators stay small."""

import math
import sys
from typing import Any

from flowmr.agg.base import Aggregator
from flowmr.core.order import ORDERED, Last, sort_key

_READ_AS_NUMBERS = "Convert it first, for a CSV column with types={column: int}"
_SEQUENCES = (tuple, list)
_ASCENDING, _DESCENDING = Last.ASCENDING, Last.DESCENDING
_COMPARE_AS_THEY_ARE = ORDERED | {float}  # a NaN is never held, and never wins


def _is_joined(value: Any) -> bool:
    """Whether `+` puts two of these end to end. A named tuple may define a `+` of its own."""
    return isinstance(value, _SEQUENCES) and type(value).__add__ in (tuple.__add__, list.__add__)


def _as_number(value: Any) -> Any:
    """NumPy's scalars wrap around when summed, and sequences would be joined: neither may reach a sum."""
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is text, not a number. {_READ_AS_NUMBERS}")
    if _is_joined(value):
        raise TypeError(
            f"a {type(value).__name__} is not a number. To add up each field, combine with a function such "
            "as lambda a, b: (a[0] + b[0], a[1] + b[1]). To join them end to end, use operator.add"
        )
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.integer | numpy.bool_):
        return int(value)
    return int(value) if type(value) is bool else value


class Sum(Aggregator[Any]):
    """The accumulator is the total, or `None`."""

    def create(self) -> Any:
        return None

    def add(self, total: Any, value: Any) -> Any:
        if value is None:
            return total
        if type(value) is not int and type(value) is not float:
            value = _as_number(value)
        return value if total is None else total + value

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


class Min(Aggregator[Any]):
    """The accumulator is the first of the least values, or `None`."""

    def create(self) -> Any:
        return None

    def add(self, least: Any, value: Any) -> Any:
        if type(value) is type(least) in _COMPARE_AS_THEY_ARE:
            return value if value < least else least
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


class Mean(Aggregator[Any]):
    """The accumulator is `(total, count)`."""

    def create(self) -> tuple[Any, int]:
        return None, 0

    def add(self, state: tuple[Any, int], value: Any) -> tuple[Any, int]:
        if value is None:
            return state
        if type(value) is not int and type(value) is not float:
            value = _as_number(value)
        total, count = state
        return (total + value if count else value), count + 1

    def merge(self, earlier: tuple[Any, int], later: tuple[Any, int]) -> tuple[Any, int]:
        if not (earlier[1] and later[1]):
            return earlier if earlier[1] else later
        return earlier[0] + later[0], earlier[1] + later[1]

    def finish(self, state: tuple[Any, int]) -> Any:
        total, count = state
        return total / count if count else None

    def __repr__(self) -> str:
        return "mean"


_Moments = tuple[int, float, float]


class Stdev(Aggregator[float | None]):
    """The sample standard deviation, or `None` for fewer than two values.

    The accumulator is `(count, mean, sum of squared deviations)`, which unlike a sum of squares stays
    accurate for values far from zero.
    """

    def create(self) -> _Moments:
        return 0, 0.0, 0.0

    def add(self, state: _Moments, value: Any) -> _Moments:
        return state if value is None else self.merge(state, (1, float(_as_number(value)), 0.0))

    def merge(self, earlier: _Moments, later: _Moments) -> _Moments:
        if not (earlier[0] and later[0]):
            return earlier if earlier[0] else later
        count = earlier[0] + later[0]
        gap = later[1] - earlier[1]
        between = gap * gap * earlier[0] * later[0] / count
        return count, earlier[1] + gap * later[0] / count, earlier[2] + later[2] + between

    def finish(self, state: _Moments) -> float | None:
        count, _, squares = state
        return math.sqrt(squares / (count - 1)) if count > 1 else None

    def __repr__(self) -> str:
        return "stdev"
