"""Splits a partition that is too large for memory into smaller ones on disk."""

from collections.abc import Iterable, Iterator

from flowmr.core.data.batch import Batch
from flowmr.core.data.keys import hash_of, rehash
from flowmr.plan.nodes import Node
from flowmr.runtime.exchange.frames import Frame, batch_in
from flowmr.runtime.exchange.partitioner import Partitioner
from flowmr.runtime.exchange.spill import Span, SpillFile

_BUCKETS = 16


class Buckets:
    """Each `level` hashes anew, so a bucket that is still too large can be split again."""

    def __init__(self, node: Node, spill: SpillFile, level: int) -> None:
        self._spill = spill
        self._level = level
        self._partitioner = Partitioner(node, _BUCKETS, spill.room)
        self._stored: list[list[tuple[Frame, Span]]] = [[] for _ in range(_BUCKETS)]

    def add(self, pairs: Batch) -> None:
        numbers = [rehash(hash_of(key), self._level + 1) for key in pairs.fields()[0].rows()]
        self._store(self._partitioner.by_number(pairs, numbers))

    def each(self) -> list[Iterator[Batch]]:
        """The pairs of each bucket, in input order."""
        self._store(self._partitioner.flush())
        return [
            (batch_in(frame._replace(data=self._spill.read(span)), as_keys=True) for frame, span in stored)
            for stored in self._stored
        ]

    def _store(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self._stored[frame.partition].append((frame._replace(data=b""), self._spill.write(frame.data)))
