"""A table of one accumulator per key, which knows when it has outgrown the task's memory."""

from collections.abc import Iterator
from typing import Any

from flowmr.core.chunks import drained
from flowmr.core.weight import weigh_all

WEIGHT_PER_ENTRY = 64


class Accumulators:
    def __init__(self, room: int) -> None:
        self.table: dict[Any, Any] = {}
        self._room = room
        self._added = 0
        self._next_weighing = room
        self._may_outgrow_values = False

    @property
    def allowance(self) -> int:
        """How many bytes may go in before `is_full` has to be asked."""
        return self._next_weighing - self._added

    def expect_any_growth(self) -> None:
        """A user's accumulator may grow by more than its values weigh, so it is weighed early and often."""
        if not self._may_outgrow_values:
            self._may_outgrow_values, self._next_weighing = True, 0

    def is_full(self, added: int) -> bool:
        """Note that up to `added` bytes went in. The table is weighed only once it could be full."""
        self._added += added
        if self._added <= self._next_weighing:
            return False
        weight = weigh_all(self.table) + weigh_all(self.table.values()) + WEIGHT_PER_ENTRY * len(self.table)
        free = max(self._room - weight, self._room // 4)
        if self._may_outgrow_values:
            free = min(self._added, free * self._added // max(weight, self._added), 16 * weight + (1 << 20))
        self._next_weighing = self._added + free
        return weight > self._room * 3 // 4

    def drain(self) -> Iterator[tuple[list[Any], list[Any]]]:
        """Empty the table into lists of keys and lists of their accumulators."""
        keys, accumulators = list(self.table), list(self.table.values())
        self.table.clear()
        self._added, self._next_weighing = 0, 0 if self._may_outgrow_values else self._room
        return ((some_keys, some) for some_keys, some in drained(keys, accumulators))
