"""Jobs that are submitted to a Dask cluster: the client's side, and the driver's process."""

import os
import pickle
import signal
import sys
import threading
import time
from datetime import UTC, datetime
from typing import Any

import cloudpickle
import dask.config
from distributed import LocalCluster

from flowmr.core.errors import ClusterError
from flowmr.core.settings.values import Settings
from flowmr.core.shipping.library import library_archive
from flowmr.jobs.driver import drive
from flowmr.jobs.errors import UnknownJob
from flowmr.jobs.folder import JobFolder
from flowmr.jobs.local import GRACE_SECONDS
from flowmr.jobs.status import JobStatus, decode, encode
from flowmr.jobs.submission import Submission
from flowmr_dask import board
from flowmr_dask.connect import connect, join, programs_client, require_our_python

cloudpickle.register_pickle_by_value(board)


class DaskJobs:
    def __init__(self, settings: Settings) -> None:
        borrowed: Any = programs_client()
        if borrowed and borrowed.scheduler.address == settings.address and not settings.tls_cert:
            self._client = connect(borrowed.scheduler.address, borrowed.security)
        else:
            self._client = join(settings)
        self._who = f"The Dask scheduler at {settings.address}"
        self._scheduler: Any = self._client.scheduler
        self._has_board = bool(self._client.get_metadata([board.NAME], False))

    @staticmethod
    def programs_cluster() -> str | None:
        client: Any = programs_client()
        return client.scheduler.address if client and not isinstance(client.cluster, LocalCluster) else None

    def submit(self, submission: Submission) -> None:
        id = submission.status.id
        require_our_python(self._who, self._client.sync(self._scheduler.versions)["host"]["python"])
        self._client.register_plugin(board.Board())
        self._has_board = True
        self._ask("offer", id, encode(submission.status), library_archive().data, submission.packed())
        # Dask sends a function by name if it can be found by name, which a copy cannot.
        supervise = cloudpickle.loads(cloudpickle.dumps(board.supervise))
        task = self._client.submit(supervise, id, key=board.task_key(id), priority=1)
        self._ask("keep", id)
        task.release()

    def status(self, id: str) -> JobStatus:
        return self._status(*self._about("status", id))

    def log(self, id: str, start: int) -> tuple[bytes, int]:
        printed, end = self._about("log", id, start)
        return bytes(printed), end

    def cancel(self, id: str) -> None:
        self._about("cancel", id)

    def jobs(self) -> list[JobStatus]:
        return [self._status(*entry) for entry in self._ask("jobs") or ()]

    def close(self) -> None:
        self._client.close()

    def _status(self, record: str, cancelled: bool, ending: tuple[str, float] | None) -> JobStatus:
        status = decode(record, f"A job of {self._scheduler.address}")
        if status.ended or not ending:
            return status
        how, when = ending[0], datetime.fromtimestamp(ending[1], UTC)
        if cancelled:
            return status.ending("cancelled", when=when)
        error = f"Its driver {how}. It is not started again."
        if not status.started:
            error += "\n" + self.log(status.id, 0)[0].decode(errors="replace").strip().rpartition("\n")[2]
        return status.ending("failed", error.strip(), when)

    def _about(self, verb: str, id: str, *arguments: Any) -> Any:
        if not (answer := self._ask(verb, id, *arguments)):
            raise UnknownJob(f"{self._who} has no job {id}. A scheduler forgets its jobs when it stops.")
        return answer

    def _ask(self, verb: str, *arguments: Any) -> Any:
        if not self._has_board:
            return None
        try:
            if self._client.status == "running":
                return self._client.sync(getattr(self._scheduler, board.NAME), verb=verb, arguments=arguments)
        except (OSError, RuntimeError):
            pass
        raise ClusterError(f"{self._who} has stopped, or can no longer be reached.")


def main(path: str) -> None:
    """The driver's process, which `board.supervise` starts."""
    address, tls, submission = pickle.load(sys.stdin.buffer)
    if address.startswith("tls://"):
        dask.config.set({f"distributed.comm.tls.{name}": value for name, value in tls.items()})
    threading.Thread(target=_end_with_worker, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    folder = JobFolder(path)
    drive(submission, folder.write, folder.cancel.exists, address=address)


def _end_with_worker(lifeline: int) -> None:
    """A job that is reported as failed must not go on to commit."""
    os.read(lifeline, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)
