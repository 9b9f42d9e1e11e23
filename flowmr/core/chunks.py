"""Records travel in chunks. A chunk, not each record, knows where it came from."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

from flowmr.core.packed import Records
from flowmr.core.weight import CHUNK_RECORDS, CHUNK_WEIGHT, chunk_sizes, weigh


@dataclass(frozen=True, slots=True)
class Place:
    """Where one record, or a run of them, came from.

    Lines count from 1 at the start of `split`: a stage, and the number of a split within it. Only the driver
    knows how many lines came before that.
    """

    file: str | None = None
    split: tuple[str, int] = ("", 0)
    line: int | None = None
    last_line: int | None = None
    keyed: bool = False
    key: Any = None

    def through(self, end: "Place") -> "Place":
        """The run from here to `end`."""
        if self.keyed:
            return self if self.key is end.key else Place()
        if (self.file, self.split) != (end.file, end.split):
            return self
        last_line = end.last_line or end.line
        return replace(self, last_line=None if last_line == self.line else last_line)


@dataclass(frozen=True, slots=True)
class Origin:
    """Finds the place of a chunk's records. This one puts them all in the same place."""

    place: Place = Place()

    @property
    def file(self) -> str | None:
        return self.place.file

    def locate(self, index: int) -> Place:
        return self.place

    def select(self, indexes: Sequence[int]) -> "Origin":
        """The origin of these records alone, small enough to be stored with them."""
        return self


@dataclass(frozen=True, slots=True)
class Lines(Origin):
    """Record `i` starts on line `numbers[i]`, which is looked up only when a record fails."""

    numbers: Sequence[int] = ()

    def locate(self, index: int) -> Place:
        return replace(self.place, line=self.numbers[index])

    def select(self, indexes: Sequence[int]) -> Origin:
        if isinstance(self.numbers, range) and isinstance(indexes, range):
            return Lines(self.place, self.numbers[indexes.start : indexes.stop : indexes.step])
        return Lines(self.place, [self.numbers[index] for index in indexes])


@dataclass(frozen=True, slots=True)
class Keys(Origin):
    """Record `i` belongs to `keys[i]`."""

    keys: Sequence[Any] = ()

    def locate(self, index: int) -> Place:
        return Place(keyed=True, key=self.keys[index])

    def select(self, indexes: Sequence[int]) -> Origin:
        keys = self.keys[:]
        return Keys(self.place, [keys[index] for index in indexes])


@dataclass(frozen=True, slots=True)
class Derived(Origin):
    """Records from `marks[j]` on were made from record `start + j` of another chunk."""

    base: Origin = Origin()
    start: int = 0
    marks: Sequence[int] = ()

    @property
    def file(self) -> str | None:
        return self.base.file

    def locate(self, index: int) -> Place:
        return self.base.locate(self.start + bisect_right(self.marks, index) - 1)

    def select(self, indexes: Sequence[int]) -> Origin:
        marks, before = self.marks, self.start - 1
        if len(marks) == len(indexes) and indexes == range(len(marks)) and list(indexes) == list(marks):
            return self.base.select(range(self.start, self.start + len(marks)))
        return self.base.select([before + bisect_right(marks, index) for index in indexes])


class Chunk(NamedTuple):
    records: list[Any]
    origin: Origin = Origin()


class PackedChunk(NamedTuple):
    records: Records
    origin: Origin


def batched(records: Iterable[Any], weight: int = CHUNK_WEIGHT) -> Iterator[list[Any]]:
    """Gather records into lists, short ones if the records are heavy. Each is weighed as it is made."""
    batch: list[Any] = []
    room = weight
    for record in records:
        batch.append(record)
        if (room := room - weigh(record)) < 0 or len(batch) == CHUNK_RECORDS:
            yield batch
            batch, room = [], weight
    if batch:
        yield batch


def drained(*columns: list[Any]) -> Iterator[list[list[Any]]]:
    """Cut lists of one length into chunks. They let go of each record, which a later step may make larger."""
    start = 0
    for size in chunk_sizes(*columns):
        taken = [column[start : start + size] for column in columns]
        for column in columns:
            column[start : start + size] = repeat(None, size)
        start += size
        yield taken


def keyed_chunk(pairs: list[Any]) -> Chunk:
    """Of pairs that come out of an exchange."""
    return Chunk(pairs, Keys(keys=list(map(itemgetter(0), pairs))))
