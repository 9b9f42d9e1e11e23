"""Large jobs on texts leave Python's dicts and lists for Arrow and NumPy, and must not show it."""

import random
from collections import Counter
from enum import StrEnum
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowmr
from flowmr import JobError, Pipeline


class Word(StrEnum):
    A = "a"


TEXTS = st.text("ab\té\U0001f600", max_size=3) | st.sampled_from(
    ["same prefix a", "same prefix b", "same pre"]
)
AWKWARD = st.sampled_from(["nul\0", "two\nlines", "\udc80", Word.A])


def mostly(usual, unusual):
    """Lists of usual things, half of them with something unusual in the middle."""
    some = st.lists(usual, min_size=20, max_size=60)
    return st.builds(lambda a, b, c: a + b + c, some, st.lists(unusual, max_size=1), some)


def in_small_chunks(items):
    return Pipeline.from_items([items[start : start + 7] for start in range(0, len(items), 7)]).flat_map(list)


@pytest.fixture
def always_bulk(inline, monkeypatch):
    monkeypatch.setattr("flowmr.runtime.combining.MOST_KEYS_IN_CACHE", 2)
    monkeypatch.setattr("flowmr.runtime.joining.FEWEST_KEYS_IN_BULK", 1)
    monkeypatch.setattr("flowmr.driver.sizing.LARGE_JOB", 1)
    with flowmr.configure(split_size=400):
        yield


def test_a_tally_gives_what_a_dict_does(always_bulk):
    odd_pairs = st.tuples(AWKWARD | st.none(), st.just(1)) | st.tuples(
        TEXTS, st.sampled_from([0.5, 2**70, -(2**31)])
    )

    @settings(max_examples=60)
    @given(mostly(st.tuples(TEXTS, st.integers(-2, 2)), odd_pairs), st.sampled_from(["2KB", "64MB"]))
    def check(pairs, memory):
        counts, sums = Counter(key for key, _ in pairs), Counter()
        for key, amount in pairs:
            sums[key] += amount
        records, arranged = in_small_chunks(pairs), list if memory == "64MB" else Counter
        with flowmr.configure(memory=memory):
            for pipeline, expected in [
                (records.combine(sum), sums),
                (records.count_by_key(), counts),
                (records.keys().count_by_value(), counts),
            ]:
                assert arranged(map(repr, pipeline.collect())) == arranged(map(repr, expected.items()))

    check()


def test_a_bulk_lookup_gives_what_a_dict_does(always_bulk):
    keys = TEXTS | st.integers(-3, 3)

    @settings(max_examples=60)
    @given(mostly(keys, st.sampled_from([1.0, None, (1,), Word.A])), st.lists(keys, max_size=20))
    def check(probes, table):
        right = [(key, [index]) for index, key in enumerate(["a", 0, *table])]
        joined = in_small_chunks(probes).key_by(lambda key: key).join(Pipeline.from_items(right), "left")
        matches = [[value for key, value in right if key == probe] or [None] for probe in probes]
        assert joined.values().values().collect() == [value for some in matches for value in some]

    check()


def test_a_sort_in_arrow_gives_what_sorted_does(always_bulk):
    @settings(max_examples=60)
    @given(mostly(TEXTS, AWKWARD), st.booleans(), st.sampled_from(["4KB", "64MB"]), st.integers(2, 3))
    def check(keys, reverse, memory, partitions):
        records = [f"{key}|{index}" for index, key in enumerate(keys)]
        with flowmr.configure(memory=memory, partitions=partitions):
            found = (
                in_small_chunks(records)
                .sort_by(lambda line: line.partition("|")[0], reverse=reverse)
                .collect()
            )
        assert found == sorted(records, key=lambda line: line.partition("|")[0], reverse=reverse)

    check()


VALUES = [
    TEXTS,
    st.integers(-3, 3),
    st.floats(),
    st.tuples(st.integers(), TEXTS),
    st.tuples(st.tuples(TEXTS), st.floats()),
]
ODD_VALUES = AWKWARD | st.sampled_from([None, True, 2**70, (), (1,), [1], 1.0])


def test_pairs_in_columns_are_grouped_and_sorted_as_objects_are(always_bulk):
    @settings(max_examples=120)
    @given(st.sampled_from([TEXTS, st.integers(-3, 3)]), st.sampled_from(VALUES), st.data())
    def check(keys, values, data):
        pairs = data.draw(mostly(st.tuples(keys, values), st.tuples(keys, ODD_VALUES)))
        groups = {}
        for key, value in pairs:
            groups.setdefault(key, []).append(value)
        with flowmr.configure(
            partitions=data.draw(st.integers(1, 3)), memory=data.draw(st.sampled_from(["8KB", "64MB"]))
        ):
            grouped = in_small_chunks(pairs).group_by_key().collect()
            ordered = in_small_chunks(pairs).sort_by_key().collect()
        assert sorted(map(repr, grouped)) == sorted(map(repr, groups.items()))
        assert repr(ordered) == repr(sorted(pairs, key=lambda pair: pair[0]))

    check()


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """Enough for every bulk path at its real threshold."""
    chance = random.Random(0)
    texts = [f"{chance.getrandbits(40):x} {'é' if n % 999 else ''}{n:0200}" for n in range(160_000)]
    path = tmp_path_factory.mktemp("bulk") / "lines.txt"
    path.write_text("\n".join(texts), encoding="utf-8")
    return path, texts


def written(result):
    return [Path(path).read_text(encoding="utf-8").splitlines() for path in result.paths]


def test_large_jobs_on_texts(backend, lines, tmp_path):
    path, texts = lines
    records = Pipeline.read(path)
    result = records.sort_by(lambda line: line[:10]).write(tmp_path / "sorted")
    parts = written(result)
    assert [line for part in parts for line in part] == sorted(texts, key=lambda line: line[:10])
    assert max(map(len, parts)) < 1.5 * len(texts) / len(parts)
    assert result.stages[0].records_in < len(texts) / 10

    few = records.key_by(lambda line: line[-1]).count_by_key().write(tmp_path / "few")
    assert sorted(*written(few)) == [f"{digit}\t16000" for digit in range(10)]

    prefixes = records.map(lambda line: line[:4])
    assert dict(prefixes.count_by_value().collect()) == Counter(line[:4] for line in texts)

    last_digits = records.map(lambda line: (line[:2], (int(line[-6:]), line[-1]))).group_by_key()
    in_order = last_digits.map_values(lambda values: len(values) if values == sorted(values) else 0)
    assert dict(in_order.collect()) == Counter(line[:2] for line in texts)

    numbered = records.map(lambda line: (line[:11], int(line[-6:])))
    lookup = Pipeline.read(path).map(lambda line: (line[:11], line[-1]))
    assert numbered.join(lookup).values().filter(lambda both: both[0] % 10 == int(both[1])).count() == len(
        texts
    )


def test_failures_around_a_large_sort_name_their_line_or_key(inline, lines):
    path, texts = lines
    with pytest.raises(JobError) as raised:
        Pipeline.read(path).sort_by(lambda line: line[:10] if int(line[-6:]) < 100_000 else 1 / 0).count()
    assert raised.value.line > 100_000
    assert raised.value.record == texts[raised.value.line - 1]
    with pytest.raises(JobError) as raised:
        Pipeline.read(path).sort_by(lambda line: line[:10]).map(lambda line: 1 / int(line[-6:])).count()
    assert raised.value.key == texts[0][:10]
