"""How users' functions are captured and called, and what happens when they misbehave."""

import sys
import threading

import pytest

import flowmr
from flowmr import JobError, Pipeline, PlanError


def numbers(count=10):
    return Pipeline.from_items(range(count))


def test_lambdas_made_in_a_loop_keep_their_own_value(backend):
    pipeline = numbers(3)
    for step in (1, 10, 100):
        pipeline = pipeline.map(lambda n: n + step)  # noqa: B023
    assert pipeline.collect() == [111, 112, 113]


def test_functions_and_items_are_captured_when_their_step_is_added(backend):
    table, items = {1: "before"}, [[1]]
    pipeline = Pipeline.from_items(items).map(lambda item: table[item[0]])
    table[1], items[0][0] = "after", 2
    assert pipeline.collect() == ["before"]


def test_an_unpicklable_value_is_named_at_once():
    guard = threading.Lock()

    def helper(n):
        with guard:
            return n

    with pytest.raises(PlanError, match=r"variable 'helper' -> 'guard' holds a lock"):
        numbers().map(lambda n: helper(n))
    with pytest.raises(PlanError, match="Item 2 of from_items"):
        Pipeline.from_items([1, guard])


def test_running_a_job_leaves_the_original_class_alone(backend):
    seen = []

    class Recorder:
        def note(self, n):
            seen.append(n)
            return self

    assert all(type(each) is Recorder for each in numbers(2).map(lambda n: Recorder().note(n)).collect())
    Recorder().note("here")
    assert seen[-1] == "here"


def test_a_long_chain_of_steps_runs(inline):
    pipeline = numbers(3)
    for _ in range(300):
        pipeline = pipeline.flat_map(lambda n: [n + 1])
    for _ in range(400):
        pipeline = pipeline.distinct()
    assert pipeline.collect() == [300, 301, 302]


def stop(*_):
    raise StopIteration


def leave(*_):
    sys.exit(0)


STEPS = {
    "map": lambda pairs, f: pairs.map(f),
    "filter": lambda pairs, f: pairs.filter(f),
    "flat_map": lambda pairs, f: pairs.flat_map(f),
    "key_by": lambda pairs, f: pairs.key_by(f),
    "map_batches": lambda pairs, f: pairs.map_batches(f),
    "map_partitions": lambda pairs, f: pairs.map_partitions(f),
    "combine": lambda pairs, f: pairs.combine(f),
    "reduce": lambda pairs, f: pairs.group_by_key().reduce(f),
    "secondary sort": lambda pairs, f: pairs.group_by_key(sort_by=f),
    "sort_by": lambda pairs, f: pairs.sort_by(f),
}


@pytest.mark.parametrize(("function", "cause"), [(stop, StopIteration), (leave, SystemExit)])
def test_stopping_early_fails_the_job(backend, function, cause):
    for step in STEPS.values():
        with pytest.raises(JobError) as raised:
            step(Pipeline.from_items([("a", 1), ("a", 2)]), function).collect()
        assert type(raised.value.__cause__) is cause


@pytest.mark.parametrize("memory", ["1KB", "64MB"])
def test_a_reducer_may_read_its_values_twice_or_in_part(backend, memory):
    groups = numbers(600).key_by(lambda n: n % 2).group_by_key()
    with flowmr.configure(memory=memory):
        twice = groups.reduce(lambda _, values: (sum(values), sum(values), len(values), values[-1]))
        assert sorted(twice.collect()) == [(0, (89700, 89700, 300, 598)), (1, (90000, 90000, 300, 599))]
        assert sorted(groups.reduce(lambda _, values: next(iter(values))).collect()) == [(0, 0), (1, 1)]
        assert {type(values) for values in groups.values().collect()} == {list}


def test_an_exception_that_cannot_be_pickled_still_arrives(backend):
    class Stubborn(Exception):
        def __reduce__(self):
            raise TypeError("no")

        __reduce_ex__ = __reduce__

    def refuse(n):
        error = Stubborn("it is locked")
        error.lock = threading.Lock()
        raise error

    with pytest.raises(JobError, match=r"(?s)in refuse:  raise error.*Stubborn: it is locked") as raised:
        numbers().map(refuse).collect()
    assert "it is locked" in str(raised.value.__cause__)


def test_a_later_step_may_change_its_own_input(backend):
    def mark(row):
        row["marked"] = True
        return row

    rows = numbers(50).map(lambda n: {"n": n})
    assert rows.map(mark).collect() == [{"n": n, "marked": True} for n in range(50)]


def test_branches_and_caches_share_no_object(backend):
    def grow(items):
        items.append("grown")
        return items

    lists = numbers(2).map(lambda n: [n])
    assert lists.map(grow).union(lists).collect() == [[0, "grown"], [1, "grown"], [0], [1]]
    cached = lists.cache()
    cached.map(grow).collect()
    assert cached.collect() == [[0], [1]]


def test_what_a_function_prints_stays_out_of_the_data(backend, tmp_path, capsys):
    noisy = numbers(3).map(lambda n: print("noise") or str(n))
    noisy.write(tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "0\n1\n2\n"
    capsys.readouterr()
    noisy.write("-")
    assert capsys.readouterr().out == "0\n1\n2\n"


@pytest.mark.parametrize("returned", ["text", b"bytes", {"a": 1}, None, 7])
@pytest.mark.parametrize("step", ["flat_map", "map_batches", "map_partitions"])
def test_steps_that_emit_items_refuse_a_single_value(inline, step, returned):
    with pytest.raises(JobError, match="must return or yield records"):
        getattr(numbers(), step)(lambda _: returned).collect()


def test_a_function_cannot_swallow_an_earlier_failure(backend):
    def careless(records):
        try:
            yield from records
        except Exception:
            return

    with pytest.raises(JobError, match="ZeroDivisionError"):
        numbers().map(lambda n: 1 / (n - 5)).map_partitions(careless).collect()


def test_counters_and_context(backend, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("x\ny\n")

    def describe(line):
        flowmr.count("lines")
        flowmr.count("weight", 5)
        here = flowmr.context()
        return here.input_file[-5:], here.params["unit"], here.attempt

    with flowmr.configure(params={"unit": "kg"}):
        result = Pipeline.read(tmp_path / "*.txt").map(describe).write(tmp_path / "out.tsv", header=False)
        assert flowmr.context().params == {"unit": "kg"}
    assert result.counters == {"lines": 4, "weight": 20}
    assert (tmp_path / "out.tsv").read_text() == "a.txt\tkg\t0\n" * 2 + "b.txt\tkg\t0\n" * 2


def test_a_value_that_contains_itself_crosses_the_exchange(backend):
    def knot(n):
        loop = [n]
        loop.append(loop)
        return "key", loop

    ((_, loops),) = numbers(3).map(knot).group_by_key().collect()
    assert [loop[0] for loop in loops if loop[1] is loop] == [0, 1, 2]
