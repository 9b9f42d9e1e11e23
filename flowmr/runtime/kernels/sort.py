"""Sorts pairs that are in Arrow by their text keys. UTF-8 bytes sort as Python's `str` does."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowmr.core.data.batch import Batch
from flowmr.core.data.columns import Numbers, taken, to_arrow, to_numpy
from flowmr.core.data.origins import Keys
from flowmr.core.data.sizes import BATCH_BYTES, BATCH_RECORDS
from flowmr.runtime.kernels import strings


def text_ranges(keys: pa.Array, edges: Sequence[Any]) -> Numbers:
    """Which of the ranges between the texts `edges` each key falls in."""
    edge_heads = strings.heads(strings.strings_of([edge.encode(errors="surrogatepass") for edge in edges]))
    heads = strings.heads(keys)
    numbers: Numbers = edge_heads.searchsorted(heads, "right")
    tied = np.flatnonzero(edge_heads.take(numbers - 1) == heads)
    numbers[tied] = [bisect_right(edges, key) for key in keys.take(to_arrow(tied)).to_pylist()]
    return numbers


def sorted_values(pairs: Batch, reverse: bool) -> Iterator[Batch]:
    keys, values = pairs.columns[0], pairs.fields()[1]
    order = _order(keys, reverse)
    step = max(1, min(BATCH_RECORDS, len(keys) * (BATCH_BYTES // 2) // values.size()))
    for start in range(0, len(order), step):
        some = order[start : start + step]
        yield taken(values, some).at(Keys(keys=_KeysAt(keys, some)))


class _KeysAt(Sequence[str]):
    """Keys that are made only if a failure asks for one."""

    def __init__(self, keys: pa.Array, indexes: Numbers) -> None:
        self._keys, self._indexes = keys, indexes

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: Any) -> Any:
        keys = self._keys.take(to_arrow(np.atleast_1d(self._indexes[index]))).to_pylist()
        return keys if isinstance(index, slice) else keys[0]


def _order(keys: pa.Array, reverse: bool) -> Numbers:
    """Sort by the first bytes that differ, as numbers, and compare whole keys only where those tie."""
    heads = ~strings.heads(keys) if reverse else strings.heads(keys)
    heads -= heads.min()
    dropped = max(0, int(heads.max()).bit_length() + len(keys).bit_length() - 63)
    order = strings.stable_order(ranks := (heads >> np.uint64(dropped)).astype(np.int64))
    same_as_next = np.diff(ranks.take(order)) == 0
    tied = np.flatnonzero(np.append(same_as_next, False) | np.append(False, same_as_next))
    if len(tied):
        within = pc.array_sort_indices(
            keys.take(to_arrow(order[tied])), "descending" if reverse else "ascending"
        )
        order[tied] = order[tied][to_numpy(within)]
    return order
