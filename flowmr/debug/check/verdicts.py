"""Reads the journals of trials, and says what is wrong."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import StatisticsError
from typing import Any

from flowmr.core.errors import CheckError, JobError
from flowmr.debug.check.journal import Call, Calls, Doubled, Fault, Notes, Raised, Reached, Sampled
from flowmr.debug.check.shapes import alike
from flowmr.plan.nodes import Label

_FRESH_ADVICE = (
    "Workers import modules afresh, with another hash seed. Fill tables at import or capture them, use "
    "flowmr.stable_hash for hash(), and sort a set before you list or join it"
)
_TOO_FEW = (LookupError, ArithmeticError, StopIteration, AssertionError, StatisticsError)
_SIGNS_OF_TOO_FEW = re.compile("NoneType|empty|not enough values|max_rejected=")


@dataclass(frozen=True)
class Trial:
    notes: Notes
    failure: JobError | None
    logged: list[str]
    """The engine's warnings, such as of rejected records."""

    @property
    def records(self) -> int:
        return sum(note.records for note in self.notes.of(Sampled))

    @property
    def cut_short(self) -> bool:
        return any(note.cut_short for note in self.notes.of(Sampled))

    @property
    def reached(self) -> set[Label]:
        called = {note.label for note in self.notes.of(Calls) if note.calls}
        return called | {note.label for note in self.notes.of(Reached)}

    def raise_fault(self) -> None:
        """The first one, since the others may follow from it."""
        for fault in self.notes.of(Fault):
            raise error_for(fault)

    def failed_step(self, steps: Sequence[Label]) -> Label | None:
        """An error has only the step's name, which several may share."""
        name = (self.failure and self.failure.step) or ""
        named = [label for label in steps if label.text == name.removeprefix("broadcast ")]
        raised = {note.label for note in self.notes.of(Raised)}
        return next(iter([label for label in named if label in raised] or named), None)

    def doubled_keys(self) -> Iterator[str]:
        records: dict[Label, list[str | None]] = defaultdict(list)
        for label, record in self.notes.of(Doubled):
            records[label].append(record)
        for label, found in records.items():
            if all(found):
                yield (
                    f"{located(label)} returns (key, result), so its records hold the key twice: {found[0]}. "
                    "Return the result alone, or yield the pair"
                )


def located(label: Label) -> str:
    return f"{label} at {label.site}" if label.site else label.text


def error_for(fault: Fault) -> CheckError:
    message = "\n  ".join([f"{located(fault.label)} {fault.what}", *fault.example])
    error = CheckError(f"{message}\n{fault.advice}", step=fault.label.text)
    error.site = fault.label.site
    return error


def error_from(failure: JobError, step: Label | None, *, fresh: bool = False) -> CheckError:
    """The engine's own account, with the line that added the step."""
    message = str(failure)
    if step and failure.step:
        message = message.replace(failure.step, located(step), 1)
        message = message.replace(f"\n  the step was added at {step.site}", "")
    if fresh:
        message += f"\nIt fails only in a fresh process. {_FRESH_ADVICE}"
    where = {name: getattr(failure, name) for name in ("step", "file", "line", "last_line", "record", "key")}
    error = CheckError(message, **where)
    if step:
        error.step, error.site = step.text, step.site
    error.__cause__ = failure.__cause__
    return error


def may_lack_records(error: BaseException) -> bool:
    """Whether it is what comes of a group with too few values, or a join or a table with no match."""
    return isinstance(error, _TOO_FEW) or bool(_SIGNS_OF_TOO_FEW.search(str(error)))


def first_difference(here: Trial, fresh: Trial, steps: Sequence[Label]) -> Fault | None:
    """Only calls on equal input are compared, so the step that is named is the cause."""
    known: dict[tuple[Label, int, Any], dict[Any, Call]] = defaultdict(dict)
    for label, part, calls in here.notes.of(Calls):
        for call in calls:
            known[label, part, call.given.tree].setdefault(call.outcome.shape.tree, call)
    for label, part, calls in sorted(fresh.notes.of(Calls), key=lambda note: steps.index(note.label)):
        for call in calls:
            same = {} if call.given.opaque else known.get((label, part, call.given.tree), {})
            if not same or call.outcome.shape.tree in same:
                continue
            if not any(alike(call.outcome.shape, each.outcome.shape) for each in same.values()):
                first = next(iter(same.values()))
                example = [
                    f"on {call.text}",
                    f"here it {first.outcome.text}",
                    f"there it {call.outcome.text}",
                ]
                return Fault(label, "gives different results in a fresh process", example, _FRESH_ADVICE)
    return None
