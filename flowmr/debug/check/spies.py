"""Stands in for a user's function during a trial, and notes what it does wrong."""

import io
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from types import GeneratorType
from typing import Any, Literal, NamedTuple

from flowmr.core.shipping.function import Function
from flowmr.debug.check.captured import Captured
from flowmr.debug.check.journal import Call, Calls, Doubled, Fault, Journal, Outcome, Raised
from flowmr.debug.check.shapes import Shape, alike, bag_of, shape_of, show
from flowmr.io.formats.tables import rows_of
from flowmr.plan.nodes import Label
from flowmr.runtime.failures import describe_error
from flowmr.runtime.task.state import TaskState, current_task

Role = Literal["map", "reduce", "answer", "flat_map", "batch", "partition"]
"""How the engine calls a function. What an `answer` function returns is no record."""

_MOST_CALLS = 3000
_MOST_PARTS = 100_000
_MOST_REPLAYS = 100


@dataclass(frozen=True)
class Post:
    """Where in the plan a spy stands, and where it reports."""

    label: Label
    journal: Journal
    part: int = 0

    def fault(self, what: str, example: list[str], advice: str) -> None:
        self.journal.add(Fault(self.label, what, example, advice))


class StandIn(Function):
    """Takes a function's place in a plan. Each task gets what `make` returns for it."""

    def __init__(self, make: Callable[[TaskState], Any], like: Function | None = None) -> None:
        self.name, self.yields = (like.name, like.yields) if like else ("check", False)
        self.payload, self.modules = b"", like.modules if like else frozenset()
        self._make = make

    def load(self) -> Any:
        task = current_task()
        assert task
        return self._make(task)


def spied(function: Function, role: Role, post: Post) -> Function:
    return StandIn(partial(_start, function, role, post), function)


def _start(function: Function, role: Role, post: Post, task: TaskState) -> "Spy":
    spy = Spy(task.load(function), role, post, task)
    task.cleanup.callback(spy.close)
    return spy


@dataclass
class _Spent:
    """What a spy has used up in all the tasks of its stage."""

    calls: int = 0
    parts: int = 0

    def __bool__(self) -> bool:
        return self.calls >= _MOST_CALLS or self.parts >= _MOST_PARTS


class _Seen(NamedTuple):
    """A value, and what it held at the time."""

    value: Any
    shape: Shape
    text_then: str | None

    @classmethod
    def now(cls, value: Any) -> "_Seen":
        shape = shape_of(value)
        return cls(value, shape, show(value) if shape.mutable else None)

    @property
    def text(self) -> str:
        return self.text_then or show(self.value)

    def has_changed(self) -> bool:
        return self.shape.mutable and shape_of(self.value).tree != self.shape.tree


class _Made(NamedTuple):
    """What one call did. `returned` can still be handed to the engine."""

    returned: Any
    records: list[_Seen]
    error: Exception | None
    outcome: Outcome


class Spy:
    """It raises nothing of its own, as `on_error="skip"` would swallow that."""

    def __init__(self, function: Any, role: Role, post: Post, task: TaskState) -> None:
        self._function = function
        self._role = role
        self._post = post
        self._task = task
        self._spent = task.once_per_worker(post, _Spent)
        self._captured = None if self._spent else Captured(function)
        self._calls: list[Call] = []
        self._repeatable: list[tuple[Call, Callable[[], Outcome]]] = []
        self._emitted: list[_Seen] = []
        self._doubled: list[str | None] = []
        self._raised = False

    def __call__(self, *arguments: Any) -> Any:
        self._raised = True
        returned = self._function(*arguments) if self._spent else self._watched(arguments)
        self._raised = False
        return returned

    def close(self) -> None:
        self._watch_emitted(self._emitted)
        with redirect_stdout(io.StringIO()):
            self._replay()
        journal, label = self._post.journal, self._post.label
        journal.add(Calls(label, self._post.part, self._calls))
        if self._doubled:
            journal.add(Doubled(label, self._doubled[0] if all(self._doubled) else None))
        if self._raised:
            journal.add(Raised(label))

    def _watched(self, arguments: tuple[Any, ...]) -> Any:
        if self._role == "partition":
            arguments = (list(arguments[0]),)
        # The second argument of a batch function comes from its setup.
        given = _Seen.now(arguments if self._role == "reduce" else arguments[0])
        made = self._call(arguments)
        self._watch_emitted(made.records)
        self._watch_input(given)
        self._calls.append(Call(given.shape, given.text, made.outcome))
        self._spent.calls += 1
        self._spent.parts += given.shape.parts + made.outcome.shape.parts
        if self._role != "answer":
            self._emitted += made.records
        if not given.shape.opaque:  # an iterator or a file would be used up
            self._repeatable.append((self._calls[-1], partial(self._again, arguments, self._task.input_file)))
        if made.error:
            raise made.error
        if self._role == "reduce" and type(made.returned) is not GeneratorType:
            self._doubled.append(_doubled(arguments[0], made.returned))
        return made.returned

    def _call(self, arguments: tuple[Any, ...]) -> _Made:
        first, *rest = arguments
        if self._role == "partition":
            first = iter(first)
        elif self._role == "batch" and hasattr(first, "copy"):  # the list or data frame is the function's own
            first = first.copy()
        try:
            returned = self._function(first, *rest)
            if (items := self._items_in(returned)) is None:
                seen = _Seen.now(returned)
                return _Made(returned, [seen], None, Outcome(seen.shape, f"gives {seen.text}"))
            records = [_Seen.now(record) for record in items]
        except Exception as error:
            raised = Outcome(shape_of(("raised", type(error))), f"raises {describe_error(error)}")
            return _Made(None, [], error, raised)
        values = [record.value for record in records]
        outcome = Outcome(bag_of([record.shape for record in records]), f"gives {show(values)}")
        return _Made((value for value in values), records, None, outcome)

    def _items_in(self, returned: Any) -> Iterable[Any] | None:
        if self._role in ("map", "reduce", "answer"):
            return returned if type(returned) is GeneratorType and self._role != "answer" else None
        items = returned if self._role == "flat_map" else rows_of(returned)
        return items if isinstance(items, Iterable) and not isinstance(items, str | bytes | dict) else None

    def _again(self, arguments: tuple[Any, ...], input_file: str | None) -> Outcome:
        self._task.input_file = input_file
        return self._call(arguments).outcome

    def _replay(self) -> None:
        pairs = self._repeatable[:: len(self._repeatable) // _MOST_REPLAYS + 1]
        replays = [partial(_comes_out_the_same, *pair) for pair in pairs]
        if self._captured and (change := self._captured.harmful_change(replays)):
            self._post.fault(
                "changes a value that it has captured",
                [change],
                "Each task has its own copy, so the result depends on the splits and the driver sees no "
                "change. Emit what you need and combine it, or use flowmr.count",
            )
        for call, again in reversed(pairs):
            if not alike(call.outcome.shape, (second := again()).shape):
                self._post.fault(
                    "gives different results on a second run",
                    [f"on {call.text}", f"first it {call.outcome.text}", f"then it {second.text}"],
                    "A task may run twice. Make the result depend on the input alone: seed random numbers "
                    "from the record, and pass the time in as a value",
                )
                return

    def _watch_input(self, given: _Seen) -> None:
        if given.has_changed():
            self._post.fault(
                "changes its input",
                [f"before: {given.text}", f"after:  {show(given.value)}"],
                "Whoever else calls the function would lose that value. Make a new one, such as "
                "{**row, 'tag': tag} or sorted(values)",
            )

    def _watch_emitted(self, records: list[_Seen]) -> None:
        if changed := next(filter(_Seen.has_changed, records), None):
            self._post.fault(
                "changes an object that it has already emitted",
                [f"emitted: {changed.text}", f"later:   {show(changed.value)}"],
                "Called by itself, the function would change the earlier record too. Emit a copy each time, "
                "such as {**row, 'tag': tag} or list(items)",
            )


def _comes_out_the_same(call: Call, again: Callable[[], Outcome]) -> bool:
    return alike(call.outcome.shape, again().shape)


def _doubled(key: Any, result: Any) -> str | None:
    repeats = isinstance(result, tuple) and len(result) == 2 and shape_of(result[0]) == shape_of(key)
    return show((key, result)) if repeats else None
