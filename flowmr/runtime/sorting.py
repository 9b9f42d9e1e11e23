"""The total sort: sample the keys, cut the records into ranges, and sort each range."""

import random
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count, pairwise, repeat
from typing import Any, NamedTuple

from flowmr.core.chunks import Chunk, Derived, Keys, Origin, PackedChunk, Place, batched, drained
from flowmr.core.weight import CHUNK_WEIGHT, weigh_all
from flowmr.plan import ops
from flowmr.runtime.blocks import Frame
from flowmr.runtime.dealing import Partitioner, as_columns
from flowmr.runtime.failures import StepFailed, blame
from flowmr.runtime.flow import Flow, Pairs
from flowmr.runtime.ordering import sort_in_place, sortable
from flowmr.runtime.scatter import Scatter, read_batch, read_columns
from flowmr.runtime.sorter import Sorter
from flowmr.runtime.task import TaskState

_FEWEST_SAMPLES = 4
_WEIGHT_PER_SAMPLE = 1024

Rank = tuple[Any, int, int]
"""A key, then its task and position, so that a run of equal keys can be cut and still stay in order."""


class KeySample(NamedTuple):
    ranks: list[Rank]
    records: int


class Bounds(NamedTuple):
    ranks: list[Rank]
    cuts_equal_keys: bool


def sample_keys(flow: Flow, op: ops.SampleKeys) -> KeySample:
    try:
        return _sample(flow, op)
    except StepFailed:
        if op.glimpses:
            return KeySample([], 0)
        raise


def _sample(flow: Flow, op: ops.SampleKeys) -> KeySample:
    task, sign = flow.task, -1 if op.sort.reverse else 1
    chance = random.Random(task.spec.partition)
    ranks: list[Rank] = []
    positions: deque[int] = deque()
    rate, seen = 1.0, 0

    def picked() -> Iterator[Chunk]:
        nonlocal seen
        for records, origin in flow.records():
            share = min(len(records), int(len(records) * rate + chance.random()))
            indexes = sorted(chance.sample(range(len(records)), share))
            positions.extend(seen + index for index in indexes)
            seen += len(records)
            yield Chunk([records[index] for index in indexes], origin.select(indexes))

    for keys, _, _ in _keyed(Flow(task, picked()), op.sort):
        ranks += [(key, sign * task.spec.partition, sign * positions.popleft()) for key in keys]
        while not positions and (len(ranks) > 2 * op.per_task or _too_heavy(ranks)):
            ranks, rate = chance.sample(ranks, len(ranks) // 2), rate / 2
    return KeySample(ranks, seen)


def _too_heavy(ranks: list[Rank]) -> bool:
    return len(ranks) > _FEWEST_SAMPLES and weigh_all(ranks) > CHUNK_WEIGHT + _WEIGHT_PER_SAMPLE * len(ranks)


def choose_bounds(samples: Sequence[KeySample], partitions: int) -> Bounds:
    """On the driver: the ranks that cut the records into ranges of about equal size."""
    weighted = sorted(
        (rank, sample.records / len(sample.ranks)) for sample in samples for rank in sample.ranks
    )
    if not weighted:
        return Bounds([], cuts_equal_keys=False)
    below = list(accumulate(weight for _, weight in weighted))
    cuts = [bisect_right(below, below[-1] * part / partitions) for part in range(1, partitions)]
    keys = [rank[0] for rank, _ in weighted]
    longest_run = max(
        (bisect_right(keys, keys[cut]) - bisect_left(keys, keys[cut]) for cut in cuts), default=0
    )
    return Bounds(
        [weighted[cut][0] for cut in cuts], cuts_equal_keys=longest_run * partitions * 4 > len(keys)
    )


def by_range(flow: Flow, op: ops.Sort, scatter: Scatter) -> Iterator[Frame]:
    task, sign = flow.task, -1 if op.reverse else 1
    bounds: Bounds = task.program.bounds or Bounds([], cuts_equal_keys=False)
    edges = bounds.ranks if bounds.cuts_equal_keys else [key for key, _, _ in bounds.ranks]
    keyed = _keyed(flow, op)
    if task.program.is_large and set(map(type, edges)) == {str}:
        keyed = yield from as_columns(keyed, _text_ranges(edges, op, task), task)
    positions = count(0, sign)
    for keys, records, origin in keyed:
        ranks = zip(keys, repeat(sign * task.spec.partition), positions) if bounds.cuts_equal_keys else keys
        ranges: list[int] = []
        try:
            ranges.extend(map(bisect_right, repeat(edges), ranks))
        except BaseException as error:
            raise blame(op, error, origin.locate(len(ranges)), records[len(ranges)])  # noqa: B904
        if op.reverse:
            ranges = [task.program.partitions - 1 - number for number in ranges]
        yield from scatter.add(ranges, keys, records)


def sorted_range(op: ops.Sort, frames: Iterator[Frame], task: TaskState) -> Iterator[Chunk | PackedChunk]:
    columns, frames = read_columns(frames, task.room)
    if columns:
        from flowmr.runtime.text_sort import in_order

        task.report.records_in += sum(frame.length for frame in columns)
        yield from in_order(columns, op.reverse)
        return
    sorter = Sorter(task, op.reverse)
    try:
        for _, keys, records, weight in (read_batch(frame, as_keys=False) for frame in frames):
            task.report.records_in += len(keys)
            sorter.add(keys, records, weight)
        if sorter.runs:
            for pairs in batched(sorter.merged()):
                yield Chunk([record for _, record in pairs], Keys(keys=[key for key, _ in pairs]))
            return
        sort_in_place(sorter.values, sorter.keys, op.reverse)
    except (TypeError, ValueError) as error:
        raise blame(op, error, _clash(sorter.keys))  # noqa: B904
    origin = _SortedKeys(unsorted=_Deferred(sorter.keys, op.reverse))
    start = 0
    for (records,) in drained(sorter.values):
        marks = range(len(records))
        yield Chunk(records, Derived(base=origin, start=start, marks=marks))
        start += len(marks)


def _clash(keys: list[Any]) -> Place:
    """A key that cannot be compared with the one before it, if there is one."""
    for earlier, key in pairwise(keys):
        try:
            sorted([earlier, key])
        except (TypeError, ValueError):
            return Place(keyed=True, key=key)
    return Place()


def _text_ranges(edges: list[Any], op: ops.Sort, task: TaskState) -> Partitioner:
    from flowmr.runtime.text_sort import TextRanges

    ranges, last = TextRanges(edges), task.program.partitions - 1

    def partitions_of(keys: list[Any], packed: Any) -> Any:
        if type(keys[0]) is not str:
            return None
        return last - ranges.of(keys, packed) if op.reverse else ranges.of(keys, packed)

    return partitions_of


def _keyed(flow: Flow, op: ops.Sort) -> Iterator[Pairs]:
    """Sort keys, and the records that they belong to."""
    keyed = flow.then(ops.KeyBy(op.label, op.key)) if op.key else flow
    for keys, values, origin in keyed.pairs(op, as_keys=False):
        records = values if op.key else list(zip(keys, values, strict=True))
        try:
            ready = sortable(keys, op.reverse)
        except (TypeError, ValueError) as error:
            raise blame(op, error, origin.locate(0).through(origin.locate(len(keys) - 1)))  # noqa: B904
        yield Pairs(ready, records, origin)


@dataclass
class _Deferred:
    keys: list[Any]
    reverse: bool

    @cached_property
    def in_order(self) -> Keys:
        return Keys(keys=sorted(self.keys, reverse=self.reverse))


@dataclass(frozen=True, slots=True, kw_only=True)
class _SortedKeys(Origin):
    """Only the records were sorted. The keys are too, if one of them is ever asked for."""

    unsorted: _Deferred

    def locate(self, index: int) -> Place:
        return self.unsorted.in_order.locate(index)

    def select(self, indexes: Sequence[int]) -> Origin:
        return Keys(keys=[self.unsorted.in_order.keys[index] for index in indexes])
