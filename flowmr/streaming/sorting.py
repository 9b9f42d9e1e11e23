"""The map side of the shuffle: a mapper's lines become sorted runs, cut by partition."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowmr.core.data.columns import Numbers, to_arrow, to_numpy
from flowmr.runtime.kernels import strings as arrays
from flowmr.runtime.kernels.strings import Strings
from flowmr.streaming import key_fields
from flowmr.streaming.pairs import Rows, cut_lines, rows_of
from flowmr.streaming.shuffle_spec import Cut, Shuffle

# What sorting takes at its worst, when all lines differ.
_COPIES = 5
_BYTES_PER_LINE = 120


def batches(blocks: Iterable[bytes], room: int) -> Iterator[list[Strings]]:
    """As many lines at a time as can be sorted in `room`."""
    batch: list[Strings] = []
    size = 0
    for block in blocks:
        batch.append(arrays.lines_of(block))
        if (size := size + _COPIES * len(block) + _BYTES_PER_LINE * len(batch[-1])) >= room:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def sorted_runs(batch: list[Strings], cut: Cut, shuffle: Shuffle) -> list[tuple[int, Rows]]:
    """Each partition's pairs in the order of their keys, and else in the order that they came.

    Mappers repeat themselves, so each distinct line is cut once, and each distinct key ranked once.
    """
    encoded = pc.dictionary_encode(pa.chunked_array(batch))
    batch.clear()
    line_numbers = np.concatenate([to_numpy(chunk.indices) for chunk in encoded.chunks])
    rows = rows_of(*cut_lines(encoded.chunks[-1].dictionary, cut), np.bincount(line_numbers))
    del encoded
    keys, key_numbers = arrays.distinct(rows["key"])
    order = keys
    if shuffle.order_by:
        order = key_fields.sort_keys(keys, shuffle)
        rows = rows.append_column("order", order.take(to_arrow(key_numbers)))
    ranks = _ranks(order)
    partitions = np.zeros(len(keys), np.int64)
    if shuffle.partitions > 1:
        partitions += key_fields.partitions_of(keys, shuffle)
        ranks = np.unique(partitions * len(keys) + ranks, return_inverse=True)[1]
    picks, counts = _in_order(ranks[key_numbers], line_numbers)
    rows = rows.take(to_arrow(picks))
    if counts is not None:
        rows = rows.set_column(2, "count", to_arrow(counts))
    partitions = partitions[key_numbers[picks]]
    edges = [*_starts_of_repeats(partitions), len(picks)]
    return [(int(partitions[start]), rows[start:stop]) for start, stop in pairwise(edges)]


def order_of(rows: Rows) -> Strings:
    return rows["order" if "order" in rows.schema.names else "key"]


def sort_indices(strings: Strings) -> Numbers:
    """A stable sort."""
    values, numbers = arrays.distinct(strings)
    return arrays.stable_order(_ranks(values)[numbers])


def _ranks(strings: Strings) -> Numbers:
    """From 0, without gaps. Equal strings share one.

    Numbers sort faster than strings, so only those that start with the same eight bytes are compared whole.
    """
    numbers = arrays.heads(strings)
    order = numbers.argsort()
    rises = np.ones(len(order) + 1, bool)
    rises[1:-1] = np.diff(numbers[order]) != 0
    if len(tied := np.flatnonzero(~(rises[:-1] & rises[1:]))):
        whole = to_numpy(pc.rank(strings.take(to_arrow(order[tied])), tiebreaker="dense"))
        among_tied = arrays.stable_order(whole.astype(np.int64))
        order[tied] = order[tied][among_tied]
        rises[tied[1:]] = np.diff(whole[among_tied]) != 0
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(rises[:-1]) - 1
    return ranks


def _in_order(ranks: Numbers, line_numbers: Numbers) -> tuple[Numbers, Numbers | None]:
    """Which distinct line comes next and, unless each comes just once, how many times in a row."""
    if len(ranks) in (len(line_numbers), ranks.max() + 1):
        return arrays.stable_order(ranks), None
    ordered = line_numbers[arrays.stable_order(ranks[line_numbers])]
    starts = _starts_of_repeats(ordered)
    return ordered[starts], np.diff(starts, append=len(ordered))


def _starts_of_repeats(numbers: Numbers) -> Numbers:
    return np.flatnonzero(np.diff(numbers, prepend=-1))
