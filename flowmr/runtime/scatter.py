"""Cuts pairs into frames by partition, and reads such frames back."""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple
from zlib import crc32

from flowmr.core import pickling
from flowmr.core.chunks import Place
from flowmr.core.errors import RecordError
from flowmr.core.keys import NAN, canonical, hash_of
from flowmr.core.snapshots import Snapshotter
from flowmr.core.weight import CHUNK_WEIGHT, weigh_all
from flowmr.plan.ops import Op
from flowmr.runtime.blocks import Frame
from flowmr.runtime.failures import StepFailed, describe_error

_PICKLED_NAN = pickle.dumps(NAN, 2)[2:-1]
_WEIGHT_PER_PARTITION = 16 << 10
_MOST_WEIGHT_PER_BYTE = 24


class Batch(NamedTuple):
    """Pairs from one side of an exchange, in input order."""

    side: int
    keys: list[Any]
    values: list[Any]
    weight: int


Shape = Any
"""A code for a column of texts or numbers, or a tuple of shapes."""


class Columns(NamedTuple):
    """What a frame from `columnar.Dealer` holds, in place of two lists."""

    shape: Shape
    length: int
    blobs: list[bytes]


def read_batch(frame: Frame, side: int = 0, *, as_keys: bool = True) -> Batch:
    contents = pickling.loads(frame.data)
    if len(contents) == len(Columns._fields):
        from flowmr.runtime import columnar

        columns = iter(columnar.joined([Columns(*contents)]))
        keys, values = (columnar.rebuilt(shape, columns) for shape in contents[0])
        return Batch(side, keys, values, frame.weight)
    keys, values = contents
    # Unpickling makes each NaN an object of its own. A search of the bytes spares the usual keys a check.
    if _PICKLED_NAN in frame.data and as_keys:
        keys = list(map(canonical, keys))
    return Batch(side, keys, values, frame.weight)


def read_columns(frames: Iterator[Frame], room: int) -> tuple[list[Columns], Iterator[Frame]]:
    """All the frames as columns, if they have one shape and fit in `room`; or else all as they came."""
    seen: deque[Frame] = deque()
    columns: list[Columns] = []
    for frame in frames:
        seen.append(frame)
        room -= max(frame.weight, 3 * len(frame.data))  # columns are joined, and then reordered
        contents = pickling.loads(frame.data)
        if room < 0 or len(contents) != len(Columns._fields) or (columns and columns[0].shape != contents[0]):
            return [], chain((seen.popleft() for _ in range(len(seen))), frames)
        columns.append(Columns(*contents))
    return columns, iter(())


def unsendable(op: Op, records: Iterable[tuple[Place, Any]], error: Exception) -> Exception:
    """Find the record that pickle refused."""
    for place, record in records:
        try:
            pickling.dumps(record)
        except Exception as refusal:
            reason = f"the record cannot be pickled, so it cannot leave its task ({describe_error(refusal)})"
            return StepFailed(op, RecordError(reason), place, record)
    return error


class Scatter:
    def __init__(self, op: Op, partitions: int, memory: int) -> None:
        self.count = 0
        self._op = op
        self._held: list[list[Any]] = [[] for _ in range(partitions)]
        """For each partition, keys and values in turn."""
        self._weight = 0
        # Records are best pickled while they are still in the processor's cache.
        self._capacity = min(memory // 4, max(CHUNK_WEIGHT, partitions * _WEIGHT_PER_PARTITION))

    def by_hash(self, keys: Sequence[Any], values: Sequence[Any]) -> Iterator[Frame]:
        partitions, all_held = len(self._held), self._held
        if partitions == 1:
            return self.add(repeat(0, len(keys)), keys, values)
        for key, value in zip(keys, self._weighed(keys, values), strict=True):
            try:
                held = all_held[(crc32(key.encode()) if type(key) is str else hash_of(key)) % partitions]
            except UnicodeEncodeError:
                held = all_held[hash_of(key) % partitions]
            held.append(key)
            held.append(value)
        return self._flush_if_full()

    def add(self, numbers: Iterable[int], keys: Sequence[Any], values: Sequence[Any]) -> Iterator[Frame]:
        """Each pair goes to its number's partition, modulo the count of them."""
        partitions, all_held = len(self._held), self._held
        for number, key, value in zip(numbers, keys, self._weighed(keys, values), strict=True):
            held = all_held[number % partitions]
            held.append(key)
            held.append(value)
        return self._flush_if_full()

    def flush(self) -> Iterator[Frame]:
        each = 2 * self._weight // max(sum(map(len, self._held)), 1) + 1
        step = 2 * max(1, 2 * CHUNK_WEIGHT // each)
        self._weight = 0
        for partition, held in enumerate(self._held):
            for start in range(0, len(held), step):
                keys, values = held[start : start + step : 2], held[start + 1 : start + step : 2]
                data = self._pickled(keys, values)
                usual = each * len(keys)
                # Where the bytes are out of proportion, the mean does not hold for these records.
                alike = usual // _MOST_WEIGHT_PER_BYTE < len(data) < usual * 3 // 4
                yield Frame(partition, usual if alike else weigh_all(keys) + weigh_all(values), data)
            held.clear()

    def _weighed(self, keys: Sequence[Any], values: Sequence[Any]) -> Sequence[Any]:
        views: list[Any] = []
        self.count += len(keys)
        self._weight += weigh_all(keys) + weigh_all(values, views)
        return list(Snapshotter(keeps_singletons=False).each(values)) if views else values

    def _flush_if_full(self) -> Iterator[Frame]:
        return self.flush() if self._weight >= self._capacity else iter(())

    def _pickled(self, keys: list[Any], values: list[Any]) -> bytes:
        try:
            return pickling.dump_records((keys, values))
        except Exception as error:
            pairs = ((Place(keyed=True, key=pair[0]), pair) for pair in zip(keys, values, strict=True))
            raise unsendable(self._op, pairs, error) from None
