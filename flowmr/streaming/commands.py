"""Runs a command by Hadoop's rules: its timeout, its attempts, and which endings are failures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from flowmr.core.errors import TransientError
from flowmr.runtime.operators.pipe import found_in
from flowmr.runtime.process.command import Child, Command
from flowmr.runtime.task.state import TaskState


@dataclass(frozen=True)
class HadoopCommand(Command):
    timeout: float
    """For how many seconds it may neither read, write nor report."""
    must_succeed: bool
    most_unread: float
    """How many bytes of its input it may leave unread."""
    attempts: int
    report_prefix: str


class HadoopChild(Child):
    option_for_files = "-file (files= in Python)"

    def __init__(
        self, command: HadoopCommand, task: TaskState, folder: str, environment: Mapping[str, str]
    ) -> None:
        super().__init__(found_in(folder, command), task, folder, environment, command.report_prefix)
        self._rules = command

    def run(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        yield from super().run(blocks)
        if self.unread > self._rules.most_unread:
            raise self.failure(
                f"ended with {self.unread:,} bytes of its input unread (a broken pipe). "
                "To allow that: -D stream.minRecWrittenToEnableSkip_=0"
            )

    def on_exit(self, status: int) -> None:
        if self._rules.must_succeed:
            super().on_exit(status)

    def on_silence(self, seconds: float) -> None:
        if seconds > self._rules.timeout:
            raise self.failure(
                f"was stopped after {self._rules.timeout:g} s without reading, writing or "
                "reporting. To allow it longer, set mapreduce.task.timeout (in ms; 0 is for ever)"
            )

    def failure(self, what: str, status: int | None = None) -> BaseException:
        if self._task.spec.attempt + 1 < self._rules.attempts:
            return TransientError(self.explained(what))
        return super().failure(what, status)
