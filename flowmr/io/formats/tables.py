"""Between rows, which are dicts, and Arrow or pandas tables."""

from collections.abc import Iterable
from functools import reduce
from itertools import chain, repeat
from typing import Any

from flowmr.core.errors import FlowError, RecordError
from flowmr.core.optional import is_instance


def as_table(rows: list[Any], format: str) -> Any:
    for row in rows:
        if not isinstance(row, dict):
            raise RecordError(
                f"a table is made of dicts, not of {type(row).__name__}s: map each record to one"
            )
    table = _arrow_table(rows)
    return to_pandas(table) if format == "pandas" else table


def is_table(value: Any) -> bool:
    """Whether it is a table or column that, unlike a pandas `Series`, does not iterate over its values."""
    return hasattr(value, "to_pylist") or _is_polars(value) or is_instance(value, "pandas", "DataFrame")


def rows_of(returned: Any) -> Any:
    """The rows of a table, or the values of a column. Anything else comes back as it is."""
    if is_instance(returned, "pandas", "DataFrame") or is_instance(returned, "pandas", "Series"):
        returned = _from_pandas(returned)
    elif _is_polars(returned):
        return _from_polars(returned)
    return returned.to_pylist() if hasattr(returned, "to_pylist") else returned


def to_arrow(lists: Iterable[list[Any]]) -> Any:
    """One table of all the records. A pair makes the columns `key` and `value`, and any other `value`."""
    import pyarrow

    from flowmr.io.formats.parquet.schema import UNFIT, conform, widen

    tables: list[Any] = []
    waiting: list[Any] = []
    try:
        for records in lists:
            rows = list(map(_as_row, records))
            # Whether tuples become lists or structs depends on all of them.
            if waiting or _has_tuple(rows):
                waiting += rows
            else:
                tables.append(_arrow_table(rows))
        tables += [_arrow_table(waiting)] if waiting else []
    except RecordError as error:
        raise FlowError(f"The records do not fit one table: {error}") from None
    try:
        fields = reduce(widen, (pyarrow.struct(table.schema) for table in tables), pyarrow.struct([]))
        schema = pyarrow.schema(list(fields))
        return pyarrow.concat_tables([schema.empty_table(), *(conform(table, schema) for table in tables)])
    except UNFIT as error:
        raise FlowError(f"The records do not fit one table: {error}") from None


def to_pandas(table: Any) -> Any:
    try:
        import pandas
    except ImportError:
        raise FlowError("pandas is not installed. Install it, or the extra flowmr[pandas]") from None
    # With NumPy's dtypes, one None would turn a column of integers into floats.
    return table.to_pandas(types_mapper=pandas.ArrowDtype)


def _from_pandas(data: Any) -> Any:
    import pyarrow

    if data.ndim == 1:
        return pyarrow.array(data)
    # An index with a name, such as the keys of a groupby, is data.
    named = any(name is not None for name in data.index.names)
    return pyarrow.Table.from_pandas(data.reset_index() if named else data, preserve_index=False)


def _is_polars(value: Any) -> bool:
    return any(is_instance(value, "polars", name) for name in ("DataFrame", "LazyFrame", "Series"))


def _from_polars(data: Any) -> Any:
    if is_instance(data, "polars", "Series"):
        # Polars' own lists drop nanoseconds, and Arrow cannot hold Python objects.
        return data.to_list() if data.dtype.is_object() else data.to_arrow().to_pylist()
    frame = data.lazy().collect()
    rows = zip(*map(_from_polars, frame.get_columns()), strict=True)
    return list(map(dict, map(zip, repeat(frame.columns), rows)))


def _has_tuple(values: list[Any]) -> bool:
    while kinds := set(map(type, values)) & {dict, list, tuple}:
        if tuple in kinds:
            return True
        nested = (value for value in values if type(value) in kinds)
        values = list(
            chain.from_iterable(value.values() if type(value) is dict else value for value in nested)
        )
    return False


def _as_row(record: Any) -> dict[Any, Any]:
    if isinstance(record, dict):
        return record
    if hasattr(record, "_asdict"):
        return dict(record._asdict())
    if isinstance(record, tuple) and len(record) == 2:
        return {"key": record[0], "value": record[1]}
    return {"value": record}


def _arrow_table(rows: list[dict[Any, Any]]) -> Any:
    import pyarrow

    from flowmr.io.formats.parquet.schema import UNFIT, of_one_kind

    columns = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        try:
            columns[str(name)] = pyarrow.array(of_one_kind([row.get(name) for row in rows]))
        except UNFIT as error:
            raise RecordError(f"the values of the column {name!r} fit no one Arrow type: {error}") from None
    return pyarrow.table(columns)
