"""What the spies of one trial see. It is a file, so that any process can add to it."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from flowmr.debug.check.shapes import Shape
from flowmr.plan.nodes import Label

Note = TypeVar("Note")


class Outcome(NamedTuple):
    shape: Shape
    text: str
    """Such as `gives 3` or `raises KeyError: 'a'`."""


class Call(NamedTuple):
    given: Shape
    text: str
    outcome: Outcome


class Calls(NamedTuple):
    """Those of one function in one task. `part` tells a step's functions apart."""

    label: Label
    part: int
    calls: list[Call]


class Fault(NamedTuple):
    label: Label
    what: str
    example: list[str]
    advice: str


class Reached(NamedTuple):
    """Records got to a step that has no spy of its own."""

    label: Label


class Raised(NamedTuple):
    label: Label


class Doubled(NamedTuple):
    """A reducer's record that holds its key twice, or `None` if some result of the task did not."""

    label: Label
    record: str | None


class Sampled(NamedTuple):
    records: int
    cut_short: bool


@dataclass(frozen=True)
class Journal:
    path: str

    def add(self, note: object) -> None:
        with open(self.path, "ab") as file:
            pickle.dump(note, file)

    def read(self) -> "Notes":
        return Notes(list(self._notes()))

    def _notes(self) -> Iterator[Any]:
        with suppress(FileNotFoundError, EOFError), open(self.path, "rb") as file:
            while True:
                yield pickle.load(file)


@dataclass(frozen=True)
class Notes:
    in_order: list[Any]

    def of(self, kind: type[Note]) -> list[Note]:
        return [note for note in self.in_order if isinstance(note, kind)]
