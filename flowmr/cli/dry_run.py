"""Runs a program so that its actions are seen, and none of them runs."""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

from flowmr.cli.program import Program
from flowmr.driver.session import intercepting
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


def dry_run(program: Program, arguments: Sequence[str], see: Callable[[Sequence[Plan]], object]) -> bool:
    """Call `see` with the last plans of each action, and say whether the program got to its end.

    `see` is called with the program's settings and modules in force, and may run actions of its own.
    The program is stopped where it needs an action's result. After its first action it is also stopped before
    it changes a file, starts a program or makes a connection, since it would do so believing that its output
    had been written. What it prints goes to stderr. For an action that is no write, `see` may give a plan to
    run in its place, and then the program goes on.
    """
    stdout, thread, cleanly = sys.stdout, threading.current_thread(), sys.dont_write_bytecode
    seeing = misled = False

    def intercept(roots: Sequence[Plan]) -> _UnknownResult | Plan | None:
        nonlocal seeing, misled
        if seeing or inside_task():
            return None
        seeing = True
        try:
            with redirect_stdout(stdout):
                stand_in = see(roots)
        finally:
            seeing, misled = False, True
        if isinstance(roots[0].node, nodes.Write):
            return _UnknownResult()
        if not isinstance(stand_in, Plan):
            raise _Stop
        return stand_in

    def guard(event: str, details: tuple[Any, ...]) -> None:
        watched = misled and not seeing and threading.current_thread() is thread
        if watched and _has_effect(event, details) and not _in_engine():
            raise _Stop

    def run() -> None:
        nonlocal misled
        try:
            program.run(arguments)
        finally:
            misled = False

    sys.addaudithook(guard)
    sys.dont_write_bytecode = True
    try:
        with program.opened() as program, intercepting(intercept), redirect_stdout(sys.stderr):
            run()
    except _Stop:
        return False
    finally:
        sys.dont_write_bytecode = cleanly
    return True


def _in_engine() -> bool:
    """A stand-in needs temporary files, like any job."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith("flowmr.driver.") for module in modules)


def _has_effect(event: str, details: tuple[Any, ...]) -> bool:
    if event == "open":
        return bool(details[2] & (os.O_WRONLY | os.O_RDWR))
    return event in _FILE_CHANGES or event.startswith(_EFFECTS)
