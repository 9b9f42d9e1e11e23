"""The clients of flowmr's scheduler plugins: they install a plugin, call it, and follow the cluster."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import cloudpickle
from distributed import Client, SchedulerPlugin

from flowmr.core.errors import ClusterError
from flowmr.core.shipping import bootstrap
from flowmr.core.shipping.broadcast import Broadcast
from flowmr.driver.connect import require_our_python
from flowmr_dask import internals, scheduler_plugin

_NO_WORKERS_SECONDS = 10

# These import names from each other, never a module: that would send all of it with each task.
for _module in (bootstrap, internals, scheduler_plugin):
    cloudpickle.register_pickle_by_value(_module)


def by_value(function: Callable[..., Any]) -> Any:
    """Dask sends a function by name if it can be found by name, which a copy cannot."""
    return cloudpickle.loads(cloudpickle.dumps(function))


class PluginClient:
    """Its coroutines run on the Dask client's event loop. Other threads use `call`."""

    def __init__(self, client: Client, name: str) -> None:
        self.client = client
        self.name = name
        self.who = f"The Dask scheduler at {internals.scheduler_address(client)}"

    def install(self, plugin: SchedulerPlugin) -> None:
        require_our_python(self.who, internals.scheduler_python(self.client))
        self.client.register_plugin(plugin)

    def call(self, verb: str, *arguments: Any) -> Any:
        return internals.wait(self.client, self.ask(verb, *arguments))

    async def ask(self, verb: str, *arguments: Any) -> Any:
        # Without a connection, Dask would go on trying for half a minute.
        if self.client.status == "running":
            with suppress(OSError, RuntimeError):
                return await internals.call(self.client, self.name, verb, *arguments)
        raise ClusterError(f"{self.who} has stopped, or can no longer be reached.")


class DriverClient(PluginClient):
    """Installs a plugin for this driver alone. `library` is flowmr itself, for a cluster that may lack it."""

    def __init__(self, client: Client, library: Broadcast | None) -> None:
        super().__init__(client, f"flowmr_{uuid.uuid4().hex}")
        self.loop = internals.event_loop(client)
        self.threads = 0
        self._busy = 0
        self._changed = asyncio.Event()
        self._version = library and library.key
        self._run_task = by_value(scheduler_plugin.run_task) if library else scheduler_plugin.run_task
        self._uploads: dict[str, asyncio.Future[Any]] = {}
        self.install(scheduler_plugin.DriverPlugin(self.name, client.id, library.data if library else b""))
        internals.wait(client, self.next_changes())

    @asynccontextmanager
    async def free_thread(self) -> AsyncIterator[None]:
        """Waits until a worker has a thread that none of our tasks is using, and keeps it for the block."""
        while self._busy >= self.threads:
            self._changed.clear()
            await self._changed.wait()
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._changed.set()

    def submit(self, task: str) -> Any:
        """The Dask future of a task that was offered to the plugin."""
        return self.client.submit(
            self._run_task, self.name, task, self._version, key=f"flowmr-{uuid.uuid4().hex}"
        )

    async def upload(self, broadcast: Broadcast) -> None:
        if broadcast.key not in self._uploads:
            self._uploads[broadcast.key] = asyncio.ensure_future(
                self.ask("store", broadcast.key, broadcast.data)
            )
        await asyncio.shield(self._uploads[broadcast.key])

    async def release(self, stage_ids: list[str], keys: list[str]) -> None:
        with suppress(ClusterError):
            await asyncio.gather(*(self._uploads.pop(key) for key in keys if key in self._uploads))
            await self.ask("release", stage_ids, keys)

    def warn_if_still_empty(self) -> None:
        def warn() -> None:
            if not self.threads:
                logging.getLogger("flowmr").warning("%s has no workers. The job waits for one.", self.who)

        self.loop.call_soon_threadsafe(self.loop.call_later, _NO_WORKERS_SECONDS, warn)

    async def next_changes(self) -> dict[str, str]:
        """Waits until the workers change. Gives each task whose worker has gone, with that worker."""
        workers, lost = await self.ask("changes")
        for address, _, python in workers:
            require_our_python(f"The Dask worker {address}", python)
        self.threads = sum(threads for _, threads, _ in workers)
        self._changed.set()
        return dict(lost)
