"""Runs a plan's stages in order. The planner lays each out once those before it have finished."""

import sys
from collections.abc import Sequence
from typing import Any, Self

from flowmr.core.settings.values import Settings
from flowmr.core.shipping.function import Snapshot, snapshot
from flowmr.driver.audits import audit
from flowmr.driver.runs import StageRun
from flowmr.driver.scheduler import Scheduler
from flowmr.driver.seeding import Seeding, stage_seeder
from flowmr.driver.session import current_session
from flowmr.plan import nodes
from flowmr.plan.graph import Plan, inputs_first, walk
from flowmr.planner.layouts import Layout
from flowmr.planner.lowering import last_stages
from flowmr.planner.splits import Listing
from flowmr.planner.stages import Stage, all_stages
from flowmr.runtime.task.logs import LogSettings
from flowmr.runtime.task.operator import Output
from flowmr.runtime.task.specs import StageSpec


class Execution:
    """One job. As a context manager, it stops the job's tasks and frees its blocks at the end."""

    def __init__(
        self, roots: Sequence[Plan], settings: Settings, listings: dict[nodes.Label, Listing]
    ) -> None:
        self._session = session = current_session()
        self.settings = settings
        self.last_stages = last_stages(roots)
        self.runs: list[StageRun] = []
        self._listings = listings
        self._modules = snapshot(settings.params, "params")[1].union(
            *(plan.node.modules for plan in walk(roots)),
            *(run.modules for run in session.caches.used_by(roots)),
        )
        own = session.own_modules(self._modules)
        self._code = session.pack_code(own, sys.argv)
        self._seeding = Seeding(own, overlapping_jobs=len(session.running_jobs))
        self._logs = LogSettings.of_this_process()
        self._finished: dict[Stage, StageRun] = {}
        self.scheduler = Scheduler(session.backends.get(settings), settings.retries)

    def __enter__(self) -> Self:
        self._session.running_jobs.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._session.running_jobs.remove(self)
        self._seeding.finish(self.runs)
        self.scheduler.close()
        self._session.caches.free_dropped()

    def start(self, stage: Stage) -> StageRun:
        """Run all that a last stage needs, and lay it out."""
        for needed in all_stages([stage])[:-1]:
            if not needed.is_optional:
                self.finished(needed)
        return self.add(*stage.lay_out(self))

    def add(self, layout: Layout, output: Output[Any]) -> StageRun:
        settings, seed_of = self.settings, stage_seeder(layout.branches, output)

        def spec_for(id: str) -> StageSpec:
            params, seeds = (
                Snapshot(settings.params, "params", seed_of),
                self._seeding.for_stage(len(self.runs), seed_of),
            )
            has_bars = self._session.progress.has_bars
            return StageSpec(
                id,
                layout.branches,
                output,
                settings.memory,
                settings.temp_dir,
                params,
                has_bars,
                seeds,
                self._logs,
            )

        self.runs.append(StageRun(layout, output, spec_for, self._code, self._modules, settings))
        return self.runs[-1]

    def complete(self, run: StageRun) -> StageRun:
        self.scheduler.finish(run)
        audit(run, self.settings)
        return run

    def counted_runs(self, last: Sequence[StageRun]) -> list[StageRun]:
        """This job's runs that its results come from: not the first passes of sorts and samples."""
        own = set(self.runs)
        return inputs_first(last, lambda run: [parent for parent in run.parents if parent in own])

    # What the planner asks of a running job.

    def listing_of(self, read: nodes.Read) -> Listing:
        return self._listings[read.label]

    def cached(self, cache: nodes.Cache) -> StageRun:
        return self._session.caches[cache]

    def finished(self, stage: Stage) -> StageRun:
        if stage not in self._finished:
            self._finished[stage] = self.run(*stage.lay_out(self))
            if stage.cache:
                self._session.caches.keep(stage.cache, self._finished[stage])
        return self._finished[stage]

    def has_finished(self, stage: Stage) -> bool:
        return stage in self._finished

    def run(self, layout: Layout, output: Output[Any]) -> StageRun:
        return self.complete(self.add(layout, output))
