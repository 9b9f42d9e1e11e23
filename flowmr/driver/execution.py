"""Runs a plan's stages in order, and settles on the way what depends on the data: sizes, ranges and joins."""

import sys
import weakref
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, Self

from flowmr.core.capture import Snapshot, snapshot
from flowmr.driver import layouts
from flowmr.driver.audits import audit
from flowmr.driver.progress import bars_shown
from flowmr.driver.ranges import find_bounds
from flowmr.driver.registry import backend_for
from flowmr.driver.runs import Layout, StageRun, Work, new_group
from flowmr.driver.scans import Scan
from flowmr.driver.scheduler import Scheduler
from flowmr.driver.seeding import Seeding, stage_seeder
from flowmr.driver.settings import Settings
from flowmr.driver.shipping import own_modules, pack_code
from flowmr.driver.sizing import (
    SMALL_JOB,
    WEIGHT_PER_BYTE,
    band_for,
    fits_broadcast,
    is_large,
    partitions_for,
)
from flowmr.plan import ops
from flowmr.plan.nodes import Node, inputs_first, walk
from flowmr.plan.optimise import optimise
from flowmr.plan.stages import Feed, Stage, all_stages, cut
from flowmr.runtime.logs import LogSettings
from flowmr.runtime.messages import Lane, Program

_BROADCASTABLE = {"inner": (1, 0), "left": (1,), "semi": (1,), "anti": (1,), "right": (0,), "outer": ()}

_dropped_caches: list[StageRun] = []


class Execution:
    """One job. As a context manager, it stops the job's tasks and frees its blocks at the end."""

    def __init__(self, roots: Sequence[Node], settings: Settings, scans: dict[ops.Read, Scan]) -> None:
        self.settings = settings
        self.last_stages = cut(optimise(roots))
        self.runs: list[StageRun] = []
        self._scans = scans
        self._modules = frozenset().union(*(_modules_of(node.op) for node in walk(roots)))
        self._modules |= snapshot(settings.params, "params")[1]
        own = own_modules(self._modules)
        self._code = pack_code(own, tuple(sys.argv))
        self._seeding = Seeding(own)
        self._logs = LogSettings.of_this_process()
        self.scheduler = Scheduler(backend_for(settings), settings.retries)
        self._finished: dict[Stage, StageRun] = {}
        self._sizes: dict[Stage, int] = {}
        feeds = (feed for stage in all_stages(self.last_stages) for feed in stage.feeds)
        self._sides = {feed.head: feed.stages for feed in feeds}

    def __enter__(self) -> Self:
        self._seeding.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._seeding.finish(self.runs)
        self.scheduler.close()
        _free_dropped_caches()

    def start(self, stage: Stage) -> StageRun:
        """Run all that a last stage needs, and lay it out."""
        for needed in all_stages([stage])[:-1]:
            # A join's side waits until it is known whether the other is small enough to broadcast.
            if not isinstance(needed.output, ops.Join):
                self._finish(needed)
        return self._lay_out(stage)

    def add(self, layout: Layout, output: ops.Op, **exchange: Any) -> StageRun:
        settings = self.settings
        seed_of = stage_seeder(layout.lanes, output)
        program = Program(
            new_group(),
            layout.lanes,
            output,
            settings.memory,
            settings.temp_dir,
            Snapshot(settings.params, "params", seed_of),
            bars_shown=bars_shown(),
            seeds=self._seeding.for_stage(len(self.runs), seed_of),
            logs=self._logs,
            **exchange,
        )
        self.runs.append(StageRun(layout, program, self._code, self._modules, settings))
        return self.runs[-1]

    def complete(self, run: StageRun) -> StageRun:
        self.scheduler.finish(run)
        audit(run, self.settings)
        return run

    def counted_runs(self, last: Sequence[StageRun]) -> list[StageRun]:
        """This job's runs that its results come from: not the first passes of sorts and samples."""
        own = set(self.runs)
        return inputs_first(last, lambda run: [parent for parent in run.parents if parent in own])

    def _finish(self, stage: Stage) -> StageRun:
        if stage not in self._finished:
            run = self._finished[stage] = self.complete(self._lay_out(stage))
            if isinstance(stage.output, ops.Cache):
                stage.output.slot.run, run.cached = run, True
                weakref.finalize(stage.output.slot, _dropped_caches.append, run)
        return self._finished[stage]

    def _lay_out(self, stage: Stage) -> StageRun:
        output = stage.output
        layout = layouts.together([self._layout_of(feed) for feed in stage.feeds])
        if isinstance(output, ops.Write) and getattr(output.sink, "on_driver", False):
            return self.add(layout, ops.Collect(output.label))
        if isinstance(output, ops.Cache):  # the run must not keep the slot alive
            return self.add(layout, ops.Store(output.label))
        if not isinstance(output, ops.Exchange):
            return self.add(layout, output)
        partitions = self._partitions_of(output)
        bounds, large = None, is_large(self._size_in(stage))
        if isinstance(output, ops.Sort) and partitions > 1:
            layout, bounds = find_bounds(self, layout, output, partitions, large)
        band = band_for(len(layout.work), partitions)
        return self.add(
            layout, output, side=stage.side, partitions=partitions, band=band, is_large=large, bounds=bounds
        )

    def _layout_of(self, feed: Feed) -> Layout:
        match feed.head:
            case ops.Read() as read:
                return Layout(
                    [Lane(read, feed.steps)], [Work(splits=splits) for splits in self._scans[read].tasks]
                )
            case ops.Store() | ops.Cache():
                return layouts.stored(self._stored_run(feed), Lane(ops.Store(feed.head.label), feed.steps))
            case ops.Sample():
                counted = self._finish(feed.stages[0])
                firsts = accumulate((report.records_out for report in counted.reports()), initial=0)
                work = [replace(task.work, first_record=next(firsts)) for task in counted.tasks]
                return layouts.extended(
                    Layout(counted.lanes, work, counted.parents), (feed.head, *feed.steps)
                )
            case ops.Join() as join:
                return self._join(join, feed)
        return self._exchanged(Lane(feed.head, feed.steps), [self._finish(stage) for stage in feed.stages])

    def _join(self, join: ops.Join, feed: Feed) -> Layout:
        """Run the likelier side first. If it is small, the other side looks its keys up and stays put."""
        sides = sorted(
            _BROADCASTABLE[join.how], key=lambda side: max(self._size_in(feed.stages[side]), SMALL_JOB)
        )
        for side in sides:
            table, other = self._finish(feed.stages[side]), feed.stages[1 - side]
            if fits_broadcast(table.weight, self.settings):
                probe = ops.Probe(replace(join.label, text=f"broadcast {join.label}"), join.how, side)
                if other in self._finished:
                    layout = self._exchanged(
                        Lane(replace(probe, label=join.label), ()), [self._finished[other]]
                    )
                else:
                    layout = layouts.together([self._layout_of(each) for each in other.feeds])
                return layouts.extended(layout, (probe, *feed.steps), table)
        return self._exchanged(Lane(join, feed.steps), [self._finish(stage) for stage in feed.stages])

    def _exchanged(self, lane: Lane, sides: Sequence[StageRun]) -> Layout:
        by_hash = not isinstance(lane.head, ops.Sort | ops.Repartition | ops.Route)
        if by_hash and not self.settings.partitions and sum(side.weight for side in sides) < SMALL_JOB // 4:
            return layouts.gathered(lane, sides)
        return layouts.exchanged(lane, [side if side.band == 1 else self._relay(side) for side in sides])

    def _relay(self, run: StageRun) -> StageRun:
        """A second level, so that N tasks and N partitions make about 2 x N^1.5 blocks instead of N x N."""
        relay = ops.Relay(ops.Label(f"relay for {run.output.label}"))
        return self.complete(self.add(layouts.relayed(run, relay), relay, partitions=run.partitions))

    def _stored_run(self, feed: Feed) -> StageRun:
        if feed.stages:
            return self._finish(feed.stages[0])
        assert isinstance(feed.head, ops.Cache)
        run: StageRun = feed.head.slot.run
        return run

    def _partitions_of(self, op: ops.Exchange) -> int:
        if isinstance(op, ops.Repartition | ops.Route):
            return op.partitions
        if isinstance(op, ops.Combine) and op.whole:
            return 1
        size = sum(map(self._size_in, self._sides[op]))
        return partitions_for(size, self.settings, groups=isinstance(op, ops.Group | ops.CoGroup | ops.Join))

    def _size_in(self, stage: Stage) -> int:
        """About how many bytes the stage's input would take in a file."""
        if stage not in self._sizes:
            self._sizes[stage] = sum(map(self._estimate_feed, stage.feeds))
        return self._sizes[stage]

    def _estimate_feed(self, feed: Feed) -> int:
        match feed.head:
            case ops.Read() as read:
                return self._scans[read].size
            case ops.Store() | ops.Cache():
                return self._stored_run(feed).weight // WEIGHT_PER_BYTE
            case ops.Join() | ops.Sample():
                return sum(map(self._size_in, feed.stages))
        return sum(self._finish(stage).weight for stage in feed.stages) // WEIGHT_PER_BYTE


def _modules_of(op: ops.Op) -> frozenset[str]:
    match op:
        case ops.Cache() if op.slot.run:
            return frozenset(op.slot.run.modules)
        case ops.Read():
            return snapshot(op.source, op.label.text)[1].union(getattr(op.source, "modules", ()))
        case ops.Write() | ops.Transform():
            return snapshot(op, op.label.text)[1]
    return op.modules


def _free_dropped_caches() -> None:
    """Not done by the finaliser itself, which may run in any thread and under any lock."""
    while _dropped_caches:
        run = _dropped_caches.pop()
        run.cached = False
        accepted = [task.done for task in run.tasks if task.done]
        for backend in {done.held_by for done in accepted}:
            if backend and backend.usable():
                backend.release([run.group])
        for done in accepted:
            done.lose()
