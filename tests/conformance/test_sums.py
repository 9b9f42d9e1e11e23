"""Sums of floats are rounded once, and sums of sequences and of Polars' values are right or refused."""

import math
import operator
import random
from array import array
from collections import deque
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowmr
from flowmr import JobError, Pipeline, agg
from flowmr.agg.resolve import aggregator_for

items = Pipeline.from_items
draw = random.Random(1)
FLOATS = {
    "tenths": [0.1] * 1000,
    "prices": [round(draw.uniform(-99, 99), 2) for _ in range(1000)],
    "cancelling": [1e100, 1.0, 1e-100, -1e100, -1.0] * 40,
    "every size": [draw.uniform(-1, 1) * 10.0 ** draw.randint(-320, 300) for _ in range(1000)],
    "zeros": [0.0, -0.0] * 50,
    "infinite": [1.5, math.inf] * 50,
}


def in_one_task(values):
    return items([0]).flat_map(lambda _: [("k", value) for value in values])


@pytest.mark.parametrize("aggregator", [sum, (operator.add, sum)], ids=["alone", "several"])
def test_floats_are_rounded_once_by_rows_by_columns_and_in_any_splits(backend, tmp_path, aggregator):
    pairs = [(name, value) for name, values in FLOATS.items() for value in values]
    keys, values = zip(*pairs, strict=True)
    pq.write_table(pa.table({"k": keys, "v": values}), tmp_path / "a.parquet", row_group_size=50)
    right = {name: math.fsum(values) for name, values in FLOATS.items()}
    right = right if aggregator is sum else {name: (total, total) for name, total in right.items()}
    with flowmr.configure(partitions=3):
        for source in (
            items(pairs),
            items([pairs[::-1]]).flat_map(list),
            Pipeline.read(tmp_path / "a.parquet").key_by("k", "v"),
        ):
            assert dict(source.combine(aggregator).collect()) == right


@pytest.mark.parametrize(
    ("values", "right"),
    [
        ([1e16, 1, 1], 1e16 + 2),
        ([2**60 + 1, 0.5, -(2**60)], 1.5),
        ([np.float64(0.1)] * 10, 1.0),
        ([0.25, None, True, Fraction(1, 4), 0.5], 2.0),
        ([1.7e308, 1.7e308], math.inf),
        ([Decimal(10**40), Decimal("0.1"), np.int64(1)], Decimal("1" + "0" * 39 + "1.1")),
    ],
)
def test_numbers_of_several_types(inline, values, right):
    for total in (agg.sum.of(values), in_one_task(values).combine(sum).collect()[0][1]):
        assert (total, type(total)) == (right, type(right))


def test_opposite_infinities_give_nan():
    assert math.isnan(agg.sum.of([math.inf, 1.0, -math.inf] * 50))


@pytest.mark.parametrize("value", [array("d", [1, 2]), deque([1]), bytearray(b"a"), [0.5], (0.5,)], ids=repr)
def test_sequences_are_no_numbers_but_add_joins_them(inline, value):
    for aggregator in (sum, agg.mean, agg.stdev):
        with pytest.raises(JobError, match="is not a number"):
            items([value] * 2).aggregate(aggregator)
    assert items([value] * 3).aggregate(operator.add) == value * 3
    assert aggregator_for(operator.add).of([value, None, value]) == value * 2


@pytest.mark.parametrize(
    "series",
    [
        pl.Series("a", [200], dtype=pl.UInt8),
        pl.Series("a", [17 * 10**17]),
        pl.Series("a", [2**64 - 2048], dtype=pl.UInt64),
        pl.Series("a", [True]),
        pl.Series("a", [2.0**127], dtype=pl.Float32),
    ],
    ids=lambda series: str(series.dtype),
)
def test_polars_series_and_frames_do_not_wrap(series):
    for value, item in ((series, pl.Series.item), (series.to_frame(), pl.DataFrame.item)):
        assert item(agg.sum.of([value] * 16)) == 16 * series[0]
        assert item(agg.mean.of([value] * 16)) == series[0]


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (pl.Series(["a"]), "not made of numbers"),
        (pl.Series([[200]], dtype=pl.List(pl.UInt8)), "not made of numbers"),
        (pl.Series([2**61], dtype=pl.Duration("ns")), "too long"),
    ],
)
def test_polars_columns_that_would_be_joined_or_wrap_are_refused(series, message):
    with pytest.raises((TypeError, OverflowError), match=message):
        agg.sum.of([series.to_frame()] * 16)
