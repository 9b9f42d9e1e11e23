"""Bookkeeping that every backend needs."""

import threading
from collections.abc import Collection
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from flowmr.driver.backend import Outcome, Task


class BroadcastUsers:
    """Which groups use which parcels, since a parcel is freed with the last of its groups."""

    def __init__(self) -> None:
        self._keys: dict[str, set[str]] = {}
        self._lock = threading.Lock()

    def add(self, task: Task) -> None:
        with self._lock:
            self._keys.setdefault(task.stage_id, set()).update((task.code.key, task.stage.key))

    def release(self, groups: Collection[str]) -> list[str]:
        """The keys of the parcels that no group uses any more."""
        with self._lock:
            freed = {key for group in groups for key in self._keys.pop(group, ())}
            return list(freed.difference(*self._keys.values()))


def settle(future: Future[Outcome], result: Outcome | BaseException) -> None:
    """Finish a future, unless it was cancelled meanwhile."""
    with suppress(InvalidStateError):
        if isinstance(result, BaseException):
            future.set_exception(result)
        else:
            future.set_result(result)


def abandon(future: Future[Outcome]) -> None:
    """Cancel a future, and wake whoever waits for it."""
    if not future.done() and future.cancel():
        future.set_running_or_notify_cancel()
