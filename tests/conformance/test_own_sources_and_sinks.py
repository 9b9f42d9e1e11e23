"""The user's sources, sinks and `types` functions are captured and loaded as any function is."""

import functools
import random

import pytest

import flowmr
from flowmr import Pipeline, PlanError, Sink, Source, Split
from flowmr.io.formats.registry import open_source
from flowmr.io.source import Planning, Reading


def test_each_task_has_its_own_copy_of_a_source(backend):
    class Draws(Source):
        def __init__(self):
            self.chance, self.calls = random.Random(1), 0

        def splits(self, planning):
            self.length = 5
            return [Split(str(n)) for n in range(6)]

        def read(self, split):
            self.calls += 1
            return [(self.calls, self.chance.random()) for _ in range(self.length)]

    drawn = Pipeline.read(source := Draws())
    calls, draws = zip(*drawn.union(Pipeline.read(source)).collect(), strict=True)
    assert set(calls) == {1} and len(set(draws)) == 60
    assert drawn.collect() == [(1, draw) for draw in draws[:30]]


def test_each_task_has_its_own_copy_of_a_sink(backend):
    class Draws(Sink):
        def begin(self, writing):
            self.chance, self.calls = random.Random(1), 0

        def write(self, records, attempt):
            self.calls += 1
            return [(self.calls, self.chance.random()) for _ in records]

        def commit(self, receipts):
            self.receipts = [each for some in receipts for each in some]

    Pipeline.from_items(range(60)).repartition(6).write(sink := Draws())
    calls, draws = zip(*sink.receipts, strict=True)
    assert set(calls) == {1} and len(set(draws)) == 60


def test_sources_and_sinks_see_the_variables_of_their_own_step(backend):
    class Year(Source):
        def __init__(self, extra):
            self.extra = extra

        def splits(self, planning):
            return [Split("year", detail=year)]

        def read(self, split):
            return [(split.detail, year, self.extra())]

    class Stamp(Sink):
        def write(self, records, attempt):
            return year

        def commit(self, receipts):
            self.years = set(receipts)

    reads, sinks, jobs = [], [Stamp(), Stamp()], []
    for year in (2023, 2024):
        reads.append(Pipeline.read(Year(lambda: year)))  # noqa: B023
        jobs.append(reads[-1].sink(sinks[year - 2023]))
    assert reads[0].union(reads[1]).collect() == [(2023,) * 3, (2024,) * 3]
    flowmr.run(*jobs)
    assert [sink.years for sink in sinks] == [{2023}, {2024}]
    year = 2025
    assert Year(int).read(Split("")) == [(None, 2025, 0)]


def test_what_splits_and_begin_leave_in_a_class_reaches_the_workers(backend):
    class Both(Source, Sink):
        def splits(self, planning):
            Both.listed = 1
            return [Split("one")]

        def read(self, split):
            return [self.listed]

        def begin(self, writing):
            Both.begun = 2

        def write(self, records, attempt):
            return [*records, self.begun]

        def commit(self, receipts):
            self.receipts = receipts

    assert (read := Pipeline.read(Both())).collect() == read.collect() == [1]
    Pipeline.from_items([0]).write(sink := Both())
    assert sink.receipts == [[0, 2]]


def test_a_source_that_cannot_be_pickled_is_named(inline):
    class Lines(Source):
        def __init__(self):
            self.lines = (line for line in "ab")

    with pytest.raises(PlanError, match=r"read\(Lines\) cannot be sent to workers: the variable 'lines'"):
        Pipeline.read(Lines()).collect()


def test_each_task_has_its_own_stream_in_a_types_function(backend, tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.csv").write_text("x\n" + "0\n" * 10)
    chance = random.Random(1)
    rows = Pipeline.read(tmp_path / "*.csv", types={"x": lambda _: chance.random()})
    with flowmr.configure(split_size=22):
        assert len({row["x"] for row in rows.collect()}) == 40


def test_rows_share_nothing_that_a_types_function_keeps(backend, tmp_path):
    (path := tmp_path / "a.csv").write_text("id,tags\n1,a\n2,a\n")
    rows = Pipeline.read(path, types={"tags": functools.cache(lambda text: text.split("|"))})
    tagged = rows.map(lambda row: row["tags"].append(row["id"]) or row["tags"])
    assert tagged.collect() == [["a", "1"], ["a", "2"]]


def test_large_results_of_a_types_function_come_in_small_batches(tmp_path):
    (path := tmp_path / "a.csv").write_text("n\n" + "1\n" * 200)
    source = open_source(path, types={"n": lambda text: text * 500_000})
    lengths = list(map(len, source.batches(source.splits(Planning())[0], Reading())))
    assert sum(lengths) == 200 and max(lengths) < 10


@pytest.mark.parametrize("step", ["map", "map_batches", "map_partitions"])
def test_a_source_keeps_the_list_and_the_records_that_it_hands_over(backend, step):
    class Epochs(Source):
        def batches(self, split, reading):
            numbers, rows = [1, 2], [{"n": 3}]
            for _ in range(2):
                yield reading.batch(numbers)
                yield reading.batch(rows)

    def number(record):
        return record.pop("n") if isinstance(record, dict) else record

    function = number if step == "map" else lambda records: list(map(number, records))
    assert getattr(Pipeline.read(Epochs()), step)(function).collect() == [1, 2, 3] * 2
