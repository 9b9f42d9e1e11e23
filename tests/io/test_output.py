import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import flowmr
from flowmr import JobError, Pipeline
from flowmr.core.data.batch import Batch
from flowmr.core.errors import OutputError, PlanError, TransientError
from flowmr.io.commit import local_staging
from flowmr.io.commit.file_sink import FileSink
from flowmr.io.commit.targets import open_sink
from flowmr.io.formats.text import TextWriter
from flowmr.io.sink import Attempt, Writing

pytestmark = pytest.mark.usefixtures("inline")


def lines_of(target):
    return Pipeline.read(target).collect()


def staged(target, line, overwrite=False):
    """A sink that has done all but commit, and its receipts."""
    sink = open_sink(target, overwrite=overwrite)
    sink.begin(Writing())
    receipts = [sink.write_batches(iter([Batch([line])]), Attempt(0, 0))]
    sink.prepare(receipts)
    return sink, receipts


def test_three_parts_replace_ten(backend):
    Pipeline.from_items(range(10)).repartition(10).write("out")
    assert len(os.listdir("out")) == 11
    result = Pipeline.from_items("abc").repartition(3).write("out", overwrite=True)
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000", "part-00001", "part-00002"]
    assert [os.path.relpath(path) for path in result.paths] == [f"out/part-0000{n}" for n in range(3)]
    assert (sorted(lines_of("out")), os.listdir()) == (["a", "b", "c"], ["out"])


def test_only_the_accepted_attempt_is_published():
    sink = open_sink("out")
    sink.begin(Writing())
    receipts = [sink.write_batches(iter([Batch([line])]), Attempt(0, 0)) for line in ("lost", "kept", "late")]
    sink.prepare(receipts[1:2])
    sink.commit(receipts[1:2])
    assert (lines_of("out"), os.listdir()) == (["kept"], ["out"])


def test_a_task_that_dies_just_after_writing_its_part_leaves_no_duplicate(backend):
    class DiesOnce(FileSink):
        def write_batches(self, chunks, attempt):
            part = super().write_batches(chunks, attempt)
            if not os.path.exists(died := self.target + ".died"):
                Path(died).touch()
                if backend == "inline":
                    raise TransientError("there is no process to lose")
                os.kill(os.getpid(), signal.SIGKILL)
            return part

    Pipeline.from_items(["once"]).write(DiesOnce(os.path.abspath("out"), TextWriter()))
    assert (lines_of("out"), sorted(os.listdir())) == (["once"], ["out", "out.died"])


@pytest.mark.parametrize(
    ("existing", "target", "overwrite", "cause"),
    [
        ("out/part-00000", "out", False, "overwrite=True"),
        ("a.txt", "a.txt", False, "overwrite=True"),
        ("out/thesis.tex", "out", True, "holds thesis.tex"),
        ("out/part-00000.bak", "out", True, "holds part-00000.bak"),
        ("out/_rejected/notes", "out", True, "holds _rejected/notes"),
        ("out/part-00000/mine", "out", True, "holds part-00000/"),
        ("out", "out", True, "is a file"),
        ("a.txt/mine", "a.txt", True, "is a folder"),
        ("file", "file/out", True, "not a folder"),
    ],
)
def test_a_target_is_refused_before_any_work(save, existing, target, overwrite, cause):
    save(existing, "mine")
    with pytest.raises(OutputError, match=cause):
        Pipeline.from_items([0]).map(lambda zero: 1 / zero).write(target, overwrite=overwrite)
    assert (Path(existing).read_text(), len(os.listdir())) == ("mine", 1)


@pytest.mark.parametrize(("source", "target"), [("out", "out"), ("link/part*", "out"), ("a.txt", "./a.txt")])
def test_an_input_is_never_replaced(save, source, target):
    save("out/part-00000", "mine")
    save("a.txt", "mine")
    os.symlink("out", "link")
    with pytest.raises(OutputError, match="an input"):
        Pipeline.read(source).write(target, overwrite=True)


def test_a_failed_job_leaves_nothing_and_keeps_the_old_output():
    Pipeline.from_items(["old"]).write("out")
    for target in ("out", "new/folders/out"):
        with pytest.raises(JobError):
            Pipeline.from_items([1, 0]).map(lambda n: 1 / n).write(target, overwrite=True)
    assert (lines_of("out"), os.listdir()) == (["old"], ["out"])


@pytest.mark.parametrize("target", ["out", "a.txt"])
def test_a_replaced_output_stays_private_and_a_link_stays_a_link(target):
    Pipeline.from_items(["old"]).write(target)
    os.chmod(target, 0o700)
    os.symlink(target, f"link-{target}")
    job = Pipeline.from_items(["new"]).sink(f"link-{target}", overwrite=True)
    job.run()
    job.run()
    assert (lines_of(target), stat.S_IMODE(os.stat(target).st_mode)) == (["new"], 0o700)


@pytest.mark.parametrize("target", ["out", "a.txt"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_jobs_on_one_target_the_loser_is_told(target, overwrite):
    if overwrite:
        Pipeline.from_items(["old"]).write(target)
    (first, first_parts), (second, second_parts) = (staged(target, line, overwrite) for line in "12")
    second.commit(second_parts)
    with pytest.raises(OutputError, match="Something else wrote"):
        first.commit(first_parts)
    assert (lines_of(target), os.listdir()) == (["2"], [target])


def test_a_job_that_is_overtaken_is_told(backend):
    target = os.path.abspath("out")

    def overtake(line):
        sink = open_sink(target)
        sink.begin(Writing())
        sink.prepare(receipts := [sink.write_batches(iter([Batch(["winner"])]), Attempt(0, 0))])
        sink.commit(receipts)
        return line

    with pytest.raises(OutputError, match="Something else wrote"):
        Pipeline.from_items(["loser"]).map(overtake).write("out")
    assert (lines_of("out"), os.listdir()) == (["winner"], ["out"])


KILLED_OVERWRITE = """
import os, sys
from flowmr.core.data.batch import Batch
from flowmr.io.commit import local_staging
from flowmr.io.commit.targets import open_sink
from flowmr.io.sink import Attempt, Writing

steps_left, can_exchange = int(sys.argv[1]), sys.argv[2] == "True"
if not can_exchange:
    local_staging._exchange = lambda first, second: False

def die_in_time(event, arguments):
    global steps_left
    if event in ("os.rename", "os.mkdir", "os.rmdir", "fcntl.flock"):
        if not (steps_left := steps_left - 1):
            os.kill(os.getpid(), 9)

sys.addaudithook(die_in_time)
sink = open_sink("out", overwrite=True)
sink.begin(Writing())
receipts = [sink.write_batches(iter([Batch(["new"])]), Attempt(partition, 0)) for partition in range(2)]
sink.prepare(receipts)
sink.commit(receipts)
"""


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_driver_killed_at_any_point_of_an_overwrite(can_exchange):
    seen = set()
    for steps in range(1, 100):
        Pipeline.from_items(["old"]).write("out", overwrite=True)
        assert os.listdir() == ["out"]
        status = subprocess.run(
            [sys.executable, "-c", KILLED_OVERWRITE, str(steps), str(can_exchange)]
        ).returncode
        if not can_exchange:
            with pytest.raises(OutputError, match="exists already"):  # any later run undoes half a swap
                Pipeline.from_items([]).write("out")
        seen.add(tuple(lines_of("out")))
        assert os.path.exists("out/_SUCCESS")
        if status != -signal.SIGKILL:
            break
    assert (status, seen) == (0, {("old",), ("new", "new")})


def test_a_part_that_the_driver_cannot_see_is_never_taken_for_written():
    sink = open_sink("out")
    sink.begin(Writing())
    part = sink.write_batches(iter([Batch(["a"])]), Attempt(0, 0))
    shutil.rmtree(os.path.dirname(part.path))
    with pytest.raises(OutputError, match="all machines share"):
        sink.prepare([part])
    with pytest.raises(OutputError, match="This worker cannot see"):
        sink.write_batches(iter([Batch(["a"])]), Attempt(0, 1))
    sink.abort()
    assert os.listdir() == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_names_the_folder(monkeypatch):
    monkeypatch.setattr(local_staging.Store, "create", lambda self, path: open("/dev/full", "wb"))  # noqa: SIM115
    with pytest.raises(OutputError, match=f"the disk that holds {os.getcwd()} is full"):
        Pipeline.from_items(["a"]).write("out")
    assert os.listdir() == []


def test_a_small_job_writes_one_part_even_of_nothing(save):
    for name in "abc":
        save(f"in/{name}", name)
    Pipeline.read("in").write("out", format="jsonl", compression="gzip")
    Pipeline.read("in").filter(lambda line: False).write("none")
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000.jsonl.gz"]
    assert (lines_of("out"), lines_of("none")) == (["a", "b", "c"], [])


def test_standard_output_gets_all_or_nothing(backend, capfd):
    Pipeline.from_items([{"a": 1}, {"a": 2, "b": 3}]).write("-", format="csv")
    with pytest.raises(JobError):
        Pipeline.from_items([1, 0]).map(lambda n: 1 / n).write("-")
    assert (capfd.readouterr().out, os.listdir()) == ("a,b\n1,\n2,3\n", [])


def test_a_reader_of_standard_output_may_stop_early():
    script = "from flowmr import *; configure(backend='inline'); Pipeline.from_items(range(10**5)).write('-')"
    with subprocess.Popen([sys.executable, "-c", script], stdout=-1, stderr=-1) as job:
        assert job.stdout.readline() == b"0\n"
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("a.json", {}, r"\.jsonl"),
        ("a.csv", {"format": "parquet"}, "named as csv"),
        ("a.parquet.gz", {}, "can be compressed"),
        ("-", {"format": "kv"}, "cannot be printed"),
        ("out", {"format": "files"}, "no format"),
        ("", {}, "not a path"),
    ],
)
def test_a_target_that_makes_no_sense_is_refused_at_once(target, options, cause):
    with pytest.raises(PlanError, match=cause):
        Pipeline.from_items([]).sink(target, **options)


def test_a_pipe_a_link_and_the_current_folder_are_not_replaced(save, monkeypatch):
    os.mkfifo("pipe")
    os.symlink("pipe", "a.txt")
    os.mkdir("links")
    os.symlink(os.path.abspath(save("mine", "mine")), "links/part-00000")
    os.mkdir("empty")
    monkeypatch.chdir("empty")
    for target, cause in [("../a.txt", "a pipe"), ("../links", "a link"), (".", "the current folder")]:
        with pytest.raises(OutputError, match=cause):
            Pipeline.from_items(["new"]).write(target, overwrite=True)
    assert Path("../pipe").is_fifo()
    assert Path("../links/part-00000").is_symlink()


def test_staging_is_no_more_open_than_what_it_replaces(save):
    os.chmod(save("a.txt", "old"), 0o640)
    sink, _ = staged("a.txt", "new", overwrite=True)
    (staging,) = Path().glob(".flowmr-staging-*")
    assert not staging.stat().st_mode & 0o007
    sink.abort()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a.txt", "a.txt"),
        ("a.txt", "real/../a.txt"),
        ("real/out", "link/out/"),
        ("out/inner/a.csv", "./out"),
        ("real", "link/a.csv"),
        ("out", "file://{here}/out"),
        ("out", "local://{here}/out/a.txt"),
        ("memory://bucket/out/", "memory://bucket/out/a.csv"),
    ],
)
def test_sinks_that_overlap_are_refused_before_any_work(save, first, second):
    save("a.txt", "old\n")
    os.mkdir("real")
    os.symlink("real", "link")
    failing = Pipeline.from_items([0]).map(lambda n: 1 / n)
    targets = [first, "out-2", second.format(here=os.getcwd())]
    with pytest.raises(PlanError, match="place of its own"):
        flowmr.run(*(failing.sink(target, overwrite=True) for target in targets))
    assert (sorted(os.listdir()), lines_of("a.txt")) == (["a.txt", "link", "real"], ["old"])


def test_sinks_whose_names_only_start_alike_are_apart():
    flowmr.run(*(Pipeline.from_items([name]).sink(name) for name in ("out", "out2", "out.txt")))
    assert lines_of("out*") == ["out", "out.txt", "out2"]


def test_rejected_records_are_no_data_for_other_programs(backend):
    rows = Pipeline.from_items(["1", "2", "x"]).map(lambda n: {"n": int(n)}, on_error="skip")
    for overwrite in (False, True):
        rows.write("out", format="jsonl", overwrite=overwrite)
    for pattern in ("*.json*", "part*"):
        assert [path.read_text() for path in Path("out").rglob(pattern)] == ['{"n":1}\n{"n":2}\n']
    assert [row["record"] for row in lines_of("out/_rejected")] == ["x"]
