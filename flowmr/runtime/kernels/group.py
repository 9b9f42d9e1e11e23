"""Partitions and groups pairs that are in Arrow. Each group's objects are made just before its turn."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np
import pyarrow as pa

from flowmr.core.data.batch import Batch
from flowmr.core.data.columns import Numbers, is_text, taken
from flowmr.core.data.keys import hash_of
from flowmr.runtime.kernels import strings

_VALUES_PER_BATCH = 2048


def partitions_of(keys: Batch, column: pa.Array, partitions: int) -> Numbers:
    """The keys are all texts or all integers, and `column` has them in Arrow."""
    if (hashes := strings.checksums(column) if is_text(column) else None) is None:
        each = map(crc32, map(str.encode, keys.rows())) if is_text(column) else map(hash_of, keys.rows())
        hashes = np.fromiter(each, np.int64, len(keys))
    return hashes % partitions


def grouped(pairs: Batch) -> Iterator[Batch]:
    """Each key with the list of its values, in the order in which the keys first came, as from a dict."""
    distinct, numbers = strings.distinct(pairs.columns[0])
    values = taken(pairs.fields()[1], strings.stable_order(numbers.astype(np.int64)))
    edges = np.append(0, np.bincount(numbers).cumsum())
    first = 0
    while first < len(distinct):
        last = min(int(edges.searchsorted(edges[first] + _VALUES_PER_BATCH)), len(distinct))
        some = values.slice(int(edges[first]), int(edges[last])).rows()
        cuts = (edges[first : last + 1] - edges[first]).tolist()
        yield Batch.of_pairs(
            distinct[first:last].to_pylist(), list(map(some.__getitem__, map(slice, cuts, cuts[1:])))
        )
        first = last
