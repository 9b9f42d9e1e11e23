"""The driver's line to its hub: it installs the hub, calls it, and follows the cluster's news."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import cloudpickle
from distributed import Client

from flowmr.core.errors import ClusterError
from flowmr.core.shipping import bootstrap
from flowmr.core.shipping.broadcast import Broadcast
from flowmr_dask import hub
from flowmr_dask.connect import require_our_python

T = TypeVar("T")

_NO_WORKERS_SECONDS = 10

cloudpickle.register_pickle_by_value(hub)
cloudpickle.register_pickle_by_value(bootstrap)


class Link:
    """`wait` is for the driver's threads. The coroutines run on the client's event loop."""

    def __init__(self, client: Client, library: Broadcast | None) -> None:
        self.name = f"flowmr_{uuid.uuid4().hex}"
        self.loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop  # type: ignore[union-attr]
        self.threads = 0
        self._busy = 0
        self._changed = asyncio.Event()
        self._client = client
        assert client.scheduler
        self._scheduler: Any = client.scheduler
        self._who = f"The Dask scheduler at {self._scheduler.address}"
        self._version = library and library.key
        # Dask sends a function by name if it can be found by name, which a copy cannot.
        self._run_task = cloudpickle.loads(cloudpickle.dumps(hub.run_task)) if library else hub.run_task
        self._uploads: dict[str, asyncio.Future[Any]] = {}
        require_our_python(self._who, self.wait(self._scheduler.versions())["host"]["python"])
        client.register_plugin(hub.Hub(self.name, client.id, library.data if library else b""))
        self.wait(self._hear_news())

    def wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self.loop).result()

    async def ask(self, verb: str, *arguments: Any) -> Any:
        try:
            # Without a connection, Dask would go on trying for half a minute.
            if self._client.status == "running":
                return await getattr(self._scheduler, self.name)(verb=verb, arguments=arguments)
        except (OSError, RuntimeError):
            pass
        raise self.gone()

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
        """The Dask future of a task that was offered to the hub."""
        return self._client.submit(
            self._run_task, self.name, task, self._version, key=f"flowmr-{uuid.uuid4().hex}"
        )

    def gone(self) -> ClusterError:
        return ClusterError(f"{self._who} has stopped, or can no longer be reached.")

    async def upload(self, parcel: Broadcast) -> None:
        if parcel.key not in self._uploads:
            self._uploads[parcel.key] = asyncio.ensure_future(self.ask("store", parcel.key, parcel.data))
        await asyncio.shield(self._uploads[parcel.key])

    async def release(self, groups: list[str], keys: list[str]) -> None:
        with suppress(ClusterError):
            await asyncio.gather(*(self._uploads.pop(key) for key in keys if key in self._uploads))
            await self.ask("release", groups, keys)

    async def follow(self, on_lost: Callable[[str, str], None]) -> None:
        """Tell of each task whose worker has gone, until the cluster is no longer of use."""
        while True:
            for task, worker in (await self._hear_news()).items():
                on_lost(task, worker)

    def warn_if_still_empty(self) -> None:
        def warn() -> None:
            if not self.threads:
                logging.getLogger("flowmr").warning("%s has no workers. The job waits for one.", self._who)

        self.loop.call_soon_threadsafe(self.loop.call_later, _NO_WORKERS_SECONDS, warn)

    async def _hear_news(self) -> dict[str, str]:
        workers, lost = await self.ask("news")
        for address, _, python in workers:
            require_our_python(f"The Dask worker {address}", python)
        self.threads = sum(threads for _, threads, _ in workers)
        self._changed.set()
        return dict(lost)
