"""Whole files: a pair of path and bytes for each."""

from collections.abc import Iterator

from flowmr.core.data.batch import Batch
from flowmr.core.data.origins import Origin
from flowmr.io.formats.reader import Piece, Reader
from flowmr.io.source import Reading


class WholeFileReader(Reader):
    def __init__(self, *, decompress: bool = True) -> None:
        self._decompress = decompress

    def batches(self, piece: Piece, reading: Reading) -> Iterator[Batch]:
        with piece.file.open(decompress=self._decompress) as file:
            contents = file.read()
        yield Batch([(piece.file.name, contents)], Origin(reading.place))
