"""What flowmr may conclude from a function's code."""

import json
import math
import re
from collections import Counter, namedtuple
from datetime import date
from functools import partial
from operator import itemgetter, setitem

import numpy as np
import pytest

import flowmr
from flowmr.compiler.facts import facts_of

WORD = re.compile(r"\w+")
RATES = {"EUR": 1.1}
SEEN = []
Visit = namedtuple("Visit", "user page")


def note(record):
    SEEN.append(record)


def rebind(record):
    global SEEN
    SEEN = record


def tally(words):
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (str.split, "read_only stateless bounded"),
        (itemgetter("a"), "read_only stateless bounded"),
        (lambda line: WORD.findall(line.lower()), "read_only stateless bounded"),
        (lambda line: Visit(*json.loads(line)), "read_only stateless bounded"),
        (lambda row: flowmr.count("n") or date.fromisoformat(row["day"]).year, "read_only stateless bounded"),
        (lambda xs: Counter([math.floor(x * 0.5) for x in xs]), "read_only stateless bounded"),
        (lambda n: "x" * n, "read_only stateless"),
        (lambda n: "x" * (10**6 if n else 9), "read_only stateless"),
        (lambda n: ("x" * (n or 9), 1), "read_only stateless"),
        (lambda text: text * 100 * 100 * 100, "read_only stateless"),
        (lambda n: f"{n:{n}}", "read_only stateless"),
        (lambda n: f"{n!r:>1000000}", "read_only stateless"),
        (lambda n: "%*d" % (n, n), "read_only stateless"),  # noqa: UP031
        (lambda n: f"{n} is {n:05d}", "read_only stateless bounded"),
        (lambda n: list(range(n)), "read_only stateless"),
        (lambda code: RATES.get(code), "read_only bounded"),
        (RATES.get, "read_only bounded"),
        (partial(max, SEEN), "read_only bounded"),
        (tally, "stateless bounded"),
        (lambda row: row.pop("a"), "stateless bounded"),
        (lambda row: row.price, "read_only"),
        (lambda words: [(a, b) for a in words for b in words], "read_only stateless"),
        (lambda row: row.anything(*row), ""),
        (lambda record: [note(each) for each in record], ""),
        (SEEN.append, ""),
        (rebind, ""),
        (lambda row: setitem(row, "a", 1), ""),
        (lambda row: {"a": note}["a"](row), ""),
        (lambda row: row.anything(), ""),
        (lambda n: np.zeros(n), ""),
    ],
)
def test_facts(function, expected):
    facts = facts_of(function)
    assert [
        name for name in ("read_only", "stateless", "bounded") if getattr(facts, name)
    ] == expected.split()
