"""Runs bytes through a child process, which cannot outlive its task or this process."""

import errno
import fcntl
import os
import selectors
import subprocess
import sys
import termios
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import FileIO
from itertools import chain, islice
from typing import Any

from flowmr.core.data.origins import Place
from flowmr.core.errors import RecordError
from flowmr.core.secrets import redact
from flowmr.io.storage.addresses import shown
from flowmr.plan.nodes import Label, Node
from flowmr.runtime.failures import blame
from flowmr.runtime.process.command_stderr import Stderr
from flowmr.runtime.process.supervised import SupervisedProcess, describe_exit
from flowmr.runtime.task.state import TaskState

_PIPE_SIZE = 1 << 20
_TICK = 0.2
"""A task in a thread can be interrupted only between waits."""
_SHORT_TICK = 0.002
_TRICKLE = 16 << 10
"""Most programs read and write 4 KB at a time. To wake for each would cost more than a short nap."""
_BUSY_FILE_SECONDS = 1.0


@dataclass(frozen=True)
class Command:
    label: Label
    text: str
    """As the user wrote it."""
    argv: Sequence[str]


class Child:
    """One run of a command. A single thread serves its three pipes, so that none can block another."""

    option_for_files = "files="
    """How the user ships a program."""

    def __init__(
        self,
        command: Command,
        task: TaskState,
        folder: str | None,
        environment: Mapping[str, str],
        report_prefix: str = "reporter:",
    ) -> None:
        self.input_name = _input_name(task)
        self.unread = 0
        """How many bytes of its input it had not read when it ended."""
        self._command = command
        self._task = task
        self._folder = folder
        self._environment = environment
        self._stderr = Stderr(report_prefix, task.report.counters)
        self._unsent = memoryview(b"")

    def run(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Its output, in pieces that may end anywhere."""
        # Earlier steps start first: a process that they forked later would hold the pipes open.
        blocks = chain(list(islice(blocks, 1)), blocks)
        with self._task.cleanup.enter_context(ExitStack()) as stack:
            (stdin, feed), (output, stdout), (errors, stderr) = (_pipe(stack) for _ in range(3))
            for ours in (feed, output, errors):
                os.set_blocking(ours.fileno(), False)
            with stdout, stderr:
                process = self._start(stdin=stdin, stdout=stdout, stderr=stderr)
                stack.callback(process.close)
            yield from self._serve(process, blocks, feed, output, errors)
            unread = len(self._unsent) + _waiting_in(stdin)
        self.on_exit(process.returncode)
        # Earlier steps run to their end, so that their counters and errors do not depend on timing.
        self.unread = unread + sum(map(len, blocks))

    def on_exit(self, status: int) -> None:
        if status:
            raise self.failure(describe_exit(status), status)

    def on_silence(self, seconds: float) -> None:
        """Told for how long it has neither read, written nor reported. To raise an error stops it."""

    def explained(self, what: str) -> str:
        lines = [f"the command `{self._command.text}` {what}", f"input: {self.input_name}"]
        return redact("\n".join(lines + self._stderr.summary()))

    def failure(self, what: str, status: int | None = None) -> BaseException:
        command = self._command
        error = RecordError(self.explained(what))
        if status is not None:
            error.__cause__ = subprocess.CalledProcessError(status, redact(command.text))
        return blame(Node(command.label), error, input_place(self._task))

    def _serve(
        self,
        process: SupervisedProcess,
        blocks: Iterator[bytes],
        feed: FileIO,
        output: FileIO,
        errors: FileIO,
    ) -> Iterator[bytes]:
        silence = 0.0
        with selectors.PollSelector() as selector:
            selector.register(feed, selectors.EVENT_WRITE)
            selector.register(output, selectors.EVENT_READ)
            selector.register(errors, selectors.EVENT_READ)
            while not output.closed or process.poll() is None:
                began = time.monotonic()
                ready = {key.fileobj for key, _ in selector.select(_SHORT_TICK if output.closed else _TICK)}
                reported = errors in ready and self._stderr.take(_receive(errors, selector))
                silence = 0.0 if reported or ready - {errors} else silence + time.monotonic() - began
                sent = self._send(blocks, feed, selector) if feed in ready else 0
                if data := _receive(output, selector) if output in ready else b"":
                    yield data
                if 0 < sent + len(data) < _TRICKLE:
                    time.sleep(_SHORT_TICK)
                self.on_silence(silence)
        if not errors.closed:
            self._stderr.take(errors.read(_PIPE_SIZE) or b"")
        self._stderr.finish()

    def _send(self, blocks: Iterator[bytes], feed: FileIO, selector: selectors.BaseSelector) -> int:
        self._unsent = self._unsent or memoryview(next(filter(None, blocks), b""))
        if not self._unsent:
            selector.unregister(feed)
            feed.close()
            return 0
        sent = feed.write(self._unsent) or 0
        self._unsent = self._unsent[sent:]
        return sent

    def _start(self, **pipes: Any) -> SupervisedProcess:
        argv, deadline = self._command.argv, time.monotonic() + _BUSY_FILE_SECONDS
        while True:
            try:
                return SupervisedProcess(argv, cwd=self._folder, env=self._environment, **pipes)
            except (OSError, ValueError) as error:
                code = getattr(error, "errno", None)
                if code == errno.ENOEXEC and argv[0] != "/bin/sh":  # a script without a #! line
                    argv = ["/bin/sh", "-c", '"$@"', "sh", *argv]
                # A file that was just shipped is busy while another thread's new child still has it open.
                elif code != errno.ETXTBSY or time.monotonic() > deadline:
                    raise self.failure(f"cannot be started: {self._why_not(error)}") from None

    def _why_not(self, error: Exception) -> str:
        if isinstance(error, PermissionError):
            return f"it is not executable. Use chmod +x, or ship it with {self.option_for_files}"
        if not isinstance(error, FileNotFoundError):
            return str(error)
        program = self._command.argv[0]
        with suppress(OSError), open(os.path.join(self._folder or "", program), "rb") as script:
            first = script.readline(200).decode(errors="replace").removesuffix("\n")
            advice = (
                "Save it with Unix line ends" if first.endswith("\r") else "Install that, or name another"
            )
            return f"its first line, {first!r}, names an interpreter that is not on this worker. {advice}"
        return f"this worker has no program {program!r}. Install it, or ship it with {self.option_for_files}"


def input_place(task: TaskState) -> Place:
    """The file that a task reads, if it reads just one."""
    names = {split.name for split in task.spec.splits}
    return Place(names.pop() or None) if len(names) == 1 else Place()


def _input_name(task: TaskState) -> str:
    names = list(dict.fromkeys(shown(split.name) for split in task.spec.splits if split.name))
    files = f" ({names[0]}{f' and {len(names) - 1:,} more' if names[1:] else ''})" if names else ""
    return f"{'split' if task.spec.splits else 'partition'} {task.spec.partition}{files}"


def _pipe(stack: ExitStack) -> tuple[FileIO, FileIO]:
    reading, writing = os.pipe()
    with suppress(AttributeError, OSError):  # only Linux can, and only within a quota
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    return stack.enter_context(FileIO(reading, "r")), stack.enter_context(FileIO(writing, "w"))


def _receive(pipe: FileIO, selector: selectors.BaseSelector) -> bytes:
    if (data := pipe.read(_PIPE_SIZE)) == b"":
        selector.unregister(pipe)
        pipe.close()
    return data or b""


def _waiting_in(pipe: FileIO) -> int:
    """We keep the child's end of its input open, so what it left unread is counted, not raced for."""
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
