"""A Dask cluster for this program alone: on loopback, behind a certificate that is made for it."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dask.config
from distributed import Scheduler, Security, Worker

from flowmr.core.errors import ClusterError
from flowmr.core.scratch import Scratch, clear_stale
from flowmr.core.settings.values import Settings
from flowmr.runtime.process.worker_process import Channel, WorkerProcess
from flowmr_dask.internals import tune_private_server

_LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tls://",
    "dashboard": False,
    "dashboard_address": "127.0.0.1:0",
}
_CONFIG: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.preload": [],
    "distributed.worker.preload": [],
    "distributed.scheduler.idle-timeout": None,
    # A worker that is silent is inside a long call to C. One that dies is noticed at once.
    "distributed.scheduler.worker-ttl": None,
    "distributed.comm.timeouts.tcp": "1 day",
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "1 hour",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
}


class PrivateCluster:
    """A scheduler and workers of one thread each. A worker that dies is replaced."""

    def __init__(self, settings: Settings, on_failure: Callable[[ClusterError], None]) -> None:
        self.environment = dict(os.environ)
        self._size = settings.workers
        self._scratch = Scratch(None)
        self._temp_dir = settings.temp_dir
        self._lock = threading.Lock()
        self._closed = False
        self._workers: dict[str, WorkerProcess] = {}
        self._processes: list[WorkerProcess] = []
        self._monitors: list[threading.Thread] = []
        self._on_failure = on_failure
        try:
            scheduler, *workers = (self._launch() for _ in range(1 + settings.workers))
            self.security = _temporary_certificate()
            self.address = self._start_server(scheduler, None)
            for worker in workers:
                self._workers[self._start_server(worker, self.address)] = worker
                monitor = threading.Thread(target=self._replace_when_dead, args=[worker], daemon=True)
                monitor.start()
                self._monitors.append(monitor)
        except BaseException:
            self.close()
            raise

    def kill_worker(self, address: str) -> None:
        if worker := self._workers.get(address):
            worker.kill()

    def ending_of(self, address: str) -> str:
        return self._workers[address].ending() if address in self._workers else "has gone"

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in reversed(self._processes):
            process.kill()
        for monitor in self._monitors:
            monitor.join()
        for process in self._processes:
            process.close()
        self._scratch.remove()
        clear_stale(self._temp_dir)

    def _launch(self) -> WorkerProcess:
        self._processes.append(process := WorkerProcess(__name__, self._size, self.environment))
        return process

    def _start_server(self, process: WorkerProcess, scheduler: str | None) -> str:
        """Make a new process the scheduler, or one of its workers. Gives its address."""
        message = (self.security, self._scratch.path, scheduler)
        return str(
            process.call(message, lambda how: ClusterError(f"Dask could not start: its process {how}."))
        )

    def _replace_when_dead(self, worker: WorkerProcess) -> None:
        while True:
            worker.wait()
            worker.kill()
            try:
                with self._lock:
                    if self._closed:
                        return
                    self._processes.remove(worker)
                    worker.close()
                    worker = self._launch()
                self._workers[self._start_server(worker, self.address)] = worker
            except ClusterError as error:
                self._on_failure(error)
                return


def _temporary_certificate() -> Security:
    try:
        security: Security = Security.temporary()
    except ImportError:
        raise ClusterError("A private Dask cluster needs the package cryptography: install it.") from None
    return security


def main(descriptor: str) -> None:
    """The process of the scheduler, or of a worker."""
    channel = Channel(int(descriptor))
    sys.stdout = sys.stderr
    logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
    logging.getLogger("tornado").setLevel(logging.CRITICAL + 1)
    with suppress(EOFError):
        security, folder, scheduler = channel.receive()
        dask.config.set({**_CONFIG, "temporary-directory": folder})
        asyncio.run(_serve(channel, security, scheduler))


async def _serve(channel: Channel, security: Security, scheduler: str | None) -> None:
    server: Any
    if scheduler:
        server = await Worker(scheduler, nthreads=1, memory_limit=0, security=security, **_LOOPBACK)  # type: ignore[arg-type]
    else:
        server = await Scheduler(port=0, security=security, **_LOOPBACK)  # type: ignore[arg-type]
    tune_private_server(server)
    channel.send(server.address)
    await server.finished()
    os._exit(1)  # Without waiting for a task that may be running.
