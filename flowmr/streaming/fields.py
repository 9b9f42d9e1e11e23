"""Cuts many byte strings into fields at once, and joins them again."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from flowmr.core.data.columns import Numbers, offsets_of, to_arrow, to_numpy
from flowmr.runtime.kernels.strings import Strings, strings_at, strings_of


def constant(value: bytes) -> Any:
    return strings_of([value])[0]


def joined(*parts: Strings | bytes) -> Strings:
    columns = [constant(part) if isinstance(part, bytes) else part for part in parts]
    return pc.binary_join_element_wise(*columns, constant(b""))


def slices(strings: Strings, starts: Numbers, ends: Numbers) -> Strings:
    """A part of each, given by positions in their common buffer."""
    edges = np.empty(2 * len(strings) + 1, np.int64)
    edges[:-1:2], edges[1::2], edges[-1] = starts, ends, offsets_of(strings)[-1]
    return strings_at(edges, strings.buffers()[2]).take(to_arrow(np.arange(0, 2 * len(strings), 2)))


class Fields:
    """Where the first `most` fields of each string start and end. Absent ones are empty, at its end."""

    def __init__(self, strings: Strings, separator: bytes, most: int) -> None:
        parts = pc.split_pattern(strings, separator, max_splits=most)
        firsts, offsets = to_numpy(parts.offsets), offsets_of(strings)
        self.counts = np.diff(firsts)
        self._firsts = firsts[:-1]
        self._part_offsets = offsets_of(parts.values)
        self._shift = offsets[:-1] - self._part_offsets[self._firsts]
        self._limits = offsets[1:]
        self._separator = len(separator)

    def start(self, field: int) -> Numbers:
        return self._position(field - 1, separators=field - 1)

    def end(self, field: int) -> Numbers:
        return self._position(field, separators=field - 1)

    def _position(self, parts: int, separators: int) -> Numbers:
        after = self._part_offsets[self._firsts + np.minimum(parts, self.counts)]
        position: Numbers = np.minimum(after + self._shift + separators * self._separator, self._limits)
        return position
