"""Packages that are too old, and systems that lack Linux's own names."""

import re
import tomllib
from pathlib import Path

import pytest

from command_line import python, write_files
from flowmr import FlowError, Pipeline
from flowmr.core.versions import FLOORS

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
COUNT = "import flowmr; print(flowmr.Pipeline.from_items('ab').pipe('cat').count())"


def test_all_that_users_install_has_a_floor_and_the_code_knows_it():
    extras = PROJECT["optional-dependencies"]
    required = PROJECT["dependencies"] + [each for name in (*FLOORS, "pandas") for each in extras[name]]
    floors = dict(re.sub(r"\[.*\]|,<.*", "", each).split(">=") for each in required)
    for packages in FLOORS.values():
        assert packages == {name: floors[name.replace(".", "-")] for name in packages}


@pytest.mark.parametrize(("engine", "old"), [("ray", "2.52.1"), ("ray", "2.9.0"), ("dask", "2026.3.0")])
def test_an_old_engine_is_told_the_versions_that_work(tmp_path, engine, old):
    write_files(tmp_path, {f"{engine}.py": f"__version__ = {old!r}", "job.py": COUNT})
    done = python("-m", "flowmr", "run", "job.py", "--backend", engine, cwd=tmp_path, code=1)
    assert f"needs {engine} {FLOORS[engine][engine]} or later, and {old} is installed" in done.stderr


def test_a_client_that_would_drop_the_condition_of_a_write_is_refused(inline, s3, monkeypatch):
    monkeypatch.setattr("s3fs.__version__", "2024.6.1")
    with pytest.raises(FlowError, match=r"needs s3fs 2024\.12 or later"):
        Pipeline.from_items("a").write(f"{s3.url}/out", storage_options=s3.options)


def test_workers_start_without_the_names_that_only_linux_has(tmp_path):
    hide = """
        import fcntl, os, select, socket
        del socket.MSG_NOSIGNAL, fcntl.F_SETPIPE_SZ, select.epoll
        for name in "sched_getaffinity pipe2 posix_fadvise fdatasync O_TMPFILE pidfd_open".split():
            vars(os).pop(name, None)
    """
    write_files(tmp_path, {"sitecustomize.py": hide})
    assert python("-c", COUNT, env={"PYTHONPATH": tmp_path, "FLOWMR_BACKEND": "local"}).stdout == "2\n"
