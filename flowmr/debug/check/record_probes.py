"""Probes for records that cross an exchange, or that go through an external program."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flowmr.core.data import pickling
from flowmr.core.data.batch import Batch
from flowmr.debug.check.contents import contents_of, show, unordered
from flowmr.debug.check.observations import Call, Calls, Outcome, Reporter
from flowmr.plan.nodes import Transformer
from flowmr.runtime.failures import describe_error
from flowmr.runtime.task.state import TaskState

_MOST_RECORDS = 3000


def report_if_unpicklable(value: Any, what: str, reporter: Reporter) -> bool:
    try:
        pickling.loads(pickling.dumps(value))
    except Exception as error:
        reporter.fault(
            f"gets {what} that cannot cross an exchange",
            [show(value), f"It cannot be pickled and loaded again: {describe_error(error)}"],
            "Keep data in it, and open files, locks and iterators out: use list(...) on an iterator",
        )
        return True
    return False


class ExchangeProbe:
    """A filter that keeps every record. Of a join, a sample may be broadcast where the whole is not."""

    def __init__(self, reporter: Reporter, task: TaskState) -> None:
        self._reporter = reporter
        self._left = _MOST_RECORDS

    def __call__(self, record: Any) -> bool:
        if self._left > 0:
            self._left = 0 if report_if_unpicklable(record, "a record", self._reporter) else self._left - 1
        return True


@dataclass(frozen=True)
class TransformProbe:
    """Notes all that a task sends through a program as one call."""

    transformer: Transformer
    reporter: Reporter

    def __call__(self, batches: Iterator[Batch], task: TaskState) -> Iterator[Batch]:
        given: list[Any] = []
        made: list[Any] = []
        yield from _copying(self.transformer(_copying(batches, given), task), made)
        outcome = Outcome(unordered(list(map(contents_of, made))), f"gives {show(made)}")
        calls = [Call(contents_of(repr(given)), show(given), outcome)] if given else []
        self.reporter.log.add(Calls(self.reporter.label, 0, calls))


def _copying(batches: Iterator[Batch], into: list[Any]) -> Iterator[Batch]:
    for batch in batches:
        into += batch.rows()
        yield batch
