"""The state of a running task, which is what `flowmr.count` and `flowmr.context` reach."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flowmr.core.capture import Function
from flowmr.core.chunks import Place
from flowmr.core.snapshots import Snapshotter
from flowmr.io.source import Reading
from flowmr.plan.ops import Label
from flowmr.runtime import process_state
from flowmr.runtime.failures import describe_error, portable
from flowmr.runtime.loading import Loader
from flowmr.runtime.messages import Program, Rejection, Report, Spec
from flowmr.runtime.random_streams import Streams
from flowmr.runtime.spill import SpillFile, SpillRun

T = TypeVar("T")

_this_thread = threading.local()
_running: list["TaskState"] = []


@dataclass(frozen=True)
class Context:
    """Where a function is running."""

    input_file: str | None
    partition: int
    attempt: int
    """Counted from 0."""
    params: Mapping[str, Any] = field(repr=False)


class TaskState:
    def __init__(self, program: Program, spec: Spec, kept: dict[Any, Any]) -> None:
        self.program = program
        self.spec = spec
        self.memory = program.memory
        self.room = program.memory * 5 // 8
        """What a table or a sort may hold. The rest of `memory` is for blocks on their way in and out."""
        self.report = Report()
        self.has_spilled_groups = False
        self.readings: list[Reading] = []
        self.input_file: str | None = None
        self.fatal: BaseException | None = None
        """The first error that was raised through the user's code, which may have swallowed it."""
        self.cleanup = ExitStack()
        self.spill = self.cleanup.enter_context(SpillFile(program.temp_dir, self.remember))
        self.rejections = SpillRun(self.spill)
        self.snapshots = Snapshotter()
        self._kept = kept
        self._loaded: dict[Function, Any] = {}
        self.streams = Streams(program.seeds, spec.partition)
        self._loader = Loader(self)

    def load(self, function: Function) -> Any:
        """A copy for this task, with random streams of its own and nothing that another task left behind."""
        if function not in self._loaded:
            self._loaded[function] = self._loader.function(function)
        return self._loaded[function]

    def set_up(self, setup: Function) -> Any:
        """What a step's `setup` returns. It runs once in each process."""
        return self._loader.set_up(setup)

    def once_per_worker(self, key: Any, make: Callable[[], T]) -> T:
        """What `make` returns, kept for this stage's later tasks in this process."""
        with self._kept.setdefault((key, "lock"), threading.Lock()):
            if key not in self._kept:
                self._kept[key] = make()
        made: T = self._kept[key]
        return made

    def let_go(self) -> None:
        """A finished task may linger in a reference cycle, and must not keep its stage's tables alive."""
        self._kept, self._loaded = {}, {}
        self._loader = Loader(self)

    def reject(self, label: Label, place: Place, record: Any, error: Exception) -> None:
        summary = describe_error(error)
        self.report.rejected[label] += 1
        self.report.counters["rejected"] += 1
        self.report.first_rejection.setdefault(label, summary)
        self.rejections.append(Rejection(label.text, place, portable(record), summary))

    def remember(self, error: BaseException) -> None:
        self.fatal = self.fatal or error

    def guarded(self, items: Iterator[T]) -> Iterator[T]:
        """For iterators that the user's code consumes: an error in them fails the task even if caught."""
        try:
            yield from items
        except Exception as error:
            self.remember(error)
            raise

    def context(self) -> Context:
        return Context(self.input_file, self.spec.partition, self.spec.attempt, self._loader.params)


@contextmanager
def running(task: TaskState) -> Iterator[None]:
    outer = getattr(_this_thread, "task", None)
    _this_thread.task = task
    _running.append(task)
    try:
        with process_state.borrowed(), task.streams.installed(task.report.drew_from), task.cleanup:
            yield
    finally:
        task.let_go()
        _running.remove(task)
        _this_thread.task = outer


def current_task() -> TaskState | None:
    """The task of this thread or, in a thread that a function started, the only task in this process."""
    own: TaskState | None = getattr(_this_thread, "task", None)
    return own or (_running[0] if len(_running) == 1 else None)
