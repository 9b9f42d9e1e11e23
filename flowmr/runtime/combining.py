"""Folds values into accumulators before an exchange."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import cycle, islice
from operator import countOf
from typing import TYPE_CHECKING, Any

from flowmr.agg.base import Aggregator
from flowmr.agg.collecting import ToList
from flowmr.agg.folding import Pairwise
from flowmr.agg.moments import Mean, Stdev
from flowmr.agg.numeric import Count, Len, Max, Min, Sum
from flowmr.core.chunks import Chunk
from flowmr.core.errors import RecordError
from flowmr.core.keys import PLAIN, ZonedKey, canonical
from flowmr.core.weight import records_per_chunk, weigh, weigh_all
from flowmr.plan import ops
from flowmr.runtime.accumulators import WEIGHT_PER_ENTRY, Accumulators
from flowmr.runtime.codegen import Tail
from flowmr.runtime.failures import MethodCall, StepFailed
from flowmr.runtime.flow import Flow
from flowmr.runtime.task import TaskState

if TYPE_CHECKING:
    from flowmr.runtime.tally import Tally

Partials = Iterator[tuple[list[Any], list[Any]]]
"""Lists of keys and lists of their accumulators. A key may come again, for later values."""

MOST_KEYS_IN_CACHE = 16_384
"""Beyond this many keys, counts and sums of integers by text go faster in a `Tally`."""

_MISFIT: Any = object()
_RECORDS_PER_WEIGHING = 64

_FOLD = """
held = table.get({key})
if held is None:
 NEW
 if len(table) >= limit: yield {value}
UPDATE
"""
_NEW = "insert({key}, {value})"
_UPDATE = "else: table[{key}] = add(held, {value})"
_NEW_BY_KIND: dict[type, str] = {
    Sum: "if type({key}) is str and type({value}) is int: table[{key}] = {value}\n else: " + _NEW,
    Len: "if type({key}) is str: table[{key}] = 1\n else: " + _NEW,
}
_UPDATE_BY_KIND: dict[type, str] = {
    Sum: "elif type({value}) is int or type({value}) is float: table[{key}] = held + {value}\n" + _UPDATE,
    Len: "else: table[{key}] = held + 1",
    Min: "elif type({value}) is not int or {value} < held: table[{key}] = add(held, {value})",
    Max: "elif type({value}) is not int or {value} > held: table[{key}] = add(held, {value})",
    ToList: "else: held.append({value})",
    Pairwise: "else: held[0] = aggregator.function(held[0], {value})",
}
_TALLY = """
if tally:
 if type({key}) is str FITS:
  texts.append({key})
  KEEP
  if len(texts) >= limit: yield
  continue
 yield misfit"""
_TALLY_BY_KIND: dict[type, str] = {
    Sum: _TALLY.replace("FITS", "and type({value}) is int").replace("KEEP", "amounts.append({value})"),
    Len: _TALLY.replace("FITS", "").replace("KEEP", ""),
}
_STAY_SMALL = (Sum, Len, Count, Min, Max, Mean, Stdev)


def aggregator_of(op: ops.Combine | ops.CountValues, task: TaskState) -> Aggregator[Any]:
    aggregator: Aggregator[Any] = task.load(op.aggregator) if isinstance(op, ops.Combine) else Len()
    return aggregator


def fold(flow: Flow, op: ops.Combine, held: Accumulators) -> Partials:
    """Add the flow's pairs to `held`, and drain that whenever it is full."""
    folder = _Folder(aggregator_of(op, flow.task), held, flow.task.room)
    tail = Tail(op, folder.lines(), fills_out=False, failed_call=folder.failed_call)
    with flow.loop(tail, folder.names()) as loop:
        for chunk in flow.chunks:
            for value in loop.over(chunk):
                yield from folder.on_pause(value, loop.names)
        yield from folder.end_tally(loop.names)


def count(flow: Flow, op: ops.CountValues, held: Accumulators) -> Partials:
    """As `fold`, for records that are their own keys: a whole chunk is counted in one call."""
    counts: Counter[Any] = Counter()
    held.table = counts
    chunks = flow.records()
    may_tally = True
    for chunk in chunks:
        if may_tally and len(counts) > MOST_KEYS_IN_CACHE and _all_text(chunk.records):
            yield from held.drain()
            tally, may_tally = _new_tally(flow.task.room), False
            while chunk.records and _all_text(chunk.records):
                yield from tally.add(chunk.records)
                chunk = next(chunks, Chunk([]))
            yield from tally.drain()
        new_keys = _count_chunk(op, chunk, counts)
        if held.is_full(weigh_all(new_keys) + 2 * WEIGHT_PER_ENTRY * len(new_keys)):
            yield from held.drain()


class _Folder:
    """The end of the fused loop for one aggregator, and what to do when that loop pauses."""

    def __init__(self, aggregator: Aggregator[Any], held: Accumulators, room: int) -> None:
        self._aggregator = aggregator
        self._kind = type(aggregator)
        self._grows = self._kind not in _STAY_SMALL
        self._held = held
        self._table = held.table
        self._room = room
        self._known = len(held.table)
        self._may_tally = self._kind in _TALLY_BY_KIND
        self._texts: list[str] = []
        self._amounts: list[int] = []

    def lines(self) -> str:
        lines = _TALLY_BY_KIND.get(self._kind, "") + _FOLD
        lines = lines.replace("NEW", _NEW_BY_KIND.get(self._kind, _NEW))
        lines = lines.replace("UPDATE", _UPDATE_BY_KIND.get(self._kind, _UPDATE))
        return lines + ("if next(due): yield {value}" if self._grows else "")

    def names(self) -> dict[str, Any]:
        return {
            "table": self._table,
            "insert": self._insert,
            "aggregator": self._aggregator,
            "add": self._aggregator.add,
            "limit": len(self._table) + 1,
            "due": cycle([True] + [False] * (_RECORDS_PER_WEIGHING - 1)),
            "tally": None,
            "texts": self._texts,
            "amounts": self._amounts,
            "misfit": _MISFIT,
        }

    def failed_call(self, pair: tuple[Any, Any]) -> MethodCall:
        key = canonical(pair[0])
        return ("add", (self._table[key], pair[1])) if key in self._table else ("of", ([pair[1]],))

    def on_pause(self, value: Any, names: dict[str, Any]) -> Partials:
        if value is _MISFIT:
            yield from self.end_tally(names)
        elif names["tally"]:
            names["limit"] = records_per_chunk(self._texts)
            yield from self._feed(names["tally"])
        elif self._may_tally and len(self._table) > MOST_KEYS_IN_CACHE and _all_text(self._table):
            yield from self._held.drain()
            names.update(tally=_new_tally(self._room), limit=1)
            self._may_tally = False
        else:
            self._may_tally &= len(self._table) <= MOST_KEYS_IN_CACHE
            yield from self._drain_if_full(value, names)

    def end_tally(self, names: dict[str, Any]) -> Partials:
        if tally := names["tally"]:
            yield from self._feed(tally)
            yield from tally.drain()
            names.update(tally=None, limit=1)
            self._known = 0

    def _feed(self, tally: "Tally") -> Partials:
        if self._texts:
            yield from tally.add(self._texts, self._amounts or None)
        self._texts.clear()
        self._amounts.clear()

    def _drain_if_full(self, value: Any, names: dict[str, Any]) -> Partials:
        table = self._table
        added = _RECORDS_PER_WEIGHING * weigh(value) if self._grows else 0
        newest = next(reversed(table.items()), None)
        if self._held.is_full(added + (len(table) - self._known) * (weigh(newest) + WEIGHT_PER_ENTRY)):
            yield from self._held.drain()
        if not self._known < len(table) < names["limit"]:
            names["limit"] = len(table) + min(len(table) + 1, records_per_chunk([newest]))
        self._known = len(table)

    def _insert(self, key: Any, value: Any) -> None:
        key, aggregator = canonical(key), self._aggregator
        self._table[key] = aggregator.add(
            self._table[key] if key in self._table else aggregator.create(), value
        )


def _count_chunk(op: ops.Op, chunk: Chunk, counts: Counter[Any]) -> list[Any]:
    """Gives the keys that are new. Only those need to be checked and made canonical."""
    known = len(counts)
    try:
        counts.update(chunk.records)
        new_keys = list(islice(reversed(counts), len(counts) - known))
        if not PLAIN.issuperset(map(type, new_keys)):
            found = dict(reversed([counts.popitem() for _ in new_keys]))
            keys = list(map(canonical, found))
            if ZonedKey in map(type, keys):  # two instants may have been counted as one
                counts.update(map(canonical, filter(found.__contains__, chunk.records)))
            else:
                for key, number in zip(keys, found.values(), strict=True):
                    counts[key] += number
    except (TypeError, RecordError) as error:
        raise _unusable_key(op, chunk) or error from None
    return new_keys


def _all_text(keys: Collection[Any]) -> bool:
    return countOf(map(type, keys), str) == len(keys)


def _new_tally(room: int) -> "Tally":
    from flowmr.runtime.tally import Tally  # Arrow takes a while to import

    return Tally(room)


def _unusable_key(op: ops.Op, chunk: Chunk) -> StepFailed | None:
    for index, record in enumerate(chunk.records):
        try:
            canonical(record)
        except RecordError as error:
            return StepFailed(op, error, chunk.origin.locate(index), record)
    return None
