"""Turns what the probes of a trial observed into errors and warnings."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import StatisticsError
from typing import Any, TypeVar

from flowmr.core.errors import CheckError, JobError
from flowmr.debug.check.contents import alike
from flowmr.debug.check.observations import Call, Calls, Fault, Raised, Reached, RepeatedKey, Sampled
from flowmr.plan.nodes import Label

Observation = TypeVar("Observation")

_FRESH_ADVICE = (
    "Workers import modules afresh, with another hash seed. Fill tables at import or capture them, use "
    "flowmr.stable_hash for hash(), and sort a set before you list or join it"
)
_TOO_FEW = (LookupError, ArithmeticError, StopIteration, AssertionError, StatisticsError)
_SIGNS_OF_TOO_FEW = re.compile("NoneType|empty|not enough values|max_rejected=")


@dataclass(frozen=True)
class Trial:
    steps: list[Label]
    observations: list[Any]
    failure: JobError | None
    logged: list[str]
    """The engine's warnings, such as of rejected records."""

    def observed(self, kind: type[Observation]) -> list[Observation]:
        return [each for each in self.observations if isinstance(each, kind)]

    @property
    def records(self) -> int:
        return sum(each.records for each in self.observed(Sampled))

    @property
    def cut_short(self) -> bool:
        return any(each.cut_short for each in self.observed(Sampled))

    @property
    def reached(self) -> set[Label]:
        called = {each.label for each in self.observed(Calls) if each.calls}
        return called | {each.label for each in self.observed(Reached)}

    def raise_fault(self) -> None:
        """The first one, since the others may follow from it."""
        for fault in self.observed(Fault):
            raise error_for(fault)

    @property
    def failed_step(self) -> Label | None:
        """An error has only the step's name, which several may share."""
        name = (self.failure and self.failure.step) or ""
        named = [label for label in self.steps if label.text == name.removeprefix("broadcast ")]
        raised = {each.label for each in self.observed(Raised)}
        return next(iter([label for label in named if label in raised] or named), None)

    def repeated_keys(self) -> Iterator[str]:
        records: dict[Label, list[str | None]] = defaultdict(list)
        for label, record in self.observed(RepeatedKey):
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


def error_from(trial: Trial, *, fresh: bool = False) -> CheckError:
    """The engine's own account, with the line that added the step."""
    failure, step = trial.failure, trial.failed_step
    assert failure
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


def first_difference(here: Trial, fresh: Trial) -> Fault | None:
    """Only calls on equal input are compared, so the step that is named is the cause."""
    known: dict[tuple[Label, int, Any], dict[Any, Call]] = defaultdict(dict)
    for label, part, calls in here.observed(Calls):
        for call in calls:
            known[label, part, call.given.tree].setdefault(call.outcome.contents.tree, call)
    for label, part, calls in sorted(fresh.observed(Calls), key=lambda each: here.steps.index(each.label)):
        for call in calls:
            same = {} if call.given.opaque else known.get((label, part, call.given.tree), {})
            if not same or call.outcome.contents.tree in same:
                continue
            if not any(alike(call.outcome.contents, each.outcome.contents) for each in same.values()):
                first = next(iter(same.values()))
                example = [
                    f"on {call.text}",
                    f"here it {first.outcome.text}",
                    f"there it {call.outcome.text}",
                ]
                return Fault(label, "gives different results in a fresh process", example, _FRESH_ADVICE)
    return None
