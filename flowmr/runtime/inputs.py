"""The start of a task: its splits or blocks become a flow, and the lane's steps are laid on that."""

from collections.abc import Callable, Iterator, Sequence
from zlib import crc32

from flowmr.core.chunks import Chunk, Keys, PackedChunk
from flowmr.core.errors import BlockLost
from flowmr.core.packed import Zipped
from flowmr.plan import ops
from flowmr.runtime import batches, grouping, joining, merging, sorting
from flowmr.runtime.blocks import Frame, frames_in, read_chunk
from flowmr.runtime.failures import InputLost
from flowmr.runtime.flow import Flow
from flowmr.runtime.messages import Input, Lane
from flowmr.runtime.sampling import credited
from flowmr.runtime.scanning import scan
from flowmr.runtime.scatter import Batch, read_batch, read_columns
from flowmr.runtime.task import TaskState

Fetch = Callable[[int], bytes]


class Inputs:
    def __init__(self, task: TaskState, fetch: Fetch) -> None:
        self._task = task
        self._fetch = fetch
        self._ports = iter(task.spec.ports)
        self._scanned: Iterator[Chunk] = iter(())

    def flow(self, lane: Lane) -> Flow:
        flow = Flow(self._task, credited(lane.head, self._head(lane.head)))
        for step in lane.steps:
            flow = (
                flow.then(step)
                if isinstance(step, ops.RecordStep)
                else Flow(self._task, credited(step, self._apply(step, flow)))
            )
        return flow

    def frames(self, port: Sequence[Input]) -> Iterator[Frame]:
        """Only one block is held at a time."""
        for position, checksum in port:
            try:
                block = self._fetch(position)
            except BlockLost as error:
                raise InputLost(position, error) from None
            if crc32(block) != checksum:
                raise InputLost(position, BlockLost("a block is damaged: its checksum is wrong"))
            self._task.report.bytes_in += len(block)
            yield from frames_in(block)

    def finish_reading(self) -> None:
        """A function may stop early, but the next split's lines and start depend on where this one ends."""
        for _ in self._scanned:
            pass

    def _head(self, head: ops.Op) -> Iterator[Chunk | PackedChunk]:
        task = self._task
        match head:
            case ops.Read():
                self._scanned = scan(head, task)
                return self._scanned
            case ops.Combine() | ops.CountValues():
                return merging.results(head, self._batches(), task)
            case ops.Group():
                return self._groups(head, self.frames(next(self._ports)))
            case ops.CoGroup():
                return grouping.cogroup_chunks(head, self._batches(sides=2), task)
            case ops.Join():
                return joining.joined(head, self._batches(sides=2), task)
            case ops.Sort():
                return sorting.sorted_range(head, self.frames(next(self._ports)), task)
            case ops.Route():
                return (Chunk(batch.values) for batch in self._batches())
            case ops.Probe():  # a side that had been partitioned before the other turned out small
                return (
                    PackedChunk(Zipped((keys, values)), Keys(keys=keys))
                    for _, keys, values, _ in self._batches()
                )
        return self._stored(next(self._ports))

    def _apply(self, step: ops.Op, flow: Flow) -> Iterator[Chunk | PackedChunk]:
        match step:
            case ops.MapBatches():
                return batches.map_batches(step, flow.records(for_functions=True), self._task)
            case ops.MapPartitions():
                return batches.map_partitions(step, flow.records(for_functions=True), self._task)
            case ops.Transform():
                return step.transformer(flow.records(), self._task)
            case ops.Probe():
                port = next(self._ports)
                version = step, *(checksum for _, checksum in port)
                return joining.probe(flow, step, version, lambda: map(read_batch, self.frames(port)))
        raise NotImplementedError(step)

    def _groups(self, op: ops.Group, frames: Iterator[Frame]) -> Iterator[Chunk | PackedChunk]:
        columns, frames = read_columns(frames, self._task.room)
        if columns:
            from flowmr.runtime import column_groups

            self._task.report.records_in += sum(frame.length for frame in columns)
            yield from column_groups.groups(columns, self._task)
        else:
            yield from grouping.group_chunks(op, self._read([frames]), self._task)

    def _batches(self, sides: int = 1) -> Iterator[Batch]:
        # The ports are taken now, in the order of the lane, and read only when the records are needed.
        return self._read([self.frames(next(self._ports)) for _ in range(sides)])

    def _read(self, sides: list[Iterator[Frame]]) -> Iterator[Batch]:
        for side, frames in enumerate(sides):
            for frame in frames:
                batch = read_batch(frame, side)
                self._task.report.records_in += len(batch.keys)
                yield batch

    def _stored(self, port: Sequence[Input]) -> Iterator[Chunk]:
        for frame in self.frames(port):
            chunk = read_chunk(frame)
            self._task.report.records_in += len(chunk.records)
            self._task.input_file = chunk.origin.file
            yield chunk
