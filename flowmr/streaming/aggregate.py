"""`-reducer aggregate`: each key is `Function:id`, and its values are folded by that function."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, groupby, islice
from operator import itemgetter

import numpy as np

from flowmr.core.data.origins import Place
from flowmr.core.errors import RecordError
from flowmr.plan.nodes import Label, Node
from flowmr.runtime.failures import blame
from flowmr.runtime.kernels import strings as arrays
from flowmr.streaming.pairs import Rows, rows_of

Row = tuple[bytes, bytes, int]
"""A key, a value, and how many times they came."""

_ROWS_AT_ONCE = 8192
_LONG = re.compile(rb"[+-]?[0-9]{1,40}")
_DOUBLE = re.compile(rb"\s*([+-]?(?:NaN|Infinity|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?))[fFdD]?\s*")


def java_double(number: float) -> str:
    """
    >>> [java_double(number) for number in (4.0, 0.00025, 12e6, -math.inf)]
    ['4.0', '2.5E-4', '1.2E7', '-Infinity']
    """
    if not math.isfinite(number):
        return str(Decimal(number))
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{digits if '.' in digits else f'{digits}.0'}E{int(exponent)}"


def _long(text: bytes) -> int:
    if not _LONG.fullmatch(text) or not -(2**63) <= (number := int(text)) < 2**63:
        raise RecordError("the value is not a whole number of 64 bits", record=_shown(text))
    return number


def _long_sum(rows: Iterable[Row]) -> bytes:
    total = sum(_long(value) * count for _, value, count in rows)
    return b"%d" % ((total + 2**63) % 2**64 - 2**63)


def _double_sum(rows: Iterable[Row]) -> bytes:
    total = 0.0
    for _, value, count in rows:
        if not (match := _DOUBLE.fullmatch(value)):
            raise RecordError("the value is not a number", record=_shown(value))
        number = float(match[1])
        for _ in range(count):  # a product would round differently
            total += number
    return java_double(total).encode()


def _in_java_order(text: bytes) -> bytes:
    return text.decode(errors="replace").encode("utf-16-be")


def _histogram(rows: Iterable[Row]) -> bytes:
    items: Counter[bytes] = Counter()
    for _, value, count in rows:
        item, tab, amount = value.rpartition(b"\t")
        items[item if tab else value] += count * (_long(amount) if tab else 1)
    counts = sorted(items.values())
    mean, squares = sum(counts) / len(counts), 0.0
    for count in counts:  # not sum(), whose rounding depends on the version of Python
        squares += (count - mean) * (count - mean)
    whole = len(counts), counts[0], counts[len(counts) // 2], counts[-1]
    return "\t".join(
        [*map(str, whole), java_double(mean), java_double(math.sqrt(squares / len(counts)))]
    ).encode()


# The results of these can be folded again, exactly, so they run on the map side too.
_COMBINABLE: dict[str, Callable[[Iterable[Row]], bytes]] = {
    "LongValueSum": _long_sum,
    "LongValueMax": lambda rows: b"%d" % max(_long(row[1]) for row in rows),
    "LongValueMin": lambda rows: b"%d" % min(_long(row[1]) for row in rows),
    "StringValueMax": lambda rows: max((row[1] for row in rows), key=_in_java_order),
    "StringValueMin": lambda rows: min((row[1] for row in rows), key=_in_java_order),
}
_FUNCTIONS = _COMBINABLE | {
    "DoubleValueSum": _double_sum,
    "UniqValueCount": lambda rows: b"%d" % len({row[1] for row in rows}),
    "ValueHistogram": _histogram,
}
_NAMES = {name.lower().encode(): name for name in _FUNCTIONS}


def aggregated(batches: Iterable[Rows], label: Label, *, partly: bool = False) -> Iterator[Rows]:
    """Each id with its result or, if only `partly`, fewer rows that will give the same results."""
    results = _results(chain.from_iterable(map(_python_rows, batches)), label, partly)
    while some := list(islice(results, _ROWS_AT_ONCE)):
        keys, values, counts = zip(*some, strict=True)
        yield rows_of(arrays.strings_of(keys), arrays.strings_of(values), np.array(counts, np.int64))


def _python_rows(rows: Rows) -> Iterator[Row]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        yield from zip(*(some[name].to_pylist() for name in ("key", "value", "count")), strict=True)


def _results(rows: Iterable[Row], label: Label, partly: bool) -> Iterator[Row]:
    for key, group in groupby(rows, itemgetter(0)):
        function, colon, identity = key.partition(b":")
        try:
            if not colon or not (name := _NAMES.get(function.lower())):
                raise RecordError(f"a key must be Function:id, with one of {', '.join(_FUNCTIONS)}")
            if partly and name not in _COMBINABLE:
                yield from group
            else:
                yield key if partly else identity, _FUNCTIONS[name](group), 1
        except RecordError as error:
            place = Place(keyed=True, key=_shown(key))
            raise blame(
                Node(label), error, place, *([] if error.record is None else [error.record])
            ) from None


def _shown(text: bytes) -> str:
    return text.decode(errors="backslashreplace")
