"""Runs a generated loop over chunks, and works out from its stopped frame which record failed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import repeat
from operator import length_hint
from types import CodeType, FrameType, GeneratorType
from typing import Any

from flowmr.core.chunks import Chunk, Origin, Place
from flowmr.core.errors import RecordError
from flowmr.core.immutable import ATOMS
from flowmr.core.keys import canonical
from flowmr.core.weight import weigh
from flowmr.plan import ops
from flowmr.runtime.codegen import Blame, LoopSource, Tail
from flowmr.runtime.failures import GENERATED, blame
from flowmr.runtime.sampling import STEP_AT
from flowmr.runtime.shapes import items_of, require_pair
from flowmr.runtime.sharing import Sharing
from flowmr.runtime.steps import bind
from flowmr.runtime.task import TaskState

Loop = Callable[[Iterator[Any]], Iterator[Any]]


class FusedLoop:
    def __init__(
        self, task: TaskState, steps: Sequence[ops.RecordStep], tail: Tail, names: Mapping[str, Any]
    ):
        self._task = task
        self._steps = steps
        self._tail = tail
        self._origin, self._length = Origin(), 0
        self._left: Iterable[Any] = ()
        self._views: list[Any] = []
        self.sharing = Sharing(steps, task, tail.may_change_records)
        self.blames: dict[CodeType, dict[int, Blame]] = {}
        self.names: dict[str, Any] = {
            "Generator": GeneratorType,
            "repeat": repeat,
            "ATOMS": ATOMS,
            "snapshot": task.snapshots.take,
            "weigh": weigh,
            "views": self._views,
            "without_views": self._without_views,
            "canonical": canonical,
            "items_of": items_of,
            "require_pair": require_pair,
            "explain": self._explain,
            "loop_from": cache(self._compile),
            STEP_AT: self._step_at,
            **names,
        }
        """The loop's global variables."""
        for number, step in enumerate(steps):
            bind(step, number, self.names, task, self.place)

    def over(self, chunk: Chunk) -> Iterator[Any]:
        """Use up the chunk, pausing wherever the tail has something to hand over."""
        self._origin, self._length = chunk.origin, len(chunk.records)
        records = self._left = iter(chunk.records)
        if not self.sharing.facts.read_only:  # the chunk must not keep a record that a step makes larger
            chunk.records.reverse()
            self._left, records = chunk.records, map(list.pop, repeat(chunk.records, self._length))
        loop: Loop = self.names["loop_from"](0)
        self._task.input_file = file = chunk.origin.file
        for pause in loop(records):
            yield pause
            self._task.input_file = file  # a later step may have been at work on an earlier file

    def position(self) -> int:
        """The index in the chunk of the record being worked on."""
        return self._length - length_hint(self._left) - 1

    def place(self) -> Place:
        return self._origin.locate(self.position())

    def close(self) -> None:
        """The loop's functions and globals refer to each other; this frees them without the collector."""
        self.names.clear()

    def _without_views(self, value: Any) -> Any:
        self._views.clear()
        return self._task.snapshots.take([value])

    def _compile(self, first: int) -> Loop:
        source = LoopSource(self._steps, first, self._tail, self.sharing)
        exec(compile(source.text, GENERATED, "exec"), self.names)
        loop: Loop = self.names.pop("loop")
        self.blames[loop.__code__] = source.blames
        return loop

    def _step_at(self, frame: FrameType) -> ops.Op | None:
        culprit = self.blames.get(frame.f_code, {}).get(frame.f_lineno)
        return culprit.op if culprit else None

    def _explain(self, error: BaseException, variables: Mapping[str, Any]) -> BaseException:
        stopped = error.__traceback__
        assert stopped
        culprit = self.blames[stopped.tb_frame.f_code].get(stopped.tb_lineno)
        if culprit is None:  # it came out of a generator that an outer loop answers for
            return error
        parts = tuple(variables[name] for name in culprit.record)
        record = parts[0] if len(parts) == 1 else parts
        if culprit.op is self._tail.op and isinstance(error, TypeError):
            error = _unusable_key(record) or error
        call = None
        if culprit.op is self._tail.op and self._tail.failed_call:
            with suppress(Exception):  # the record is no pair with a usable key, so nothing was called
                call = self._tail.failed_call(record)
        return blame(culprit.op, error, self.place(), record, call)


def _unusable_key(pair: Any) -> RecordError | None:
    """A dict calls a list unhashable. flowmr has more to say."""
    try:
        canonical(pair[0])
    except RecordError as error:
        return error
    return None
