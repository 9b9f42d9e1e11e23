"""Merges each key's accumulators after an exchange, and finishes them."""

from collections.abc import Iterator
from typing import Any

from flowmr.agg.base import Aggregator
from flowmr.core.chunks import Keys, PackedChunk, Place
from flowmr.core.keys import original, originals
from flowmr.core.packed import Zipped
from flowmr.plan import ops
from flowmr.runtime.accumulators import Accumulators
from flowmr.runtime.buckets import Buckets
from flowmr.runtime.combining import Partials, aggregator_of
from flowmr.runtime.failures import blame
from flowmr.runtime.largest import note_results
from flowmr.runtime.scatter import Batch
from flowmr.runtime.task import TaskState

_ABSENT: Any = object()
_DEEPEST_LEVEL = 8


def results(
    op: ops.Combine | ops.CountValues, batches: Iterator[Batch], task: TaskState
) -> Iterator[PackedChunk]:
    """Each key with its finished result."""
    aggregator = aggregator_of(op, task)
    finish = aggregator.finish
    if not type(aggregator).__module__.startswith("flowmr."):  # it may return the same object again
        finish = lambda accumulator: task.snapshots.take([aggregator.finish(accumulator)])  # noqa: E731
    for keys, values in _merged(op, aggregator, batches, task, level=0):
        keys = originals(keys)
        if type(aggregator).finish is not Aggregator.finish:
            for index, key in enumerate(keys):
                try:
                    values[index] = finish(values[index])
                except BaseException as error:
                    call = "finish", (values[index],)
                    raise blame(op, error, Place(keyed=True, key=key), call=call)  # noqa: B904
        if not (isinstance(op, ops.Combine) and op.whole):
            note_results(task.report, aggregator, keys, values)
        yield PackedChunk(Zipped((keys, values)), Keys(keys=keys))


def _merged(
    op: ops.Op, aggregator: Aggregator[Any], batches: Iterator[Batch], task: TaskState, level: int
) -> Partials:
    held = Accumulators(task.room)
    table, merge = held.table, aggregator.merge
    buckets: Buckets | None = None
    for batch in batches:
        try:
            for key, later in zip(batch.keys, batch.values, strict=True):
                earlier = table.get(key, _ABSENT)
                table[key] = later if earlier is _ABSENT else merge(earlier, later)
        except BaseException as error:
            place = Place(keyed=True, key=original(key))
            raise blame(op, error, place, call=("merge", (earlier, later)))  # noqa: B904
        # One accumulator has to fit, so there is no use in spilling a table of one.
        if held.is_full(2 * batch.weight) and len(table) > 1 and level < _DEEPEST_LEVEL:
            buckets = buckets or Buckets(op, task, level)
            for keys, accumulators in held.drain():
                buckets.add(0, keys, accumulators)
    if buckets is None:
        yield from held.drain()
        return
    for keys, accumulators in held.drain():
        buckets.add(0, keys, accumulators)
    for bucket in buckets.each():
        yield from _merged(op, aggregator, bucket, task, level + 1)
