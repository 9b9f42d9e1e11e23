import math
import random

import pytest

import flowmr
from flowmr import JobError, Pipeline


def broadcast(result):
    return any("broadcast join" in stage.name for stage in result.stages)


def pairs(count, keys):
    return Pipeline.from_items([count]).flat_map(range).key_by(lambda n: n % keys)


@pytest.mark.parametrize(
    ("how", "small_side", "expected"),
    [
        ("inner", "left", True),
        ("inner", "right", True),
        ("left", "right", True),
        ("anti", "right", True),
        ("right", "left", True),
        ("left", "left", False),
        ("semi", "left", False),
        ("outer", "right", False),
    ],
)
def test_a_small_side_is_broadcast_unless_its_unmatched_rows_are_kept(
    backend, tmp_path, how, small_side, expected
):
    small, large = pairs(3, 3), pairs(3000, 6)
    left, right = (small, large) if small_side == "left" else (large, small)
    with flowmr.configure(memory="256KB", partitions=2):
        result = left.join(right, how).write(tmp_path / "out")
    assert broadcast(result) == expected
    kept = {"inner": 1500, "anti": 1500, "semi": 3}.get(how, 3000 if expected or how == "outer" else 1500)
    assert Pipeline.read(tmp_path / "out").count() == kept


@pytest.mark.parametrize("how", ["inner", "left", "outer", "anti"])
@pytest.mark.parametrize(("left", "right"), [("42", 42), (("a", "1"), ("a", 1))])
def test_sides_with_no_kind_of_key_in_common_are_refused(backend, tmp_path, how, left, right):
    joined = Pipeline.from_items([(left, 1), (None, 1)]).join(Pipeline.from_items([(right, 2)]), how)
    with pytest.raises(JobError, match=r"can match nothing.*str.*int"):
        joined.write(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_empty_cell_does_not_hide_a_column_of_the_wrong_kind(inline):
    sales = Pipeline.from_items([(("Oslo", "7"), 1), (("Rome", None), 2)])
    with pytest.raises(JobError, match=r"can match nothing.*\(str, str\).*int"):
        sales.join(Pipeline.from_items([(("Oslo", 7), 3)])).collect()
    stock = Pipeline.from_items([(("Oslo", 7), 3), (("Rome", None), 4)])
    assert sales.join(stock).collect() == [(("Rome", None), (2, 4))]


def test_sides_that_merely_do_not_match_are_fine(backend):
    left = Pipeline.from_items([(1, "a"), ("x", "b")])
    assert left.join(Pipeline.from_items([(2.0, "c")])).collect() == []
    assert left.join(Pipeline.from_items([]), "left").values().collect() == [("a", None), ("b", None)]


def test_a_hot_key_spills_and_shows_as_skew(backend, tmp_path):
    hot = Pipeline.from_items([30_000]).flat_map(range).key_by(lambda n: "hot" if n % 10 else str(n))
    with flowmr.configure(memory="256KB", partitions=4):
        result = hot.join(Pipeline.from_items([("hot", 1), ("hot", 2)]), "outer").write(tmp_path / "out")
    assert Pipeline.read(tmp_path / "out").count() == 2 * 27_000 + 3000
    stage = result.stages[-1]
    assert stage.largest_keys[0] == ("'hot'", 27_000)
    assert stage.skew > 3
    assert stage.spilled_bytes > 0


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("distinct_keys", [1, 3, 5000])
def test_a_sort_is_stable_total_and_balanced(backend, tmp_path, reverse, distinct_keys):
    chance = random.Random(0)
    lines = [f"{chance.randrange(distinct_keys):04} {n}" for n in range(4000)]
    with flowmr.configure(partitions=4):
        result = (
            Pipeline.from_items(lines).sort_by(lambda line: line[:4], reverse=reverse).write(tmp_path / "out")
        )
    parts = [open(path).read().splitlines() for path in result.paths]  # noqa: SIM115
    assert [line for part in parts for line in part] == sorted(
        lines, key=lambda line: line[:4], reverse=reverse
    )
    assert all(700 < len(part) < 1300 for part in parts)


@pytest.mark.parametrize("memory", ["1KB", "64MB"])
def test_none_and_nan_sort_last_either_way(backend, memory):
    keys = Pipeline.from_items([2, None, 1.5, math.nan, 3] * 10)
    last = ["None", "nan"] * 10
    with flowmr.configure(partitions=3, memory=memory):
        assert (
            keys.sort_by(lambda key: key).map(str).collect() == ["1.5"] * 10 + ["2"] * 10 + ["3"] * 10 + last
        )
        assert (
            keys.sort_by(lambda key: ("in", key), reverse=True).map(str).collect()[20:] == ["1.5"] * 10 + last
        )
        ((_, values),) = keys.key_by(lambda _: 0).group_by_key(lambda key: key, reverse=True).collect()
        assert list(map(str, values))[20:] == ["1.5"] * 10 + last


@pytest.mark.parametrize("partitions", [1, 3])
def test_keys_that_cannot_be_ordered_fail_the_sort(backend, partitions):
    with (
        flowmr.configure(partitions=partitions),
        pytest.raises(JobError, match=r"(?s)sort_by.*not supported"),
    ):
        Pipeline.from_items([1, "a", 2]).sort_by(lambda key: key).collect()


def test_steps_before_a_sort_run_once(backend, tmp_path):
    def noted(n):
        with open(tmp_path / "calls", "a") as calls:
            calls.write("x")
        return n

    with flowmr.configure(partitions=3):
        assert Pipeline.from_items(range(50)).map(noted).sort_by(lambda n: -n).take(2) == [49, 48]
    assert len((tmp_path / "calls").read_text()) == 50
