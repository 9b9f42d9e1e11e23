"""Python processes that cannot outlive this one, however it ends, and nor can their children."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from flowmr.core.errors import ClusterError
from flowmr.runtime.process.worker_host import import_path

_REAPER = os.path.join(os.path.dirname(__file__), "kill.py")

# A shell costs next to nothing while it waits. Its input ends only when this process has died.
_WATCH = 'read -r _; "$1" -P "$2" "$3"; kill -s KILL -- "-$3"'

_BOOT = """
import sys
channel = int(sys.argv.pop(1))
sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from flowmr.runtime.process.supervised import Channel
from {module} import main
main(Channel(channel))
"""

# A program may have restored the default for SIGPIPE. macOS has an option of the socket for this flag.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_SO_NOSIGPIPE_ON_MACOS = 0x1022

_private_descriptors: set[int] = set()


class Channel:
    """One end of a private, two-way line for Python objects."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        if sys.platform == "darwin":
            with suppress(OSError):  # the other end has gone already
                self._socket.setsockopt(socket.SOL_SOCKET, _SO_NOSIGPIPE_ON_MACOS, 1)
        self._reader = self._socket.makefile("rb")
        _private_descriptors.add(descriptor)

    def send(self, message: object) -> None:
        self._socket.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL), _NO_SIGPIPE)

    def receive(self) -> Any:
        """The next message, or `EOFError` once the other end has gone."""
        try:
            return pickle.load(self._reader)
        except (OSError, ValueError, pickle.UnpicklingError):
            raise EOFError from None

    def close(self) -> None:
        _private_descriptors.discard(self._socket.fileno())
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._socket.close()


class Tethered:
    """Runs `main(channel)` of a module in a session of its own. What it prints goes to our stderr."""

    def __init__(self, module: str, environment: Mapping[str, str]) -> None:
        try:
            self._start(module, environment)
        except OSError as error:
            raise ClusterError(f"A worker process cannot be started: {error}") from None

    def _start(self, module: str, environment: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            boot = _BOOT.format(module=module)
            self._process = subprocess.Popen(
                [sys.executable, "-c", boot, str(theirs.fileno()), *import_path()],
                stdin=subprocess.DEVNULL,
                stdout=2 if sys.__stderr__ else subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,
            )
            self.pid = self._process.pid
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "flowmr-watcher", sys.executable, _REAPER, str(self.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self.channel = Channel(ours.detach())
        assert self._watcher.stdin
        self._lifeline = self._watcher.stdin
        _private_descriptors.add(self._lifeline.fileno())

    def alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """Kill it with all its descendants, those that left its process group too."""
        from flowmr.runtime.process.kill import kill_session

        # Once closed, its number may be another's.
        if not self._lifeline.closed:
            kill_session(self.pid)

    def ending(self) -> str:
        """Wait for it to end, and say how it did."""
        return describe_exit(self._process.wait())

    def close(self) -> None:
        """Kill its process group, and free what it used."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._watcher.kill()
        self._watcher.wait()
        _private_descriptors.discard(self._lifeline.fileno())
        self._lifeline.close()
        self.channel.close()
        self._process.wait()


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with code {status}"
    name = {number.value: number.name for number in signal.Signals}.get(-status, f"signal {-status}")
    hint = ", as happens when the machine runs out of memory" if -status == signal.SIGKILL else ""
    return f"was killed by {name}{hint}"


def _let_go() -> None:
    """A forked child that kept these open would hide its parent's death from the other end."""
    if _private_descriptors:
        null = os.open(os.devnull, os.O_RDWR)
        while _private_descriptors:
            os.dup2(null, _private_descriptors.pop(), inheritable=False)
        os.close(null)


os.register_at_fork(after_in_child=_let_go)
