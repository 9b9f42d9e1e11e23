"""Finds backends by name, and keeps each one running until the program ends."""

import atexit
import os
import random
import threading
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import TYPE_CHECKING

from flowmr.core.errors import ClusterError
from flowmr.runtime.engine_random import give_engines_their_own_generator
from flowmr.runtime.hosting import inside_task

if TYPE_CHECKING:
    from flowmr.driver.backend import Backend
    from flowmr.driver.settings import Settings

_CLUSTER_SETTINGS = ("backend", "address", "workers", "temp_dir", "tls_ca", "tls_cert", "tls_key", "token")

_running: dict[tuple[object, ...], "Backend"] = {}
_lock = threading.RLock()


@cache
def _entry_points() -> EntryPoints:
    return entry_points(group="flowmr.backends")


def backend_names() -> set[str]:
    return _entry_points().names


def backend_class(name: str) -> "type[Backend]":
    try:
        found: type[Backend] = _entry_points()[name].load()
    except ModuleNotFoundError as error:
        raise ClusterError(
            f"The {name} backend needs the package {error.name}, which is not installed. "
            f"Install the extra flowmr[{name}]: in flowmr's checkout, pip install '.[{name}]'"
        ) from None
    return found


def backend_for(settings: "Settings") -> "Backend":
    """The running backend for these settings, started if need be."""
    if inside_task():
        # A job that waited for workers while it occupied one could wait for ever.
        settings = replace(settings, backend="inline")
    key = _key(settings)
    with _lock:
        if key in _running and not _running[key].usable():
            _running.pop(key).close()
        if key not in _running:
            _running[key] = _start(settings)
            # Registered after the engine's own exit handlers, so that it runs before them.
            atexit.unregister(shutdown)
            atexit.register(shutdown)
        return _running[key]


def _start(settings: "Settings") -> "Backend":
    """What an engine draws from `random` must not change the numbers of a seeded script."""
    state = random.getstate()
    try:
        return backend_class(settings.backend)(settings)
    finally:
        give_engines_their_own_generator()
        random.setstate(state)


def stop_backend(settings: "Settings") -> None:
    with _lock:
        if backend := _running.pop(_key(settings), None):
            backend.close()


def _key(settings: "Settings") -> tuple[object, ...]:
    return tuple(getattr(settings, name) for name in _CLUSTER_SETTINGS)


def shutdown() -> None:
    """Stop the workers that flowmr started, and leave the clusters that it joined."""
    with _lock:
        while _running:
            _running.popitem()[1].close()


# A forked child must neither use nor stop its parent's workers.
os.register_at_fork(after_in_child=_running.clear)
