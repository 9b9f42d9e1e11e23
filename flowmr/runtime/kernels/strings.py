"""Cuts, orders and numbers many strings at once, so that no Python object exists for each."""

from collections.abc import Sequence
from functools import cache
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowmr.core.data.columns import Numbers, bytes_of, offsets_of, texts_at, to_numpy

Strings = Any
"""An Arrow array of texts or bytes, without nulls."""

_SHORT = 24
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)


def strings_at(offsets: Numbers, data: Any) -> Strings:
    return texts_at(offsets, data, pa.large_binary())


def strings_of(values: Sequence[bytes]) -> Strings:
    return strings_at(np.cumsum([0, *map(len, values)]), b"".join(values))


def lines_of(block: bytes) -> Strings:
    """The lines of a block, each with its line feed."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    offsets = np.zeros(len(ends) + 1, np.int64)
    np.add(ends, 1, out=offsets[1:])
    return strings_at(offsets, block)


def heads(strings: Strings) -> Numbers:
    """The first eight bytes of each, as a number. These sort as the strings do, but for ties."""
    data, offsets = bytes_of(strings), offsets_of(strings)
    at_every_byte = np.ndarray(len(data) + 1, ">u8", bytes(data) + bytes(8), strides=(1,))
    numbers: Numbers = at_every_byte[offsets[:-1] - offsets[0]] & _FIRST_BYTES.take(
        np.diff(offsets), mode="clip"
    )
    return numbers


def checksums(strings: Strings) -> Numbers | None:
    """Each one's CRC-32, if all are short. It is linear, so each byte adds a term for its place."""
    data, offsets = bytes_of(strings), offsets_of(strings)
    lengths = np.diff(offsets)
    if (longest := int(lengths.max())) > _SHORT:
        return None
    of_zeros, terms = _checksum_tables()
    at_every_byte = np.ndarray(len(data) + _SHORT - 7, "<u8", bytes(_SHORT) + data, strides=(1,))
    found: Numbers = of_zeros.take(lengths)
    for done in range(0, longest, 8):  # eight bytes at a time, from the end
        words = at_every_byte[offsets[1:] + (_SHORT - 8 - done - offsets[0])]
        words &= _FIRST_BYTES.take(lengths - done, mode="clip")
        for place, column in enumerate(words.view(np.uint8).reshape(-1, 8).T):
            found ^= terms[done + 7 - place].take(column)
    return found


@cache
def _checksum_tables() -> tuple[Numbers, Numbers]:
    """The checksums of runs of zeros, and what a byte adds by its distance from the end."""
    of_zeros = np.array([crc32(bytes(count)) for count in range(_SHORT + 1)], np.uint32)
    alone = [[crc32(bytes([byte]) + bytes(after)) for byte in range(256)] for after in range(_SHORT)]
    return of_zeros, np.array(alone, np.uint32) ^ of_zeros[1:, None]


def stable_order(ranks: Numbers) -> Numbers:
    """NumPy sorts plain numbers much faster than it sorts indexes, so each rank carries its own."""
    packed: Numbers = ranks << (bits := len(ranks).bit_length())
    packed |= np.arange(len(ranks))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def distinct(strings: Strings) -> tuple[Strings, Numbers]:
    """Each once, in order of appearance, and which of those each string is."""
    encoded = pc.dictionary_encode(strings)
    return encoded.dictionary, to_numpy(encoded.indices)
