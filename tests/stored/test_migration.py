"""What the stored failure records leave out: other accumulators, missing modules and nested classes."""

import math
import pickle
import statistics

import pytest

from flowmr import Aggregator, agg
from flowmr.debug.replay import migration


def resumed(aggregator, old, value):
    return aggregator.finish(aggregator.add(*migration.method_arguments(aggregator, "add", (old, value))))


@pytest.mark.parametrize(
    ("aggregator", "old", "value", "right"),
    [
        (agg.sum, None, 2, 2),
        (agg.sum, 0.25, 2, 2.25),
        (agg.mean, (None, 0), 2, 2.0),
        (agg.mean, (0.75, 2), 0.75, 0.5),
        (agg.mean, (math.inf, 2), 1, math.inf),
        (agg.stdev, (0, 0.0, 0.0), 1, None),
        (agg.stdev, (2, 0.375, 0.03125), 4, statistics.stdev([0.25, 0.5, 4])),
        (agg.count_distinct, {(1, float("nan")): None}, (1, float("nan")), 1),
        (agg.top(1), [((1, None), (1, None))], (1, 2), [(1, 2)]),
    ],
)
def test_an_old_accumulator_takes_more_values(aggregator, old, value, right):
    assert resumed(aggregator, old, value) == right


def test_a_deviation_that_was_not_finite_stays_so():
    assert math.isnan(resumed(agg.stdev, (2, math.inf, math.nan), 1))


def importing(module):
    return f"ccloudpickle.cloudpickle\nsubimport\n(V{module}\ntR.".encode()


def test_only_flowmrs_own_missing_modules_are_passed_over():
    assert migration.load_code(importing("flowmr.driver.tether")) is None
    with pytest.raises(ModuleNotFoundError):
        migration.load_code(importing("flowmr_of_the_users"))


def test_the_definition_of_a_records_class_is_migrated_too():
    definition = pickle.dumps(b"cflowmr.an_old_module\nAggregator\n.", 2)[2:-1]
    payload = b"cflowmr.core.pickling\n_known_class\n(Vid\n" + definition + b"tR."
    assert migration.load_code(payload) is Aggregator


def test_a_private_name_that_is_gone_is_named():
    with pytest.raises(AttributeError, match=r"flowmr\.runtime\.cargo\.NoSuchClass"):
        migration.load_code(b"cflowmr.runtime.cargo\nNoSuchClass\n.")
