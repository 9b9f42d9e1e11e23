"""A block is a run of frames for one reader. It is what backends hold and move."""

import struct
from collections import defaultdict
from collections.abc import Iterator

from flowmr.runtime.exchange.frames import Frame

REJECTS = -1
"""The partition of the records that `on_error="skip"` set aside."""

_LARGEST_BLOCK = 4 << 20
_HEADER = struct.Struct("<iQBQ")


def frames_in(block: bytes) -> Iterator[Frame]:
    position = 0
    while position < len(block):
        partition, size, encoding, length = _HEADER.unpack_from(block, position)
        position += _HEADER.size + length
        yield Frame(partition, size, encoding, bytes(block[position - length : position]))


class BlockWriter:
    """Gathers frames into as few blocks as the size of a block and `capacity` bytes in all allow.

    Each block comes with the number of its reader: a partition, or a `band` of neighbouring partitions.
    """

    def __init__(self, capacity: int, band: int = 1) -> None:
        self.size = 0
        self._capacity = capacity
        self._band = band
        self._pieces: dict[int, list[bytes | memoryview]] = defaultdict(list)
        self._lengths: dict[int, int] = defaultdict(int)
        self._held = 0

    def add(self, frame: Frame) -> Iterator[tuple[int, bytes]]:
        reader, length = frame.partition // self._band, len(frame.data)
        self._pieces[reader] += _HEADER.pack(frame.partition, frame.size, frame.encoding, length), frame.data
        self._lengths[reader] += length
        self._held += length
        self.size += frame.size
        if self._lengths[reader] >= _LARGEST_BLOCK:
            yield self._close(reader)
        elif self._held > self._capacity:
            yield from self.flush()

    def flush(self) -> Iterator[tuple[int, bytes]]:
        return map(self._close, sorted(self._pieces))

    def _close(self, reader: int) -> tuple[int, bytes]:
        self._held -= self._lengths.pop(reader)
        return reader, b"".join(self._pieces.pop(reader))
