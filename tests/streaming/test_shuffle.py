"""Partitions, order and merging, against Hadoop's own figures and a line-by-line model of its rules."""

import random
import re
import shutil
from collections import Counter
from fractions import Fraction
from functools import cmp_to_key

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flowmr
from flowmr.runtime.kernels import strings as arrays
from flowmr.streaming import key_fields, pairs, sorting
from flowmr.streaming.shuffle_spec import Cut, KeySpec, Shuffle, parse_key_specs

LIB = "org.apache.hadoop.mapred.lib"


def texts(alphabet, size=8):
    return st.lists(st.sampled_from(alphabet), max_size=size).map(b"".join)


def picked(key, spec):
    """What a -k takes from a key whose fields end at a colon, or None."""
    fields = key.split(b":")
    starts = [sum(len(field) + 1 for field in fields[:count]) for count in range(len(fields))]
    if spec.field > len(fields) or (start := starts[spec.field - 1] + spec.character - 1) >= len(key):
        return None
    if not 0 < spec.end_field <= len(fields):
        return key[start:]
    return key[start : starts[spec.end_field - 1] + (spec.end_character or len(fields[spec.end_field - 1]))]


def compare(specs, *keys):
    def value(part, spec):
        if part is None or not spec.numeric:
            return (0,) if part is None else (1, part)
        sign, whole, fraction = re.match(r"(-?)(\d*)(?:\.(\d*))?", part.decode("latin-1")).groups("")
        return 1, Fraction(f"{sign}0{whole}.{fraction}0")

    for spec in specs:
        one, other = (value(picked(key, spec), spec) for key in keys)
        if one != other:
            return -1 if (one < other) != spec.reverse else 1
    return 0


def java_hash(data, seed):
    for byte in data:
        seed = (31 * seed + byte - 256 * (byte > 127)) % 2**32
    return seed % 2**31


SPECS = st.lists(
    st.builds(
        KeySpec,
        st.integers(1, 3),
        st.integers(1, 2),
        st.integers(0, 3),
        st.integers(0, 2),
        st.booleans(),
        st.booleans(),
    ),
    min_size=1,
    max_size=3,
)
KEYS = st.lists(
    texts([b":", b"-", b".", b"0", b"1", b"9", b"a", b"\0", b"\1", "é".encode()]), min_size=1, max_size=20
)


@pytest.mark.parametrize(
    ("key", "options", "expected"),
    [
        ("", None, 1),
        ("a", None, 128),
        ("hadoop", None, 1810122598),
        ("é", None, 2147482631),
        ("a.x", "-k1,1", 97),
        ("uk.york.3", "-k1,2", 1720748071),
        ("uk.york.3", "-k1,1 -k3,3", 115805),
        ("é.1", "-k1,1", 2147481670),
        ("", "-k1,1", 0),
        ("é😀", "", 233 * 31**2 + 0xD83D * 31 + 0xDE00),
    ],
)
def test_hashes_are_hadoops(key, options, expected):
    kind = "bytes" if options is None else "fields"
    shuffle = Shuffle(2**31, kind, parse_key_specs(options or "", "options"), (), b".")
    assert key_fields.partitions_of(arrays.strings_of([b"other", key.encode()]), shuffle)[1] == expected


def test_hashes_of_megabytes_of_keys():
    keys = [random.Random(number).randbytes(number % 3000) for number in range(0, 9000, 9)]
    found = key_fields.partitions_of(arrays.strings_of(keys), Shuffle(2**31))
    assert found.tolist() == [java_hash(key, 1) for key in keys]


@settings(max_examples=150)
@given(KEYS, SPECS)
def test_key_fields_partition_and_order(keys, specs):
    shuffle = Shuffle(2**31, "fields", tuple(specs), tuple(specs), b":")
    hashes = [java_hash(b"".join(picked(key, spec) or b"" for spec in specs), 0) for key in keys]
    assert key_fields.partitions_of(arrays.strings_of(keys), shuffle).tolist() == hashes
    order = dict(zip(keys, key_fields.sort_keys(arrays.strings_of(keys), shuffle).to_pylist(), strict=True))
    assert sorted(keys, key=order.get) == sorted(keys, key=cmp_to_key(lambda *two: compare(specs, *two)))


@given(
    st.lists(texts([b":", b"a", b"\xff"]), min_size=1),
    st.sampled_from([b":", b"::", b":a"]),
    st.integers(1, 3),
)
def test_a_key_ends_at_the_nth_separator(lines, separator, count):
    split = [line.split(separator, count) for line in lines]
    expected = b"".join(
        separator.join(each[:count]) + b"=" + b"".join(each[count:]) + b"\n" for each in split
    )
    assert pairs.rejoined(b"\n".join(lines) + b"\n", Cut(separator, count), b"=") == expected


@given(st.lists(texts([b"\0", b"\xff", b"a", b"seven.."], size=4), min_size=1))
def test_strings_that_start_alike_are_sorted_stably(strings):
    expected = sorted(range(len(strings)), key=strings.__getitem__)
    assert sorting.sort_indices(arrays.strings_of(strings)).tolist() == expected


@pytest.mark.parametrize("memory", ["20KB", "300KB", "64MB"])
@pytest.mark.parametrize(("distinct_keys", "distinct_values"), [(3, 1), (3, 2), (40, 5000), (10**6, 2)])
def test_the_shuffle_is_a_stable_sort_in_any_memory(here, inline, memory, distinct_keys, distinct_values):
    draw = random.Random(1).randrange
    rows = [(b"%x" % draw(distinct_keys), b"%d" % draw(distinct_values)) for _ in range(3000)]
    given = b"".join(b"%b\t%b\n" % row for row in rows)
    parts = here.run("-mapper", "cat", "-numReduceTasks", "3", given=given, memory=memory)
    ordered = sorted(rows, key=lambda row: row[0])
    assert parts == [
        b"".join(b"%b\t%b\n" % row for row in ordered if java_hash(row[0], 1) % 3 == part)
        for part in range(3)
    ]


def test_keys_that_tie_keep_their_bytes_and_their_order(here, inline):
    draw = random.Random(2).randrange
    lines = [b"%s%d.%s\t%d\n" % (b"0" * draw(3), draw(9), b"0" * draw(3), draw(2)) for _ in range(2000)]
    here.write("in/a.txt", b"".join(lines))
    properties = {
        "mapred.output.key.comparator.class": f"{LIB}.KeyFieldBasedComparator",
        "mapred.text.key.comparator.options": "-nr",
    }
    with flowmr.configure(memory="40KB"):
        result = flowmr.streaming.job("in", "out", mapper="cat", properties=properties).run()
    assert here.parts()["part-00000"] == b"".join(sorted(lines, key=lambda line: -float(line.split()[0])))
    assert result.stages[1].spilled_bytes


def test_num_key_fields_for_partition_wins(here, inline):
    arguments = "-mapper", "cat", "-numReduceTasks", "7", "-partitioner", f"{LIB}.KeyFieldBasedPartitioner"
    parts = here.run(
        *arguments,
        given="uk.york.3\n",
        map_output_key_field_separator=".",
        num_key_fields_for_partition=2,
        mapred_text_key_partitioner_options="-k1,1 -k3,3",
    )
    assert parts == [b"uk.york.3\t\n", *[b""] * 6]


def test_more_than_fits_in_memory_is_counted_right(here, backend):
    draw = random.Random(3)
    words = [b"%x" % draw.getrandbits(draw.randrange(1, 30)) for _ in range(60_000)]
    here.write("in/a.txt", b"\n".join(words))
    with flowmr.configure(memory="3MB"):
        result = flowmr.streaming.job("in", "out", mapper="cat", reducer="uniq -c").run()
    counted = [line.split() for line in here.parts()["part-00000"].splitlines()]
    assert [(word, int(count)) for count, word in counted] == sorted(Counter(words).items())
    assert result.stages[1].spilled_bytes


def test_one_line_that_repeats_for_megabytes(here, inline):
    assert here.run("-mapper", "cat", "-reducer", "uniq -c", given="b\n" * 700_001 + "a\n")[0].split() == [
        *(b"1", b"a", b"700001", b"b")
    ]


def test_byte_order_whatever_the_locale(here, backend):
    arguments = "-mapper", "cat", "-reducer", "cat", "-cmdenv", "LC_ALL=en_US.UTF-8"
    assert here.run(*arguments, given="a\t1\nA\t2\na\t3\n") == [b"A\t2\na\t1\na\t3\n"]


def test_a_combiner_shrinks_the_shuffle_and_changes_nothing(here, inline):
    given = "".join(f"{number % 7}\t{number}\n" for number in range(5000))
    add = """awk '{ sums[$1] += $2 } END { for (key in sums) print key "\t" sums[key] }'"""
    here.write("in/a.txt", given)
    outputs, shuffled = [], []
    for combiner in (None, add):
        job = flowmr.streaming.job("in", "out", mapper="cat", combiner=combiner, reducer=add, reducers=2)
        shuffled.append(sum(task.bytes_out for task in job.run().stages[0].tasks))
        outputs.append(here.parts())
        shutil.rmtree("out")
    assert outputs[0] == outputs[1]
    assert shuffled[1] < shuffled[0] / 10
