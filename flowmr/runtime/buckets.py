"""Splits a partition that is too large for memory into smaller ones on disk."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flowmr.core.keys import hash_of, rehash
from flowmr.plan.ops import Op
from flowmr.runtime.blocks import Frame
from flowmr.runtime.scatter import Batch, Scatter, read_batch
from flowmr.runtime.spill import Span
from flowmr.runtime.task import TaskState

_BUCKETS = 16


class Buckets:
    """Each `level` hashes anew, so a bucket that is still too large can be split again."""

    def __init__(self, op: Op, task: TaskState, level: int, sides: int = 1) -> None:
        self._spill = task.spill
        self._level = level
        self._scatters = [Scatter(op, _BUCKETS, task.memory) for _ in range(sides)]
        self._stored: list[list[tuple[int, int, Span]]] = [[] for _ in range(_BUCKETS)]

    def add(self, side: int, keys: Sequence[Any], values: Sequence[Any]) -> None:
        numbers = [rehash(hash_of(key), self._level + 1) for key in keys]
        self._store(side, self._scatters[side].add(numbers, keys, values))

    def each(self) -> Iterator[Iterator[Batch]]:
        """The batches of each bucket: one side after the other, and each in input order."""
        for side, scatter in enumerate(self._scatters):
            self._store(side, scatter.flush())
        for stored in filter(None, self._stored):
            yield (
                read_batch(Frame(0, weight, self._spill.read(span)), side)
                for side, weight, span in sorted(stored, key=lambda entry: entry[0])
            )

    def _store(self, side: int, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self._stored[frame.partition].append((side, frame.weight, self._spill.write(frame.data)))
