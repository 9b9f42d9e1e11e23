"""MapReduce for ordinary Python functions, on your cores, Dask or Ray."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowmr import agg
    from flowmr.agg import Aggregator
    from flowmr.core.data.keys import stable_hash
    from flowmr.core.errors import (
        CheckError,
        CheckWarning,
        ClusterError,
        FlowError,
        InputError,
        JobError,
        OutputError,
        PlanError,
        SettingsError,
    )
    from flowmr.driver.session import configure, shutdown
    from flowmr.dsl.classic import mapreduce
    from flowmr.dsl.inside import context, count
    from flowmr.dsl.job import Job, run
    from flowmr.dsl.pipeline import Grouped, Pipeline
    from flowmr.io.sink import Attempt, Sink
    from flowmr.io.source import Source, Split
    from flowmr.jobs.handle import JobHandle, get_job, list_jobs
    from flowmr.report.result import Result

__all__ = [
    "Aggregator",
    "Attempt",
    "CheckError",
    "CheckWarning",
    "ClusterError",
    "FlowError",
    "Grouped",
    "InputError",
    "Job",
    "JobError",
    "JobHandle",
    "OutputError",
    "Pipeline",
    "PlanError",
    "Result",
    "SettingsError",
    "Sink",
    "Source",
    "Split",
    "agg",
    "configure",
    "context",
    "count",
    "get_job",
    "list_jobs",
    "mapreduce",
    "run",
    "shutdown",
    "stable_hash",
]

# Names load when first used, so a worker starts without the DSL and the driver.
_HOMES = {
    "agg": ("Aggregator",),
    "core.errors": (
        "CheckError",
        "CheckWarning",
        "ClusterError",
        "FlowError",
        "InputError",
        "JobError",
        "OutputError",
        "PlanError",
        "SettingsError",
    ),
    "driver.session": ("configure", "shutdown"),
    "report.result": ("Result",),
    "dsl.classic": ("mapreduce",),
    "dsl.inside": ("context", "count"),
    "dsl.job": ("Job", "run"),
    "dsl.pipeline": ("Grouped", "Pipeline"),
    "io.sink": ("Attempt", "Sink"),
    "io.source": ("Source", "Split"),
    "jobs.handle": ("JobHandle", "get_job", "list_jobs"),
    "core.data.keys": ("stable_hash",),
}


def __getattr__(name: str) -> object:
    if name in ("agg", "streaming"):
        return import_module(f"flowmr.{name}")
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"flowmr.{home}"), name)
            return value
    raise AttributeError(f"module 'flowmr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
