"""Groups pairs that crossed the exchange as columns. Each group's objects are made just before its turn."""

from collections.abc import Iterator, Sequence
from typing import Any
from zlib import crc32

import numpy as np

from flowmr.core.chunks import Keys, PackedChunk
from flowmr.core.keys import hash_of
from flowmr.core.packed import Zipped
from flowmr.runtime import arrays, columnar
from flowmr.runtime.arrays import Numbers
from flowmr.runtime.largest import note_sizes
from flowmr.runtime.scatter import Columns
from flowmr.runtime.task import TaskState

_VALUES_PER_CHUNK = 2048


def partitions_of(keys: list[Any], partitions: int) -> Numbers:
    hashes = map(crc32, map(str.encode, keys)) if type(keys[0]) is str else map(hash_of, keys)
    return np.fromiter(hashes, np.int64, len(keys)) % partitions


def groups(frames: Sequence[Columns], task: TaskState) -> Iterator[PackedChunk]:
    """In the order in which their keys first came, as from a dict."""
    key_shape, value_shape = frames[0].shape
    key_column, *value_columns = columnar.joined(frames)
    is_text = key_shape == columnar.KEY_END
    distinct, numbers = arrays.distinct(key_column if is_text else arrays.to_arrow(key_column))
    keys = columnar.rebuilt(key_shape, iter([distinct if is_text else arrays.to_numpy(distinct)]))
    order = arrays.stable_order(numbers.astype(np.int64))
    value_columns = [columnar.take(column, order) for column in value_columns]
    sizes = np.bincount(numbers)
    note_sizes(task.report, keys, sizes.tolist())
    edges = np.append(0, sizes.cumsum())
    first = 0
    while first < len(keys):
        last = min(int(edges.searchsorted(edges[first] + _VALUES_PER_CHUNK)), len(keys))
        start, end = edges[first], edges[last]
        values = columnar.rebuilt(value_shape, (column[start:end] for column in value_columns))
        cuts = (edges[first : last + 1] - start).tolist()
        lists = list(map(values.__getitem__, map(slice, cuts, cuts[1:])))
        yield PackedChunk(Zipped((keys[first:last], lists)), Keys(keys=keys[first:last]))
        first = last
