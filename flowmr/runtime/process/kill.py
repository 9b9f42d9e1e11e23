"""Kills a session with all its descendants. It is run as a script too, so it imports nothing of flowmr."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil


def kill_session(session: int) -> None:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == session:
                members.append(psutil.Process(pid))
    kill_trees(members)


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    """Each process is stopped first, so that it neither starts another nor orphans one unseen."""
    stopped: set[psutil.Process] = set()
    pending = list(roots)
    while pending:
        if (process := pending.pop()) not in stopped:
            stopped.add(process)
            with suppress(psutil.Error):
                process.suspend()
                pending += process.children()
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    kill_session(int(sys.argv[1]))
