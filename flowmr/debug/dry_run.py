"""Runs a program so that its actions are seen, and none of them runs."""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

from flowmr.driver.session import current_session, derived
from flowmr.plan import nodes
from flowmr.plan.graph import Plan
from flowmr.runtime.process.worker_host import inside_task

_EFFECTS = (
    "_thread.start",
    "shutil.",
    "subprocess.",
    "socket.connect",
    "sqlite3.",
    "os.exec",
    "os.posix_spawn",
    "os.system",
)
_FILE_CHANGES = {"os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "os.link", "os.symlink"}


class _Stop(BaseException):
    """Ends the program. It is no `Exception`, so that the program's own handlers let it by."""


class _UnknownResult:
    def __getattr__(self, name: str) -> NoReturn:
        raise _Stop


def dry_run(program: Callable[[], object], see: Callable[[Sequence[Plan]], object]) -> bool:
    """Call `see` with the last plans of each action, and say whether the program got to its end.

    `see` is called with the program's settings and modules in force, and may run actions of its own.
    The program is stopped where it needs an action's result. After its first action it is also stopped before
    it changes a file, starts a program or makes a connection, since it would do so believing that its output
    had been written. What it prints goes to stderr. For an action that is no write, `see` may give a plan to
    run in its place, and then the program goes on.
    """
    stdout, thread, wrote_no_bytecode = sys.stdout, threading.current_thread(), sys.dont_write_bytecode
    others = list(current_session().interceptors)
    seeing, guarded = threading.Lock(), False

    def intercept(roots: Sequence[Plan]) -> _UnknownResult | Plan | None:
        nonlocal guarded
        is_write = isinstance(roots[0].node, nodes.Write)
        # Another thread's write waits its turn. Any other action runs, since `see` may be waiting for it.
        if inside_task() or (seeing.locked() and not is_write):
            return None
        with seeing, derived(interceptors=list(others)), redirect_stdout(stdout):
            guarded = False
            try:
                stand_in = see(roots)
            finally:
                guarded = True
        if is_write:
            return _UnknownResult()
        if not isinstance(stand_in, Plan):
            raise _Stop
        return stand_in

    def guard(event: str, details: tuple[Any, ...]) -> None:
        if (
            guarded
            and threading.current_thread() is thread
            and _has_effect(event, details)
            and not _in_engine()
        ):
            raise _Stop

    sys.addaudithook(guard)
    sys.dont_write_bytecode = True
    try:
        # Not in a derived session, which the program's own threads would escape.
        with current_session().intercepting(intercept), redirect_stdout(sys.stderr):
            program()
    except _Stop:
        return False
    finally:
        guarded, sys.dont_write_bytecode = False, wrote_no_bytecode
    return True


def _in_engine() -> bool:
    """A stand-in needs temporary files, like any job."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith("flowmr.driver.") for module in modules)


def _has_effect(event: str, details: tuple[Any, ...]) -> bool:
    if event == "open":
        return bool(details[2] & (os.O_WRONLY | os.O_RDWR))
    return event in _FILE_CHANGES or event.startswith(_EFFECTS)
