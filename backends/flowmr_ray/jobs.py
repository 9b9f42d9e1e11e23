"""Jobs that are submitted through Ray's Jobs API: the client's side, and the driver's process.

The API lets a running job change nothing that it reports. So the driver keeps its record in a file among
its node's logs, which the dashboard serves.
"""

import io
import os
import re
import shlex
import sys
import zipfile
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import ray

from flowmr.core.errors import ClusterError, FlowError
from flowmr.core.settings.values import Settings
from flowmr.core.shipping.library import library_archive
from flowmr.jobs.driver import drive
from flowmr.jobs.errors import UnknownJob
from flowmr.jobs.folder import JobFolder
from flowmr.jobs.local import GRACE_SECONDS
from flowmr.jobs.status import JobStatus, decode, encode
from flowmr.jobs.submission import Submission
from flowmr.runtime.process.supervised import describe_exit
from flowmr_ray import internals
from flowmr_ray.backend import RayBackend
from flowmr_ray.dashboard import Dashboard

# The jobs of 0.1.0, which a cluster may still hold, have their records in their logs.
_RECORD_IN_LOG = re.compile(b"\x1eflowmr-record (.*)\n?")
_RAYS_OWN_LINE = re.compile(b"^Running entrypoint for job .*\n", re.MULTILINE)
_SUBMISSION = "submission.pickle"

# The first Python that has Ray: a cluster started from a virtual environment may not have it on PATH.
_ENTRYPOINT = (
    "for python in python python3 {ours}; do "
    """"$python" -c 'import importlib.util as u; u.find_spec("ray").name' 2>/dev/null && """
    """exec "$python" -c 'from flowmr_ray.jobs import main; main()'; done; """
    "echo 'No python on the PATH of this node has Ray.'; exit 1"
)


class RayJobs:
    def __init__(self, settings: Settings) -> None:
        self._dashboard = Dashboard(settings)

    @staticmethod
    def programs_cluster() -> str | None:
        """Not one that `ray.init` or flowmr started, which ends with the program."""
        ours = RayBackend._latest
        if not ray.is_initialized() or (ours and ours.usable() and ours._private):
            return None
        return internals.joined_address()

    def submit(self, submission: Submission) -> None:
        name = _name(submission.status.id)
        package = io.BytesIO(library_archive().data)
        with zipfile.ZipFile(package, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(_SUBMISSION, submission.packed())
        request = {
            "submission_id": name,
            "entrypoint": _ENTRYPOINT.format(ours=shlex.quote(sys.executable)),
            "metadata": {
                "flowmr": encode(submission.status),
                "flowmr_record": _record_name(submission.status.id),
            },
            "runtime_env": {
                "working_dir": f"gcs://{name}.zip",
                "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(GRACE_SECONDS)},
            },
        }
        uploaded = self._dashboard.call("PUT", f"/api/packages/gcs/{name}.zip", data=package.getvalue())
        if not (uploaded and self._dashboard.json("POST", "/api/jobs/", json=request)):
            raise self._dashboard.not_ray()

    def status(self, id: str) -> JobStatus:
        return self._status(self._about("GET", id))

    def log(self, id: str, start: int) -> tuple[bytes, int]:
        job = self._about("GET", id)
        try:
            printed = _own_text(self._log(job))
        except ClusterError:
            if job["end_time"]:
                raise
            printed = b""  # Ray names the driver's node before it makes the log
        return printed[start:], max(start, len(printed))

    def cancel(self, id: str) -> None:
        self._about("POST", id, "/stop")

    def jobs(self) -> list[JobStatus]:
        if (everything := self._dashboard.json("GET", "/api/jobs/")) is None:
            raise self._dashboard.not_ray()
        return [
            self._status(job)
            for job in everything
            if job["submission_id"] and "flowmr" in (job["metadata"] or ())
        ]

    def close(self) -> None:
        self._dashboard.close()

    def _about(self, method: str, id: str, path: str = "") -> Any:
        if (answer := self._dashboard.json(method, f"/api/jobs/{_name(id)}{path}")) is None:
            raise UnknownJob(f"The Ray cluster at {self._dashboard.url} has no job {id}.")
        return answer

    def _log(self, job: dict[str, Any]) -> bytes:
        return self._file(job, f"job-driver-{job['submission_id']}.log")

    def _file(self, job: dict[str, Any], name: str) -> bytes:
        """One of the logs of the driver's node. The Jobs API's own way fails on a byte that is not UTF-8."""
        if not job["driver_node_id"]:
            return b""
        query = {"node_id": job["driver_node_id"], "filename": name, "lines": -1}
        answer = self._dashboard.call("GET", "/api/v0/logs/file", params=query)
        return answer.content if answer else b""

    def _status(self, job: dict[str, Any]) -> JobStatus:
        """Ray knows whether the driver lives. The driver's last record has the rest."""
        place = f"The Ray job {job['submission_id']}"
        status = decode(job["metadata"]["flowmr"], place)
        records: list[bytes] = []
        with suppress(ClusterError):  # the files go with their node
            if name := job["metadata"].get("flowmr_record"):
                records = [self._file(job, name)]
            else:
                records = _RECORD_IN_LOG.findall(self._log(job))
        for record in reversed(records):
            with suppress(FlowError):
                status = decode(record, place)
                break
        if status.state == "completed":
            return status
        when = job["end_time"] and datetime.fromtimestamp(job["end_time"] / 1000, UTC)
        match job["status"]:
            case "PENDING":
                return status
            case "RUNNING":
                # Until Ray has seen it end, a driver that was cancelled looks like one that failed.
                return replace(status, state="running", finished=None, error=None)
            case "STOPPED":
                return status.ending("cancelled", when=when)
            case "SUCCEEDED" if not status.started:
                return status.ending("completed", when=when)
        return status if status.ended else _after_death(job, status, when)


def _name(id: str) -> str:
    return f"flowmr-{id}"


def _record_name(id: str) -> str:
    return f"{_name(id)}.json"


def _own_text(log: bytes) -> bytes:
    return _RAYS_OWN_LINE.sub(b"", _RECORD_IN_LOG.sub(b"", log))


def _after_death(job: dict[str, Any], status: JobStatus, when: datetime | None) -> JobStatus:
    message = _own_text((job["message"] or "").encode(errors="replace")).decode().strip()
    if (code := job["driver_exit_code"]) is not None:
        return status.driver_died(describe_exit(code), message, when)
    reason = message.partition("\n")[0]
    return status.ending("failed", f"Its driver died, or could not be started. Ray says: {reason}", when)


def _publish(logs: Path, status: JobStatus) -> None:
    JobFolder(logs, _record_name(status.id)).write(status)


def main() -> None:
    """The driver's process, in the folder where Ray has unpacked the job."""
    sys.path[0] = os.getcwd()
    session = next(folder.parent for folder in Path.cwd().parents if folder.name == "runtime_resources")
    drive(
        Path(_SUBMISSION).read_bytes(), partial(_publish, session / "logs"), address=os.environ["RAY_ADDRESS"]
    )
