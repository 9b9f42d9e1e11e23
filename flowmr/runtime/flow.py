"""A task's records on their way: chunks, and the record-wise steps that are yet to be applied to them."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from flowmr.core.chunks import Chunk, Derived, Origin, PackedChunk, drained
from flowmr.core.packed import unpacked
from flowmr.core.weight import CHUNK_RECORDS, CHUNK_WEIGHT
from flowmr.plan import ops
from flowmr.plan.stages import MOST_FUSED
from flowmr.runtime.codegen import APPEND, Tail
from flowmr.runtime.fused import FusedLoop
from flowmr.runtime.task import TaskState

_APPEND_PAIR = "out.append({key})\nvalues.append({value})"
_APPEND_KEYED = """
out.append({key} if type({key}) is str or type({key}) is int else canonical({key}))
values.append({value})
"""


class Pairs(NamedTuple):
    keys: list[Any]
    values: list[Any]
    origin: Origin


@dataclass(frozen=True)
class Flow:
    """Steps wait here until something consumes the records, so that they and it become one loop."""

    task: TaskState
    packed: Iterator[Chunk | PackedChunk]
    steps: tuple[ops.RecordStep, ...] = ()

    @property
    def chunks(self) -> Iterator[Chunk]:
        """The records before the steps."""
        return (Chunk(unpacked(records), origin) for records, origin in self.packed)

    def then(self, step: ops.RecordStep) -> "Flow":
        if len(self.steps) == MOST_FUSED:
            return Flow(self.task, self.records(for_functions=True), (step,))
        return replace(self, steps=(*self.steps, step))

    def records(
        self, wanted: float = math.inf, *, for_functions: bool = False, for_counting: bool = False
    ) -> Iterator[Chunk]:
        """The records. No step runs on more of them than it takes to make `wanted`.

        Records that go on to the user's functions share nothing. For counting, a chunk may be of any weight.
        """
        if not self.steps:
            return self.chunks
        tail = Tail(ops.Op(self.steps[-1].label), APPEND, may_change_records=for_functions)
        return (Chunk(records, origin) for records, _, origin in self._lists(tail, wanted, for_counting))

    def pairs(
        self, consumer: ops.Op, *, as_keys: bool = True, for_functions: bool = False
    ) -> Iterator[Pairs]:
        """The records, which must be pairs, taken apart. With `as_keys`, the keys are canonical."""
        lines = _APPEND_KEYED if as_keys else _APPEND_PAIR
        return self._lists(Tail(consumer, lines, may_change_records=for_functions), math.inf)

    def loop(self, tail: Tail, names: Mapping[str, Any]) -> closing[FusedLoop]:
        return closing(FusedLoop(self.task, self.steps, tail, names))

    def _lists(self, tail: Tail, wanted: float, any_weight: bool = False) -> Iterator[Pairs]:
        out: list[Any] = []
        values: list[Any] = []
        marks: list[int] = []

        def take(origin: Origin, start: int) -> Iterator[Pairs]:
            nonlocal wanted
            wanted -= len(out)
            taken = Pairs(out.copy(), values.copy(), Derived(base=origin, start=start, marks=marks.copy()))
            for emptied in (out, values, marks):
                emptied.clear()
            loop.names.update(limit=min(wanted, CHUNK_RECORDS), room=CHUNK_WEIGHT)
            return _cut(taken) if loop.sharing.may_repeat_input and not any_weight else iter([taken])

        limits = {"limit": min(wanted, CHUNK_RECORDS), "room": CHUNK_WEIGHT}
        with self.loop(tail, {"out": out, "values": values, "marks": marks, **limits}) as loop:
            for chunk in self.chunks:
                start = 0
                marks.clear()
                for _ in loop.over(chunk):
                    yield from take(chunk.origin, start)
                    start = loop.position()
                    marks.append(0)
                if out:
                    yield from take(chunk.origin, start)


def _cut(pairs: Pairs) -> Iterator[Pairs]:
    """Many records may hold one large part of their input, and each gets its own when they are pickled."""
    start = 0
    for keys, *values in drained(*filter(None, pairs[:2])):
        origin = Derived(base=pairs.origin, start=start, marks=range(len(keys)))
        start += len(keys)
        yield Pairs(keys, values[0] if values else [], origin)
