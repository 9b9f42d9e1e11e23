"""What the probes of one trial observe, and the file that they append it to from any process."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from flowmr.debug.check.contents import Contents
from flowmr.plan.nodes import Label


class Outcome(NamedTuple):
    contents: Contents
    text: str
    """Such as `gives 3` or `raises KeyError: 'a'`."""


class Call(NamedTuple):
    given: Contents
    text: str
    outcome: Outcome


class Calls(NamedTuple):
    """Those of one function in one task. `part` tells a step's functions apart."""

    label: Label
    part: int
    calls: list[Call]


class Reached(NamedTuple):
    """Records got to a combiner, whose calls are not logged."""

    label: Label


class Fault(NamedTuple):
    label: Label
    what: str
    example: list[str]
    advice: str


class Raised(NamedTuple):
    label: Label


class RepeatedKey(NamedTuple):
    """A reducer's record that holds its key twice, or `None` if some result of the task did not."""

    label: Label
    record: str | None


class Sampled(NamedTuple):
    records: int
    cut_short: bool


@dataclass(frozen=True)
class ObservationLog:
    path: str

    def add(self, observation: object) -> None:
        with open(self.path, "ab") as file:
            pickle.dump(observation, file)

    def __iter__(self) -> Iterator[Any]:
        with suppress(FileNotFoundError, EOFError), open(self.path, "rb") as file:
            while True:
                yield pickle.load(file)


@dataclass(frozen=True)
class Reporter:
    """The step that a probe watches, and the log that it writes to."""

    label: Label
    log: ObservationLog
    part: int = 0

    def fault(self, what: str, example: list[str], advice: str) -> None:
        self.log.add(Fault(self.label, what, example, advice))
