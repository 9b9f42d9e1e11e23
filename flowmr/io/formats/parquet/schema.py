"""Finds Arrow types that hold records' values, with none changed and no column dropped."""

import dataclasses
import datetime
import enum
import reprlib
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from flowmr.core.errors import RecordError
from flowmr.io.formats.values import UNWRITABLE, in_fixed_order

UNFIT = (pa.ArrowException, OverflowError, *UNWRITABLE)

NO_FIELDS = pa.field("_flowmr_empty", pa.null())
"""Parquet has no struct, and no row, without a field. This one stands in, and reading drops it."""

_AS_THEY_ARE = {type(None), str, int, float, bool, bytes, Decimal, datetime.date, datetime.timedelta}
_TIMES_OF_PANDAS = {"Timestamp": datetime.datetime, "Timedelta": datetime.timedelta}
_UNITS = ("s", "ms", "us", "ns")
# Every row pays for every field, so dicts whose keys are data would take quadratic room.
_MOST_FIELDS = 5000


class ColumnType(NamedTuple):
    type: pa.DataType
    example: str
    """The first record with a value in the column, for messages."""


def make_column(
    name: str, values: list[Any], records: list[Any], known: ColumnType | None
) -> tuple[pa.Array, ColumnType]:
    """A batch's column, and the type that holds it and the batches before."""

    def convert(count: int) -> tuple[pa.Array, pa.DataType]:
        array = pa.array(of_one_kind(values[:count]))
        wider = widen(known.type, array.type) if known else array.type
        _cast(array, wider)
        return array, wider

    try:
        array, wider = convert(len(values))
    except UNFIT as error:
        reason, fitting, failing = error, 0, len(values)
        while failing - fitting > 1:
            try:
                convert(middle := (fitting + failing) // 2)
                fitting = middle
            except UNFIT as earlier:
                reason, failing = earlier, middle
        raise RecordError(
            f"the record cannot be written as Parquet: in column {name!r}, {reason}. Give the column one "
            "type, or write JSON Lines",
            record=records[fitting],
            index=fitting,
        ) from None
    if known and known.type == wider:
        return array, known
    first = next((index for index, value in enumerate(values) if value is not None), 0)
    return array, ColumnType(wider, reprlib.repr(records[first]))


def widen(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type for the values of both. Arrow's own rules would also turn text into bytes, and more."""
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    both = (one, other)
    if set(both) == {pa.int64(), pa.float64()}:
        return pa.float64()
    if all(map(pa.types.is_list, both)):
        return pa.list_(widen(one.value_type, other.value_type))
    if all(map(pa.types.is_struct, both)):
        fields: dict[str, pa.DataType] = {}
        for field in chain(one, other):
            fields[field.name] = widen(fields.get(field.name, pa.null()), field.type)
        _check_field_count(len(fields))
        return pa.struct(fields)
    if all(pa.types.is_decimal(kind) or kind == pa.int64() for kind in both):
        schemas = [pa.schema({"": pa.decimal128(19) if kind == pa.int64() else kind}) for kind in both]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    if all(map(pa.types.is_timestamp, both)) and bool(one.tz) == bool(other.tz):
        return pa.timestamp(max(one.unit, other.unit, key=_UNITS.index), one.tz)
    if all(map(pa.types.is_duration, both)):
        return pa.duration(max(one.unit, other.unit, key=_UNITS.index))
    raise TypeError(f"a value of type {other} follows ones of type {one}")


def with_types(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with `change` applied at every depth."""
    fields = [kind.field(index) for index in range(kind.num_fields)]
    changed = [field.with_type(with_types(field.type, change)) for field in fields]
    if changed == fields:
        return change(kind)
    if pa.types.is_struct(kind):
        return change(pa.struct(changed))
    if pa.types.is_map(kind):
        return change(pa.map_(*changed[0].type))
    if pa.types.is_fixed_size_list(kind):
        return change(pa.list_(changed[0], kind.list_size))
    return change(pa.large_list(changed[0]) if pa.types.is_large_list(kind) else pa.list_(changed[0]))


def with_stand_ins(kind: pa.DataType) -> pa.DataType:
    return with_types(kind, lambda part: pa.struct([NO_FIELDS]) if part == pa.struct([]) else part)


def without_stand_ins(kind: pa.DataType) -> pa.DataType:
    return with_types(kind, lambda part: pa.struct([]) if part == pa.struct([NO_FIELDS]) else part)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The same rows under a wider schema."""
    present = set(table.column_names)
    columns = [
        _cast(table[field.name], field.type) if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> "pa.ChunkedArray | pa.Array":
    if column.type == kind:
        return column
    return column.cast(kind) if _can_cast(column.type) else pa.array(column.to_pylist(), kind)


def _can_cast(kind: pa.DataType) -> bool:
    """Arrow's cast breaks lists that hold only nulls, and refuses structs that have no field in common."""
    if pa.types.is_list(kind) and pa.types.is_null(kind.value_type):
        return False
    if kind in (pa.struct([]), pa.struct([NO_FIELDS])):
        return False
    return all(_can_cast(kind.field(index).type) for index in range(kind.num_fields))


def of_one_kind(values: list[Any]) -> list[Any]:
    """Plain values of one kind. Given a date and a datetime, say, Arrow would silently drop the time."""
    kinds = set(map(type, values))
    if kinds - {type(None)} == {tuple}:
        return _tuples_of_one_kind(values)
    if not kinds <= _AS_THEY_ARE:
        values = list(map(_plain, values))
        kinds = {_TIMES_OF_PANDAS.get(kind.__name__, kind) for kind in set(map(type, values))}
    kinds.discard(type(None))
    if len(kinds) > 1 and kinds not in ({int, float}, {int, Decimal}):
        raise TypeError(f"values of types {' and '.join(sorted(kind.__name__ for kind in kinds))} are mixed")
    present = (value for value in values if value is not None)
    if kinds == {list}:
        items = iter(of_one_kind(list(chain.from_iterable(present))))
        return [value and [next(items) for _ in value] for value in values]
    if kinds == {dict}:
        names = dict.fromkeys(chain.from_iterable(present))
        if not all(isinstance(name, str) for name in names):
            raise TypeError("a dict has keys that are not text")
        _check_field_count(len(names))
        fields = {
            name: of_one_kind([value.get(name) if value else None for value in values]) for name in names
        }
        return [value and {name: fields[name][row] for name in names} for row, value in enumerate(values)]
    if any(issubclass(kind, datetime.datetime | datetime.time) for kind in kinds):
        zoned = {value.tzinfo is not None for value in present}
        if len(zoned) > 1 or (True in zoned and kinds == {datetime.time}):
            raise TypeError("a time zone would be lost or made up")
    return _with_nanoseconds(values) if kinds & {datetime.datetime, datetime.timedelta} else values


def _tuples_of_one_kind(values: list[Any]) -> list[Any]:
    """Lists or, if their items differ in kind, dicts with the keys `_1`, `_2` and so on."""
    try:
        lists = of_one_kind([None if value is None else list(value) for value in values])
        pa.array(lists)  # not every integer fits among floats
        return lists
    except (TypeError, pa.ArrowInvalid):
        return of_one_kind(
            [
                None if value is None else {f"_{n}": part for n, part in enumerate(value, 1)}
                for value in values
            ]
        )


def _check_field_count(count: int) -> None:
    if count > _MOST_FIELDS:
        raise ValueError(f"the dicts have more different keys than the limit of {_MOST_FIELDS:,}")


def _with_nanoseconds(times: list[Any]) -> list[Any]:
    """Unless it is told the unit, Arrow cuts pandas' times to microseconds."""
    for time in times:
        if getattr(time, "nanosecond", 0) or getattr(time, "nanoseconds", 0):
            usual = pa.scalar(time).type
            kind = pa.timestamp("ns", usual.tz) if pa.types.is_timestamp(usual) else pa.duration("ns")
            return list(pa.array(times, kind))
    return times


def _plain(value: Any) -> Any:
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, set | frozenset):
        return in_fixed_order(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=True)) if hasattr(value, "_fields") else list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, uuid.UUID):
        return str(value)
    if hasattr(value, "tolist") and (value.dtype.kind not in "mM" or value.dtype == "datetime64[D]"):
        return value.tolist()
    return value
