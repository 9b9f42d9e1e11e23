"""Reads a command's stderr, and passes it on, but for lines that start with a given prefix.

After that prefix, `counter:GROUP,NAME,AMOUNT` adds to a counter, and `status:TEXT` sets a status.
"""

import re
import sys
import time
from collections import Counter
from contextlib import suppress

_TAIL_BYTES = 2000
_TAIL_LINES = 20
_LONGEST_LINE = 64 << 10
_STATUS_SECONDS = 5.0
_COUNTER = re.compile(r"counter:([^,]*),([^,]*),([+-]?[0-9]{1,19})")


class Stderr:
    def __init__(self, prefix: str, counters: Counter[str]) -> None:
        self._prefix = prefix
        self._counters = counters
        self._unfinished = b""
        self._tail = ""
        self._status = ""
        self._status_due = 0.0

    def take(self, data: bytes) -> bool:
        """Returns whether the child reported anything, which shows that it is alive."""
        data = self._unfinished + data
        end = len(data) if len(self._unfinished) > _LONGEST_LINE else data.rfind(b"\n") + 1
        text, self._unfinished = data[:end].decode(errors="replace"), data[end:]
        if reported := self._prefix in text:
            text = "".join(map(self._follow, text.splitlines(keepends=True)))
        self._tail = (self._tail + text)[-_TAIL_BYTES:]
        _log(text)
        return reported

    def finish(self) -> None:
        if self._unfinished:
            self.take(b"\n")

    def summary(self) -> list[str]:
        """Lines for an error."""
        self.finish()
        status = [f"its last status: {self._status[:_TAIL_BYTES]}"] if self._status else []
        tail = [f"  {line}" for line in self._tail.splitlines()[-_TAIL_LINES:]]
        return [*status, "the end of its stderr:" if tail else "it wrote nothing to stderr", *tail]

    def _follow(self, line: str) -> str:
        """Act on a line if it is a report. Returns what is left for the log."""
        if not line.startswith(self._prefix):
            return line
        report = line.removeprefix(self._prefix).strip()
        if counter := _COUNTER.fullmatch(report):
            self._counters[f"{counter[1].strip()}.{counter[2]}"] += int(counter[3])
        elif report.startswith("status:"):
            self._status = report.removeprefix("status:").strip()
            if (now := time.monotonic()) >= self._status_due:
                self._status_due = now + _STATUS_SECONDS
                _log(f"status: {self._status}\n")
        else:
            return f"Cannot parse reporter line: {line}"
        return ""


def _log(text: str) -> None:
    if text and sys.stderr:
        with suppress(OSError, ValueError):  # a log that nobody reads must not fail the job
            sys.stderr.write(text)
