"""The driver's side of the Ray backend."""

import math
import os
import pickle
import queue
import secrets
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future
from itertools import count
from typing import Any, ClassVar

import ray
from ray.exceptions import RayError, RayTaskError

from flowmr.core.errors import BlockLost, ClusterError, WorkerLost
from flowmr.core.settings.values import Settings
from flowmr.core.shipping import bootstrap
from flowmr.core.shipping.library import library_archive
from flowmr.driver.backend import Outcome, Task
from flowmr.driver.bookkeeping import BroadcastUsers, abandon, settle
from flowmr.driver.connect import missing_on_worker
from flowmr.runtime.process.worker_host import Surroundings, import_path
from flowmr_ray import entry
from flowmr_ray.connect import Connection
from flowmr_ray.objects import Block, masked, read_blocks
from flowmr_ray.worker import Done, Order

_GRACE_SECONDS = 0.25
_KILL_SECONDS = 2.0
_RECOUNT_SECONDS = 0.5

ray.cloudpickle.register_pickle_by_value(entry)
ray.cloudpickle.register_pickle_by_value(bootstrap)
_pack_numbers = count()
_remote_task = ray.remote(num_cpus=1, max_retries=0)(entry.run_task)


class RayBackend:
    """Joins the cluster at `address`, or uses the program's own connection, or else starts a private one."""

    _latest: ClassVar["RayBackend | None"] = None

    def __init__(self, settings: Settings) -> None:
        self._take_over()
        self._pid = os.getpid()
        self._workers = settings.workers
        self._connection = Connection(settings)
        self._private = self._connection.private
        self._library = None if self._private else (library_archive().key, ray.put(library_archive().data))
        self._parcel_users = BroadcastUsers()
        self._parcels: dict[str, tuple[Any, bytes]] = {}
        self._packs: dict[int, Any] = {}
        self._packs_of: dict[str, list[int]] = {}
        self._waiting: dict[Future[Outcome], Task] = {}
        self._running: dict[Future[Outcome], tuple[str, Any]] = {}
        self._ended: queue.SimpleQueue[Future[Outcome] | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._cores = (-math.inf, 1)
        self._collector = threading.Thread(target=self._collect, name="flowmr", daemon=True)
        self._collector.start()
        RayBackend._latest = self

    @classmethod
    def _take_over(cls) -> None:
        """A process has one connection to Ray, so a backend with other settings must give it up."""
        if cls._latest and cls._latest._pid != os.getpid():
            raise ClusterError(
                "Ray cannot be used in a process that was forked from one connected to it. "
                'Start the process with multiprocessing\'s "spawn" method, or use another backend in it.'
            )
        if cls._latest and cls._latest.usable() and cls._latest._running:
            raise ClusterError(
                "Ray is in use with other settings, and a process can be connected to only one Ray cluster. "
                "Wait for that job to end, or give this one the same settings."
            )
        if cls._latest:
            cls._latest.close()

    def usable(self) -> bool:
        return RayBackend._latest is self and self._connection.open()

    def slots(self) -> int:
        if self._private:
            return self._workers
        if time.monotonic() - self._cores[0] > _RECOUNT_SECONDS:
            self._cores = (time.monotonic(), max(1, int(ray.cluster_resources().get("CPU", 0))))
        return self._cores[1]

    def submit(self, task: Task) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._parcel_users.add(task)
        with self._changed:
            if not self.usable():
                raise ClusterError("The connection to Ray was closed while a job was using it.")
            self._packs_of.setdefault(task.stage_id, [])
            self._waiting[future] = task
            self._start_waiting()
        return future

    def fetch(self, block: Block) -> bytes:
        (found,) = read_blocks([block], self._packs)
        if isinstance(found, BlockLost):
            raise found
        return found

    def cancel(self, futures: Collection[Future[Outcome]]) -> None:
        def stopped() -> bool:
            return self._running.keys().isdisjoint(futures)

        with self._changed:
            for future in futures:
                self._waiting.pop(future, None)
                abandon(future)
            # Only the end of its worker stops a task for certain, and a new worker takes a second to start.
            if self._connection.open() and not self._changed.wait_for(stopped, _GRACE_SECONDS):
                for future in self._running.keys() & set(futures):
                    ray.cancel(self._running[future][1], force=True)
                self._changed.wait_for(stopped, _KILL_SECONDS)

    def release(self, groups: Collection[str]) -> None:
        with self._changed:
            for group in groups:
                for number in self._packs_of.pop(group, ()):
                    del self._packs[number]
            for key in self._parcel_users.release(groups):
                self._parcels.pop(key, None)

    def close(self) -> None:
        if RayBackend._latest is not self:
            return
        RayBackend._latest = None
        with self._changed:
            self.cancel([*self._waiting, *self._running])
            self.release(list(self._packs_of))
        self._ended.put(None)
        self._collector.join(_KILL_SECONDS)
        self._library = None
        self._connection.close()

    def _start_waiting(self) -> None:
        # Ray starts an extra worker whenever a task waits for an object while others are queued, so a
        # private cluster gets no queue. A joined one gets it all, so that its autoscaler sees the demand.
        while self._waiting and not (self._private and len(self._running) >= self._workers):
            future = next(iter(self._waiting))
            try:
                self._start(future, self._waiting.pop(future))
            except RayError as error:
                settle(future, ClusterError(f"Ray did not take the task: {error}"))

    def _start(self, future: Future[Outcome], task: Task) -> None:
        objects: dict[Any, Any] = {
            one.pack: self._packs[one.pack] for one in task.inputs if one.pack in self._packs
        }
        for parcel in (task.code, task.stage):
            if parcel.key not in self._parcels:
                secret = secrets.token_bytes(32)
                self._parcels[parcel.key] = (ray.put(masked(parcel.data, secret)), secret)
            objects[parcel.key] = self._parcels[parcel.key]
        private = self._private
        order = Order(
            task.code.key,
            task.stage.key,
            task.spec,
            list(task.inputs),
            set(self._parcels),
            Surroundings.since(private.environment) if private else None,
            private.console if private else None,
        )
        results: Any = _remote_task.remote(self._library or import_path(), pickle.dumps(order), objects)
        self._running[future] = (task.stage_id, results)
        ended = self._ended
        results.completed().future().add_done_callback(lambda _: ended.put(future))

    def _collect(self) -> None:
        while future := self._ended.get():
            result: Outcome | Exception
            try:
                result = self._outcome(*self._running[future])
            except Exception as error:
                result = _explained(error)
            with self._changed:
                del self._running[future]
                self._changed.notify_all()
                self._start_waiting()
            settle(future, result)

    def _outcome(self, group: str, results: Any) -> Outcome:
        *packs, last = results
        done: Done = ray.get(last)
        numbers = [next(_pack_numbers) for _ in packs]
        with self._changed:
            if group in self._packs_of:
                self._packs_of[group] += numbers
                self._packs.update(zip(numbers, packs, strict=True))
        blocks = [Block(numbers[pack], start, end) for pack, start, end in done.blocks]
        return Outcome(done.report, blocks, f"Ray node {done.node}")


def _explained(error: Exception) -> Exception:
    if isinstance(error, RayTaskError) and isinstance(error.cause, ModuleNotFoundError):
        return missing_on_worker(error.cause.name)
    summary = str(error).strip().splitlines()
    if isinstance(error, RayTaskError):
        return ClusterError(f"A Ray worker could not run the task: {summary[-1]}")
    return WorkerLost(f"a Ray worker was lost: {summary[0] if summary else type(error).__name__}")
