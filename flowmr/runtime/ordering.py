"""Stable sorting within a task's memory, with `None` and NaN last."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from flowmr.core.chunks import batched
from flowmr.core.order import ORDERED, Last, sort_key
from flowmr.core.weight import CHUNK_WEIGHT, weigh_all
from flowmr.runtime.spill import SpilledList
from flowmr.runtime.task import TaskState

_WEIGHT_PER_RECORD = 24


def sortable(keys: list[Any], reverse: bool) -> list[Any]:
    if ORDERED.issuperset(map(type, keys)):
        return keys
    last = Last(not reverse)
    return [sort_key(key, last) for key in keys]


def sort_in_place(values: list[Any], keys: list[Any], reverse: bool) -> None:
    # `sort` asks for each value's key once, in order, and never compares the values.
    values.sort(key=partial(next, iter(keys)), reverse=reverse)


class Sorter:
    """Takes keys and values a list at a time. What does not fit goes to disk as sorted runs."""

    def __init__(self, task: TaskState, reverse: bool) -> None:
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.runs: list[SpilledList] = []
        self._task = task
        self._reverse = reverse
        self._weight = 0

    def add(self, keys: list[Any], values: list[Any], weight: int) -> None:
        self.keys += keys
        self.values += values
        self._weight += weight + _WEIGHT_PER_RECORD * len(keys)
        if self._weight > self._task.room:
            self._spill()

    def merged(self) -> Iterator[tuple[Any, Any]]:
        """All the keys and values, in order."""
        self._spill()
        fan_in = max(4, self._task.room // (CHUNK_WEIGHT // 2))
        while len(self.runs) > fan_in:
            starts = range(0, len(self.runs), fan_in)
            self.runs = [self._stored(self._merge(self.runs[start : start + fan_in])) for start in starts]
        return self._merge(self.runs)

    def _spill(self) -> None:
        order = sorted(range(len(self.keys)), key=self.keys.__getitem__, reverse=self._reverse)
        self.runs.append(self._stored((self.keys[index], self.values[index]) for index in order))
        self.keys, self.values, self._weight = [], [], 0

    def _merge(self, runs: list[SpilledList]) -> Iterator[tuple[Any, Any]]:
        return iter(heapq.merge(*runs, key=itemgetter(0), reverse=self._reverse))

    def _stored(self, records: Iterable[Any]) -> SpilledList:
        return SpilledList.of(records, self._task.spill)


def sorted_values(
    values: Sequence[Any], *, key: Callable[[Any], Any], reverse: bool, task: TaskState
) -> Sequence[Any]:
    """One key's values, in the order of a secondary sort."""
    if isinstance(values, list):
        sort_in_place(values, sortable([key(value) for value in values], reverse), reverse)
        return values
    sorter = Sorter(task, reverse)
    for some in batched(values):
        keys = sortable([key(value) for value in some], reverse)
        sorter.add(keys, some, weigh_all(keys) + weigh_all(some))
    return SpilledList.of(map(itemgetter(1), sorter.merged()), task.spill)
