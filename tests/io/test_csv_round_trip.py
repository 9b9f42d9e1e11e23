"""What flowmr writes as CSV, as flowmr and other programs read it."""

import csv
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowmr
from flowmr import Pipeline

pytestmark = pytest.mark.usefixtures("inline")

HARMLESS = [
    *(
        "@ann",
        "@bob_42",
        "@ann@example.org",
        "@ann thanks",
        "--verbose",
        "-v",
        "--level=3",
        "- item",
        "-",
        "--",
    ),
    *("-5", "-1e+5", "-$5.00", "-€1.234,50", "-R$5,00", "+5%", "-5 USD", "-1.5kg", "-01:30", "+0530"),
    *("+1 (555) 010-0000", "+44 (0)20 7946 0958", "+1-555-010-0000", "+1.555.010.0000 x12", "it's"),
]
ACTIVE = [
    *("=1+1", "=A1", " =1", "\t=1", "\r=1", "\n=1", "+1+1", "-2+3", "-A1", "+$B$2", "@SUM(A1)", "@ SUM (1)"),
    *("-2+cmd|'x'!A0", "@cmd|x", "-1-SUM(1)", "+(NOW())", "--LOG10(5)", "+Sheet1!A1", "-[a.xls]s", '+"a"&1'),
    *("+1 (555) 010-0000-EXEC(1)", "+'file:///a'#$s.A1", "'=1", "''@ann", "'-5"),
]
# Release 0.1.0 did not guard these.
ALSO_ACTIVE = ["＝1+1", "＠SUM（1）", "\ufeff=1", "\0=1"]


ALSO_HARMLESS = [
    "-CHF20",
    "-USD5",
    "@ann (admin)",
    "@ann thanks!",
    "-O2",
    "-j4",
    "-1.5E+10 m",
    "-10°C",
    "-5 km/h",
]
FORMULAS = ["-1-A1", "-1/A1", "-1=A1", "-A:A", "@A1:B2", "-Sheet1.A1", "-2/3-B7", "- A1", "@ann +A1"]


def values(rows):
    return [tuple(row.values()) for row in rows]


def test_only_cells_that_could_run_are_guarded():
    cells = [*HARMLESS, *ALSO_HARMLESS, *ACTIVE, *ALSO_ACTIVE, *FORMULAS]
    row = dict(zip(cells, cells, strict=True))
    Pipeline.from_items([row]).write("wide.csv")
    Pipeline.from_items(cells).write("long.csv")
    expected = [*HARMLESS, *ALSO_HARMLESS, *(f"'{cell}" for cell in [*ACTIVE, *ALSO_ACTIVE, *FORMULAS])]
    with open("wide.csv", newline="") as wide, open("long.csv", newline="") as long:
        assert list(csv.reader(wide)) == [expected, expected]
        assert [cell for (cell,) in csv.reader(long)][1:] == expected
    assert values(Pipeline.read("wide.csv")) == [tuple(cells)]


def test_what_the_first_release_guarded_reads_back():
    stored = Path(__file__).with_name("guarded_by_0_1_0.csv")
    assert b'"\'@ann"' in stored.read_bytes()
    rows = Pipeline.read(stored)
    assert [row["@cell"] for row in rows] == [*HARMLESS, *ACTIVE]
    assert dict(rows.key_by("@cell", "n").combine(len).collect()) == dict.fromkeys([*HARMLESS, *ACTIVE], 1)


@pytest.mark.parametrize("target", ["a.csv", "a.tsv.gz", "parts.csv/"])
def test_tuples_come_back_whatever_the_reader_says_of_the_header(backend, target):
    pairs = [(f"word{n}", str(n)) for n in range(100)]
    Pipeline.from_items(pairs).repartition(8).write(target)
    for header in (True, False, ["word", "count"]):
        with flowmr.configure(split_size=400):
            assert sorted(values(Pipeline.read(target, header=header))) == sorted(pairs)


@pytest.mark.parametrize(
    ("records", "rows"),
    [
        ([1, None, "", " ", "a;b"], [("1",), ("",), ("",), (" ",), ("a;b",)]),
        ([(None, None), ("", " ")], [("", ""), ("", " ")]),
        ([(), ()], [("",), ("",)]),
        ([("a", 1), ("b", 2), ("total", 3)], [("a", "1"), ("b", "2"), ("total", "3")]),
        ([("x", "a", 1), (None, "Total", 1)], [("x", "a", "1"), ("", "Total", "1")]),
        (
            [("a", "x\ty\nq\tw", 1), ("b", "", 2), ("Total", "", 3)],
            [("a", "x\ty\nq\tw", "1"), ("b", "", "2"), ("Total", "", "3")],
        ),
        ([("column1", "column2")] * 2, [("column1", "column2")] * 2),
        ([(1, "Open\n2\tPlain")], [("1", "Open\n2\tPlain")]),
        ([("sep=;",), ("\ufeffa",)], [("sep=;",), ("\ufeffa",)]),
        ([], []),
    ],
)
@pytest.mark.parametrize("target", ["a.csv", "a.tsv"])
def test_records_that_could_be_taken_for_something_else(records, rows, target):
    Pipeline.from_items(records).write(target)
    assert values(Pipeline.read(target)) == values(Pipeline.read(target, header=False)) == rows


@pytest.mark.parametrize("name", ["", " size", "May 2024"])
def test_our_header_is_never_taken_for_a_title(name):
    rows = [{"k": "a", name: "NA"}, {"k": "b", name: "1"}]
    Pipeline.from_items(rows).write("a.csv")
    assert values(Pipeline.read("a.csv")) == values(rows)


def test_guards_survive_the_widening_of_a_part():
    cells = [*ACTIVE, *HARMLESS]
    Pipeline.from_items([*({"a": cell} for cell in cells), {"b": 1}]).repartition(3).write("a.csv")
    assert sorted(row["a"] for row in Pipeline.read("a.csv")) == sorted([*cells, ""])


@pytest.mark.timeout(20)
def test_long_cells_are_checked_quickly():
    cells = [start + unit * 50_000 + "+" for start in "-@" for unit in (" ", "1", "1 ", "a ", "a-", "-", ".")]
    Pipeline.from_items(cells).write("a.csv")
    assert values(Pipeline.read("a.csv")) == [(cell,) for cell in cells]


def test_a_record_like_our_header_is_kept_in_a_file_without_one():
    Pipeline.from_items([("column1", "column2")]).write("a.csv", header=False)
    assert values(Pipeline.read("a.csv", header=False)) == [("column1", "column2")]


WORDS = [
    "",
    " ",
    "1",
    "2",
    "a",
    "Total",
    "sum",
    "column1",
    "'",
    '"',
    "=",
    "@",
    "-",
    ",",
    ";",
    "\t",
    "\n",
    "\r",
]
CELLS = st.lists(st.sampled_from(WORDS), max_size=3).map("".join)


@settings(max_examples=100)
@given(
    st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[CELLS] * width), max_size=5)),
    st.sampled_from(["a.csv", "a.tsv"]),
    st.sampled_from([5, 1000]),
)
def test_any_tuples_of_text_come_back(rows, target, size):
    Pipeline.from_items(rows).write(target, overwrite=True)
    with flowmr.configure(split_size=size):
        assert values(Pipeline.read(target)) == values(Pipeline.read(target, header=False)) == rows
