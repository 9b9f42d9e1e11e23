"""What runs on a cluster before flowmr is there. It travels by value, and needs only Dask."""

import asyncio
import sys
import threading
from contextlib import suppress
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from distributed import Scheduler, SchedulerPlugin, get_worker

from flowmr.core.shipping.bootstrap import install_library

if TYPE_CHECKING:
    from flowmr_dask.agent import Reply

_WORKER_PATIENCE = 1.0


class Hub(SchedulerPlugin):
    """One driver's state on the scheduler: all in memory, and gone when that driver's client has gone."""

    def __init__(self, name: str, client: str, library: bytes) -> None:
        self.name = name
        self._client = client
        self._library = library
        self._parcels: dict[str, bytes] = {}
        self._orders: dict[str, tuple[str, list[str], bytes]] = {}
        self._claims: dict[str, tuple[str, str]] = {}
        self._lost: dict[str, str] = {}
        self._agents: set[str] = set()
        self._calls: set[asyncio.Task[Any]] = set()

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._news = asyncio.Event()
        self._news.set()
        scheduler.handlers[self.name] = self._handle

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._news.set()

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        self._agents.discard(worker)
        self._lost |= {task: worker for task, (_, claimant) in self._claims.items() if claimant == worker}
        self._news.set()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:
            self._leave()

    async def _handle(self, verb: str, arguments: list[Any]) -> Any:
        result = getattr(self, f"on_{verb}")(*arguments)
        return await result if isawaitable(result) else result

    async def on_news(self) -> tuple[list[tuple[str, int, str]], dict[str, str]]:
        """Once something has changed: the workers with their threads and Python, and the tasks lost."""
        await self._news.wait()
        self._news.clear()
        lost, self._lost = self._lost, {}
        workers = self._scheduler.workers.values()
        return [(one.address, one.nthreads, one.versions["host"]["python"]) for one in workers], lost

    def on_store(self, key: str, parcel: bytes) -> None:
        self._parcels[key] = parcel

    def on_offer(self, task: str, group: str, keys: list[str], order: bytes) -> None:
        self._orders[task] = (group, keys, order)

    def on_library(self) -> bytes:
        return self._library

    def on_enrol(self, worker: str) -> None:
        self._agents.add(worker)

    def on_claim(self, task: str, worker: str, held: list[str]) -> tuple[bytes, dict[str, bytes]] | None:
        """An order is handed out once, so nothing comes of it when Dask runs a task again."""
        if task not in self._orders:
            return None
        group, keys, order = self._orders.pop(task)
        self._claims[task] = (group, worker)
        return order, {key: self._parcels[key] for key in keys if key not in held}

    def on_cancel(self, tasks: list[str]) -> dict[str, str]:
        """Gives the worker of each task that had begun."""
        begun = {task: self._claims[task][1] for task in tasks if task in self._claims}
        for task in tasks:
            self._orders.pop(task, None)
        for worker in set(begun.values()):
            self._call(worker, "cancel", [task for task in begun if begun[task] == worker])
        return begun

    async def on_release(self, groups: list[str], keys: list[str]) -> None:
        self._orders = {task: order for task, order in self._orders.items() if order[0] not in groups}
        self._claims = {task: claim for task, claim in self._claims.items() if claim[0] not in groups}
        for key in keys:
            self._parcels.pop(key, None)
        await self._briefly([self._call(worker, "release", groups, keys) for worker in self._agents])

    async def on_read(self, holder: str, extents: list[Any]) -> Any:
        """For a driver, which may reach nothing but the scheduler. Gives `None` if the holder has gone."""
        call = self._call(holder, "read", extents)
        while not call.done() and self.on_has_worker(holder):
            await asyncio.wait([call], timeout=0.25)
        return None if call.cancel() else call.result()

    def on_has_worker(self, worker: str) -> bool:
        return worker in self._agents

    async def on_leave(self) -> None:
        await self._briefly(self._leave())

    def _leave(self) -> list["asyncio.Task[Any]"]:
        del self._scheduler.handlers[self.name]
        self._scheduler.remove_plugin(self.name)
        self._parcels.clear()
        self._orders.clear()
        self._news.set()
        return [self._call(worker, "leave") for worker in self._agents]

    async def _briefly(self, calls: list["asyncio.Task[Any]"]) -> None:
        """A worker that is slow to answer still gets the message, but does not hold up the driver."""
        if calls:
            await asyncio.wait(calls, timeout=_WORKER_PATIENCE)

    def _call(self, worker: str, verb: str, *arguments: Any) -> "asyncio.Task[Any]":
        async def call() -> Any:
            with suppress(OSError):
                return await getattr(self._scheduler.rpc(worker), self.name)(verb=verb, arguments=arguments)

        self._calls.add(running := asyncio.create_task(call()))
        running.add_done_callback(self._calls.discard)
        return running


def run_task(hub: str, task: str, library: str | None) -> "Reply | str":
    """The Dask task. `library` is the version of flowmr to fetch, if any. Text is why it cannot run here."""
    worker = get_worker()

    async def download() -> Any:
        return await getattr(worker.scheduler, hub)(verb="library", arguments=())

    with vars(worker).setdefault("flowmr_lock", threading.Lock()):
        agents = vars(worker).setdefault("flowmr_agents", {})
        if hub not in agents:
            if any(agent.library != library for agent in list(agents.values())):
                return (
                    f"The Dask worker {worker.address} is serving a program with another version of flowmr."
                )
            in_driver = hub in getattr(sys.modules.get("flowmr_dask.agent"), "drivers_here", ())
            if library and not in_driver:
                loop = worker.loop.asyncio_loop  # type: ignore[attr-defined]
                install_library(
                    library,
                    worker.local_directory,
                    lambda: asyncio.run_coroutine_threadsafe(download(), loop).result(),
                )
            from flowmr_dask.agent import Agent

            Agent(worker, hub, library, agents)
        agent = agents[hub]
    reply: Reply = agent.run(task)
    return reply
