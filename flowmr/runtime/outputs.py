"""The end of a task: its records become frames for other tasks, or go to a sink."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from flowmr.core import pickling
from flowmr.core.chunks import Chunk, Origin, Place
from flowmr.core.errors import RecordError
from flowmr.io.sink import Attempt
from flowmr.plan import ops
from flowmr.plan.stages import reads_columns
from flowmr.runtime import combining, joining, sorting
from flowmr.runtime.accumulators import Accumulators
from flowmr.runtime.blocks import Frame, chunk_frame
from flowmr.runtime.dealing import as_columns
from flowmr.runtime.failures import blame, is_own_message
from flowmr.runtime.flow import Flow
from flowmr.runtime.inputs import Inputs
from flowmr.runtime.messages import Lane
from flowmr.runtime.scatter import Scatter, unsendable
from flowmr.runtime.spilled_list import with_lists
from flowmr.runtime.task import TaskState


def frames_of(task: TaskState, inputs: Inputs) -> Iterator[Frame]:
    """Do the task's work."""
    lane, output = task.program.lanes[task.spec.lane], task.program.output
    match output:
        case ops.Relay():
            yield from inputs.frames(task.spec.ports[0])
        case ops.Write():
            task.report.value = pickling.dumps(_write(output, inputs.flow(lane), task))
        case ops.Count():
            chunks = inputs.flow(lane).records(for_counting=True)
            task.report.records_out = sum(len(chunk.records) for chunk in chunks)
        case ops.SampleKeys():
            task.report.value = pickling.dumps(sorting.sample_keys(inputs.flow(lane), output))
        case ops.Collect():
            yield from _collected(output, inputs.flow(lane), task)
            if task.report.records_out == output.limit:
                return
        case ops.Store() | ops.Cache():
            yield from (_stored(output, chunk, task) for chunk in inputs.flow(lane).records())
        case ops.Repartition():
            yield from _dealt(output, inputs.flow(lane), task)
        case _:
            scatter = Scatter(output, task.program.partitions, task.memory)
            yield from _scattered(output, lane, inputs, scatter, task)
            yield from scatter.flush()
            task.report.records_out += scatter.count
    inputs.finish_reading()


def _scattered(op: ops.Op, lane: Lane, inputs: Inputs, scatter: Scatter, task: TaskState) -> Iterator[Frame]:
    match op:
        case ops.Combine() | ops.CountValues():
            for keys, accumulators in _partials(op, lane, inputs, task):
                yield from scatter.by_hash(keys, accumulators)
        case ops.Sort():
            yield from sorting.by_range(inputs.flow(lane), op, scatter)
        case ops.Route():
            for numbers, payloads, _ in inputs.flow(lane).pairs(op, as_keys=False):
                yield from scatter.add(numbers, numbers, payloads)
        case _:
            chunks = inputs.flow(lane).pairs(op)
            if isinstance(op, ops.Group) and task.program.is_large:
                from flowmr.runtime.column_groups import partitions_of

                count = task.program.partitions
                chunks = yield from as_columns(chunks, lambda keys, _: partitions_of(keys, count), task)
            for keys, values, _ in chunks:
                if isinstance(op, ops.Join):
                    joining.note_kinds(op, task.program.side, keys, task)
                yield from scatter.by_hash(keys, values)


def _partials(
    op: ops.Combine | ops.CountValues, lane: Lane, inputs: Inputs, task: TaskState
) -> combining.Partials:
    held = Accumulators(task.room)
    match op, lane:
        case ops.CountValues(), _:
            yield from combining.count(inputs.flow(lane), op, held)
        case ops.Combine(), (ops.Read() as read, [ops.KeyBy() as key_by]) if reads_columns(*lane, op):
            from flowmr.runtime.columns import fold_columns

            yield from fold_columns(read, key_by, op, held, task)
        case ops.Combine(), _:
            yield from combining.fold(inputs.flow(lane), op, held)
    yield from held.drain()


def _write(op: ops.Write, flow: Flow, task: TaskState) -> Any:
    current: Any = Chunk([])
    is_users = not type(op.sink).__module__.startswith("flowmr.")
    as_packed = op.sink.takes_packed and not flow.steps

    def lists() -> Iterator[Any]:
        nonlocal current
        for current in flow.packed if as_packed else flow.records(for_functions=is_users):
            task.report.records_out += len(current.records)
            yield with_lists(current.records) if task.has_spilled_groups else current.records

    records = task.guarded(lists())
    try:
        receipt = op.sink.write_chunks(records, Attempt(task.spec.partition, task.spec.attempt))
    except RecordError as error:
        place = Place() if error.index is None else current.origin.locate(error.index)
        raise blame(op, error, place, error.record) from None
    except BaseException as error:
        raise error if is_own_message(error) else blame(op, error, Place())  # noqa: B904
    return receipt


def _collected(op: ops.Collect, flow: Flow, task: TaskState) -> Iterator[Frame]:
    wanted = math.inf if op.limit is None else op.limit
    for records, origin in flow.records(wanted):
        if op.limit is not None:
            records = records[: op.limit - task.report.records_out]
        yield _frame(op, 0, Chunk(records, origin), Origin(), task)
        if task.report.records_out == wanted:
            return


def _dealt(op: ops.Repartition, flow: Flow, task: TaskState) -> Iterator[Frame]:
    """Deal records out in turn. Each task starts at another partition, so short tasks do not pile up."""
    turn = task.spec.partition
    for records, origin in flow.records():
        for offset in range(min(op.partitions, len(records))):
            hand = range(offset, len(records), op.partitions)
            dealt = Chunk(records[offset :: op.partitions], origin.select(hand))
            yield _frame(op, (turn + offset) % op.partitions, dealt, dealt.origin, task)
        turn += len(records)


def _stored(op: ops.Op, chunk: Chunk, task: TaskState) -> Frame:
    """Stored records keep their origin, so that a later step's failure can still name the line."""
    return _frame(op, 0, chunk, chunk.origin.select(range(len(chunk.records))), task)


def _frame(op: ops.Op, partition: int, chunk: Chunk, origin: Origin, task: TaskState) -> Frame:
    task.report.records_out += len(chunk.records)
    try:
        return chunk_frame(partition, Chunk(chunk.records, origin))
    except Exception as error:
        raise unsendable(op, _located(chunk), error) from None


def _located(chunk: Chunk) -> Iterable[tuple[Place, Any]]:
    return ((chunk.origin.locate(index), record) for index, record in enumerate(chunk.records))
