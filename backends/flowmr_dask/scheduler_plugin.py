"""The scheduler plugin that hands out one driver's tasks, and the Dask task that claims one.

It is sent by value, since the cluster may lack flowmr.
"""

import asyncio
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Scheduler, SchedulerPlugin, get_worker

from flowmr.core.shipping.bootstrap import install_library
from flowmr_dask.internals import call, describe_workers, serve, stop_serving, unless_gone, wait

_ANSWER_SECONDS = 1.0


class DriverPlugin(SchedulerPlugin):
    """One driver's state on the scheduler: all in memory, and gone when that driver's client has gone."""

    def __init__(self, name: str, client: str, library: bytes) -> None:
        self.name = name
        self._client = client
        self._library = library
        self._broadcasts: dict[str, bytes] = {}
        self._requests: dict[str, tuple[str, list[str], bytes]] = {}
        self._claims: dict[str, tuple[str, str]] = {}
        self._lost: dict[str, str] = {}
        self._enrolled: set[str] = set()
        self._calls: set[asyncio.Task[Any]] = set()

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._changed = asyncio.Event()
        self._changed.set()
        serve(scheduler, self.name, self)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._changed.set()

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        self._enrolled.discard(worker)
        self._lost |= {task: worker for task, (_, claimant) in self._claims.items() if claimant == worker}
        self._changed.set()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:
            self._leave()

    async def on_changes(self) -> tuple[list[tuple[str, int, str]], dict[str, str]]:
        """Once something has changed: the workers with their threads and Python, and the tasks lost."""
        await self._changed.wait()
        self._changed.clear()
        lost, self._lost = self._lost, {}
        return describe_workers(self._scheduler), lost

    def on_store(self, key: str, data: bytes) -> None:
        self._broadcasts[key] = data

    def on_offer(self, task: str, stage_id: str, keys: list[str], request: bytes) -> None:
        self._requests[task] = (stage_id, keys, request)

    def on_library(self) -> bytes:
        return self._library

    def on_enrol(self, worker: str) -> None:
        self._enrolled.add(worker)

    def on_claim(self, task: str, worker: str, held: list[str]) -> tuple[bytes, dict[str, bytes]] | None:
        """A request is handed out once, so nothing comes of it when Dask runs a task again."""
        if task not in self._requests:
            return None
        stage_id, keys, request = self._requests.pop(task)
        self._claims[task] = (stage_id, worker)
        return request, {key: self._broadcasts[key] for key in keys if key not in held}

    def on_cancel(self, tasks: list[str]) -> dict[str, str]:
        """Gives the worker of each task that had begun."""
        begun = {task: self._claims[task][1] for task in tasks if task in self._claims}
        for task in tasks:
            self._requests.pop(task, None)
        for worker in set(begun.values()):
            self._call(worker, "cancel", [task for task in begun if begun[task] == worker])
        return begun

    async def on_release(self, stage_ids: list[str], keys: list[str]) -> None:
        self._requests = {
            task: request for task, request in self._requests.items() if request[0] not in stage_ids
        }
        self._claims = {task: claim for task, claim in self._claims.items() if claim[0] not in stage_ids}
        for key in keys:
            self._broadcasts.pop(key, None)
        await self._wait_briefly(
            [self._call(worker, "release", stage_ids, keys) for worker in self._enrolled]
        )

    async def on_read(self, holder: str, extents: list[Any]) -> Any:
        """For a driver, which may reach nothing but the scheduler. Gives `None` if the holder has gone."""
        reading = call(self._scheduler, self.name, "read", extents, worker=holder)
        return await unless_gone(reading, partial(self.on_has_worker, holder))

    async def on_has_worker(self, worker: str) -> bool:
        return worker in self._enrolled

    async def on_leave(self) -> None:
        await self._wait_briefly(self._leave())

    def _leave(self) -> list[asyncio.Task[Any]]:
        stop_serving(self._scheduler, self.name)
        self._scheduler.remove_plugin(self.name)
        self._broadcasts.clear()
        self._requests.clear()
        self._changed.set()
        return [self._call(worker, "leave") for worker in self._enrolled]

    async def _wait_briefly(self, calls: list[asyncio.Task[Any]]) -> None:
        """A worker that is slow to answer still gets the message, but does not hold up the driver."""
        if calls:
            await asyncio.wait(calls, timeout=_ANSWER_SECONDS)

    def _call(self, worker: str, verb: str, *arguments: Any) -> asyncio.Task[Any]:
        async def send() -> Any:
            with suppress(OSError):
                return await call(self._scheduler, self.name, verb, *arguments, worker=worker)

        self._calls.add(running := asyncio.create_task(send()))
        running.add_done_callback(self._calls.discard)
        return running


def run_task(name: str, task: str, library: str | None) -> bytes | str:
    """The Dask task. `library` is the version of flowmr to fetch, if any. Text is why it cannot run here."""
    worker = get_worker()
    # Every release of flowmr that uses this worker shares these two attributes, and a service's `library`.
    with vars(worker).setdefault("flowmr_lock", threading.Lock()):
        services = vars(worker).setdefault("flowmr_agents", {})
        if name not in services:
            if any(service.library != library for service in list(services.values())):
                return (
                    f"The Dask worker {worker.address} is serving a program with another version of flowmr."
                )
            in_driver = name in getattr(sys.modules.get("flowmr_dask.worker_service"), "drivers_here", ())
            if library and not in_driver:
                download = partial(call, worker, name, "library")
                install_library(library, worker.local_directory, lambda: wait(worker, download()))
            from flowmr_dask.worker_service import WorkerService

            WorkerService(worker, name, library, services)
        service = services[name]
    reply: bytes = service.run(task)
    return reply
