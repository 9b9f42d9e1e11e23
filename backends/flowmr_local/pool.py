"""A pool of worker processes, which start when there is work for them and then stay."""

import tempfile
import threading
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress

from flowmr.core.scratch import clear_stale
from flowmr.core.settings.values import Settings
from flowmr.driver.backend import Outcome, Task
from flowmr.driver.bookkeeping import BroadcastUsers, abandon, settle
from flowmr.runtime.exchange.block_files import BlockFiles, Extent, read_block
from flowmr_local.worker import Worker


class _Slot:
    """A place for one worker. While it has tasks, a thread of its own hands them over and waits."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.future: Future[Outcome] | None = None
        self.to_forget: list[str] = []
        self.thread: threading.Thread | None = None

    def ready_worker(self, workers: int) -> Worker:
        if self.worker and not self.worker.usable():
            self.close()
        self.worker = self.worker or Worker(workers)
        return self.worker

    def forget_now(self) -> None:
        if self.worker:
            self.worker.forget(self.to_forget)
        self.to_forget = []

    def close(self) -> None:
        if self.worker:
            self.worker.close()
            self.worker = None


class LocalBackend:
    """Blocks are files under `temp_dir`, so they outlive the worker that made them."""

    def __init__(self, settings: Settings) -> None:
        self._size = settings.workers
        self._temp_dir = settings.temp_dir
        self._files = BlockFiles(settings.temp_dir)
        self._parcels = BroadcastUsers()
        self._slots: list[_Slot] = []
        self._waiting: dict[Future[Outcome], Task] = {}
        self._lock = threading.RLock()

    def usable(self) -> bool:
        return True

    def slots(self) -> int:
        return self._size

    def submit(self, task: Task) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._parcels.add(task)
        with self._lock:
            self._waiting[future] = task
            slot = next((slot for slot in self._slots if not slot.thread), None)
            if slot is None and len(self._slots) < self._size:
                self._slots.append(slot := _Slot())
            if slot:
                slot.thread = threading.Thread(target=self._serve, args=[slot], name="flowmr", daemon=True)
                slot.thread.start()
        return future

    def fetch(self, block: Extent) -> bytes:
        return read_block(block)

    def cancel(self, futures: Collection[Future[Outcome]]) -> None:
        with self._lock:
            for future in futures:
                self._waiting.pop(future, None)
            for slot in self._slots:
                if slot.worker and slot.future in futures:
                    slot.worker.kill()
            for future in futures:
                abandon(future)

    def release(self, groups: Collection[str]) -> None:
        keys = self._parcels.release(groups)
        with self._lock:
            for slot in self._slots:
                slot.to_forget += keys
                if not slot.future:
                    slot.forget_now()
        self._files.release(groups)

    def close(self) -> None:
        with self._lock:
            self.cancel([*self._waiting, *(slot.future for slot in self._slots if slot.future)])
            threads = [slot.thread for slot in self._slots if slot.thread]
        for thread in threads:
            thread.join()
        for slot in self._slots:
            slot.close()
        self._files.close()
        with suppress(OSError):  # the folders of commands, which the killed workers could not remove
            clear_stale(self._temp_dir or tempfile.gettempdir())

    def _serve(self, slot: _Slot) -> None:
        """Run waiting tasks in one slot until there are none."""
        while slot.thread is threading.current_thread():
            result: Outcome | Exception
            try:
                with self._lock:
                    if not self._waiting:
                        slot.thread = None
                        return
                    future = slot.future = next(iter(self._waiting))
                    task = self._waiting.pop(future)
                    output = self._files.create(task.stage_id)
                    worker = slot.ready_worker(self._size)
                result = worker.run(task, output)
            except Exception as error:
                result = error
            with self._lock:
                slot.future = None
                slot.forget_now()
                # Free before the result is known, so that the next task does not start another worker.
                if not self._waiting:
                    slot.thread = None
            settle(future, result)
