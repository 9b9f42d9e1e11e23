"""Numbers as exact ratios of integers, or exact sums of floats, so that a result is rounded only once."""

import math
from datetime import timedelta
from typing import Any

from flowmr.core.optional import is_instance

# The kinds of value. They are text, which pickles fastest.
INT, FLOAT, DECIMAL, FRACTION = "int", "float", "Decimal", "Fraction"
FLOAT_AND_FRACTION = "float and Fraction"
DURATIONS = ("timedelta", "timedelta64", "Timedelta")
NOT_FINITE = "not finite"
INEXACT = "inexact"
"""Arrays, data frames, complex numbers and whatever else has arithmetic of its own."""

_REALS = {FLOAT, FRACTION, FLOAT_AND_FRACTION}
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_NANOSECONDS |= {"D": 24 * _NANOSECONDS["h"], "W": 7 * 24 * _NANOSECONDS["h"]}
_ROOT_BITS = 128


def as_ratio(value: Any) -> tuple[Any, int, str]:
    """A numerator, a denominator and a kind. Where there is no such ratio, the numerator is the value."""
    if isinstance(value, int):
        return int(value), 1, INT
    if isinstance(value, float):
        if not math.isfinite(value):
            return float(value), 1, NOT_FINITE
        return *value.as_integer_ratio(), FLOAT
    if is_instance(value, "decimal", "Decimal"):
        if not value.is_finite():
            return value, 1, NOT_FINITE
        numerator, denominator = value.as_integer_ratio()
        return numerator, denominator, DECIMAL
    if is_instance(value, "fractions", "Fraction"):
        return value.numerator, value.denominator, FRACTION
    if is_instance(value, "pandas", "Timedelta"):
        return as_ratio(value.to_timedelta64())[0], 1, "Timedelta"
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1) * 1000, 1, "timedelta"
    if is_instance(value, "numpy", "timedelta64"):
        import numpy as np

        unit, multiple = np.datetime_data(value.dtype)
        if value != value:
            return value, 1, NOT_FINITE
        if unit in _NANOSECONDS:
            return int(value.astype(np.int64)) * multiple * _NANOSECONDS[unit], 1, "timedelta64"
    return value, 1, NOT_FINITE if type(value).__name__ == "NaTType" else INEXACT


def common_kind(one: str, other: str) -> str:
    """The kind of a sum of both. What Python would not add is an error."""
    kinds = {one, other}
    if len(kinds) == 1:
        return one
    if INEXACT in kinds or NOT_FINITE in kinds:
        return INEXACT if INEXACT in kinds else NOT_FINITE
    if kinds <= _REALS:
        return FLOAT_AND_FRACTION
    if kinds.issubset(DURATIONS):
        return max(kinds, key=DURATIONS.index)
    if INT in kinds and kinds.isdisjoint(DURATIONS):
        return other if one == INT else one
    raise TypeError(f"{one} and {other} values cannot be added to each other. Convert them to one type")


def from_ratio(numerator: Any, denominator: int, kind: str) -> Any:
    """The nearest value of that kind. Integers give a float, unless only an integer holds the result."""
    if kind in (INEXACT, NOT_FINITE):
        return numerator / denominator
    if kind == DECIMAL:
        from decimal import Decimal

        return Decimal(numerator) / denominator
    if kind == FRACTION or kind in DURATIONS:
        from fractions import Fraction

        ratio = Fraction(numerator, denominator)
        return ratio if kind == FRACTION else _duration(ratio, kind)
    if kind == INT and abs(whole := numerator // denominator) > 2**53:
        is_whole = numerator % denominator == 0
        if whole.bit_length() > 1023 or (is_whole and float(whole) != whole):
            return whole
    return numerator / denominator


def root_of_ratio(numerator: int, denominator: int, kind: str) -> Any:
    """The nearest square root. That of a `Fraction` is a float."""
    shift = max(0, _ROOT_BITS + (denominator.bit_length() - numerator.bit_length()) // 2)
    if kind == DECIMAL:  # a root that has few decimal digits must come out with just those
        return from_ratio(math.isqrt(numerator * 100**shift // denominator), 10**shift, kind)
    root = math.isqrt((numerator << 2 * shift) // denominator)
    # An odd last bit records that the root is not exact, which settles a tie in the rounding.
    root |= root * root * denominator != numerator << 2 * shift
    return from_ratio(root, 1 << shift, FLOAT if kind == FRACTION else kind)


def as_terms(total: int | list[float]) -> list[float]:
    """Floats whose exact sum it is. A large integer takes several."""
    if isinstance(total, list):
        return total
    first = float(total)
    return [first] if first == total else [first, *as_terms(total - int(first))]


def rounded_sum(terms: list[float]) -> float:
    try:
        return math.fsum(terms)
    except (OverflowError, ValueError):  # where `+` gives infinity or NaN
        return sum(terms)


def compacted(terms: list[float]) -> list[float]:
    """Uses up `terms`, for a few with the same exact sum: the rounded sum, what that lacks, and so on."""
    found: list[float] = []
    while term := rounded_sum(terms):
        if not math.isfinite(term):
            return [term, 0.0]
        found.append(term)
        terms.append(-term)
    return found + [0.0] * (2 - len(found))


def _duration(nanoseconds: Any, kind: str) -> Any:
    if kind == "timedelta":
        return timedelta(microseconds=round(nanoseconds / 1000))
    import numpy as np

    unit: Any = next(unit for unit, size in _NANOSECONDS.items() if abs(nanoseconds) < size * (2**63 - 1))
    duration = np.timedelta64(round(nanoseconds / _NANOSECONDS[unit]), unit)
    if kind == "timedelta64":
        return duration
    import pandas

    return pandas.Timedelta(duration)
