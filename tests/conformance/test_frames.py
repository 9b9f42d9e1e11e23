"""Tables that functions return, and records that become tables."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from flowmr import Pipeline

items = Pipeline.from_items
STEPS = {
    "map_batches": lambda numbers, make: numbers.map_batches(make),
    "map_partitions": lambda numbers, make: numbers.map_partitions(lambda some: make(list(some))),
    "flat_map": lambda numbers, make: numbers.flat_map(lambda n: make([n])),
    "skipping": lambda numbers, make: numbers.flat_map(lambda n: make([n]), on_error="skip"),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_returned_table_is_its_rows_and_a_column_its_values(backend, step):
    for table in (pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table):
        rows = STEPS[step](items(range(5)), lambda ns, table=table: table({"n": ns, "s": list(map(str, ns))}))
        assert rows.collect() == [{"n": n, "s": str(n)} for n in range(5)]
    for column in (pl.Series, pd.Series, pa.array):
        assert STEPS[step](items(range(5)), column).collect() == list(range(5))


def test_polars_keeps_nanoseconds_and_objects(inline):
    def frame(_):
        return pl.DataFrame(
            {"at": pl.Series([1], dtype=pl.Datetime("ns")), "o": pl.Series([{1}], dtype=pl.Object)}
        )

    assert items([0]).map_batches(frame).collect() == [{"at": pd.Timestamp(1), "o": {1}}]


def test_tuples_of_several_types_become_structs(backend):
    pairs = items([(("a", None), [("x", 1)]), (("b", 2), []), (("c", None), None)])
    assert pairs.to_arrow().to_pydict() == {
        "key": [{"_1": "a", "_2": None}, {"_1": "b", "_2": 2}, {"_1": "c", "_2": None}],
        "value": [[{"_1": "x", "_2": 1}], [], None],
    }
    assert pairs.to_pandas()["key"].struct.field("_1").tolist() == ["a", "b", "c"]
    assert items([((1, 2), 0)]).to_arrow()["key"].to_pylist() == [[1, 2]]
    assert items([((2**60 + 1, 0.5), 0)]).to_arrow()["key"].to_pylist() == [{"_1": 2**60 + 1, "_2": 0.5}]
