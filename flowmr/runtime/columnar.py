"""Takes pairs of plain values across an exchange as columns, so that no object waits in memory for its turn.

Python objects that are made in one order and used in another miss the processor's cache at every touch.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from operator import countOf
from typing import Any

import numpy as np
import pyarrow as pa

from flowmr.core import pickling
from flowmr.core.weight import CHUNK_WEIGHT
from flowmr.runtime import arrays
from flowmr.runtime.arrays import Numbers
from flowmr.runtime.blocks import Frame
from flowmr.runtime.scatter import Columns, Shape

KEY_END, TEXT_END = "\0", "\n"

_NUMBER_CODES = {int: "q", float: "d"}
_WIDEST = 16
_RECORDS_PER_PIECE = 32
_FRAME_BYTES = 128 << 10

Column = Any
"""`arrays.Strings`, or NumPy's numbers."""


class Dealer:
    """Deals pairs out to partitions, for as long as they all have the shape of the first."""

    def __init__(self, partitions: int, memory: int) -> None:
        self.count = 0
        self._shape: Shape | None = None
        self._pieces: list[list[Sequence[memoryview]]] = [[] for _ in range(partitions)]
        self._undealt: list[list[Column]] = []
        self._counts = np.zeros(partitions, np.int64)
        self._bytes = 0
        self._capacity = min(memory // 8, max(CHUNK_WEIGHT, partitions * _FRAME_BYTES))

    def columns_of(self, keys: list[Any], values: list[Any]) -> list[Column] | None:
        """The keys' column and then the values', if they fit."""
        columns: list[Column] = []
        key_shape = _split(keys, KEY_END, columns, depth=0)
        shape = key_shape, _split(values, TEXT_END, columns, depth=2) if key_shape in (KEY_END, "q") else None
        if None in shape or (self._shape or shape) != shape:
            return None
        self._shape = shape
        return columns

    def deal(self, columns: list[Column], partitions: Numbers) -> Iterator[Frame]:
        self._undealt.append([partitions, *columns])
        self._bytes += sum(column.nbytes for column in columns)
        self.count += len(partitions)
        # Each piece costs as much as a few records, so with many partitions it waits for more of them.
        if sum(len(some[0]) for some in self._undealt) >= _RECORDS_PER_PIECE * len(self._pieces):
            self._cut_undealt()
        return self.flush() if self._bytes >= self._capacity else iter(())

    def flush(self) -> Iterator[Frame]:
        if self._undealt:
            self._cut_undealt()
        for partition, count in enumerate(self._counts.tolist()):
            if count:
                blobs = list(map(b"".join, zip(*self._pieces[partition], strict=True)))
                self._pieces[partition] = []
                data = pickling.dumps((self._shape, count, blobs))
                yield Frame(partition, count * sum(map(_weight_of, self._shape or ())) + len(data), data)
        self._counts[:] = self._bytes = 0

    def _cut_undealt(self) -> None:
        partitions, *columns = map(_end_to_end, zip(*self._undealt, strict=True))
        self._undealt.clear()
        # NumPy sorts small integers by radix.
        order = partitions.astype(np.min_scalar_type(len(self._pieces))).argsort(kind="stable")
        counts = np.bincount(partitions, minlength=len(self._pieces))
        used = np.flatnonzero(counts)
        cuts = np.append(0, counts[used].cumsum())
        cut_columns = [_cut(take(column, order), cuts) for column in columns]
        for partition, pieces in zip(used.tolist(), zip(*cut_columns, strict=True), strict=True):
            self._pieces[partition].append(pieces)
        self._counts += counts


def joined(frames: Sequence[Columns]) -> list[Column]:
    """The columns of frames that have one shape."""
    blobs = map(b"".join, zip(*(frame.blobs for frame in frames), strict=True))
    return [
        arrays.lines_of(blob, leaf) if leaf in (KEY_END, TEXT_END) else np.frombuffer(blob, leaf)
        for leaf, blob in zip(_leaves(frames[0].shape), blobs, strict=True)
    ]


def take(column: Column, indexes: Numbers) -> Column:
    return column.take(indexes if isinstance(column, np.ndarray) else arrays.to_arrow(indexes))


def rebuilt(shape: Shape, columns: Iterator[Column]) -> list[Any]:
    """The Python values. It takes as many columns as the shape has."""
    if isinstance(shape, tuple):
        return list(zip(*[rebuilt(part, columns) for part in shape], strict=True))
    column = next(columns)
    return column.tolist() if isinstance(column, np.ndarray) else arrays.unpack(column, shape)


def _split(values: list[Any], end: str, columns: list[Column], depth: int) -> Shape | None:
    """Add the values' columns to `columns`, and give their shape, if they all have the same one."""
    kind = type(values[0])
    if countOf(map(type, values), kind) != len(values):
        return None
    if kind is str:
        columns.append(arrays.pack(values, end))
        return None if columns[-1] is None else end
    if kind in _NUMBER_CODES:
        try:
            columns.append(np.asarray(array(_NUMBER_CODES[kind], values)))
        except OverflowError:
            return None
        return _NUMBER_CODES[kind]
    if kind is not tuple or not depth or not 0 < (width := len(values[0])) <= _WIDEST:
        return None
    if countOf(map(len, values), width) != len(values):
        return None
    fields = list(chain.from_iterable(values))
    shape = tuple(_split(fields[index::width], end, columns, depth - 1) for index in range(width))
    return None if None in shape else shape


def _end_to_end(parts: Sequence[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def _cut(column: Column, cuts: Numbers) -> list[memoryview]:
    if isinstance(column, np.ndarray):
        data, edges = column.data, cuts
    else:
        data, edges = arrays.bytes_of(column), arrays.offsets_of(column)[cuts]
    return [data[start:end] for start, end in pairwise(edges.tolist())]


def _weight_of(shape: Shape) -> int:
    """What a value takes as Python objects, beyond its bytes in the columns."""
    if isinstance(shape, tuple):
        return 56 + sum(map(_weight_of, shape))
    return 63 if shape in (KEY_END, TEXT_END) else 32


def _leaves(shape: Shape) -> list[str]:
    return [leaf for part in shape for leaf in _leaves(part)] if isinstance(shape, tuple) else [shape]
