"""Kills processes with all their descendants. Most jobs never do, so psutil is imported late."""

import os
from collections.abc import Iterable
from contextlib import suppress


def kill_session(session: int) -> None:
    import psutil

    members = []
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getsid(pid) == session:
                members.append(pid)
    kill_trees(members)


def kill_trees(roots: Iterable[int]) -> None:
    """Each process is stopped first, so that it neither starts another nor orphans one unseen."""
    import psutil

    stopped: dict[int, psutil.Process] = {}
    pending = list(roots)
    while pending:
        if (pid := pending.pop()) not in stopped:
            with suppress(psutil.Error):
                process = stopped[pid] = psutil.Process(pid)
                process.suspend()
                pending += [child.pid for child in process.children()]
    for process in stopped.values():
        with suppress(psutil.Error):
            process.kill()


def main(session: str) -> None:
    """Run by the watcher of a supervised process."""
    kill_session(int(session))
