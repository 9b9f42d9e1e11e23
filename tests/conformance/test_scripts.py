"""What the functions of a real script see: its classes, decorators, arguments, logging and thread limits."""

import json
import os

import pytest

from command_line import python, write_files
from flowmr.core.settings.machine import usable_cores

FILES = {
    "options.py": """
        import logging, sys
        AT_IMPORT = sys.argv[1:]
        log = logging.getLogger("options")
        log.propagate = False
        log.addHandler(logging.StreamHandler())
    """,
    "job.py": """
        import dataclasses, enum, functools, json, logging, os, random, sys, typing
        import flowmr, options
        from flowmr import Pipeline

        random.seed(1)
        CHANCE = random.Random(1)
        one, several = Pipeline.from_items([1]), Pipeline.from_items(range(8))
        results = {}

        class Base:
            def inherited(self): return FACTOR

        class Scale(Base):
            offset = 0
            def helper(self): return FACTOR
            @property
            def as_property(self): return FACTOR
            @staticmethod
            def static(): return FACTOR
            @classmethod
            def of_class(cls): return FACTOR + cls.offset
            def seen(self):
                return [self.helper(), self.as_property, self.static(), self.of_class(), self.inherited()]
            def __call__(self, before): return [*before, self.seen()]
            def each(self, before):
                for _ in "ab": yield [*before, self.helper()]
            def all(self, records): return ([*before, self.helper()] for before in records)

        class Total(flowmr.agg.Aggregator):
            def create(self): return 0
            def weight(self): return FACTOR
            def add(self, total, n): return total + n * self.weight()
            def merge(self, a, b): return a + b
            def finish(self, total): return total + self.weight()

        @dataclasses.dataclass(frozen=True)
        class Point:
            x: int
            def scaled(self): return self.x * FACTOR

        class Pair(typing.NamedTuple):
            x: int
            def scaled(self): return self.x * FACTOR

        class Colour(enum.Enum):
            RED = 1
            def scaled(self): return self.value * FACTOR

        calls = yields = pulls = Pipeline.from_items([[]])
        totals = Pipeline.from_items([("k", 1)])
        made = one.map(lambda n: [(Point(n), Pair(n), Colour.RED)])
        given = Pipeline.from_items([[(Point(1), Pair(1), Colour.RED)]])
        for FACTOR in (2, 3):
            Scale.offset = 10 * FACTOR
            calls, yields = calls.map(Scale()), yields.map(Scale().each)
            pulls = pulls.map_partitions(Scale().all)
            totals = totals.combine(Total())
            use = lambda row: [*row, [each.scaled() for each in row[0]]]
            made, given = made.map(use), given.map(use).repartition(2)
        FACTOR = 5
        results["classes"] = [each.collect() for each in (calls, yields, pulls, totals)] + [Scale().seen()]
        rows = made.union(given).filter(lambda row: isinstance(row[0][0], Point) and row[0][0] == Point(1))
        results["records"] = [
            [list(map(type, row[0])) == [Point, Pair, Colour], *row[1:]] for row in rows.collect()
        ]

        def doubled(function):
            @functools.wraps(function)
            def wrapper(n): return 2 * function(n)
            return wrapper

        @functools.cache
        def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        @doubled
        @functools.lru_cache(maxsize=2, typed=True)
        def stacked(n): return n * FACTOR

        @functools.cache
        @functools.singledispatch
        def kind(value): return "other"
        kind.register(Point, lambda _: "point")
        kind.register(typing.Sequence.__origin__, lambda _: "sequence")

        class Tools:
            @functools.singledispatchmethod
            def kind(self, value): return "other"
            @kind.register
            def _(self, value: int): return "int"
            @functools.lru_cache
            def method(self, n): return n + FACTOR
            @staticmethod
            @functools.cache
            def static(n): return -n

        tools = Tools()
        kind(1), tools.kind(1), tools.method(1)
        results["decorated"] = Pipeline.from_items([80]).map(fibonacci).collect() + one.flat_map(lambda n: [
            stacked(n), stacked.__wrapped__.cache_parameters(), kind(n), kind(Point(n)), kind("text"),
            tools.kind(n), tools.kind(""), tools.method(n), Tools.static(n),
        ]).collect()

        results["argv"] = one.map(lambda _: [sys.argv[1:], options.AT_IMPORT]).collect()
        results["draws"] = several.flat_map(lambda _: [random.random(), CHANCE.random()]).collect()

        def threads(_):
            import pyarrow
            return [os.getenv("OMP_NUM_THREADS"), pyarrow.cpu_count(), os.getenv("POLARS_MAX_THREADS")]
        results["threads"] = one.map(threads).collect()[0]

        log = logging.getLogger("job")
        logging.basicConfig(
            level=logging.INFO,
            format="<%(levelname)s %(name)s> %(message)s",
            handlers=[logging.StreamHandler(), logging.FileHandler("job.log")],
        )
        note = lambda n: [log.info("saw %d", n), log.debug("hidden"), options.log.info("own %d", n)]
        several.map(note).count()
        print(json.dumps(results))
    """,
}


@pytest.fixture(scope="module")
def outcomes():
    return {}


@pytest.fixture
def outcome(backend, outcomes, tmp_path):
    """The script runs once on each backend."""
    for name in {backend, "inline"} - outcomes.keys():
        write_files(folder := tmp_path / name, FILES)
        variables = {"FLOWMR_BACKEND": name, "POLARS_MAX_THREADS": 7}
        done = python("job.py", "--day", "3", cwd=folder, env=variables)
        logged = {"stderr": done.stderr, "file": (folder / "job.log").read_text()}
        outcomes[name] = json.loads(done.stdout) | logged
    return outcomes[backend]


def test_a_class_sees_the_globals_of_its_own_step(outcome):
    calls, yields, pulls, totals, afterwards = outcome["classes"]
    assert calls == [[[2, 2, 2, 22, 2], [3, 3, 3, 33, 3]]]
    assert (yields, pulls, totals) == ([[2, 3]] * 4, [[2, 3]], [["k", 15]])
    assert afterwards == [5, 5, 5, 35, 5]


def test_records_keep_their_class_and_see_the_step_that_they_are_in(outcome):
    assert outcome["records"] == [[True, [2, 2, 2], [3, 3, 3]]] * 2


def test_cached_and_dispatching_functions(outcome):
    cached = [23416728348467685, 10, {"maxsize": 2, "typed": True}]
    assert outcome["decorated"] == [*cached, "other", "point", "sequence", "int", "other", 6, -1]


def test_the_arguments_are_the_drivers(outcome):
    assert outcome["argv"] == [[["--day", "3"]] * 2]


def test_a_seeded_script_draws_the_same_in_every_run(outcome, outcomes):
    assert len(set(outcome["draws"])) == 16
    assert outcome["draws"] == outcomes["inline"]["draws"]


def test_a_worker_uses_its_share_of_threads_unless_the_user_has_chosen(outcome, backend):
    share = None if backend == "inline" else str(max(1, usable_cores() // 2))
    limit, arrows, chosen = outcome["threads"]
    assert (limit, chosen) == (os.environ.get("OMP_NUM_THREADS", share), "7")
    assert limit is None or arrows == int(limit)


def test_what_a_function_logs_is_shown_once_in_the_drivers_format(outcome):
    expected = [f"<INFO job> saw {n}" for n in range(8)]
    for place in ("stderr", "file"):
        assert sorted(line for line in outcome[place].splitlines() if "saw" in line) == expected
        assert "hidden" not in outcome[place]
    assert sorted(line for line in outcome["stderr"].splitlines() if "own " in line) == [
        f"own {n}" for n in range(8)
    ]
