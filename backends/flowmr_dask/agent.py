"""One driver's state on one Dask worker: it runs that driver's tasks, and holds and serves their blocks."""

import asyncio
import math
import pickle
import threading
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from distributed import Worker

from flowmr.core.errors import BlockLost, FlowError, WorkerLost
from flowmr.core.shipping.broadcast import Broadcast
from flowmr.runtime.exchange.block_files import BlockFiles, Extent, read_block, write_blocks
from flowmr.runtime.exchange.read_ahead import ReadAhead
from flowmr.runtime.process.interrupt import Interrupter
from flowmr.runtime.process.worker_host import Surroundings, adopt, forget_parcels, host_task

T = TypeVar("T")

Reply = bytes
"""A pickled `Done` or `FlowError`, since the scheduler that passes it on may lack flowmr."""

drivers_here: set[str] = set()
"""The hubs of this process's own drivers. A worker in the same process must leave its modules alone."""


class Block(NamedTuple):
    holder: str
    extent: Extent


class Order(NamedTuple):
    group: str
    code: str
    program: str
    spec: bytes
    inputs: Sequence[Block]
    temp_dir: str | None
    surroundings: Surroundings | None


class Done(NamedTuple):
    report: bytes
    holder: str
    path: str
    ends: list[int]


class Agent:
    """`run` is called in the worker's task threads, and the `on_` methods on its event loop."""

    def __init__(self, worker: Worker, hub: str, library: str | None, agents: dict[str, "Agent"]) -> None:
        self.library = library
        self._worker = worker
        self._hub = hub
        self._agents = agents
        self._files: BlockFiles | None = None
        self._parcels: dict[str, Broadcast] = {}
        self._interrupter = Interrupter(
            lambda: math.inf if hub in drivers_here else len(worker.active_threads)
        )
        self._claiming = threading.Lock()
        worker.handlers[hub] = self._handle
        agents[hub] = self
        try:
            self._wait(self._ask_hub("enrol", worker.address))
        except Exception:
            self.on_leave()
            raise

    def run(self, task: str) -> Reply:
        try:
            with self._interrupter.running(task):
                return pickle.dumps(self._run(task))
        except FlowError as error:
            return pickle.dumps(error)
        except KeyboardInterrupt:
            return pickle.dumps(WorkerLost(f"the task was interrupted on Dask worker {self._worker.address}"))

    def _run(self, task: str) -> Done:
        with self._claiming:
            claim = self._wait(self._ask_hub("claim", task, self._worker.address, list(self._parcels)))
            if claim is None:
                raise WorkerLost("the Dask worker that began the task has gone")
            order: Order = pickle.loads(claim[0])
            self._parcels.update({key: Broadcast(key, data) for key, data in claim[1].items()})
            code, program = self._parcels[order.code], self._parcels[order.program]
            self._files = self._files or BlockFiles(order.temp_dir or self._worker.local_directory)
        if order.surroundings:
            adopt(order.surroundings)
        sizes = [block.extent.end - block.extent.start for block in order.inputs]
        fetch = ReadAhead(sizes, lambda indexes: self._read([order.inputs[index] for index in indexes]))
        path = self._files.create(order.group)
        running = host_task(None if self._hub in drivers_here else code, program, order.spec, fetch)
        report, ends = write_blocks(path, running)
        return Done(report, self._worker.address, path, ends)

    def _read(self, blocks: list[Block]) -> list[bytes | BlockLost]:
        found: dict[Block, bytes | BlockLost] = {}
        elsewhere: dict[str, list[Block]] = {}
        for block in blocks:
            # Folders have random names, so a file at that path is the holder's own, on this machine.
            try:
                found[block] = read_block(block.extent)
            except BlockLost:
                elsewhere.setdefault(block.holder, []).append(block)

        async def ask(holder: str, wanted: list[Block]) -> None:
            reply = await self._ask_peer(holder, [tuple(block.extent) for block in wanted])
            found.update(zip(wanted, blocks_from(reply, holder, len(wanted)), strict=True))

        async def ask_all() -> None:
            await asyncio.gather(*map(ask, elsewhere, elsewhere.values()))

        if elsewhere:
            self._wait(ask_all())
        return [found[block] for block in blocks]

    async def _ask_peer(self, holder: str, extents: list[Any]) -> Any:
        """Gives `None` as soon as the holder has left the cluster: Dask would go on trying to connect."""
        call = asyncio.ensure_future(
            getattr(self._worker.rpc(holder), self._hub)(verb="read", arguments=[extents])
        )
        try:
            while not (await asyncio.wait([call], timeout=0.25))[0]:
                if not await self._ask_hub("has_worker", holder):
                    return None
            return call.result()
        except OSError:
            return None
        finally:
            call.cancel()

    async def _ask_hub(self, verb: str, *arguments: Any) -> Any:
        return await getattr(self._worker.scheduler, self._hub)(verb=verb, arguments=arguments)

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._worker.loop.asyncio_loop).result()  # type: ignore[attr-defined]

    async def _handle(self, verb: str, arguments: list[Any]) -> Any:
        # In a thread, since the disk must not hold up the worker's heartbeat.
        return await asyncio.to_thread(getattr(self, f"on_{verb}"), *arguments)

    def on_read(self, extents: list[Any]) -> list[bytes | str]:
        """Each block, or why it is lost."""
        blocks: list[bytes | str] = []
        for extent in extents:
            try:
                blocks.append(read_block(Extent(*extent)))
            except BlockLost as error:
                blocks.append(str(error))
        return blocks

    def on_cancel(self, tasks: list[str]) -> None:
        self._interrupter.interrupt(tasks)

    def on_release(self, groups: list[str], keys: list[str]) -> None:
        if self._files:
            self._files.release(groups)
        forget_parcels([key for key in keys if self._parcels.pop(key, None)])

    def on_leave(self) -> None:
        with suppress(KeyError):
            del self._worker.handlers[self._hub], self._agents[self._hub]
        self._interrupter.interrupt_all()
        self.on_release([], list(self._parcels))
        if self._files:
            self._files.close()


def blocks_from(reply: Sequence[bytes | str] | None, holder: str, count: int) -> list[bytes | BlockLost]:
    """What a holder's answer to `read` means. `None` is no answer."""
    if reply is None:
        return [BlockLost(f"Dask worker {holder} has gone", holder_gone=True)] * count
    return [
        BlockLost(f"on Dask worker {holder}, {item}") if isinstance(item, str) else item for item in reply
    ]
