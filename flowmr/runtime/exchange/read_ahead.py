"""Fetches a task's next blocks together, so that a network's delay is paid once for many."""

from collections.abc import Callable, Sequence
from typing import Any

from flowmr.core.errors import BlockLost

_WINDOW_BYTES = 16 << 20


class ReadAhead:
    """A task's `fetch`. For blocks with a `start` and `end`, `read` gives each, or why it is lost."""

    def __init__(self, blocks: Sequence[Any], read: Callable[[Any], Sequence[bytes | BlockLost]]) -> None:
        self._blocks = blocks
        self._sizes = [block.end - block.start for block in blocks]
        self._read = read
        self._window: dict[int, bytes | BlockLost] = {}

    def __call__(self, index: int) -> bytes:
        if index not in self._window:
            end, room = index + 1, _WINDOW_BYTES - self._sizes[index]
            while end < len(self._sizes) and (room := room - self._sizes[end]) >= 0:
                end += 1
            self._window.clear()
            self._window.update(enumerate(self._read(self._blocks[index:end]), index))
        block = self._window.pop(index)
        if isinstance(block, BlockLost):
            raise block
        return block
