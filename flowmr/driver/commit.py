"""Runs jobs that write, and commits their outputs only when all of them have finished."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from itertools import pairwise
from typing import Any

from flowmr.core import pickling
from flowmr.core.errors import JobError, PlanError, RecordError
from flowmr.driver.actions import scan_sources, unrolled
from flowmr.driver.audits import warn_of_rejections
from flowmr.driver.collecting import ResultsChanged, results
from flowmr.driver.config import current_settings
from flowmr.driver.events import JobFinished, ResultReady, announce
from flowmr.driver.execution import Execution
from flowmr.driver.interception import intercepted
from flowmr.driver.progress import showing_progress
from flowmr.driver.rejects import first_rejected, write_rejected
from flowmr.driver.result import Result, counters_of, stats_of
from flowmr.driver.runs import StageRun, lineage
from flowmr.driver.scans import Scan
from flowmr.driver.settings import Settings
from flowmr.driver.sizing import SMALL_JOB, WEIGHT_PER_BYTE
from flowmr.driver.tracebacks import without_inner_frames
from flowmr.io.sink import Attempt, Sink, Writing
from flowmr.plan import ops
from flowmr.plan.nodes import Node, inputs_first, walk
from flowmr.runtime.failures import brief


@without_inner_frames
def write_all(roots: Sequence[Node]) -> list[Result]:
    """`roots` are `Write` nodes."""
    if (stand_in := intercepted(roots)) is not None:
        return [stand_in] * len(roots)
    settings = current_settings()
    sinks = [root.op.sink for root in roots if isinstance(root.op, ops.Write)]
    if len(sinks) > 1:
        _check_apart(sinks, settings)
    with showing_progress(settings, any(getattr(sink, "uses_stdout", False) for sink in sinks)):
        return _write(roots, sinks, settings)


def _check_apart(sinks: Sequence[Sink[Any]], settings: Settings) -> None:
    if len(set(map(id, sinks))) < len(sinks):
        raise PlanError("One run cannot write to the same sink twice")
    # In this order, whatever is inside a folder comes right after it.
    located = sorted(
        (location.rstrip("/") + "/", sink.describe())
        for sink in sinks
        if (location := sink.location(settings.storage_options))
    )
    for (outer, first), (inner, second) in pairwise(located):
        if inner.startswith(outer):
            how = "has the same target as" if inner == outer else "has its target inside that of"
            raise PlanError(f"{second} {how} {first}. Give each a place of its own, or write their union.")


def _write(roots: Sequence[Node], sinks: Sequence[Sink[Any]], settings: Settings) -> list[Result]:
    if any(isinstance(node.op, ops.Iterate) for node in walk(roots)):
        # Refuse a bad target before the rounds, though only they tell what else the job reads.
        with ExitStack() as trial:
            _begin(roots, sinks, settings, scan_sources(roots, settings), trial)
        roots = unrolled(roots)
    scans = scan_sources(roots, settings)
    with ExitStack() as uncommitted:
        pending = _begin(roots, sinks, settings, scans, uncommitted)
        with Execution(roots, settings, scans) as execution, ExitStack() as printing:
            if any(getattr(sink, "uses_stdout", False) for sink in sinks):
                printing.enter_context(redirect_stdout(sys.stderr))
            finished = _finish(execution, sinks)
        for sink, (receipts, _) in zip(sinks, finished, strict=True):
            sink.prepare(receipts)
        for sink, (receipts, result) in zip(sinks, finished, strict=True):
            result.paths.extend(sink.commit(receipts) or ())
            pending.remove(sink)
    for _, result in finished:
        announce(ResultReady(result))
    return [result for _, result in finished]


def _begin(
    roots: Sequence[Node],
    sinks: Sequence[Sink[Any]],
    settings: Settings,
    scans: dict[ops.Read, Scan],
    stack: ExitStack,
) -> list[Sink[Any]]:
    """The sinks that are still in the returned list when `stack` closes are aborted."""
    caches = [node.op.slot.run for node in walk(roots) if isinstance(node.op, ops.Cache) and node.op.slot.run]
    inputs = [path for scan in scans.values() for path in scan.paths]
    inputs += [path for run in lineage(caches) for path in run.paths()]
    size = sum(scan.size for scan in scans.values()) + sum(run.weight for run in caches) // WEIGHT_PER_BYTE
    pending: list[Sink[Any]] = []

    def abort_if_pending(sink: Sink[Any]) -> None:
        if sink in pending:
            sink.abort()

    for root, sink in zip(roots, sinks, strict=True):
        parts_asked_for = settings.partitions or settings.split_size or _is_partitioned(root)
        sink.begin(Writing(inputs, size < SMALL_JOB and not parts_asked_for, settings.storage_options))
        pending.append(sink)
        stack.callback(abort_if_pending, sink)
    return pending


def _is_partitioned(root: Node) -> bool:
    return any(
        isinstance(node.op, ops.Repartition | ops.Route) for node in inputs_first([root], lambda n: n.inputs)
    )


def _finish(execution: Execution, sinks: Sequence[Sink[Any]]) -> list[tuple[list[Any], Result]]:
    """Each sink's receipts and result, all from one consistent set of attempts."""
    runs = [execution.complete(execution.start(stage)) for stage in execution.last_stages]
    while True:
        for run in runs:
            execution.scheduler.finish(run)
        generations = [run.generation for run in runs]
        try:
            receipts = [_receipts(execution, run, sink) for run, sink in zip(runs, sinks, strict=True)]
        except ResultsChanged:
            continue
        histories = [lineage([run]) for run in runs]
        rejected = [first_rejected(execution, history) for history in histories]
        kept = [
            write_rejected(execution, history, sink) for history, sink in zip(histories, sinks, strict=True)
        ]
        if all(run.is_done for run in runs) and generations == [run.generation for run in runs]:
            break
    warn_of_rejections(execution.counted_runs(runs))
    for run in filter(None, kept):
        assert isinstance(run.output, ops.Write)
        run.output.sink.prepare(kept_receipts := _receipts(execution, run, run.output.sink))
        run.output.sink.commit(kept_receipts)
    counters = counters_of(lineage(runs))
    ran = execution.runs[: execution.runs.index(runs[-1]) + 1]
    announce(JobFinished(ran, runs))
    stages = stats_of(ran, runs)
    return [
        (some, Result([], counters, first, stages)) for some, first in zip(receipts, rejected, strict=True)
    ]


def _receipts(execution: Execution, run: StageRun, sink: Sink[Any]) -> list[Any]:
    if isinstance(run.output, ops.Write):
        return [pickling.loads(report.value) for report in run.reports()]
    try:
        return [sink.write_chunks(results(execution.scheduler, run), Attempt(0, run.generation))]
    except RecordError as error:
        message = f"{run.output.label} failed\n  record: {brief(error.record)}\n  {error}"
        raise JobError(message, step=run.output.label.text, record=error.record) from None
