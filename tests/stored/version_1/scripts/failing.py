"""The jobs whose failures are in ../failures, each under its name in JOBS."""

import io
import operator
from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal

import flowmr
from flowmr import Aggregator, Pipeline, agg, context, count, mapreduce, stable_hash

Point = namedtuple("Point", "x y")
PUBLIC = [getattr(flowmr, name) for name in flowmr.__all__] + [agg.top, agg.fold]
STREAMING = [flowmr.streaming.job, flowmr.streaming.steps]


@dataclass
class Reading:
    station: str
    value: int


class Uncountable(tuple):
    """Only its first `len` fails, so that it can still be stored."""

    asked = False

    def __len__(self):
        if not self.asked:
            self.asked = True
            refuse("len")
        return 0

    def __reduce__(self):
        return Uncountable, ()


def refuse(*arguments):
    raise ValueError(f"refused {arguments!r}")


class FailsIn(Aggregator):
    def __init__(self, method):
        self.method = method

    def create(self):
        return 0

    def add(self, seen, value):
        if self.method == "add" and seen == 2:
            refuse(seen, value)
        return seen + 1

    def merge(self, earlier, later):
        if self.method == "merge":
            refuse(earlier, later)
        return earlier + later

    def finish(self, seen):
        if self.method == "finish":
            refuse(seen)
        return seen


def every_aggregator(method):
    return (
        sum, min, max, len, list, set, operator.add, agg.count, agg.mean, agg.stdev, agg.count_distinct,
        agg.top(2), agg.top(1, key=operator.neg), agg.fold(1, operator.mul, operator.mul), operator.or_,
        {"least": min, "mean": agg.mean}, FailsIn(method),
    )


def yielding(record):
    yield record
    refuse(record)


def through_the_module(line):
    flowmr.count("seen")
    here = flowmr.context()
    refuse(line, flowmr.stable_hash(line), here.input_file, here.partition, dict(here.params))


def through_imported_names(line):
    count("seen")
    refuse(line, stable_hash(line), context().attempt, context().params["unit"])


def beside_a_private_name(line):
    """Its names `flowmr` and `io` make cloudpickle store an import of `flowmr.io`."""
    refuse(io.StringIO(line).read(), flowmr.agg.mean.of([1, 2]))


def of_a_rejected_record():
    result = items("1", "2", "x").map(int, on_error="skip").write("held", overwrite=True)
    return items(*result.rejected).map(lambda rejected: refuse(rejected.record, rejected.line, rejected.step))


def items(*records):
    return Pipeline.from_items(records)


def tasks(*runs):
    return items(*runs).flat_map(lambda run: [("k", value) for value in run])


def values(*some):
    return tasks(some)


JOBS = {
    "map": lambda: items("1", "x").map(int),
    "map_yielding": lambda: items(1).map(yielding),
    "filter": lambda: items(1).filter(refuse),
    "flat_map": lambda: items("a b").flat_map(yielding),
    "map_values": lambda: values(1).map_values(refuse),
    "reduce": lambda: values(1, 2).group_by_key().reduce(lambda key, found: refuse(key, found)),
    "reduce_values": lambda: values(1, 2).group_by_key().reduce(lambda found: refuse(found)),
    "reduce_aggregator": lambda: values(1, "x").group_by_key().reduce(agg.mean),
    "reduce_sorted_aggregator": lambda: values("y", "x").group_by_key(reverse=True).reduce(sum),
    "key_by": lambda: items({"a": 1}).key_by(refuse),
    "key_by_column": lambda: items({"a": 1}).key_by("a", refuse),
    "sort_values": lambda: values(1, 2).group_by_key(sort_by=refuse),
    "sort_values_reversed": lambda: values(1, "x").group_by_key(reverse=True),
    "map_batches": lambda: values(1, 2).values().map_batches(refuse, setup=lambda: "model"),
    "map_batches_arrow": lambda: items({"a": 1}).map_batches(lambda table: refuse(table.to_pydict()), format="arrow"),
    "sum_add": lambda: values(1, "x").combine(sum),
    "sum_merge": lambda: tasks([1.5], [Decimal(1)]).combine(sum),
    "mean_add": lambda: values(1, "x").combine(agg.mean),
    "mean_merge": lambda: tasks([1.5], [Decimal(1)]).combine(agg.mean),
    "stdev_add": lambda: values(1, 2, "x").combine(agg.stdev),
    "max_add": lambda: values(1, "x").combine(max),
    "top_add": lambda: values("a", 1).combine(agg.top(2, key=len)),
    "top_merge": lambda: tasks(range(6), "abcdef").combine(agg.top(1)),
    "top_finish": lambda: values(1, "x").combine(agg.top(2)),
    "count_distinct_add": lambda: values(1, [2]).combine(agg.count_distinct),
    "dict_add": lambda: values(1, "x").combine({"n": len, "total": sum}),
    "fold_add": lambda: values(1).combine(agg.fold([], refuse, operator.add)),
    "fold_merge": lambda: tasks([1], [2]).combine(agg.fold(0, operator.add, refuse)),
    "two_values_add": lambda: values(1, 2).combine(lambda a, b: refuse(a, b)),
    "two_values_merge": lambda: tasks([1], [2]).combine(lambda a, b: refuse(a, b)),
    "every_aggregator_add": lambda: values(1, 3, 5).combine(every_aggregator("add")),
    "every_aggregator_merge": lambda: tasks([1, 3], [5]).combine(every_aggregator("merge")),
    "every_aggregator_finish": lambda: values(1, 3, 5).combine(every_aggregator("finish")),
    "mapreduce_default_mapper": lambda: mapreduce(items(1).map(lambda n: Uncountable())),
    "mapreduce_combined": lambda: mapreduce(values("x"), combiner=max, reducer=sum),
    "own_class": lambda: items(Reading("Oslo", 3)).map(lambda reading: refuse(reading, isinstance(reading, Reading))),
    "own_named_tuple": lambda: values(Point(1, 2)).group_by_key().reduce(lambda key, found: refuse(found)),
    "flowmr_module": lambda: Pipeline.read("lines.txt").map(through_the_module),
    "flowmr_names": lambda: Pipeline.read("lines.txt").map(through_imported_names),
    "flowmr_submodule": lambda: items("a").map(beside_a_private_name),
    "public_names": lambda: items(1).map(lambda n: refuse([each.__name__ for each in PUBLIC + STREAMING])),
    "context_record": lambda: items(1).map(lambda n: context()).map(lambda here: refuse(here.partition)),
    "rejected_record": of_a_rejected_record,
}
