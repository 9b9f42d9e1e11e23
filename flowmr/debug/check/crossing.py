"""Watches records where they leave Python's hands: at an exchange, or on their way through a program."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flowmr.core.data import pickling
from flowmr.core.data.batch import Batch
from flowmr.debug.check.journal import Call, Calls, Outcome
from flowmr.debug.check.shapes import bag_of, shape_of, show
from flowmr.debug.check.spies import Post
from flowmr.plan.nodes import Transformer
from flowmr.runtime.failures import describe_error
from flowmr.runtime.task.state import TaskState

_MOST_RECORDS = 3000


def report_if_stuck(value: Any, what: str, post: Post) -> bool:
    try:
        pickling.loads(pickling.dumps(value))
    except Exception as error:
        post.fault(
            f"gets {what} that cannot cross an exchange",
            [show(value), f"It cannot be pickled and loaded again: {describe_error(error)}"],
            "Keep data in it, and open files, locks and iterators out: use list(...) on an iterator",
        )
        return True
    return False


class CrossingTap:
    """A filter that keeps every record. Of a join, a sample may be broadcast where the whole is not."""

    def __init__(self, post: Post, task: TaskState) -> None:
        self._post = post
        self._left = _MOST_RECORDS

    def __call__(self, record: Any) -> bool:
        if self._left > 0:
            self._left = 0 if report_if_stuck(record, "a record", self._post) else self._left - 1
        return True


@dataclass(frozen=True)
class TransformTap:
    """Notes all that a task sends through a program as one call."""

    transformer: Transformer
    post: Post

    def __call__(self, batches: Iterator[Batch], task: TaskState) -> Iterator[Batch]:
        given: list[Any] = []
        made: list[Any] = []
        yield from _copying(self.transformer(_copying(batches, given), task), made)
        given, made = _lines(given), _lines(made)
        outcome = Outcome(bag_of(list(map(shape_of, made))), f"gives {show(made)}")
        calls = [Call(shape_of(repr(given)), show(given), outcome)] if given else []
        self.post.journal.add(Calls(self.post.label, 0, calls))


def _lines(records: list[Any]) -> list[Any]:
    """Streaming's records are blocks of lines, cut wherever the program's writes happened to end."""
    return b"".join(records).splitlines() if set(map(type, records)) == {bytes} else records


def _copying(batches: Iterator[Batch], into: list[Any]) -> Iterator[Batch]:
    for batch in batches:
        into += batch.rows()
        yield batch
