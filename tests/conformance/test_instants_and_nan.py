"""One rule for zoned times and one for NaN, in every step that compares values."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import flowmr
from flowmr import Pipeline, agg

items = Pipeline.from_items


class Named(NamedTuple):
    value: object


@dataclass(frozen=True, order=True)
class Frozen:
    value: object


SHAPES = {
    "bare": lambda value: value,
    "tuple": lambda value: ("a", value),
    "nested": lambda value: (Named(Frozen((value,))), 1.5),
    "with_nan": lambda value: Frozen((float("nan"), value)),
}
# Half hours through the night on which Oslo and Berlin have 02:00 to 03:00 twice.
INSTANTS = [datetime(2024, 10, 26, 23, 30, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(6)]
SHUFFLED = [4, 1, 3, 0, 2, 5]
OSLO, BERLIN = ZoneInfo("Europe/Oslo"), ZoneInfo("Europe/Berlin")


def spellings(n):
    instant = INSTANTS[n]
    stamp = pd.Timestamp(instant)
    return [instant.astimezone(OSLO), stamp.tz_convert(OSLO), instant, instant.astimezone(BERLIN), stamp]


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param]


@pytest.fixture
def pairs(shape):
    return [(shape(spellings(n)[which]), n) for which in (0, 1, 2, 3, 4, 0) for n in SHUFFLED]


def same(found, expected):
    """Equal by `repr`, which shows a time's zone and fold."""
    return sorted(map(repr, found)) == sorted(map(repr, expected))


@pytest.mark.parametrize("memory", ["1KB", "64MB"])
def test_times_group_by_instant_and_the_first_stands(backend, pairs, memory):
    groups = [(key, [n] * 6) for key, n in pairs[:6]]
    with flowmr.configure(partitions=3, memory=memory):
        assert same(items(pairs).group_by_key().collect(), groups)
        assert same(items(pairs).combine(list).collect(), groups)
        assert same(items(pairs).keys().count_by_value().collect(), [(key, 6) for key, _ in groups])


@pytest.mark.parametrize("first", range(5))
def test_one_task_tells_instants_apart_whichever_spelling_is_first(inline, shape, first):
    keys = [shape(spellings(n)[(first + which) % 5]) for which in range(10) for n in SHUFFLED]
    one_task, counts = items([keys]).flat_map(list), [(key, 10) for key in keys[:6]]
    assert same(one_task.count_by_value().collect(), counts)
    assert same(one_task.map(lambda key: (key, 1)).combine(sum).collect(), counts)
    assert one_task.aggregate(agg.count_distinct) == len(one_task.aggregate(set)) == 6


@pytest.mark.parametrize("how", ["inner", "outer"])
def test_times_join_by_instant(backend, shape, how):
    left, right = ([(shape(spellings(n)[which]), n) for n in SHUFFLED] for which in (0, 3))
    with flowmr.configure(partitions=3):
        assert same(items(left).join(items(right), how).collect(), [(key, (n, n)) for key, n in left])


def test_times_are_ordered_by_instant(backend, pairs):
    expected = sorted(pairs, key=lambda pair: pair[1])
    with flowmr.configure(partitions=3):
        assert repr(items(pairs).sort_by_key().collect()) == repr(expected)
    inner = [pair for pair in pairs if 1 <= pair[1] <= 3]  # 02:00, 02:30, and 02:00 again
    least, most, top, count = items(inner).keys().aggregate((min, max, agg.top(2), agg.count_distinct))
    assert repr([least, most, *top]) == repr([expected[n][0] for n in (6, 18, 18, 19)])
    assert count == 3


def test_a_set_holds_ordinary_times(backend):
    times = [spellings(n)[0] for n in range(6)]
    found = items(times * 2).aggregate(set)
    assert {type(time) for time in found} == {datetime}
    assert sorted(time.astimezone(UTC) for time in found) == INSTANTS


@pytest.mark.parametrize("wrap", [lambda n: (n, "x"), lambda n: [n], lambda n: (0, Named(Frozen(n)))])
def test_nan_inside_a_value_comes_last_in_both_directions(backend, wrap):
    values = items(map(wrap, [math.nan, 1.0, np.float32("nan"), 3.0, None, 2.0]))
    with flowmr.configure(partitions=3):
        assert values.aggregate((min, max)) == (wrap(1), wrap(3))
        assert values.sort_by(lambda value: value).take(3) == [wrap(1), wrap(2), wrap(3)]
        downwards = values.sort_by(lambda value: value, reverse=True).collect()
        assert downwards[:3] == [wrap(3), wrap(2), wrap(1)]
        assert repr(values.top(6)) == repr(downwards)


def test_all_nans_inside_values_are_equal(backend, shape):
    values = items([shape(nan) for nan in [float("nan"), np.float32("nan"), Decimal("NaN")] * 3])
    count, members = values.aggregate((agg.count_distinct, set))
    assert count == len(members) == values.distinct().count() == 1


def test_what_follows_the_deciding_field_needs_no_order(inline):
    values = items([(n, np.arange(2), {n}) for n in (2, 3, 1)])
    assert [values.aggregate(min)[0], values.aggregate(max)[0], values.top(1)[0][0]] == [1, 3, 3]


def test_reverse_must_be_named():
    pairs = items([(1, 0)])
    for step, arguments in [(pairs.sort_by_key, ()), (pairs.sort_by, (len,)), (pairs.group_by_key, (len,))]:
        with pytest.raises(TypeError, match="positional argument"):
            step(*arguments, False)
