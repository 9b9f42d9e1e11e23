import enum
from pathlib import Path

import pytest

import flowmr
from flowmr import JobError, Pipeline
from flowmr.core.errors import InputError

pytestmark = pytest.mark.usefixtures("inline")


def test_parts_and_one_file_hold_the_same_pairs(backend):
    pairs = [(number, (str(number), 10**5000 if number == 7 else None)) for number in range(300)]
    with flowmr.configure(split_size=2000):
        spread = Pipeline.from_items(pairs).repartition(3)
        flowmr.run(spread.sink("out", format="kv"), spread.sink("a.kv"))
        assert Pipeline.read_kv("out/part*").collect() == Pipeline.read("a.kv").collect()
        assert dict(Pipeline.read("a.kv").collect()) == dict(pairs)


def test_any_cut_or_flipped_bit_is_noticed(save):
    Pipeline.from_items([("key", 1)]).write("a.kv")
    stored = Path("a.kv").read_bytes()
    for offset, byte in enumerate(stored):
        for damaged in (stored[:offset], stored[:offset] + bytes([byte ^ 2]) + stored[offset + 1 :]):
            with pytest.raises(InputError, match=r"damaged|not a kv file|Upgrade"):
                Pipeline.read(save("b.kv", damaged)).collect()


class Colour(enum.IntEnum):
    RED = 1


@pytest.mark.parametrize(
    ("record", "cause"),
    [("word", "not a .key, value. pair"), ((Colour.RED, 1), "a Colour cannot be restored")],
)
def test_what_cannot_be_stored_is_refused(record, cause):
    with pytest.raises(JobError, match=cause):
        Pipeline.from_items([record]).write("a.kv")
