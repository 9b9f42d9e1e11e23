"""Decodes a Parquet row group into tables of bounded size, whose bounds depend on the file alone.

Arrow decodes as many rows as it is asked for, and a few stored bytes can stand for any number of decoded
ones. So columns whose rows are known to be small are read in bulk, and the others a few rows at a time.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from flowmr.core.data.sizes import BATCH_BYTES
from flowmr.io.formats.parquet.schema import with_types

_TABLE_BYTES = 2 * BATCH_BYTES
_SMALL_VALUE = 256
_STEP_BYTES = 16 << 10
"""Decoding this much, and making Python values of it, costs several times one more call to Arrow."""
_MOST_STEP_ROWS = 128
_INDEX_BYTES = 3  # a value in a dictionary is stored as at most this much, and any other text as more
_PAGE_BYTES = 1 << 20
_READER_BYTES = 64 << 10
_OPEN_PAGES_BYTES = 40 << 20
_PROBED_ROWS = 16


class _Column(NamedTuple):
    leaves: list[int]
    per_row: int
    """Each row may decode to this many bytes."""
    anywhere: int
    """So many more bytes may be in any of the rows."""
    is_prefixed: bool
    """Each text is stored as its difference from the one before, so nothing tells how long they are."""
    pages: int
    """The bytes that Arrow holds while the column is open."""


class ParquetTables:
    """Reads one file. Values of the old type INT96 come in `int96_unit`."""

    def __init__(
        self, contents: Any, int96_unit: str = "us", metadata: pq.FileMetaData | None = None
    ) -> None:
        self._contents = contents
        self.metadata = metadata or pq.read_metadata(contents)
        self._open = partial(
            pq.ParquetFile,
            contents,
            metadata=self.metadata,
            buffer_size=min(_PAGE_BYTES, _TABLE_BYTES // (self.metadata.num_columns + 1) + 1),
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )
        self._file = self._open()
        self.schema: pa.Schema = self._file.schema_arrow
        self.group_rows = [self.metadata.row_group(n).num_rows for n in range(self.metadata.num_row_groups)]
        self._leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(self._file.reader.column_paths):
            self._leaves.setdefault(path[0], []).append(leaf)

    def in_nanoseconds(self) -> "ParquetTables":
        return ParquetTables(self._contents, "ns", self.metadata)

    def has_int96(self, name: str) -> bool:
        return any(self._file.schema.column(leaf).physical_type == "INT96" for leaf in self._leaves[name])

    def tables(self, group: int, wanted: range, names: Iterable[str], most_rows: int) -> Iterator[pa.Table]:
        """Some of a row group's rows, with these columns in any order, and without dictionaries."""
        if not wanted:
            return iter(())
        columns = [self._measure(group, self._leaves[name]) for name in names]
        per_row = sum(min(column.per_row, _SMALL_VALUE) for column in columns)
        rows = max(1, min(most_rows, _TABLE_BYTES // max(per_row, 1)))
        bands = _bands(columns)
        streams = [
            _within(wanted, self._band(group, band, rows, _TABLE_BYTES // len(bands))) for band in bands
        ]
        return _through_disk(streams) if len(streams) > 1 else side_by_side(streams)

    def _band(self, group: int, columns: list[_Column], rows: int, room: int) -> Iterator[pa.Table]:
        small, others, left = [], [], room
        for column in sorted(columns, key=lambda column: column.anywhere):
            if column.per_row <= _SMALL_VALUE and column.anywhere <= left and not column.is_prefixed:
                small.append(column)
                left -= column.anywhere
            else:
                others.append(column)
        streams = [self._gathered(group, small, rows, rows, room)] if small else []
        if others:
            step = room // sum(column.per_row for column in others)
            anywhere = sum(column.anywhere for column in others)
            if anywhere > room or any(column.is_prefixed for column in others):
                affordable = _STEP_BYTES * len(others) * self.group_rows[group] // max(anywhere, 1)
                step = min(step, affordable, _MOST_STEP_ROWS)
            streams.append(self._gathered(group, others, rows, max(step, 1), room))
        return side_by_side(streams)

    def _gathered(
        self, group: int, columns: list[_Column], rows: int, step: int, room: int
    ) -> Iterator[pa.Table]:
        """Decodes `step` rows at a time. A table ends at each multiple of `rows`, or when it is full."""
        reader, total = self._file.reader, self.group_rows[group]
        leaves = sorted(leaf for column in columns for leaf in column.leaves)
        size = 1 if any(column.is_prefixed for column in columns) else min(step, rows)
        batches = reader.iter_batches(size, [group], leaves, use_threads=False)
        plain: pa.Schema | None = None
        done = 0
        while done < total:
            end, weight, held = min(total, done - done % rows + rows), 0, []
            while done < end and weight < room:
                reader.set_batch_size(min(size, end - done))  # it is shared by all open columns
                if (batch := next(batches, None)) is None:
                    raise pa.ArrowInvalid(f"row group {group} has {done:,} of its {total:,} rows")
                if plain is None:
                    plain = pa.schema(with_types(pa.struct(batch.schema), _without_dictionary))
                    has_dictionary = plain != batch.schema
                held.append(batch := batch.cast(plain) if has_dictionary else batch)
                done += len(batch)
                weight += (added := batch.get_total_buffer_size())
                if size < step or added > room:
                    size = max(1, min(step, 2 * size, room * len(batch) // (added + 1)))
            yield pa.Table.from_batches(held).combine_chunks()

    def _measure(self, group: int, leaves: list[int]) -> _Column:
        chunks, rows = self.metadata.row_group(group), self.group_rows[group]
        per_row = anywhere = pages = 0
        is_prefixed = False
        for leaf in leaves:
            chunk, kind = chunks.column(leaf), self._file.schema.column(leaf)
            stored, values, width = chunk.total_uncompressed_size, chunk.num_values, max(8, kind.length)
            if kind.physical_type == "BYTE_ARRAY":
                is_prefixed |= "DELTA_BYTE_ARRAY" in chunk.encodings
                if {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}.isdisjoint(chunk.encodings):
                    anywhere += stored
                elif stored <= _SMALL_VALUE or stored > rows * _STEP_BYTES:  # the answer would change nothing
                    width += stored
                else:
                    width += self._longest_in_dictionary(group, leaf) or stored
                    anywhere += max(0, stored - _INDEX_BYTES * values)
            per_row += width
            anywhere += max(0, values - rows) * width
            pages += _READER_BYTES + 2 * min(stored, _PAGE_BYTES)  # a page, and a dictionary
        return _Column(leaves, per_row, anywhere, is_prefixed, pages)

    def _longest_in_dictionary(self, group: int, leaf: int) -> int | None:
        """Arrow gives the whole dictionary with the first rows."""
        reader = pq.ParquetReader()
        reader.open(self._contents, metadata=self.metadata, read_dictionary=[leaf], buffer_size=1 << 16)
        first = next(reader.iter_batches(_PROBED_ROWS, [group], [leaf], use_threads=False), None)
        values = first.column(0) if first else pa.nulls(0)
        while values.type.num_fields:
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        if not pa.types.is_dictionary(values.type) or not len(values.dictionary):
            return None
        import pyarrow.compute as pc

        return int(pc.max(pc.binary_length(values.dictionary)).as_py()) + 1


def side_by_side(streams: Sequence[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """The columns of streams that have the same rows, cut wherever any of them is."""
    if len(streams) == 1:
        yield from streams[0]
        return
    held = [next(stream, None) for stream in streams]
    while tables := [table for table in held if table is not None]:
        rows = min(map(len, tables))
        heads = [table if len(table) == rows else table.slice(0, rows) for table in tables]
        names = [name for head in heads for name in head.column_names]
        yield pa.table([column for head in heads for column in head.columns], names)
        held = [
            table.slice(rows) if len(table) > rows else next(stream, None)
            for table, stream in zip(tables, streams, strict=True)
        ]


def _within(wanted: range, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    row = 0
    for table in tables:
        start, stop = max(wanted.start - row, 0), min(wanted.stop - row, len(table))
        if start < stop:
            yield table if stop - start == len(table) else table.slice(start, stop - start)
        if (row := row + len(table)) >= wanted.stop:
            return


def _bands(columns: list[_Column]) -> list[list[_Column]]:
    """Runs of columns that can be open at once."""
    bands: list[list[_Column]] = [[]]
    pages = 0
    for column in columns:
        if bands[-1] and pages + column.pages > _OPEN_PAGES_BYTES:
            bands.append([])
            pages = 0
        bands[-1].append(column)
        pages += column.pages
    return bands


def _through_disk(streams: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """`side_by_side`, with one stream open at a time. All but the last wait in a temporary file."""
    with tempfile.TemporaryFile() as file:
        stored = [_load(file, [_store(file, table) for table in stream]) for stream in streams[:-1]]
        yield from side_by_side([*stored, streams[-1]])


def _store(file: IO[bytes], table: pa.Table) -> tuple[int, int]:
    with pa.ipc.new_stream(buffer := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return file.tell(), file.write(buffer.getvalue())


def _load(file: IO[bytes], spans: list[tuple[int, int]]) -> Iterator[pa.Table]:
    for start, size in spans:
        file.seek(start)
        yield pa.ipc.open_stream(file.read(size)).read_all()


def _without_dictionary(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind
