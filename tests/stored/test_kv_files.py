"""The `kv` files of release 0.1.0 give back every value, with its type."""

import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from flowmr import Pipeline

pytestmark = pytest.mark.usefixtures("inline")

EVERY_TYPE = [
    (None, True),
    ("é\ud800", b"\xff"),
    (-(2**70), -0.0),
    (float("inf"), float("nan")),
    ((1, ("a",)), ["tuple", 1]),
    (frozenset({1}), {2, 1}),
    (Decimal("1.10"), {(1, 2): {"k": bytearray(b"x")}}),
    (Fraction(1, 3), 1j),
    (date(2024, 1, 2), time(3, 4, 5, 6, tzinfo=UTC)),
    (datetime(2024, 1, 2), datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))),
    (uuid.UUID(int=7), timedelta(-1, 2, 3)),
    ("array", np.array([[1, 2]], "<i2")),
]


@pytest.mark.parametrize("name", ["every_type.kv", "one_block.kv"])
def test_a_file_with_every_type(version_1, name):
    assert repr(Pipeline.read(version_1 / "kv" / name).collect()) == repr(EVERY_TYPE)


def test_the_same_bytes_are_still_written(version_1, tmp_path):
    Pipeline.from_items([EVERY_TYPE]).flat_map(list).write("a.kv")
    assert (tmp_path / "a.kv").read_bytes() == (version_1 / "kv" / "one_block.kv").read_bytes()


def test_a_folder_of_parts(version_1):
    pairs = [
        (7, np.datetime64("2024-01-02")),
        (False, datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=-5)))),
        ("a", 1.5),
    ]
    assert sorted(map(repr, Pipeline.read(version_1 / "kv" / "folder"))) == sorted(map(repr, pairs))
