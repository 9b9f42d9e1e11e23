"""Runs each task in the thread that submits it, where a debugger can follow."""

from collections.abc import Collection
from concurrent.futures import Future

from flowmr.core.errors import FlowError
from flowmr.core.settings.values import Settings
from flowmr.driver.backend import Outcome, Task
from flowmr.driver.bookkeeping import BroadcastUsers
from flowmr.runtime.exchange.block_files import BlockFiles, Extent, extents, read_block, write_blocks
from flowmr.runtime.task import run as worker


class InlineBackend:
    """Ships no code: tasks use the modules that this process has imported."""

    def __init__(self, settings: Settings) -> None:
        self._files = BlockFiles(settings.temp_dir)
        self._parcels = BroadcastUsers()

    def usable(self) -> bool:
        return True

    def slots(self) -> int:
        return 1

    def submit(self, task: Task) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._parcels.add(task)
        try:
            path = self._files.create(task.stage_id)
            running = worker.execute(task.stage, task.spec, lambda index: read_block(task.inputs[index]))
            report, ends = write_blocks(path, running)
        except FlowError as error:
            future.set_exception(error)
        else:
            future.set_result(Outcome(report, extents(path, ends), "this process"))
        return future

    def fetch(self, block: Extent) -> bytes:
        return read_block(block)

    def cancel(self, futures: Collection[Future[Outcome]]) -> None:
        """Every task has ended by the time that `submit` returns."""

    def release(self, groups: Collection[str]) -> None:
        self._files.release(groups)
        worker.forget(self._parcels.release(groups))

    def close(self) -> None:
        self._files.close()
