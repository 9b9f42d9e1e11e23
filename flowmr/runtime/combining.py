"""Folds values into accumulators before an exchange."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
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
from flowmr.core.weight import CHUNK_RECORDS, weigh_all
from flowmr.plan import ops
from flowmr.runtime.accumulators import WEIGHT_PER_ENTRY, Accumulators
from flowmr.runtime.codegen import Tail
from flowmr.runtime.failures import MethodCall, StepFailed
from flowmr.runtime.flow import Flow
from flowmr.runtime.sharing import facts_of_steps
from flowmr.runtime.task import TaskState

if TYPE_CHECKING:
    from flowmr.runtime.tally import Tally

Partials = Iterator[tuple[list[Any], list[Any]]]
"""Lists of keys and lists of their accumulators. A key may come again, for later values."""

MOST_KEYS_IN_CACHE = 16_384
"""Beyond this many keys, counts and sums of integers by text go faster in a `Tally`."""

_MISFIT: Any = object()
_WEIGHT_PER_PAUSE = 512 << 10

_FOLD = """
held = table.get({key})
if held is None:
 WEIGH {key}
 room -= 128
 NEW
UPDATE
if room < 0: yield
"""
_NEW = "WEIGH {value}\n insert({key}, {value})"
_OF_ANY_VALUE = "else:\n WEIGH {value}\n table[{key}] = add(held, {value})"
_NEW_BY_KIND: dict[type, str] = {
    Sum: "if type({key}) is str and type({value}) is int: table[{key}] = {value}\n else:\n  "
    + _NEW.replace("\n", "\n "),
    Len: "if type({key}) is str: table[{key}] = 1\n else: insert({key}, None)",
}
_IF_NUMBER = "elif type({value}) is int or type({value}) is float:\n UPDATE\n continue\n" + _OF_ANY_VALUE
_UPDATE_BY_KIND: dict[type, str] = {
    Sum: _IF_NUMBER.replace("UPDATE", "table[{key}] = held + {value}"),
    Len: "else:\n table[{key}] = held + 1\n continue",
    Min: _IF_NUMBER.replace("UPDATE", "if type({value}) is float or {value} < held: KEEP"),
    Max: _IF_NUMBER.replace("UPDATE", "if type({value}) is float or {value} > held: KEEP"),
    Mean: _IF_NUMBER.replace("UPDATE", "KEEP"),
    Stdev: _IF_NUMBER.replace("UPDATE", "KEEP"),
    ToList: "else:\n WEIGH {value}\n held.append({value})",
    Pairwise: "else:\n WEIGH {value}\n held[0] = aggregator.function(held[0], {value})",
}
_TALLY = """
if tally:
 if type({key}) is str FITS:
  texts.append({key})
  KEEP
  if len(texts) >= limit NO_ROOM: yield
  continue
 yield misfit"""
_TALLY_BY_KIND: dict[type, str] = {
    Sum: _TALLY.replace("FITS", "and type({value}) is int").replace("KEEP", "amounts.append({value})"),
    Len: _TALLY.replace("FITS", "").replace("KEEP", ""),
}
_CALL_NO_FUNCTION = (Sum, Len, Count, Min, Max, Mean, Stdev, ToList)


def aggregator_of(op: ops.Combine | ops.CountValues, task: TaskState) -> Aggregator[Any]:
    aggregator: Aggregator[Any] = task.load(op.aggregator) if isinstance(op, ops.Combine) else Len()
    return aggregator


def fold(flow: Flow, op: ops.Combine, held: Accumulators) -> Partials:
    """Add the flow's pairs to `held`, and drain that whenever it is full."""
    folder = _Folder(aggregator_of(op, flow.task), held, flow.task.room)
    lines = folder.lines(bounded=facts_of_steps(flow.steps, flow.task).bounded)
    tail = Tail(
        op, lines, fills_out=False, may_change_records=folder.is_users, failed_call=folder.failed_call
    )
    with flow.loop(tail, folder.names()) as loop:
        for chunk in flow.chunks:
            for value in loop.over(chunk):
                yield from folder.on_pause(value, loop.names)
        yield from folder.end_tally(loop.names)
        yield from folder.on_pause(None, loop.names)


def count(flow: Flow, op: ops.CountValues, held: Accumulators) -> Partials:
    """As `fold`, for records that are their own keys: a whole chunk is counted in one call."""
    counts: Counter[Any] = Counter()
    held.table = counts
    chunks = flow.records(for_counting=True)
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
        self.is_users = self._kind not in _CALL_NO_FUNCTION
        if self.is_users:
            held.expect_any_growth()
        self._held = held
        self._table = held.table
        self._room = room
        self._allowed = 0
        self._may_tally = self._kind in _TALLY_BY_KIND
        self._texts: list[str] = []
        self._amounts: list[int] = []

    def lines(self, bounded: bool) -> str:
        tally = _TALLY_BY_KIND.get(self._kind, "")
        tally = tally.replace("NO_ROOM", "" if bounded else "or (room := room - len({key})) < 0")
        update = _UPDATE_BY_KIND.get(self._kind, _OF_ANY_VALUE).replace(
            "KEEP", "table[{key}] = add(held, {value})"
        )
        return tally + _FOLD.replace("NEW", _NEW_BY_KIND.get(self._kind, _NEW)).replace("UPDATE", update)

    def names(self) -> dict[str, Any]:
        return {
            "table": self._table,
            "insert": self._insert,
            "aggregator": self._aggregator,
            "add": self._aggregator.add,
            "limit": CHUNK_RECORDS,
            "room": self._allow(),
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
            yield from self._feed(names["tally"])
        elif self._may_tally and len(self._table) > MOST_KEYS_IN_CACHE and _all_text(self._table):
            yield from self._held.drain()
            names["tally"], self._may_tally = _new_tally(self._room), False
        else:
            self._may_tally &= len(self._table) <= MOST_KEYS_IN_CACHE
            if self._held.is_full(self._allowed - names["room"]):
                yield from self._held.drain()
        names["room"] = self._allow()

    def end_tally(self, names: dict[str, Any]) -> Partials:
        self._may_tally = False
        if tally := names["tally"]:
            yield from self._feed(tally)
            yield from tally.drain()
            names["tally"] = None

    def _allow(self) -> int:
        self._allowed = min(self._held.allowance, _WEIGHT_PER_PAUSE)
        return self._allowed

    def _feed(self, tally: "Tally") -> Partials:
        if self._texts:
            yield from tally.add(self._texts, self._amounts or None)
        self._texts.clear()
        self._amounts.clear()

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
