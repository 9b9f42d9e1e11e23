"""The steps that hand a function many records at once: `map_batches` and `map_partitions`."""

from collections.abc import Iterator
from itertools import chain, groupby, repeat
from typing import Any

from flowmr.core.chunks import Chunk, Origin, Place, batched
from flowmr.plan import ops
from flowmr.runtime.failures import blame
from flowmr.runtime.shapes import items_of
from flowmr.runtime.tables import as_table, rows_of
from flowmr.runtime.task import TaskState


def map_batches(op: ops.MapBatches, chunks: Iterator[Chunk], task: TaskState) -> Iterator[Chunk]:
    function = task.load(op.function)
    setup = op.setup
    for records, place in _batches(chunks, op.size):
        task.input_file = place.file
        try:
            extra = [task.set_up(setup)] if setup else []
            # The function may empty its list, and a failure has to show the batch as it was.
            returned = function(
                records.copy() if op.format == "list" else as_table(records, op.format), *extra
            )
            for emitted in batched(task.snapshots.each(items_of(rows_of(returned)))):
                yield Chunk(emitted, Origin(place))
        except BaseException as error:
            raise blame(op, error, place, records)  # noqa: B904


def map_partitions(op: ops.MapPartitions, chunks: Iterator[Chunk], task: TaskState) -> Iterator[Chunk]:
    consumed = Place()
    places: dict[str | None, Place] = {}

    def lists() -> Iterator[Iterator[Any]]:
        nonlocal consumed
        for chunk in chunks:
            consumed = _extended(consumed, _span(chunk, 0, len(chunk.records)))
            places[consumed.file], task.input_file = consumed, consumed.file
            chunk.records.reverse()  # the chunk must not keep a record that the function makes larger
            yield map(list.pop, repeat(chunk.records, len(chunk.records)))

    function = task.load(op.function)
    try:
        returned = items_of(rows_of(function(chain.from_iterable(task.guarded(lists())))))
        for file, items in groupby(task.snapshots.each(returned), key=lambda _: consumed.file):
            for emitted in batched(items):
                yield Chunk(emitted, Origin(places.get(file, consumed)))
                task.input_file = consumed.file
    except BaseException as error:
        raise blame(op, error, consumed)  # noqa: B904


def _batches(chunks: Iterator[Chunk], size: int) -> Iterator[tuple[list[Any], Place]]:
    """Lists of `size` records, cut short at the end of a file so that each has one range of lines."""
    batch: list[Any] = []
    place = Place()
    for chunk in chunks:
        start = 0
        while start < len(chunk.records):
            if batch and chunk.origin.file != place.file:
                yield batch, place
                batch = []
            stop = min(len(chunk.records), start + size - len(batch))
            place = place.through(_span(chunk, start, stop)) if batch else _span(chunk, start, stop)
            batch += chunk.records[start:stop]
            chunk.records[start:stop] = repeat(None, stop - start)
            start = stop
            if len(batch) == size:
                yield batch, place
                batch = []
    if batch:
        yield batch, place


def _span(chunk: Chunk, start: int, stop: int) -> Place:
    return chunk.origin.locate(start).through(chunk.origin.locate(stop - 1))


def _extended(so_far: Place, latest: Place) -> Place:
    return so_far.through(latest) if so_far.file and so_far.split == latest.split else latest
