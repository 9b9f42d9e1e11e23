import os

import pytest

from flowmr.core.errors import BlockLost, FlowError
from flowmr.core.scratch import Scratch
from flowmr.runtime.exchange.block_files import BlockFiles, Extent, read_block, write_blocks
from flowmr.runtime.exchange.read_ahead import ReadAhead


def store(files, stage_id, *blocks):
    def task():
        yield from blocks
        return b"report"

    path = files.create(stage_id)
    report, extents = write_blocks(path, task())
    assert report == b"report"
    return extents


def test_blocks_come_back_until_their_stage_is_released(tmp_path):
    files = BlockFiles(str(tmp_path))
    first, second = store(files, "a", b"one", b"", b"three"), store(files, "b", b"other")
    assert [read_block(extent) for extent in first] == [b"one", b"", b"three"]
    files.release(["a"])
    with pytest.raises(BlockLost):
        read_block(first[0])
    assert read_block(second[0]) == b"other"
    files.release(["b"])
    assert os.listdir(tmp_path) == []
    assert read_block(*store(files, "a", b"again")) == b"again"
    files.close()


def test_a_file_cut_short_loses_only_the_blocks_past_the_cut(tmp_path):
    whole, cut = store(BlockFiles(str(tmp_path)), "a", b"one", b"two")
    os.truncate(cut.path, 5)
    assert read_block(whole) == b"one"
    with pytest.raises(BlockLost, match="cut short"):
        read_block(cut)


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FlowError, match=r"file/below.*temp_dir"):
        Scratch(str(tmp_path / "file/below"))


def test_only_folders_of_ended_processes_are_cleared(tmp_path, machine):
    in_use = Scratch(str(tmp_path))
    (tmp_path / "flowmr-tmp-of-a-user").mkdir()
    script = f"from flowmr.core.scratch import Scratch; print(Scratch({str(tmp_path)!r}).path)"
    stale = machine.python(script).strip()
    assert os.path.isdir(stale)
    Scratch(str(tmp_path)).remove()
    assert sorted(map(str, tmp_path.iterdir())) == sorted([in_use.path, f"{tmp_path}/flowmr-tmp-of-a-user"])
    in_use.remove()


def test_reading_ahead_is_bounded_and_blames_the_right_block():
    asked = []

    def read(blocks):
        indexes = [int(block.path) for block in blocks]
        asked.append(list(indexes))
        return [BlockLost("gone") if index == 1 else bytes([index]) for index in indexes]

    fetch = ReadAhead([Extent(str(n), 5, 5 + (size << 20)) for n, size in enumerate([6, 6, 6, 40])], read)
    assert fetch(0) == b"\0"
    with pytest.raises(BlockLost):
        fetch(1)
    assert [fetch(2), fetch(3), fetch(3)] == [b"\2", b"\3", b"\3"]
    assert asked == [[0, 1], [2], [3], [3]]
