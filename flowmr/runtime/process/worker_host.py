"""What the worker processes of every backend do around a task."""

import os
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from typing import NamedTuple

from flowmr.core.shipping import importing as versions
from flowmr.core.shipping.broadcast import Broadcast
from flowmr.runtime.process.engine_random import give_engines_their_own_generator

_hosting = ContextVar("hosting", default=False)


class Surroundings(NamedTuple):
    """What a driver shares with workers on its own machine: `sys.path`, and variables changed since."""

    path: list[str]
    variables: dict[str, str | None]

    @classmethod
    def since(cls, start: Mapping[str, str]) -> "Surroundings":
        """This process's, where `start` is the environment that it had when it started the workers."""
        now = dict(os.environ)
        changed = {name: now.get(name) for name in {*now, *start} if now.get(name) != start.get(name)}
        return cls(import_path(), changed)


_inherited: dict[str, str | None] = {}


def import_path() -> list[str]:
    """`sys.path`, spelled so that it means the same in any folder."""
    return [entry or versions.current_folder() or os.sep for entry in map(str, sys.path)]


def adopt(surroundings: Surroundings) -> None:
    sys.path[:] = surroundings.path
    for name in surroundings.variables:
        _inherited.setdefault(name, os.environ.get(name))
    for name, value in (_inherited | surroundings.variables).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def host_task(
    code: Broadcast | None, program: Broadcast, spec: bytes, fetch: Callable[[int], bytes]
) -> Generator[bytes, None, bytes]:
    """`execute`, with the user's code activated. A worker inside the driver's process is given none."""
    from flowmr.runtime.task.run import execute

    give_engines_their_own_generator()
    _hosting.set(True)
    try:
        with versions.activated(code) if code else nullcontext():
            return (yield from execute(program, spec, fetch, in_driver=code is None))
    finally:
        _hosting.set(False)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()


def inside_task() -> bool:
    """Whether a worker is running a task in this thread."""
    return _hosting.get()


def forget_parcels(keys: Sequence[str]) -> None:
    """Drop what was made from these programs and versions of code."""
    from flowmr.runtime.task.run import forget

    forget(keys)
    versions.retire(keys)
