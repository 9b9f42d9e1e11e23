"""Stops tasks that run in threads of a process which is not ours to kill."""

import ctypes
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

import psutil

from flowmr.runtime.process.kill import kill_trees

# The system gives a process's start only to the second.
_CLOCK_SLACK = 1.0


class Interrupter:
    """Raises `KeyboardInterrupt` in a task's thread, at its next Python instruction.

    Nothing tells which thread started a child process. So children are killed only once every busy thread,
    as counted by `busy_threads`, has been interrupted: until then they may be someone else's.
    """

    def __init__(self, busy_threads: Callable[[], float]) -> None:
        self._busy_threads = busy_threads
        self._running: dict[str, tuple[int, float]] = {}
        self._stopped: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def running(self, task: str) -> Iterator[None]:
        try:
            with self._lock:
                if task in self._stopped:
                    raise KeyboardInterrupt
                self._running[task] = (threading.get_ident(), time.time())
            yield
        finally:
            with self._lock:
                self._running.pop(task, None)
                self._stopped.discard(task)

    def interrupt(self, tasks: Collection[str]) -> None:
        with self._lock:
            stopping = self._running.keys() & set(tasks) - self._stopped
            self._stopped.update(tasks)
            for task in stopping:
                thread = ctypes.c_ulong(self._running[task][0])
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))
            starts = [start for task, (_, start) in self._running.items() if task in self._stopped]
            if stopping and len(starts) >= self._busy_threads():
                kill_trees(_children_since(min(starts) - _CLOCK_SLACK))

    def interrupt_all(self) -> None:
        self.interrupt(list(self._running))


def _children_since(start: float) -> Iterator[int]:
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.create_time() >= start:
                yield child.pid
