"""Runs one task. This is all that a backend calls on a worker."""

import gc
import os
import socket
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from zlib import crc32

from flowmr.core import pickling
from flowmr.core.chunks import Chunk
from flowmr.core.parcel import Parcel
from flowmr.runtime.blocks import REJECTS, Block, Outbox, chunk_frame
from flowmr.runtime.failures import failure_from
from flowmr.runtime.inputs import Fetch, Inputs
from flowmr.runtime.loading import free_setups
from flowmr.runtime.messages import Program, Report
from flowmr.runtime.outputs import frames_of
from flowmr.runtime.sampling import sampled
from flowmr.runtime.scanning import extents
from flowmr.runtime.task import TaskState, running
from flowmr.runtime.terminal import printing_over_bars

_LARGEST_OUTBOX = 96 << 20  # above the largest split, so that most tasks make one block per partition
_LOADED_PROGRAMS = 3
# At Python's default of 700, looking for cycles takes longer than the work on the records.
_RARE_COLLECTIONS = (200_000, 10, 10)

_loaded: dict[str, tuple[Program, dict[Any, Any]]] = {}
_lock = threading.Lock()


def execute(
    program: Parcel, spec: bytes, fetch: Fetch, in_driver: bool = True
) -> Generator[bytes, None, bytes]:
    """Yield the task's blocks, and return its report, which tells of any failure."""
    report = Report()
    started = time.time()
    task: TaskState | None = None
    try:
        loaded, kept = _load(program)
        task = TaskState(loaded, pickling.loads(spec), kept)
        report = task.report
        with running(task), _rare_collections(), sampled(task), printing_over_bars(loaded.bars_shown):
            if loaded.logs and not in_driver:
                loaded.logs.apply()
            for block in _blocks(task, Inputs(task, fetch)):
                report.blocks.append((block.channel, crc32(block.data)))
                report.bytes_out += len(block.data)
                yield block.data
            task.snapshots.check_singletons()
            if task.fatal:
                raise task.fatal
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        report.failure = failure_from((task and task.fatal) or error)
        report.failure.input_file = task.input_file if task else None
    if task:
        report.extents = extents(task)
        report.spilled = task.spill.size
    report.worker = f"{socket.gethostname()}:{os.getpid()}"
    report.started, report.finished = started, time.time()
    return pickling.dumps(report)


def forget(keys: Iterable[str]) -> None:
    """Drop these programs, and what their tasks kept."""
    with _lock:
        for key in keys:
            _loaded.pop(key, None)
    free_setups()


def _blocks(task: TaskState, inputs: Inputs) -> Iterator[Block]:
    outbox = Outbox(min(task.memory // 3, _LARGEST_OUTBOX), task.program.band)
    for frame in frames_of(task, inputs):
        yield from outbox.add(frame)
    task.report.weight_out = outbox.weight
    for rejections in task.rejections.pieces():
        yield from outbox.add(chunk_frame(REJECTS, Chunk(rejections)))
    yield from outbox.flush()


def _load(program: Parcel) -> tuple[Program, dict[Any, Any]]:
    """Only the latest programs stay loaded, or the tables and models of finished stages would pile up."""
    with _lock:
        known = _loaded.pop(program.key, None)
        _loaded[program.key] = known or (pickling.load_code(program.data), {})
        while len(_loaded) > _LOADED_PROGRAMS:
            del _loaded[next(iter(_loaded))]
        return _loaded[program.key]


@contextmanager
def _rare_collections() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(*_RARE_COLLECTIONS)
    try:
        yield
    finally:
        # With threads, only the task that found the usual thresholds puts them back.
        if usual != _RARE_COLLECTIONS:
            gc.set_threshold(*usual)
