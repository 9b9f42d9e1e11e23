"""A failure names its record, and leaves nothing behind."""

import json
import logging
import threading
import traceback

import pytest

import flowmr
from flowmr import FlowError, JobError, Pipeline, PlanError


@pytest.fixture
def lines(tmp_path):
    """The numbers from 1 to 3,000, with `oops` in place of 2,345."""
    path = tmp_path / "in" / "numbers.txt"
    path.parent.mkdir()
    path.write_text("".join("oops\n" if n == 2345 else f"{n}\n" for n in range(1, 3001)))
    with flowmr.configure(split_size=3000):
        yield path


def parse(line):
    return int(line)


def repeat(line):
    yield line
    yield line


BEFORE_PARSING = {
    "nothing": lambda p: p,
    "a filter": lambda p: p.filter(lambda line: not line.endswith("0")),
    "a generator": lambda p: p.map(repeat),
    "a returned generator": lambda p: p.map(lambda line: repeat(line)),
    "a cache": lambda p: p.map(repeat).cache(),
    "a second branch": lambda p: p.filter(str.isspace).union(p),
    "a repartition": lambda p: p.map(repeat).repartition(3),
    "a sample": lambda p: p.sample(1),
}


@pytest.mark.parametrize("before", BEFORE_PARSING)
def test_a_failure_names_its_file_line_and_record(backend, lines, tmp_path, before):
    with pytest.raises(JobError) as raised:
        BEFORE_PARSING[before](Pipeline.read(lines)).map(parse).count_by_value().write(tmp_path / "out")
    error = raised.value
    assert (error.file, error.line, error.record, error.step) == (str(lines), 2345, "oops", "map(parse)")
    assert type(error.__cause__) is ValueError
    assert [frame.name for frame in traceback.extract_tb(error.__cause__.__traceback__)] == ["parse"]
    for part in (
        "numbers.txt, line 2,345",
        "record: 'oops'",
        "in parse:  return int(line)",
        'on_error="skip"',
    ):
        assert part in str(error)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_first_bad_record_is_the_one_named(backend, lines):
    with pytest.raises(JobError) as raised:
        Pipeline.read(lines).map(lambda line: 1 / (int(line) % 700)).collect()
    assert raised.value.line == 700


def test_a_batch_names_its_range_of_lines(backend, lines):
    with pytest.raises(JobError, match=r"lines 2,\d+ to 2,\d+") as raised:
        Pipeline.read(lines).map_batches(lambda batch: [int(line) for line in batch], size=10).collect()
    assert raised.value.line <= 2345 <= raised.value.last_line == raised.value.line + 9


AFTER_AN_EXCHANGE = {
    "reduce": lambda p: p.group_by_key().reduce(lambda key, values: 1 / (key != "b")),
    "map": lambda p: p.combine(sum).map(lambda pair: 1 / (pair[0] != "b")),
    "join": lambda p: p.join(p).map(lambda pair: 1 / (pair[0] != "b")),
    "outer join": lambda p: p.join(p, "outer").map(lambda pair: 1 / (pair[0] != "b")),
    "sort": lambda p: p.sort_by_key().map(lambda pair: 1 / (pair[0] != "b")),
}


@pytest.mark.parametrize("step", AFTER_AN_EXCHANGE)
def test_a_failure_after_an_exchange_names_its_key(backend, step):
    with pytest.raises(JobError, match="on key 'b'") as raised:
        AFTER_AN_EXCHANGE[step](Pipeline.from_items([("c", 1), ("b", 2), ("a", 3)])).collect()
    assert (raised.value.key, raised.value.file) == ("b", None)


@pytest.mark.parametrize("record", ["ab", ["a", 1], ("a", 1, 2), {"a": 1, "b": 2}, None])
def test_a_record_that_is_not_a_pair_is_refused(backend, record):
    records = Pipeline.from_items([("a", 1), record])
    for pipeline in (records.combine(sum), records.group_by_key(), records.keys(), records.sort_by_key()):
        with pytest.raises(JobError, match="needs a pair") as raised:
            pipeline.collect()
        assert (raised.value.record, raised.value.line) == (record, 2)


def test_a_record_that_cannot_be_pickled_is_named(backend):
    locks = Pipeline.from_items(["a"]).map(lambda key: (key, threading.Lock()))
    for pipeline in (locks, locks.group_by_key(), locks.cache()):
        with pytest.raises(JobError, match=r"(?s)record: \('a', <.*cannot be pickled"):
            pipeline.collect()


def test_a_record_that_the_format_refuses_names_its_line(backend, lines, tmp_path):
    broken = Pipeline.read(lines).map(repeat).map(lambda line: line.replace("oo", "\n"))
    with pytest.raises(JobError, match="line break") as raised:
        broken.write(tmp_path / "out")
    assert raised.value.line == 2345


def test_a_missing_column_suggests_the_nearest(inline):
    with pytest.raises(JobError, match=r"no column 'carrier'\. Did you mean 'Carrier'"):
        Pipeline.from_items([{"Carrier": "UA"}]).key_by("carrier").collect()


def test_a_users_error_is_not_retried(backend, tmp_path):
    def fail(_):
        with open(tmp_path / "calls", "a") as calls:
            calls.write("x")
        raise OSError("the user's own")

    with pytest.raises(JobError):
        Pipeline.from_items([1]).map(fail).collect()
    assert (tmp_path / "calls").read_text() == "x"


def half_emitted(line):
    yield "before"
    yield int(line)


def test_skipped_records_are_counted_logged_and_kept(backend, lines, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "flowmr"):
        result = (
            Pipeline.read(lines).map(half_emitted, on_error="skip").count_by_value().write(tmp_path / "out")
        )
    assert "before\t2999" in Pipeline.read(tmp_path / "out").collect()
    assert result.counters["rejected"] == 1
    assert "map(half_emitted) rejected 1 of 3,000" in caplog.text
    (rejected,) = result.rejected
    assert (rejected.file, rejected.line, rejected.record) == (str(lines), 2345, "oops")
    (kept,) = [json.loads(part.read_text()) for part in (tmp_path / "out" / "_rejected").iterdir()]
    assert (kept["line"], kept["record"], kept["error"]) == (2345, "oops", rejected.error)


def test_the_result_holds_a_hundred_rejected_records_and_the_folder_all(backend, lines, tmp_path):
    result = (
        Pipeline.read(lines).filter(lambda line: 1 / (int(line) % 10), on_error="skip").write(tmp_path / "o")
    )
    assert [each.line for each in result.rejected] == list(range(10, 1001, 10))
    assert Pipeline.read_jsonl(tmp_path / "o" / "_rejected").count() == result.counters["rejected"] == 301


def test_a_step_that_rejects_most_records_fails_the_job(backend, lines, tmp_path):
    faulty = Pipeline.read(lines).map(lambda line: line.nonesuch, on_error="skip")
    for action in (lambda: faulty.write(tmp_path / "out"), faulty.count, faulty.distinct().collect):
        with pytest.raises(JobError, match=r"(?s)rejected 3,000 of 3,000.*AttributeError.*max_rejected"):
            action()
    assert not (tmp_path / "out").exists()


def reducer(key, values):
    return key


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: p.map("len"), "needs a function"),
        (lambda p: p.map(len, on_error="ignore"), "'fail', 'skip'"),
        (lambda p: p.filter(repeat), "must return"),
        (lambda p: p.combine(reducer), "reduce"),
        (lambda p: p.combine(repeat), "reduce"),
        (lambda p: p.combine(sorted), "function of two values"),
        (lambda p: p.combine("sum"), "not a combiner"),
        (lambda p: p.join([("a", 1)]), "another Pipeline"),
        (lambda p: p.join(p, how="full"), "'outer'"),
        (lambda p: p.sample(10), "from 0 to 1"),
        (lambda p: p.repartition(0), "at least 1"),
        (lambda p: p.key_by(0), "column name"),
        (lambda p: flowmr.run(p), "sink"),
    ],
)
def test_a_wrong_call_is_refused_at_its_line(mistake, message):
    with pytest.raises(PlanError, match=message) as raised:
        mistake(Pipeline.from_items([]))
    assert isinstance(raised.value, FlowError)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: p.sample(False, 0.5), "a fraction from 0 to 1, not False"),
        (lambda p: p.map(lambda _, line: line), "with one argument, the record"),
        (lambda p: p.filter(lambda key, value: value), "a pair as one tuple"),
        (lambda p: p.top(2, key="price"), r"lambda row: row\['price'\]"),
    ],
)
def test_habits_from_other_engines_are_refused_before_any_work(mistake, message):
    with pytest.raises(PlanError, match=message):
        mistake(Pipeline.from_items([("a", 1)]))


@pytest.mark.parametrize("action", [Pipeline.collect, Pipeline.count, lambda p: p.write("-")])
def test_a_traceback_leaves_out_the_scheduler(inline, lines, action):
    with pytest.raises(JobError) as raised:
        action(Pipeline.read(lines).map(int))
    assert "scheduler.py" not in [entry.path.name for entry in raised.traceback]
    assert isinstance(raised.value.__cause__, ValueError)
