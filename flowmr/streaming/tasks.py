"""What map and reduce tasks do. Their records are blocks of whole lines, and pieces of sorted runs.

The engine counts each of those as one record, so these tasks correct its counts to lines.
Arrow is imported where it is used, since a driver only builds these.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from flowmr.core.data.batch import Batch, batched
from flowmr.io.formats.writer import Output, Writer
from flowmr.plan.nodes import Label, Write
from flowmr.runtime.process.command import Command
from flowmr.runtime.task.state import TaskState
from flowmr.streaming.layout import Cut, Shuffle
from flowmr.streaming.source import TextInput
from flowmr.streaming.workplace import Kit, Workplace

if TYPE_CHECKING:
    from flowmr.streaming.pairs import Rows

T = TypeVar("T")

_LARGEST_SORT = 512 << 20


class Reducer(NamedTuple):
    """A command that gets sorted pairs with `separator` between key and value, or else only their keys."""

    command: Command
    separator: bytes | None
    cut: Cut


class Aggregate(NamedTuple):
    label: Label


@dataclass(frozen=True)
class MapTask:
    kit: Kit
    mapper: Command | None
    cut: Cut
    combiner: Reducer | Aggregate | None
    shuffle: Shuffle
    output_separator: bytes

    def __call__(self, batches: Iterator[Batch], task: TaskState, /) -> Iterator[Batch]:
        from flowmr.streaming import merging, pairs, sorting

        source = task.stage.branches[task.spec.branch].input.source
        if source and not task.spec.splits:
            return
        workplace = Workplace(self.kit, task, is_map=True)
        blocks = _records(batches)
        if isinstance(source, TextInput):
            blocks = _read(blocks, task)
        if self.mapper:
            blocks = workplace.run(self.mapper, blocks)
        if not self.shuffle.partitions:
            yield from _written(
                (pairs.rejoined(block, self.cut, self.output_separator) for block in blocks), task
            )
            return
        # One batch is sorted while the mapper writes the next.
        loads = sorting.batches(blocks, min(task.room * 3 // 4, _LARGEST_SORT))
        sort = partial(sorting.sorted_runs, cut=self.cut, shuffle=self.shuffle)
        for partition, rows in chain.from_iterable(_in_background(sort, loads, task)):
            for run in self._combined(rows, workplace, task):
                task.report.records_out += pairs.pairs_in(run)
                for payloads in batched(merging.payloads([run], task)):
                    task.report.records_out -= len(payloads)
                    yield Batch([(partition, payload) for payload in payloads])

    def _combined(self, rows: "Rows", workplace: Workplace, task: TaskState) -> Iterator["Rows"]:
        """Sorted runs. As in Hadoop, what a combiner writes stays in the partition that it read."""
        from flowmr.streaming import aggregate, pairs, sorting

        match self.combiner:
            case Reducer(command, separator, cut):
                blocks = workplace.run(command, pairs.blocks_of(rows, separator))
                for batch in sorting.batches(blocks, task.room // 4):
                    yield sorting.sorted_runs(batch, cut, replace(self.shuffle, partitions=1))[0][1]
            case Aggregate(label) if not self.shuffle.order_by:
                yield pairs.together(list(aggregate.aggregated([rows], label, partly=True)))
            case _:
                yield rows


@dataclass(frozen=True)
class ReduceTask:
    kit: Kit
    reducer: Reducer | Aggregate | None
    output_separator: bytes | None
    """`None` if there are only keys to write."""

    def __call__(self, batches: Iterator[Batch], task: TaskState, /) -> Iterator[Batch]:
        from flowmr.streaming import merging, pairs

        merge = merging.merged(_records(batches), task)
        task.report.records_in = 0

        def merged() -> Iterator["Rows"]:
            # The next rows are merged while the reducer reads these.
            for rows in _in_background(partial(next, merge), repeat(None), task):
                if rows is None:
                    return
                task.report.records_in += pairs.pairs_in(rows)
                yield rows

        return _written(self._reduced(merged(), task), task)

    def _reduced(self, batches: Iterator["Rows"], task: TaskState) -> Iterator[bytes]:
        from flowmr.streaming import aggregate, pairs

        if isinstance(self.reducer, Aggregate):
            batches = aggregate.aggregated(batches, self.reducer.label)
        if not isinstance(self.reducer, Reducer):
            yield from (block for rows in batches for block in pairs.blocks_of(rows, self.output_separator))
            return
        command, separator, cut = self.reducer
        blocks = (block for rows in batches for block in pairs.blocks_of(rows, separator))
        first = next(blocks, b"")
        for block in Workplace(self.kit, task, is_map=False).run(command, chain([first], blocks)):
            if first:  # a reducer without input runs, but Hadoop drops what it writes
                yield pairs.rejoined(block, cut, self.output_separator)


class BlockWriter(Writer):
    def write(self, batches: Iterator[Batch], output: Output) -> None:
        for blocks in map(Batch.rows, batches):
            output.write(b"".join(blocks))


def _records(batches: Iterable[Batch]) -> Iterator[Any]:
    return (record for batch in batches for record in batch.rows())


def _read(blocks: Iterable[bytes], task: TaskState) -> Iterator[bytes]:
    for block in blocks:
        task.report.records_in += block.count(b"\n") - 1
        yield block


def _written(blocks: Iterable[bytes], task: TaskState) -> Iterator[Batch]:
    output = task.stage.output.node
    writes_blocks = isinstance(output, Write) and isinstance(
        getattr(output.sink, "writer", None), BlockWriter
    )
    for block in blocks:
        task.report.records_out += block.count(b"\n") - 1 if writes_blocks else 0
        yield Batch([block])


def _in_background(function: Callable[[Any], T], items: Iterable[Any], task: TaskState) -> Iterator[T]:
    """`map`, with the calls in another thread, one item ahead. Arrow and NumPy release the GIL."""
    thread = task.cleanup.enter_context(ThreadPoolExecutor(1, "flowmr-sort"))
    pending: deque[Future[T]] = deque()
    for item in items:
        pending.append(thread.submit(function, item))
        if len(pending) > 1:
            yield pending.popleft().result()
    if pending:
        yield pending.popleft().result()
