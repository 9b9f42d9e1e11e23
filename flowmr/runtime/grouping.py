"""Gathers each key's values after an exchange, in input order, within the task's memory."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from flowmr.core.chunks import Chunk, drained, keyed_chunk
from flowmr.core.keys import original, originals
from flowmr.plan.ops import Op
from flowmr.runtime.buckets import Buckets
from flowmr.runtime.largest import note_sizes
from flowmr.runtime.scatter import Batch
from flowmr.runtime.spill import SpillRun
from flowmr.runtime.spilled_list import SpilledList
from flowmr.runtime.task import TaskState

Groups = dict[Any, Any]
"""Each key's values: a list or, for a key with too many, a `SpilledList`."""

_WEIGHT_PER_GROUP = 100
_MOST_HOT_KEYS = 8


def group_chunks(op: Op, batches: Iterator[Batch], task: TaskState) -> Iterator[Chunk]:
    for (table,) in _tables(op, batches, task, sides=1):
        pairs = list(zip(originals(list(table)), table.values(), strict=True))
        table.clear()
        yield from (keyed_chunk(some) for (some,) in drained(pairs))


def cogroup_chunks(op: Op, batches: Iterator[Batch], task: TaskState) -> Iterator[Chunk]:
    for pairs in cogroups(op, batches, task):
        yield from (keyed_chunk(some) for (some,) in drained(pairs))


def cogroups(
    op: Op, batches: Iterator[Batch], task: TaskState
) -> Iterator[list[tuple[Any, tuple[Any, Any]]]]:
    """The groups of both sides, as many at a time as fit in memory."""
    for left, right in _tables(op, batches, task, sides=2):
        pairs = [(original(key), (values, right.pop(key, None) or [])) for key, values in left.items()]
        pairs += [(original(key), ([], values)) for key, values in right.items()]
        left.clear()
        right.clear()
        yield pairs


def _tables(
    op: Op, batches: Iterator[Batch], task: TaskState, sides: int, level: int = 0
) -> Iterator[list[Groups]]:
    """A table per side: once if all fits, and otherwise for one share of the keys at a time."""
    tables: list[Groups] = [defaultdict(list) for _ in range(sides)]
    weight = 0
    for side, keys, values, batch_weight in batches:
        table = tables[side]
        for key, value in zip(keys, values, strict=True):
            table[key].append(value)
        weight += batch_weight
        if weight + _WEIGHT_PER_GROUP * sum(map(len, tables)) > task.room:
            yield from _spilled(op, tables, batches, task, level)
            return
    _note_largest(tables, task)
    yield tables


def _spilled(
    op: Op, tables: list[Groups], rest: Iterator[Batch], task: TaskState, level: int
) -> Iterator[list[Groups]]:
    """No hash can split one key, so the keys with the most values get lists of their own on disk."""
    hot_keys = _hot_keys(tables)
    hot: list[Groups] = [{} for _ in tables]
    buckets = Buckets(op, task, level, len(tables))
    for side, keys, values, _ in chain(_emptied(tables), rest):
        cold_keys, cold_values = [], []
        hot_values: Groups = defaultdict(list)
        for key, value in zip(keys, values, strict=True):
            if key in hot_keys:
                hot_values[key].append(value)
            else:
                cold_keys.append(key)
                cold_values.append(value)
        buckets.add(side, cold_keys, cold_values)
        for key, some in hot_values.items():
            hot[side].setdefault(key, SpillRun(task.spill)).extend(some)
    _note_largest(hot, task)
    for table in hot:
        for key, values in table.items():
            if values.weight < task.room // (2 * _MOST_HOT_KEYS):
                table[key] = list(values)
            else:
                table[key] = SpilledList(values, task)
                task.has_spilled_groups = True
    yield hot
    hot.clear()
    for bucket in buckets.each():
        yield from _tables(op, bucket, task, len(tables), level + 1)


def _hot_keys(tables: list[Groups]) -> set[Any]:
    """At least one, so that every level of spilling makes progress."""
    total = sum(sum(map(len, table.values())) for table in tables)
    groups = chain.from_iterable(table.items() for table in tables)
    largest = heapq.nlargest(_MOST_HOT_KEYS, groups, key=lambda group: len(group[1]))
    return {largest[0][0], *(key for key, values in largest if len(values) * 2 * _MOST_HOT_KEYS > total)}


def _emptied(tables: list[Groups]) -> Iterator[Batch]:
    for side, table in enumerate(tables):
        keys = [key for key, values in table.items() for _ in values]
        values = list(chain.from_iterable(table.values()))
        table.clear()
        yield from (Batch(side, some_keys, some, 0) for some_keys, some in drained(keys, values))


def _note_largest(tables: list[Groups], task: TaskState) -> None:
    for table in tables:
        note_sizes(task.report, list(table), list(map(len, table.values())))
