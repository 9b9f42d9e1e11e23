"""`run`, `explain`, `cat`, and what all commands share."""

import datetime
import json
import os
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from command_line import flowmr_command, flowmr_json, write_files
from flowmr import Pipeline, configure
from hosts import wait_until

SHOW_SETTINGS = """
    import json, sys
    from flowmr.driver.session import current_settings
    now = current_settings()
    print(json.dumps([sys.argv[1:], now.backend, now.workers, now.split_size, now.params]))
"""


def test_help_version_and_completion():
    listed = flowmr_command("--help").stdout
    for name in [
        "run",
        "explain",
        "submit",
        "status",
        "wait",
        "logs",
        "cancel",
        "jobs",
        "bundle",
        "streaming",
    ]:
        assert f"\n  {name} " in listed
    installed = subprocess.run([Path(sys.executable).with_name("flowmr"), "--version"], capture_output=True)
    assert installed.stdout.decode() == f"flowmr {version('flowmr')}\n"
    typed = {"_FLOWMR_COMPLETE": "complete_bash", "COMP_WORDS": "flowmr run --backend da", "COMP_CWORD": 3}
    assert flowmr_command(env=typed).stdout.split() == ["dask"]


def test_a_script_runs_with_its_modules_on_workers():
    done = flowmr_command("run", "job/count.py", "in.txt", "out.txt", "--backend", "local", "-D", "prefix=_")
    assert (done.stdout, done.stderr) == ("", "")
    assert Path("out.txt").read_text() == "_b\t2\n_a\t1\n"


def test_flags_beat_the_environment_and_other_options_are_the_scripts():
    write_files(".", {"show.py": SHOW_SETTINGS})
    line = "run show.py -D split_size=1KB x --top 3 -Dq=a=b --workers=7 --backend local -- --json"
    assert json.loads(flowmr_command(*line.split()).stdout) == [
        ["x", "--top", "3", "--json"],
        "local",
        7,
        1024,
        {"q": "a=b"},
    ]


def test_json_has_the_result_alone_and_counts_a_sorted_input_once(project):
    script = """
        import flowmr
        print("chatter")
        items = flowmr.Pipeline.from_items(range(50)).map(lambda n: flowmr.count("seen") or n)
        items.sort_by(abs).write("sorted.txt")
        items.sample(0.5).count()
    """
    write_files(".", {"sort.py": script})
    result = flowmr_json("run", "sort.py", "-D", "partitions=2")
    assert (result["state"], result["counters"]) == ("completed", {"seen": 100})
    assert result["paths"] == [str(project / "sorted.txt")]


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("rn job/count.py", 2, "No such command"),
        ("run absent.py", 2, "absent.py cannot be read: No such file"),
        ("run in.txt out", 2, "in.txt is not a job"),
        ("run job/count.py -D oops", 2, "-D takes NAME=VALUE"),
        ("run job/count.py --backend dsk", 2, "Did you mean 'dask'?"),
        ("submit job/count.py -D address=tcp://127.0.0.1:1", 2, "Add --backend"),
        ("run job/count.py --address tcp://127.0.0.1:1", 2, "Add --backend"),
        ("run job/count.py absent.txt out", 1, "No file or folder matches"),
        ("cat absent", 1, "No file or folder matches"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(line, code, cause):
    done = flowmr_command(*line.split(), code=code)
    assert cause in done.stderr and "Traceback" not in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("script", "code", "shown"),
    [
        ("def f():\n    return {}['k']\nf()", 1, ['bad.py", line 2, in f', "return {}['k']", "KeyError"]),
        ("def f(:", 1, ['bad.py", line 1', "SyntaxError"]),
        ("import flowmr\nflowmr.Pipeline.from_items([]).map(3)", 1, ["PlanError", "bad.py, line 2"]),
        ("import flowmr\nflowmr.Pipeline.read('in.txt').map(int).count()", 1, ["in.txt, line 1", "'b a'"]),
        ("import argparse\nargparse.ArgumentParser().error('its own')", 2, ["bad.py: error: its own"]),
    ],
)
def test_a_scripts_error_shows_its_own_frames(script, code, shown):
    Path("bad.py").write_text(script)
    errors = flowmr_command("run", "bad.py", code=code).stderr
    assert all(part in errors for part in shown), errors


def test_a_failure_is_json_too():
    assert "matches" in flowmr_json("run", "job/count.py", "absent", "out", code=1)["error"]


def test_sigterm_leaves_nothing_behind(project):
    script = """
        import flowmr, pathlib, time
        nap = lambda line: pathlib.Path("started").touch() or time.sleep(60)
        flowmr.Pipeline.read("in.txt").map(nap).write("outputs/out")
    """
    write_files(".", {"slow.py": script})
    os.mkdir("outputs")
    with subprocess.Popen([sys.executable, "-m", "flowmr", "run", "slow.py"]) as process:
        wait_until(Path("started").exists, 60)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert os.listdir("outputs") == []


@pytest.mark.parametrize(("job", "site"), [("count.py", "count.py:6"), ("count.toml", "count.toml:1")])
def test_explain_shows_the_plan_and_writes_nothing(job, site, project):
    before = set(project.rglob("*"))
    plan = flowmr_command("explain", f"job/{job}", "absent.txt", "out").stdout
    assert "partial combine(sum)" in plan
    assert [line.split()[-1] for line in plan.splitlines() if ". map(words)" in line] == [site]
    assert set(project.rglob("*")) == before


@pytest.mark.parametrize(
    "next_step", ["os.remove('in.txt')", "open('in.txt', 'w')", "os.system('rm in.txt')", "result.counters"]
)
def test_explain_stops_a_script_that_goes_on_as_if_it_had_written(next_step):
    script = f"""
        import flowmr, os
        lines = flowmr.Pipeline.read("in.txt")
        lines.write("one")
        result = lines.sink("two").submit()
        {next_step}
        lines.write("three")
    """
    write_files(".", {"move.py": script})
    answer = flowmr_json("explain", "move.py")
    assert (len(answer["plans"]), answer["whole"]) == (2, False)
    assert Path("in.txt").read_text() == "b a\nb\n"


def test_explain_writes_nothing_when_threads_write_at_once():
    script = """
        import flowmr, sys, threading
        sys.setswitchinterval(1e-5)
        lines, together = flowmr.Pipeline.read("in.txt"), threading.Barrier(4)
        for _ in range(100):  # a long plan, so that explaining one overlaps the next write
            lines = lines.map(str)
        def write(name):
            together.wait()
            lines.write(name)
        threads = [threading.Thread(target=write, args=[f"out{n}"]) for n in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    write_files(".", {"threads.py": script})
    assert len(flowmr_json("explain", "threads.py")["plans"]) == 4
    assert not list(Path().glob("out*"))


def test_cat_prints_every_format():
    rows = [{"n": n, "day": datetime.date(2020, 1, n)} for n in (1, 2)]
    with configure(backend="inline", partitions=2):
        Pipeline.from_items(rows).write("table", "csv", compression="gzip")
        Pipeline.from_items(rows).write("rows.parquet")
        Pipeline.from_items([("a\nb", (1, None)), (b"\xff", {"k": [1]})]).write("pairs", "kv")
    Path("latin.txt").write_bytes(b"caf\xe9")
    assert len(list(Path("table").glob("part*"))) == 2
    printed = flowmr_command("cat", "table", "latin.txt", "rows.parquet", "pairs", encoding="latin-1").stdout
    assert printed.splitlines() == [
        *["n,day", "1,2020-01-01", "2,2020-01-02"],
        "café",
        *['{"n":1,"day":"2020-01-01"}', '{"n":2,"day":"2020-01-02"}'],
        *["a\\nb\t1\t", '\\xff\t{"k":[1]}'],
    ]
    with configure(backend="inline"):
        Pipeline.from_items([("a", "b")] * 4).repartition(2).write("headless", "csv", header=False)
    assert flowmr_command("cat", "headless").stdout == "a,b\n" * 4
    with configure(backend="inline"):
        Pipeline.from_items([("k", {1: "a", "1": "b"})]).write("clash.kv")
    Path("clash.kv").rename("clash")
    assert flowmr_command("cat", "clash").stdout == """k\t{"1":"a","'1'":"b"}\n"""
    as_json = flowmr_command("cat", "--json", "pairs").stdout.splitlines()
    assert list(map(json.loads, as_json)) == [["a\nb", [1, None]], ["\\xff", {"k": [1]}]]


def test_cat_ends_quietly_when_its_reader_does():
    Path("long.txt").write_text("line\n" * 1_000_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "flowmr", "cat", "long.txt"], **pipes) as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_streaming_keeps_hadoops_options_and_exit_codes():
    line = [
        "streaming",
        "-D",
        "mapreduce.job.reduces=1",
        "-input",
        "in.txt",
        "-output",
        "out",
        "-mapper",
        "cat",
    ]
    flowmr_command(*line)
    assert Path("out/part-00000").read_text() == "b\t\nb a\t\n"
    flowmr_command(*line, code=4)


def test_a_param_that_is_nearly_a_setting_is_pointed_out():
    done = flowmr_command("run", "job/count.py", "in.txt", "out.txt", "-D", "wokers=1", "-D", "words=2")
    assert done.stderr == "-D wokers goes to params. Did you mean the setting 'workers'?\n"
