"""Works out where in a fused loop a record has to be copied, so that it stays what it was when emitted.

A record goes through all steps before the function that emitted it goes on. So it needs a copy only if it
may share an object with something else, and then only where it is kept or handed to code that may change it.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

from flowmr.core.capture import Function
from flowmr.core.facts import HARMLESS, Facts, facts_of
from flowmr.plan import ops
from flowmr.runtime.messages import functions_of
from flowmr.runtime.task import TaskState


class Sharing:
    def __init__(
        self, steps: Sequence[ops.RecordStep], task: TaskState, tail_may_change_records: bool
    ) -> None:
        self._facts = [facts_of_steps([step], task) for step in steps]
        self.facts = _together(self._facts)
        """Of all the steps."""
        self.may_repeat_input = False
        """Whether many records may hold the same part of an input record, with none of them weighed."""
        self._copies: list[bool] = []
        changes_state = any(not (facts.read_only or facts.stateless) for facts in self._facts)
        is_shared = will_change = False
        for step, facts in zip(steps, self._facts, strict=True):
            self._copies.append((is_shared or will_change) and not facts.read_only)
            if self._copies[-1]:
                is_shared = will_change = False
            fans_out = facts.lazy or isinstance(step, ops.FlatMap)
            is_shared |= fans_out or not facts.stateless
            will_change |= (fans_out and not facts.read_only) or (changes_state and not facts.stateless)
            self.may_repeat_input |= fans_out and self.facts.bounded
        self._copies.append(will_change or (is_shared and tail_may_change_records))

    def copies_before(self, number: int, *, own: bool = False) -> bool:
        """Before this step or, after the last, the tail. With `own`, between two functions of the step."""
        return not self._facts[number].read_only if own else self._copies[number]


def facts_of_steps(steps: Iterable[ops.Op], task: TaskState) -> Facts:
    return _together(facts_for(function, task) for step in steps for function in functions_of(step))


def facts_for(function: Function, task: TaskState) -> Facts:
    return task.once_per_worker((function, "facts"), lambda: facts_of(task.load(function)))


def _together(facts: Iterable[Facts]) -> Facts:
    return reduce(Facts.also, facts, HARMLESS)
