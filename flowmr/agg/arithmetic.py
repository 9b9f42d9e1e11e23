"""Adds numbers, arrays and data frames in types that are wide enough for the total."""

from functools import cache
from typing import Any

from flowmr.core.optional import is_instance

_READ_AS_NUMBERS = "Convert it first, for a CSV column with types={column: int}"
_ROOMY = 2**62
"""Two 64-bit integers below this can be added or subtracted without wrapping around."""
_DECIMAL_DIGITS = 1000


def as_number(value: Any) -> Any:
    """The value in its widest type. Text and sequences, which `+` would join, are errors."""
    if hasattr(value, "dtype") and not isinstance(value, str | bytes):
        return value if getattr(value.dtype, "char", None) == "d" else _widened(value)  # float64
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is text, not a number. {_READ_AS_NUMBERS}")
    # A named tuple may define a `+` of its own.
    if isinstance(value, tuple | list) and type(value).__add__ in (tuple.__add__, list.__add__):
        raise TypeError(
            f"a {type(value).__name__} is not a number. To add up each field, combine with a function such "
            "as lambda a, b: (a[0] + b[0], a[1] + b[1]). To join them end to end, use operator.add"
        )
    if is_instance(value, "pandas", "DataFrame"):
        return value.apply(_widened)
    return int(value) if type(value) is bool else value


def plus(total: Any, value: Any) -> Any:
    """The sum of two results of `as_number` or of this function."""
    if is_instance(value, "decimal", "Decimal") and isinstance(total, int | type(value)):
        return _wide_context().add(total, value)
    total = total + value
    return total if type(total) is int or type(total) is float else as_number(total)


@cache
def _wide_context() -> Any:
    import decimal

    return decimal.Context(prec=_DECIMAL_DIGITS)  # the default rounds to 28


def _widened(value: Any) -> Any:
    """NumPy and pandas add in the type of their items, so that 200 + 200 is 144 in `uint8`."""
    import numpy as np

    dtype = value.dtype
    kind, is_numpy = getattr(dtype, "kind", None), isinstance(dtype, np.dtype)
    if is_instance(value, "polars", "Series"):
        return (
            value.cast(float if dtype.is_float() else int)
            if dtype.to_python() in (bool, int, float)
            else value
        )
    if kind in ("f", "c"):
        wide = np.promote_types(dtype, np.float64) if is_numpy else "Float64"
        return value if dtype == wide else value.astype(wide)
    if kind == "m" and isinstance(value, np.ndarray | np.generic):
        if (np.abs(np.asarray(value).view(np.int64)) >= _ROOMY).any():  # NaT's stays negative
            raise OverflowError(f"the durations are too long to add as {dtype}: give them a coarser unit")
        return value
    if kind not in ("b", "i", "u"):
        return value
    if isinstance(value, np.generic):
        return int(value)
    if dtype.itemsize == 8 and _is_near_limit(value if is_numpy else value.dropna()):
        return value.astype(object)
    return value.astype(np.int64 if is_numpy else "Int64") if dtype != np.int64 else value


def _is_near_limit(integers: Any) -> bool:
    return bool(integers.size and (integers.max() >= _ROOMY or integers.min() <= -_ROOMY))
