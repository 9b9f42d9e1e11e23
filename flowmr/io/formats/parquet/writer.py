"""Writes Parquet. Every part of an output gets the same schema."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, pairwise
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from flowmr.core.data.batch import Batch
from flowmr.core.errors import OutputError, RecordError
from flowmr.io.formats.column_names import by_column, check_names
from flowmr.io.formats.parquet.decoding import ParquetTables
from flowmr.io.formats.parquet.schema import (
    NO_FIELDS,
    UNFIT,
    ColumnType,
    conform,
    make_column,
    widen,
    with_stand_ins,
)
from flowmr.io.formats.writer import Output, Part, Writer

_ROW_GROUP_BYTES = 16 << 20
_PAGE_BYTES = 1 << 20
_MOST_BATCH_VALUES = 1024
_MOST_CELLS = 1 << 18
_MOST_ARRAYS = 1 << 14
_JOINED_ROWS = 1 << 16


class Layout(NamedTuple):
    columns: dict[str, ColumnType]
    ends: Sequence[int] = ()
    """A part whose schema grew on the way is several Parquet files, end to end, until it is joined."""


class ParquetWriter(Writer):
    suffix = ".parquet"
    is_text = False

    def __init__(self, *, header: Iterable[str] | None = None) -> None:
        self._names = None if header is None else check_names(header, "header")

    def write(self, batches: Iterator[Batch], output: Output) -> Layout:
        columns = {name: ColumnType(pa.null(), "") for name in self._names or ()}
        with _RowGroups(output) as groups:
            for records in map(Batch.rows, batches):
                for start, some in _runs(records):
                    try:
                        table = self._table(some, columns)
                    except RecordError as error:
                        error.index = None if error.index is None else start + error.index
                        raise
                    groups.add(table, _schema(columns))
            groups.finish(_schema(columns))
        return Layout(columns, groups.ends)

    def _table(self, records: list[Any], columns: dict[str, ColumnType]) -> pa.Table:
        """It widens `columns` to hold the records."""
        arrays = {}
        found = by_column(records, self._names, "Parquet") or {NO_FIELDS.name: [None] * len(records)}
        for name, values in found.items():
            arrays[name], columns[name] = make_column(name, values, records, columns.get(name))
        return pa.table(arrays)

    def common_layout(self, parts: Sequence[Part]) -> Layout:
        columns: dict[str, ColumnType] = {}
        for part in parts:
            for name, found in part.layout.columns.items():
                known = columns.setdefault(name, found)
                try:
                    if (wider := widen(known.type, found.type)) != known.type:
                        columns[name] = ColumnType(wider, found.example)
                except UNFIT as error:
                    raise OutputError(
                        f"The record {found.example} cannot be written as Parquet after {known.example}: in "
                        f"column {name!r}, {error}. Give the column one type, or write JSON Lines."
                    ) from None
        return Layout(columns)

    def fits(self, part: Part, layout: Layout) -> bool:
        return len(part.layout.ends) == 1 and _schema(part.layout.columns) == _schema(layout.columns)

    def join(self, parts: Sequence[Part], layout: Layout, output: Output) -> None:
        schema = _schema(layout.columns)
        with _RowGroups(output) as groups:
            for part in parts:
                with output.reread(part) as file:
                    for start, end in pairwise([0, *part.layout.ends]):
                        parquet = ParquetTables(_Window(file, start, end))
                        for group, count in enumerate(parquet.group_rows):
                            for table in parquet.tables(
                                group, range(count), parquet.schema.names, _JOINED_ROWS
                            ):
                                groups.add(table, schema)
            groups.finish(schema)


def _schema(columns: dict[str, ColumnType]) -> pa.Schema:
    fields = [pa.field(name, with_stand_ins(column.type)) for name, column in columns.items()]
    return pa.schema([field for field in fields if field != NO_FIELDS] or fields)


def _runs(records: list[Any]) -> Iterator[tuple[int, list[Any]]]:
    """Runs of the records, and where they start. As columns, sparse rows take far more room than as dicts."""
    names = set(chain.from_iterable(records)) if set(map(type, records)) == {dict} else ()
    step = max(1, _MOST_CELLS // (len(names) + 1))
    return ((start, records[start : start + step]) for start in range(0, len(records), step))


def _leaves(kind: pa.DataType) -> int:
    return sum(_leaves(kind.field(index).type) for index in range(kind.num_fields)) or 1


class _RowGroups:
    """Gathers tables into row groups. When the schema grows, it ends one Parquet file and starts another."""

    closed = False  # Arrow writes to this object as to a file

    def __init__(self, output: Output) -> None:
        self.ends: list[int] = []
        self._output = output
        self._writer: pq.ParquetWriter | None = None
        self._tables: list[pa.Table] = []
        self._schema = pa.schema([])
        self._leaves = self._size = self._rows = 0

    def __enter__(self) -> "_RowGroups":
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            with suppress(Exception):  # only after a failure, which is the one to report
                self._writer.close()

    def write(self, data: bytes) -> None:
        self._output.write(data)

    def add(self, table: pa.Table, schema: pa.Schema) -> None:
        if schema != self._schema:
            leaves = _leaves(pa.struct(schema))
            if self._is_full(leaves):
                self._flush()
            self._schema, self._leaves = schema, leaves
        step = max(1, _ROW_GROUP_BYTES // (16 * self._leaves))
        for start in range(0, len(table), step):
            if self._is_full(self._leaves):
                self._flush()
            self._tables.append(some := table.slice(start, step))
            self._size += some.nbytes
            self._rows += len(some)
            if len(self._tables) * self._leaves > _MOST_ARRAYS:  # each costs as much as many values
                with _explained():
                    self._tables = [self._joined().combine_chunks()]

    def finish(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._flush()
        self._end_file()

    def _is_full(self, leaves: int) -> bool:
        """The columns that a table lacks will take room too."""
        return max(self._size, 8 * leaves * self._rows) >= _ROW_GROUP_BYTES

    def _joined(self) -> pa.Table:
        schema = self._schema
        return pa.concat_tables(
            [table if table.schema == schema else conform(table, schema) for table in self._tables]
        )

    def _flush(self) -> None:
        if self._writer and self._writer.schema != self._schema:
            self._end_file()
        with _explained():
            # Arrow ends a page only after a batch of values, and readers hold a whole page.
            batch = max(1, min(_MOST_BATCH_VALUES, self._rows * _PAGE_BYTES // (self._size + 1)))
            self._writer = self._writer or pq.ParquetWriter(
                self, self._schema, write_page_checksum=True, write_batch_size=batch
            )
            if self._tables:
                self._writer.write_table(self._joined())
        self._tables, self._size, self._rows = [], 0, 0

    def _end_file(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
            self.ends.append(self._output.mark())


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise OutputError(
            f"The records cannot be written as Parquet: {error}. Give each column one type, or write "
            "JSON Lines."
        ) from None


class _Window(io.RawIOBase):
    """A range of a file, as a file."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self._file, self._start, self._end = file, start, end
        file.seek(start)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek((self._start, self._file.tell(), self._end)[whence] + offset) - self._start

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(min(len(buffer), self._end - self._file.tell()))
        buffer[: len(data)] = data
        return len(data)
