"""Follows a submitted job by its id, from any process."""

import codecs
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from flowmr.core.settings.values import Settings
from flowmr.driver.session import current_settings
from flowmr.jobs.errors import UnknownJob, WaitTimeout
from flowmr.jobs.host import Host, cluster_of, connected

if TYPE_CHECKING:
    from flowmr.jobs.status import JobStatus, State

_LONGEST_PAUSE = 2.0
_CANCEL_SECONDS = 60


class JobHandle:
    """Each call asks afresh, and nothing stays open between calls."""

    def __init__(self, id: str, settings: Settings) -> None:
        self.id = id
        self._settings = settings

    @property
    def state(self) -> "State":
        """`queued`, `running`, `completed`, `failed` or `cancelled`."""
        return self.status().state

    def status(self) -> "JobStatus":
        with connected(self._settings) as host:
            return host.status(self.id)

    def wait(self, timeout: float | None = None) -> "JobStatus":
        """Its status once it has ended, in whichever way. After `timeout` seconds, a `TimeoutError`."""
        with connected(self._settings) as host:
            return self._last_status(host, timeout)

    def logs(self) -> str:
        """What its driver has printed so far."""
        with connected(self._settings) as host:
            return host.log(self.id, 0)[0].decode(errors="replace")

    def follow(self) -> Iterator[str]:
        """Its log, piece by piece, until it has ended."""
        with connected(self._settings) as host:
            yield from codecs.iterdecode(self._log_pieces(host), "utf-8", "replace")

    def cancel(self) -> "JobStatus":
        """Stop it, and give its status once it has stopped. A job that had ended stays as it was."""
        with connected(self._settings) as host:
            if not host.status(self.id).ended:
                host.cancel(self.id)
            return self._last_status(host, _CANCEL_SECONDS)

    def __repr__(self) -> str:
        return f"<JobHandle {self.id}>"

    def _last_status(self, host: Host, timeout: float | None) -> "JobStatus":
        *_, status = (status for status in self._statuses(host, timeout) if status.ended)
        return status

    def _log_pieces(self, host: Host) -> Iterator[bytes]:
        position = 0
        for _ in self._statuses(host, None):
            piece, position = host.log(self.id, position)
            yield piece

    def _statuses(self, host: Host, timeout: float | None) -> Iterator["JobStatus"]:
        """Up to the first that has ended. The longer it takes, the less often it asks."""
        began = time.monotonic()
        while True:
            yield (status := host.status(self.id))
            if status.ended:
                return
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise WaitTimeout(f"Job {self.id} is still {status.state} after {timeout:g} seconds.")
            pause = min(0.05 + waited / 20, _LONGEST_PAUSE)
            time.sleep(pause if timeout is None else min(pause, timeout - waited))


def get_job(id: str) -> JobHandle:
    """A job that was submitted from this machine, or to the cluster that the settings name."""
    from flowmr.jobs.local import LocalJobs
    from flowmr.jobs.status import checked_id

    id, settings = checked_id(id), current_settings()
    known = LocalJobs(settings).recorded(id)
    if known and not known.address:
        return JobHandle(id, replace(settings, address=None))
    named = replace(settings, address=cluster_of(settings))
    handle = JobHandle(id, named)
    if not known:
        handle.status()
        return handle
    if named.address and (named.backend, named.address) != (known.backend, known.address):
        with suppress(UnknownJob):
            handle.status()
            return handle
    return JobHandle(id, replace(settings, backend=known.backend, address=known.address))


def list_jobs() -> "list[JobStatus]":
    """The jobs of the cluster that the settings name, or else those of this machine, oldest first."""
    settings = current_settings()
    with connected(replace(settings, address=cluster_of(settings))) as host:
        return sorted(host.jobs(), key=lambda status: status.submitted)
