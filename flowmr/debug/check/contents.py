"""Copies what a value holds into plain tuples, to be compared later or in another process."""

import cmath
import copyreg
import re
import reprlib
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from hashlib import blake2b
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

_MOST_PARTS = 100_000
_LONGEST_TEXT = 200
_EXACT = frozenset({int, bool, type(None), timedelta})
_NUMBERS = (int, float, complex, Decimal)
_SINGLE_PRECISION = 1e-4


class Contents(NamedTuple):
    tree: Any
    parts: int
    opaque: bool
    """Some of the value, such as an open file or an iterator, could not be seen."""
    single_precision: bool
    """It has floats of less than double precision."""
    mutable: bool = True


class Tolerance(NamedTuple):
    """How far rounding may move a number."""

    relative: float = 1e-12
    absolute: float = 1e-12


def contents_of(value: Any) -> Contents:
    """Equal for values that hold the same, whatever their identity, their `__eq__` or the hash seed.

    >>> contents_of({"a": {float("nan")}, "b": object()}) == contents_of({"b": object(), "a": {float("nan")}})
    True
    """
    walk = _Walk()
    try:
        return Contents(walk.tree(value), walk.parts, walk.opaque, walk.single_precision, walk.mutable)
    except (OverflowError, RecursionError):
        return Contents(("too large",), walk.parts, opaque=True, single_precision=False)


def alike(a: Contents, b: Contents, tolerance: Tolerance = Tolerance()) -> bool:  # noqa: B008
    """Whether they are equal but for rounding."""
    if a.single_precision or b.single_precision:
        scale = _SINGLE_PRECISION / tolerance.relative
        tolerance = Tolerance(_SINGLE_PRECISION, tolerance.absolute * scale)
    return _close(a.tree, b.tree, tolerance)


def unordered(records: Sequence[Contents]) -> Contents:
    """The contents of records in no order, since a loop over a set emits them in any."""
    tree = "bag", frozenset(Counter(each.tree for each in records).items())
    opaque, is_single = any(each.opaque for each in records), any(each.single_precision for each in records)
    return Contents(tree, sum(each.parts for each in records), opaque, is_single)


def largest_number(tree: Any) -> float:
    if isinstance(tree, tuple | frozenset):
        return max(map(largest_number, tree), default=0.0)
    return abs(complex(tree)) if isinstance(tree, float | complex | Decimal) and cmath.isfinite(tree) else 0.0


def defines(kind: type, method: str) -> bool:
    return getattr(kind, method) is not getattr(object, method)


class _Shown(reprlib.Repr):
    def repr_instance(self, value: Any, level: int) -> str:
        if defines(type(value), "__repr__"):
            return super().repr_instance(value, level)
        fields = getattr(value, "__dict__", {}).items() if level > 0 else ()
        listed = ", ".join(f"{name}={self.repr1(field, level - 1)}" for name, field in fields)
        return f"{type(value).__name__}({listed[: self.maxother]})"


_shown = _Shown()
_shown.maxstring = _shown.maxother = 120
_shown.maxdict = _shown.maxtuple = _shown.maxlist = 12
_shown.maxlevel = 4
show = _shown.repr


class _Walk:
    def __init__(self) -> None:
        self.parts = 0
        self.opaque = self.single_precision = self.mutable = False
        self._path: set[int] = set()

    def tree(self, value: Any) -> Hashable:
        self.parts += 1
        kind = type(value)
        if kind is str or kind is bytes:
            return value if len(value) <= _LONGEST_TEXT else _digest(value)
        if kind in _EXACT or kind in _NUMBERS:
            return value if value == value else ("nan",)
        if self.parts > _MOST_PARTS:
            raise OverflowError
        if kind is tuple:
            return "tuple", *map(self.tree, value)
        self.mutable = True
        if id(value) in self._path:
            return ("cycle",)
        self._path.add(id(value))
        try:
            return self._composite(value)
        finally:
            self._path.remove(id(value))

    def _composite(self, value: Any) -> Hashable:
        name = type(value).__qualname__
        if isinstance(value, tuple | list):
            return name, *map(self.tree, value)
        if isinstance(value, dict):
            return "dict", frozenset((self.tree(key), self.tree(item)) for key, item in value.items())
        if isinstance(value, set | frozenset):
            return "set", frozenset(map(self.tree, value))
        if isinstance(value, date | time):
            return name, value.isoformat()
        if isinstance(value, re.Match):
            return name, self.tree((value.re.pattern, value.string, value.regs))
        if isinstance(value, type | ModuleType):
            return name, value.__name__
        if not isinstance(value, Iterator | FunctionType):
            try:
                contents = self._of_table(value) or _state_of(value)
            except Exception:  # pickle cannot see into it either
                pass
            else:
                return name, *map(self.tree, contents)
        self.opaque = True
        return (name,)

    def _of_table(self, value: Any) -> list[Any] | None:
        """Arrays and tables pickle their layout as well as their values."""
        numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
        if numpy and isinstance(value, numpy.ndarray | numpy.generic):
            self.single_precision |= value.dtype.char in "efF"
            if value.size > _MOST_PARTS // 10 and not value.dtype.hasobject:
                return [value.shape, value.tobytes()]
            return [(value.astype(float) if value.dtype.char == "g" else value).tolist()]
        if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
            return [list(getattr(value, "columns", ())), list(value.index), value.to_numpy(object)]
        return [value.to_pylist()] if hasattr(type(value), "to_pylist") else None


def _state_of(value: Any) -> list[Any]:
    """What pickle would store, less what the object only caches."""
    kind = type(value)
    reduce = copyreg.dispatch_table.get(kind)
    reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    arguments, state, items, entries = [*reduced, None, None, None][1:5]
    if state is None or isinstance(state, dict):
        state = {name: (state or {})[name] for name in _lasting(kind, state or ())}
    return [arguments, state, list(items or ()), dict(entries or ())]


def _lasting(kind: type, names: Iterable[Any]) -> list[Any]:
    kept = [name for name in names if not isinstance(getattr(kind, str(name), None), cached_property)]
    if not defines(kind, "__eq__"):
        return kept
    # Beside public fields, the private ones of a class that defines equality tend to be caches.
    return [name for name in kept if not str(name).startswith("_")] or kept


def _digest(text: str | bytes) -> Hashable:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return type(text).__name__, blake2b(data, digest_size=16).digest()


def _close(a: Any, b: Any, tolerance: Tolerance) -> bool:
    if a == b:
        return True
    if isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS):
        exact = isinstance(a, int) and isinstance(b, int)
        return not exact and cmath.isclose(a, b, rel_tol=tolerance.relative, abs_tol=tolerance.absolute)
    if isinstance(a, frozenset) and isinstance(b, frozenset):
        a, b = tuple(sorted(a - b, key=_order)), tuple(sorted(b - a, key=_order))
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return all(_close(x, y, tolerance) for x, y in zip(a, b, strict=True))
    return False


def _order(tree: Any) -> str:
    """Puts trees that differ only by rounding in the same order."""
    if isinstance(tree, tuple | frozenset):
        parts = map(_order, tree)
        return " ".join(parts if isinstance(tree, tuple) else sorted(parts))
    return f"{tree:.3e}" if isinstance(tree, float) else repr(tree)
