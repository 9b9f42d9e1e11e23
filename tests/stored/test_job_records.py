"""The job records of release 0.1.0 are listed and shown, with every field and their logs."""

import json
import shutil
from datetime import datetime

import pytest

import flowmr
from command_line import flowmr_command, flowmr_json

COMPLETED, FAILED = "bfcd6bec8750", "72cc9b850756"


@pytest.fixture(autouse=True)
def state(version_1, tmp_path, monkeypatch):
    shutil.copytree(version_1 / "jobs", tmp_path / "state" / "jobs")
    monkeypatch.setenv("FLOWMR_STATE_DIR", str(tmp_path / "state"))


def test_both_are_listed():
    assert {job.id: job.state for job in flowmr.list_jobs()} == {COMPLETED: "completed", FAILED: "failed"}


@pytest.mark.parametrize("id", [COMPLETED, FAILED])
def test_a_handle_has_every_field_and_the_log(version_1, id):
    stored = json.loads((version_1 / "jobs" / id / "job.json").read_text())
    status = flowmr.get_job(id).status()
    for name in ("id", "name", "backend", "address", "state", "counters", "paths", "error"):
        assert getattr(status, name) == stored[name]
    for name in ("submitted", "started", "finished"):
        assert getattr(status, name) == datetime.fromisoformat(stored[name])
    for stage, fields in zip(status.stages, stored["stages"], strict=True):
        assert {name: getattr(stage, name) for name in fields} == fields
    assert flowmr.get_job(id).logs() == (version_1 / "jobs" / id / "log").read_text()


def test_the_command_shows_a_completed_job():
    status = flowmr_json("status", COMPLETED)
    assert status["paths"] == ["/tmp/flowmr-sample/job/counts/part-00000"]
    assert status["counters"] == {"words": 8}
    assert [(stage["records_in"], stage["records_out"]) for stage in status["stages"]] == [(2, 3), (3, 3)]


def test_the_command_shows_a_failed_job_and_its_log(version_1):
    shown = flowmr_command("status", FAILED)
    assert "JobError: map(int) failed on lines.txt, line 1" in shown.stdout + shown.stderr
    assert flowmr_command("logs", FAILED).stdout == (version_1 / "jobs" / FAILED / "log").read_text()
