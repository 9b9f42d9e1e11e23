"""Sums, extremes and counts."""

import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from flowmr.agg.arithmetic import SEQUENCES, decimal_adder, plus, widener
from flowmr.agg.base import Aggregator
from flowmr.agg.exact import as_terms, compacted, rounded_sum
from flowmr.core.data.order import ORDERED, Last, sort_key

_MOST_TERMS = 64
"""A sum's list of floats is compacted at this length."""

_LARGEST_CLOCK_CHANGE = timedelta(days=2)
_COMPARE_AS_THEY_ARE = ORDERED | {float}  # a NaN is never held, and never wins


class Sum(Aggregator[Any]):
    """The accumulator is `None`, the total or, for floats, a list of two or more terms.

    Their exact sum is the total. So floats are rounded only once, whatever their order and the splits.
    """

    def create(self) -> Any:
        return None

    def add(self, total: Any, value: Any) -> Any:
        kind: type = type(value)
        if kind is not int and kind is not float:
            if value is None:
                return total
            if (add_decimals := decimal_adder(kind)) and type(total) is kind:
                return add_decimals(total, value)
            if widen := widener(kind):
                kind = type(value := widen(value))
        if kind is float:
            if type(total) is list:
                total.append(value)
                return total if len(total) < _MOST_TERMS else compacted(total)
            value = [value, 0.0]
        elif kind is int is type(total):
            return total + value
        return value if total is None else Sum.merge(self, total, value)

    def merge(self, earlier: Any, later: Any) -> Any:
        if type(earlier) is int is type(later):
            return earlier + later
        if earlier is None or later is None:
            return later if earlier is None else earlier
        if type(earlier) is not list and type(later) is not list:
            return plus(earlier, later)
        if type(earlier) is list is type(later):
            terms = earlier + later
        elif type(earlier) is int or type(later) is int:
            terms = as_terms(earlier) + as_terms(later)
        else:
            return self.add(None, plus(self.finish(earlier), self.finish(later)))
        return terms if len(terms) < _MOST_TERMS else compacted(terms)

    def finish(self, total: Any) -> Any:
        return rounded_sum(total) if type(total) is list else total

    def __repr__(self) -> str:
        return "sum"


class Plus(Sum):
    """`operator.add`: as `Sum`, but it joins text and sequences too. Their accumulator is `(joined,)`."""

    def add(self, total: Any, value: Any) -> Any:
        if type(value) is list:
            value = value.copy()  # `merge` extends it
        if isinstance(value, SEQUENCES):
            return self.merge(total, (value,))
        if type(total) is tuple:
            return total if value is None else (total[0] + value,)
        return super().add(total, value)

    def merge(self, earlier: Any, later: Any) -> Any:
        if earlier is None or later is None or tuple not in (type(earlier), type(later)):
            return super().merge(earlier, later)
        joined, more = self.finish(earlier), self.finish(later)
        if type(joined) is list is type(more):
            joined += more  # in place, or it would be quadratic
            return (joined,)
        return (joined + more,)

    def finish(self, total: Any) -> Any:
        return total[0] if type(total) is tuple else super().finish(total)

    def __repr__(self) -> str:
        return "add"


class _Extreme(Aggregator[Any]):
    """The accumulator is the first of the values that none beats, or `None`."""

    _beats: Callable[[Any, Any], Any]
    _last: Last

    def create(self) -> Any:
        return None

    def add(self, best: Any, value: Any) -> Any:
        beats, kind = self._beats, type(value)
        if kind is type(best):
            if kind in _COMPARE_AS_THEY_ARE:
                return value if beats(value, best) else best
            if kind is datetime:
                # Only within one zone does Python go by the clock, and not by the instant.
                zone = value.tzinfo
                if (
                    zone is None
                    or zone is not best.tzinfo
                    or abs(value - best) > _LARGEST_CLOCK_CHANGE
                    or zone.utcoffset(value) == zone.utcoffset(best)
                ):
                    return value if beats(value, best) else best
            elif kind is tuple and value and best:
                # The first items settle most comparisons, as of `(score, name)`.
                new, old = value[0], best[0]
                if type(new) is type(old) in _COMPARE_AS_THEY_ARE:
                    if beats(old, new):
                        return best
                    if beats(new, old):
                        return value
        if (rank := sort_key(value, self._last)) is self._last:
            return best
        return value if best is None or beats(rank, sort_key(best, self._last)) else best

    merge = add


class Min(_Extreme):
    _beats, _last = staticmethod(operator.lt), Last.ASCENDING

    def __repr__(self) -> str:
        return "min"


class Max(_Extreme):
    _beats, _last = staticmethod(operator.gt), Last.DESCENDING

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
