"""Jobs that are submitted to a Dask cluster: the client's side, and the driver's process."""

import pickle
import sys
from datetime import UTC, datetime
from typing import Any

import cloudpickle
import dask.config
from distributed import LocalCluster

from flowmr.core.settings.values import Settings
from flowmr.core.shipping.library import library_archive
from flowmr.jobs.driver import drive
from flowmr.jobs.errors import UnknownJob
from flowmr.jobs.folder import JobFolder
from flowmr.jobs.status import JobStatus, decode, encode
from flowmr.jobs.submission import Submission
from flowmr.runtime.process import kill, supervised
from flowmr_dask import jobs_plugin
from flowmr_dask.client import PluginClient, by_value
from flowmr_dask.connect import join, programs_client, rejoin
from flowmr_dask.internals import scheduler_address

for _module in (jobs_plugin, kill, supervised):
    cloudpickle.register_pickle_by_value(_module)


class DaskJobs:
    def __init__(self, settings: Settings) -> None:
        borrowed = None if settings.tls_cert else programs_client()
        same = borrowed and scheduler_address(borrowed) == settings.address
        self._client = rejoin(borrowed) if borrowed and same else join(settings)
        self._plugin = PluginClient(self._client, jobs_plugin.NAME)
        self._installed = bool(self._client.get_metadata([jobs_plugin.NAME], False))

    @staticmethod
    def programs_cluster() -> str | None:
        client = programs_client()
        return scheduler_address(client) if client and not isinstance(client.cluster, LocalCluster) else None

    def submit(self, submission: Submission) -> None:
        id = submission.status.id
        self._plugin.install(jobs_plugin.JobsPlugin())
        self._installed = True
        self._plugin.call("offer", id, encode(submission.status), library_archive().data, submission.packed())
        task = self._client.submit(
            by_value(jobs_plugin.supervise), id, key=jobs_plugin.task_key(id), priority=1
        )
        self._plugin.call("keep", id)
        task.release()

    def status(self, id: str) -> JobStatus:
        return self._status(*self._about("status", id))

    def log(self, id: str, start: int) -> tuple[bytes, int]:
        printed, end = self._about("log", id, start)
        return bytes(printed), end

    def cancel(self, id: str) -> None:
        self._about("cancel", id)

    def jobs(self) -> list[JobStatus]:
        return [self._status(*entry) for entry in self._plugin.call("jobs")] if self._installed else []

    def close(self) -> None:
        self._client.close()

    def _status(self, record: str, cancelled: bool, ending: tuple[str, float] | None) -> JobStatus:
        status = decode(record, f"A job of {scheduler_address(self._client)}")
        if status.ended or not ending:
            return status
        how, when = ending[0], datetime.fromtimestamp(ending[1], UTC)
        if cancelled:
            return status.ending("cancelled", when=when)
        log = b"" if status.started else self.log(status.id, 0)[0]
        return status.driver_died(how, log.decode(errors="replace"), when)

    def _about(self, verb: str, id: str, *arguments: Any) -> Any:
        if not (answer := self._installed and self._plugin.call(verb, id, *arguments)):
            raise UnknownJob(
                f"{self._plugin.who} has no job {id}. A scheduler forgets its jobs when it stops."
            )
        return answer


def main(path: str) -> None:
    """The driver's process, which `jobs_plugin.supervise` starts."""
    address, tls, submission = pickle.load(sys.stdin.buffer)
    if address.startswith("tls://"):
        dask.config.set({f"distributed.comm.tls.{name}": value for name, value in tls.items()})
    folder = JobFolder(path)
    drive(submission, folder.write, folder.cancel.exists, address=address)
