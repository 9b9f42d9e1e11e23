"""A record is its value at the moment it was emitted, whatever happens to the object afterwards."""

import argparse
import array
import itertools
import re
import threading
import xml.etree.ElementTree as ET
from collections import ChainMap, defaultdict, deque, namedtuple
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowmr
from flowmr import FlowError, Pipeline, agg

Point = namedtuple("Point", "name tags")


def numbers(count):
    """In one task."""
    return Pipeline.from_items([count]).flat_map(range)


def kinds_of_record():
    """Each as: how to make it, how to put a number into it, and how to get that out."""

    class Plain:
        pass

    class Locked:
        def __init__(self):
            self.lock = threading.Lock()

    @dataclass(slots=True)
    class Slotted:
        items: list = field(default_factory=list)

    def first(value, n):
        value[0] = n

    def replace_all(items, n):
        items[:] = [n]

    return {
        "dict": (dict, first, lambda row: row[0]),
        "defaultdict": (lambda: defaultdict(list), lambda row, n: replace_all(row[0], n), lambda r: r[0][0]),
        "nested": (lambda: ({"a": [[0]]},), lambda v, n: first(v[0]["a"][0], n), lambda v: v[0]["a"][0][0]),
        "named tuple": (lambda: Point("p", [0]), lambda p, n: first(p.tags, n), lambda p: p.tags[0]),
        "set": (set, lambda members, n: (members.clear(), members.add(n)), max),
        "deque": (lambda: deque([0]), first, lambda items: items[0]),
        "bytearray": (lambda: bytearray(1), first, lambda data: data[0]),
        "array": (lambda: array.array("q", [0]), first, lambda items: items[0]),
        "large array": (lambda: np.zeros(1_200_000), first, lambda items: items[0]),
        "frame": (lambda: pd.DataFrame({0: [0]}), first, lambda frame: frame[0][0]),
        "instance": (Plain, lambda each, n: setattr(each, "n", n), lambda each: each.n),
        "unpicklable": (Locked, lambda each, n: setattr(each, "n", n), lambda each: each.n),
        "slots": (Slotted, lambda each, n: replace_all(each.items, n), lambda each: each.items[0]),
    }


@pytest.mark.parametrize("kind", kinds_of_record())
def test_an_object_that_is_emitted_again_with_another_value(backend, kind):
    make, put, get = kinds_of_record()[kind]

    def reusing(count):
        record = make()
        for n in range(count):
            put(record, n)
            yield record

    held = Pipeline.from_items([4]).map(reusing).map_batches(lambda records: list(map(get, records)))
    assert held.collect() == [0, 1, 2, 3]


def boxer():
    box = []

    def boxed(n):
        box[:] = [n]
        return box

    return boxed


def running_totals(key, values):
    total = [0]
    for total[0] in values:
        yield total


class Reusing(flowmr.Source):
    def read(self, split):
        return map(boxer(), range(5))


def reusing_aggregator():
    class Last(flowmr.Aggregator):
        box = boxer()

        def create(self):
            return None

        def add(self, _, value):
            return value

        merge = add

        def finish(self, value):
            return type(self).box(value)

    return Last


STEPS = {
    "map": lambda box: numbers(5).map(box),
    "skipping map": lambda box: numbers(5).map(box, on_error="skip"),
    "skipping generator": lambda box: Pipeline.from_items([5]).map(
        lambda n: (box(each) for each in range(n)), on_error="skip"
    ),
    "returned generator": lambda box: Pipeline.from_items([5]).map(lambda n: (box(i) for i in range(n))),
    "flat_map": lambda box: numbers(5).flat_map(lambda n: [box(n)]),
    "lazy flat_map": lambda box: Pipeline.from_items([5]).flat_map(lambda n: map(box, range(n))),
    "key_by's value": lambda box: numbers(5).key_by(int, box).values(),
    "key_by's key": lambda box: numbers(5).key_by(box, lambda n: box(-1)).keys(),
    "map_values": lambda box: numbers(5).key_by(int).map_values(box).values(),
    "grouped": lambda box: numbers(5).map(lambda n: (0, box(n))).group_by_key().values().flat_map(list),
    "combined": lambda box: numbers(5).key_by(bool, box).combine(list).values().flat_map(list),
    "sorted": lambda box: numbers(5).sort_by(box).map(lambda n: [n]),
    "joined": lambda box: numbers(5).key_by(int, box).join(numbers(5).key_by(int), "semi").values(),
    "reduce": lambda box: numbers(5).key_by(int).group_by_key().reduce(lambda k, _: box(k)).values(),
    "yielding reduce": lambda box: numbers(5).key_by(bool).group_by_key().reduce(running_totals),
    "finish": lambda box: numbers(5).key_by(int).combine(reusing_aggregator()).values(),
    "map_batches": lambda box: numbers(5).map_batches(lambda ns: map(box, ns)),
    "batches of one": lambda box: numbers(5).map_batches(lambda ns: [box(ns[0])], size=1).map_batches(list),
    "map_partitions": lambda box: numbers(5).map_partitions(lambda ns: map(box, ns)),
    "from_items": lambda box: Pipeline.from_items(map(box, range(5))),
    "source": lambda box: Pipeline.read(Reusing()),
    "cache": lambda box: numbers(5).map(box).cache(),
}


@pytest.mark.parametrize("step", STEPS)
def test_every_step_emits_values(backend, step):
    assert STEPS[step](boxer()).collect() == [[0], [1], [2], [3], [4]]


def test_a_change_late_in_a_task(backend):
    def tagged(n):
        row = {"n": n}
        for row["tag"] in "ab" if n == 19_000 else "a":
            yield row

    rows = numbers(20_000).map(tagged).filter(lambda row: row["n"] == 19_000)
    assert [row["tag"] for row in rows.collect()] == ["a", "b"]


def test_a_fresh_view_of_a_reused_buffer(backend):
    def windows(count):
        buffer = np.zeros(4)
        for buffer[:] in range(count):
            yield {"window": buffer[:2]}

    assert [row["window"][0] for row in Pipeline.from_items([3]).map(windows).collect()] == [0, 1, 2]


@pytest.mark.parametrize(
    ("wrap", "read"),
    [
        (ChainMap, lambda record: record["n"][0]),
        (lambda state: argparse.Namespace(**state), lambda record: record.n[0]),
        (dict.values, lambda record: next(iter(record))[0]),
        (lambda state: pa.array(state["n"]), lambda record: record[0].as_py()),
    ],
)
def test_a_fresh_object_around_a_reused_one(backend, wrap, read):
    def wrapped(count):
        state = {"n": np.zeros(1)}
        for state["n"][0] in range(count):
            yield wrap(state)

    assert Pipeline.from_items([3]).map(wrapped).map_batches(lambda some: map(read, some)).collect() == [
        0,
        1,
        2,
    ]


def test_a_records_own_generator(backend):
    class Route:
        def split(self):
            stops = []
            for stop in "ab":
                stops.append(stop)
                yield stops

    routes = Pipeline.from_items([Route()])
    for on_error in ("fail", "skip"):
        assert routes.flat_map(lambda route: route.split(), on_error).collect() == [["a"], ["a", "b"]]


def linked_records():
    """Each as: how to make it, and what has to hold for it in a step that may change it."""

    class Document:
        def __init__(self):
            self.words = ["a"]

        def __getstate__(self):
            return {}

    def order():
        lines = [{"price": 1}]
        return {"lines": lines, "first": lines[0]}

    def tree():
        root = ET.fromstring("<a><b/></a>")
        return root, dict.fromkeys(root, root)

    def ladder():
        rung = [0]
        for _ in range(40):
            rung = [rung, rung]
        return rung

    def members():
        documents = [Document(), Document()]
        return documents, set(documents)

    return {
        "index": (order, lambda record: record["first"] is record["lines"][0]),
        "parents": (tree, lambda record: record[1][record[0][0]] is record[0]),
        "ladder": (ladder, lambda record: record[0] is record[1]),
        "members": (members, lambda record: set(record[0]) == record[1] and record[0][0].words == ["a"]),
    }


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("name", linked_records())
def test_parts_of_a_record_that_are_one_object_stay_one(inline, name, is_kept):
    make, holds = linked_records()[name]
    kept = []

    def made(_):
        record = make()
        kept.append(record if is_kept else None)
        return record

    assert numbers(2).map(made).map(lambda record: kept.clear() or holds(record)).collect() == [True, True]


def test_an_iterator_is_passed_on_and_not_copied(inline):
    def pages(count):
        rest = iter(range(count))
        for first in rest:
            yield (page := itertools.chain([first], itertools.islice(rest, 2)))
            del page

    assert Pipeline.from_items([6]).map(pages).map(lambda page: np.sum([*page])).collect() == [3, 12]


def test_a_table_that_every_record_refers_to_is_soon_only_watched(inline):
    table = dict.fromkeys(range(50_000), 1)
    pairs = numbers(50_000).map(lambda n: (n, table))
    assert pairs.map(lambda pair: np.int64(pair[1][pair[0]])).aggregate(sum) == 50_000
    with pytest.raises(FlowError, match="Emit a copy"):
        pairs.map(lambda pair: pair[0] == 40_000 and pair[1].clear()).count()


def test_a_large_buffer_that_keeps_changing_is_always_copied(inline):
    def alternating(count):
        buffer = np.zeros(600_000)
        for n in range(count):
            buffer[0] = n % 2
            yield buffer

    firsts = Pipeline.from_items([61]).map(alternating).map_batches(lambda some: [a[0] for a in some], size=2)
    assert firsts.collect() == [n % 2 for n in range(61)]


def test_a_rejected_record_is_as_it_came(backend, tmp_path):
    rows = Pipeline.from_items([{"euros": "x"}, {"euros": "1"}, {"euros": "2"}])
    result = rows.map(lambda row: int(row.pop("euros")), on_error="skip").write(tmp_path / "out")
    assert result.rejected[0].record == {"euros": "x"}


def test_a_filter_that_changes_an_earlier_record(backend):
    def spoil(row, seen=[]):  # noqa: B006
        seen.append(row)
        seen[0]["n"] = row["n"]
        return True

    assert numbers(3).map(lambda n: {"n": n}).filter(spoil).collect() == [{"n": 0}, {"n": 1}, {"n": 2}]


def grown(items):
    items.append(len(items))
    return items


@pytest.mark.parametrize(
    "sharing",
    [
        lambda: numbers(3).map(lambda _, default=[]: default),
        lambda: numbers(3).map({0: (same := []), 1: same, 2: same}.get),
        lambda: Pipeline.from_items([[]]).flat_map(lambda one: [one, one, one]),
        lambda: Pipeline.from_items([[]]).map(lambda one: (one for _ in "abc")).filter(lambda _: True),
        lambda: numbers(3).map_batches(lambda ns: [[]] * len(ns)),
    ],
)
def test_a_later_function_changes_only_its_own_record(backend, sharing):
    assert sharing().map(grown).collect() == [[0]] * 3
    assert sharing().map_batches(lambda lists: list(map(grown, lists))).collect() == [[0]] * 3
    sizes = agg.fold(0, lambda total, items: total + len(grown(items)), lambda a, b: a + b)
    assert sharing().aggregate(sizes) == 3


class Colour:
    def __init__(self, name):
        self.name = name


RED, REUSED = Colour("red"), Colour("")


def test_an_object_that_is_known_by_its_identity_stays_itself(inline):
    assert numbers(2).map(lambda _: colour_named("RED")).map(
        lambda c: c is colour_named("RED")
    ).collect() == [
        True,
        True,
    ]
    with pytest.raises(FlowError, match="emitted a Colour that it keeps"):
        numbers(2).map(repainted).collect()


def colour_named(name):
    return globals()[name]


def repainted(n):
    REUSED.name = n
    return REUSED


def test_a_large_shared_object_that_is_only_read_is_not_copied(inline):
    def each_with_all(key, values):
        for value in values:
            yield value, values

    groups = numbers(200_000).key_by(lambda _: 0).group_by_key()
    assert groups.reduce(each_with_all).map(lambda pair: len(pair[1])).aggregate(min) == 200_000


EDITS = {
    "mark all": lambda rows, n: [row.update(mark=n) for row in rows],
    "mark one": lambda rows, n: rows[n % len(rows)]["tags"].append(n),
    "mark the best": lambda rows, n: max(rows, key=lambda row: row["n"] * n % 97).update(best=n),
    "mark in order": lambda rows, n: [
        r.update(rank=i) for i, r in enumerate(sorted(rows, key=lambda r: -r["n"]))
    ],
    "keep": lambda rows, n: rows[n % len(rows)]["tags"],
    "note a match": lambda rows, n: rows[n % len(rows)].update(pad=re.match("", "")),
    "sort": lambda rows, n: rows.sort(key=lambda row: row["n"] * n % 7, reverse=n % 2),
    "reverse": lambda rows, n: rows.reverse(),
    "pop": lambda rows, n: rows.pop(n % len(rows)),
    "insert": lambda rows, n: rows.insert(n - 50, {"n": n, "tags": []}),
    "repeat": lambda rows, n: rows.append(rows[n % len(rows)]),
    "replace": lambda rows, n: rows.__setitem__(slice(n, n + 9), [{"n": n, "tags": []}]),
    "cut": lambda rows, n: rows.__delitem__(slice(n, None, 9)),
    "compare all": lambda rows, n: [a["tags"].append(b["n"]) for a in rows[:2] for b in rows if b["n"] == n],
}


@given(st.lists(st.tuples(st.sampled_from(sorted(EDITS)), st.integers(0, 99)), min_size=1, max_size=5))
def test_a_reducer_edits_spilled_values_as_it_would_a_list(edits):
    def edited(_, rows):
        results = [EDITS[name](rows, n) for name, n in edits]
        for (name, n), result in zip(edits, results, strict=True):
            if name == "keep":
                result.append(-n)
        return type(rows) is list, isinstance(rows, list), [{**row, "pad": None} for row in rows]

    def made():
        return [{"n": n, "tags": [], "pad": "." * 20_000} for n in range(100)]

    pairs = Pipeline.from_items([0]).flat_map(lambda _: made()).key_by(lambda _: 0)
    with flowmr.configure(backend="inline", memory="1MB"):
        assert pairs.group_by_key().reduce(edited).collect() == [(0, (False, *edited(0, made())[1:]))]


def test_edits_to_spilled_values_reach_later_steps(backend):
    def ranked(_, rows):
        for rank, row in enumerate(rows, 1):
            row["rank"] = rank
        return rows

    rows = numbers(4000).map(lambda n: ("k", {"pad": f"{n:01000}"}))
    with flowmr.configure(memory="1MB"):
        ranks = rows.group_by_key().reduce(ranked).values().map(lambda rows: sum(r["rank"] for r in rows))
        assert ranks.collect() == [sum(range(4001))]
