"""Lines as Hadoop ends them, and the batch that holds many in one block of bytes."""

import io
from collections.abc import Iterable, Iterator, Sequence

from flowmr.core.data.batch import Batch
from flowmr.core.data.origins import NOWHERE, Origin
from flowmr.core.data.record_type import VALUE
from flowmr.runtime.operators.pipe import after_last_lf


class Lines(Batch):
    """Its records are lines, each with its LF. They become Python objects only if someone asks for them."""

    is_arrow = False

    def __init__(self, block: bytes, origin: Origin = NOWHERE) -> None:
        self.block, self.type, self.origin = block, VALUE, origin
        self._length, self._size = block.count(b"\n"), None

    @property
    def columns(self) -> Sequence[list[bytes]]:  # type: ignore[override]
        return [io.BytesIO(self.block).readlines()]


def blocks_in(batches: Iterable[Batch]) -> Iterator[bytes]:
    return (batch.block if isinstance(batch, Lines) else b"".join(batch.rows()) for batch in batches)


def after_last_line(data: bytes) -> int:
    r"""A CR at the very end may be half of a CRLF.

    >>> after_last_line(b"a\rb\r")
    2
    """
    end = after_last_lf(data)
    return max(end, data.rfind(b"\r", end, -1) + 1)


def with_line_feeds(block: bytes) -> bytes:
    """LF, CRLF, a lone CR and the end of the data each end a line."""
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return block if not block or block.endswith(b"\n") else block + b"\n"
