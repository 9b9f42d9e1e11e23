"""Each fault that `check` must find: its step, the line that added it, and a counter-example."""

import importlib
import linecache
import random
import sys
import threading
from collections import Counter, defaultdict

import numpy as np
import pytest

from flowmr import Aggregator, CheckError, CheckWarning, Pipeline, agg

WORDS = Pipeline.from_items(["to", "be", "or", "not", "to", "be"])
ROWS = Pipeline.from_items([{"n": n} for n in range(200)])


def fault_of(pipeline, **options):
    with pytest.raises(CheckError) as caught:
        pipeline.check(**options)
    error = caught.value
    file, line = error.site.split(":")
    assert file == "test_check_faults.py"
    assert error.step.partition("(")[0] in linecache.getline(__file__, int(line))
    assert str(error).startswith(f"{error.step} at {error.site} ")
    return str(error)


class MeanOfMeans(Aggregator):
    def create(self):
        return 0, 0.0

    def add(self, state, value):
        return state[0] + 1, state[1] + (value - state[1]) / (state[0] + 1)

    def merge(self, earlier, later):
        return earlier[0] + later[0], (earlier[1] + later[1]) / 2


@pytest.mark.parametrize(
    "pairs",
    [
        [("a", 1), ("a", 2), ("a", 4)],
        [("a", 1), ("b", 2), ("c", 4)],
        [("a", 1)],
        [("a", 0)] * 5,
        [("a", 1.7e9), ("b", 1.7e9 + 1)],
        [("a", 1e-20), ("b", 3e-20)],
        [("a", np.array([1.0, 2.0], "float32")), ("b", np.array([3.0, 5.0], "float32"))],
    ],
)
@pytest.mark.parametrize("combiner", [lambda a, b: (a + b) / 2, lambda a, b: a - b])
def test_a_combiner_that_is_not_associative(pairs, combiner):
    assert "is not associative" in fault_of(Pipeline.from_items(pairs).combine(combiner))


def test_the_counter_example_of_a_combiner_uses_one_key_if_it_can():
    message = fault_of(
        Pipeline.from_items([("z", 9), ("a", 1), ("a", 2), ("a", 4)]).combine(lambda a, b: a - b)
    )
    assert "f(f(1, 2), 4) gives -5\n  f(1, f(2, 4)) gives 3" in message


@pytest.mark.parametrize(
    ("aggregator", "example"),
    [
        (MeanOfMeans, "merging"),
        (agg.fold(10, int.__add__, int.__add__), "gives 17\n  merging [1] with [2, 4] gives 27"),
        (agg.fold(0, lambda n, _: n + 1, lambda n, _: n + 1), "gives 3\n  merging [1] with [2, 4] gives 2"),
        (agg.fold(0, int.__add__, lambda a, b: a.nope), "raises AttributeError"),
        ({"total": sum, "mean": lambda a, b: (a + b) / 2}, "f(1, f(2, 4))"),
    ],
)
def test_an_aggregator_whose_merge_is_wrong(aggregator, example):
    assert example in fault_of(Pipeline.from_items([("a", 1), ("b", 2), ("c", 4)]).combine(aggregator))


def test_a_second_run_that_differs():
    numbers, chance = iter(range(1000)), random.Random(0)
    for pipeline in [
        WORDS.map(lambda word: random.random()),
        WORDS.map(lambda word: (next(numbers), word), on_error="skip"),
        ROWS.filter(lambda row: chance.random() < 0.5),
        WORDS.key_by(len, lambda word: random.random()),
        WORDS.sort_by(lambda word: random.random()),
        WORDS.map_batches(lambda batch: [random.random()]),
        WORDS.map_partitions(lambda words: [random.random()]),
        WORDS.key_by(len, len).combine(lambda a, b: a + b + random.random()),
    ]:
        assert "different results on a second run\n  on " in fault_of(pipeline)


def test_the_hash_of_a_string(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    message = fault_of(WORDS.map(str.upper).map(lambda word: (hash(word), word)).combine(max))
    assert message.startswith("map(lambda)")
    assert f"in a fresh process\n  on 'TO'\n  here it gives ({hash('TO')}, 'TO')" in message


def test_a_program_whose_output_varies():
    assert "fresh process\n  on ['to', " in fault_of(WORDS.pipe(["sh", "-c", "cat; echo $$"]))


def test_the_order_of_a_set_in_a_result():
    letters = Pipeline.from_items([(0, letter) for letter in "abcdefghijklmnop"]).group_by_key()
    assert "fresh process" in fault_of(letters.reduce(lambda key, values: "".join(set(values))))


@pytest.mark.parametrize(
    ("body", "there"), [("TABLE.get(word)", "gives None"), ("TABLE[word]", "raises KeyError")]
)
def test_a_table_that_only_the_driver_filled(body, there, tmp_path, monkeypatch):
    (tmp_path / "tables_of_check.py").write_text(f"TABLE = {{}}\ndef look_up(word):\n    return {body}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tables_of_check", raising=False)
    tables = importlib.import_module("tables_of_check")
    tables.TABLE.update(dict.fromkeys(["to", "be", "or", "not"], 7))
    assert f"on 'to'\n  here it gives 7\n  there it {there}" in fault_of(WORDS.map(tables.look_up))


def test_a_function_that_changes_its_input():
    def tag_late(row):
        if row["n"] == 150:
            row["tag"] = 1
        return row

    assert "before: {'n': 150}\n  after:  {'n': 150, 'tag': 1}" in fault_of(ROWS.map(dict).map(tag_late))
    lists = Pipeline.from_items([("a", [2]), ("a", [1])])
    for pipeline in [
        ROWS.filter(lambda row: row.pop("n"), on_error="skip"),
        ROWS.map_batches(lambda rows: [row.pop("n") for row in rows]),
        ROWS.map_partitions(lambda rows: [row.pop("n") for row in rows]),
        lists.group_by_key().reduce(lambda key, values: values.sort()),
        lists.map_values(list).combine(lambda a, b: b.extend(a) or b),
        Pipeline.from_items([np.zeros(2)]).map(lambda array: array.fill(1)),
    ]:
        assert "changes its input" in fault_of(pipeline)


class Tally:
    def __init__(self):
        self.calls = 0

    def __call__(self, word):
        self.calls += 1


SEEN = []


def collect_in_a_global(word):
    SEEN.append(word)


def test_a_function_that_changes_a_captured_value():
    seen, counts, ids, lengths, groups, best = set(), Counter(), {}, {}, defaultdict(list), None

    def longest(word):
        nonlocal best
        best = max(best or "", word, key=len)

    for function, example in [
        (lambda word: word in seen or seen.add(word), "seen was set()"),
        (lambda word: counts.update([word]), "counts['to'] was not set"),
        (lambda word: ids.setdefault(word, len(ids)), "ids['to'] was not set, and is now 0"),
        (lambda word: lengths.update({word: len(word)}), "lengths['to']"),
        (lambda word: groups[len(word)].append(word), "groups[2]"),
        (lambda word, found=[]: found.append(word), "found was []"),
        (longest, "best was None, and is now 'not'"),
        (Tally(), "self.calls was 0, and is now 6"),
        (collect_in_a_global, "SEEN was []"),
    ]:
        assert f"changes a value that it has captured\n  {example}" in fault_of(WORDS.map(function))


def test_a_function_that_changes_what_it_has_emitted():
    def tags(row):
        tagged = dict(row)
        for tag in "ab" if row["n"] == 150 else "a":
            tagged["tag"] = tag
            yield tagged

    def reused(row, buffer=[]):  # noqa: B006
        buffer[:] = [row["n"]]
        return buffer

    assert "emitted: {'n': 150, 'tag': 'a'}\n  later:   {'n': 150, 'tag': 'b'}" in fault_of(ROWS.map(tags))
    assert "already emitted\n  emitted: [0]" in fault_of(ROWS.map(reused))


class Unloadable(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def test_what_cannot_cross_an_exchange():
    locks = WORDS.map(lambda word: (word, threading.Lock()))
    for pipeline, example in [
        (locks.group_by_key(), "('to', <unlocked"),
        (locks.combine(list), "cannot be pickled"),
        (locks.join(WORDS.key_by(str)), "cannot cross an exchange"),
        (WORDS.map(lambda word: (word, Unloadable(1, 2))).group_by_key(), "missing 1 required"),
        (WORDS.map(lambda word: (word, Unloadable(1, 2))).combine(list), "an accumulator that cannot cross"),
        (WORDS.map(lambda word: ([word], 1)).combine(sum), "a list cannot be a key"),
        (WORDS.map(lambda word: (object(), 1)).group_by_key(), "cannot be a key"),
        (WORDS.key_by(len).join(WORDS.key_by(str)), "can match nothing"),
    ]:
        assert example in fault_of(pipeline)


def test_a_function_that_raises_is_told_from_others_of_its_name():
    harmless = WORDS.map(lambda word: word)
    pipeline = harmless.map(lambda word: int(word))
    assert "ValueError" in fault_of(pipeline)
    with pytest.raises(CheckError) as caught:
        pipeline.check()
    assert caught.value.site == pipeline.plan.node.label.site
    assert (caught.value.record, type(caught.value.__cause__)) == ("to", ValueError)
    assert "flowmr replay" not in str(caught.value)


def test_faults_are_found_in_rounds_behind_caches_and_past_a_rare_match(inline):
    def step(pairs):
        pairs.count()
        return pairs.combine(lambda a, b: a - b)

    assert "not associative" in fault_of(WORDS.key_by(str, len).iterate(step, max_rounds=10**9))
    cached = WORDS.map(lambda word: random.random()).cache()
    cached.count()
    assert "second run" in fault_of(cached.map(str))
    left, right = Pipeline.from_items(range(500)).key_by(int), Pipeline.from_items([(400, 0)])
    assert "second run" in fault_of(left.join(right).map(lambda pair: random.random()), sample=10)


def test_a_record_that_the_target_cannot_take(tmp_path):
    with pytest.raises(CheckError, match="holds a line break"):
        Pipeline.from_items(["a\nb"]).sink(tmp_path / "out").check()


def test_a_doubled_key_is_a_warning():
    groups = WORDS.key_by(str, len).group_by_key()
    with pytest.warns(
        CheckWarning, match=r"reduce\(lambda\) at test_check_faults.py.*\('to', \('to', 4\)\)"
    ) as seen:
        groups.reduce(lambda key, values: (key, sum(values))).check()
    assert [warning.filename for warning in seen] == [__file__]
