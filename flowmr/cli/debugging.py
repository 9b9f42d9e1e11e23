"""`flowmr replay`, and the report of `flowmr run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from flowmr.cli import options
from flowmr.cli.app import command, say
from flowmr.driver.session import current_settings, listening
from flowmr.jobs.errors import UsageError
from flowmr.planner.layouts import lineage
from flowmr.report.events import Event, JobFinished, ResultReady
from flowmr.report.result import Rejected, Result
from flowmr.report.statistics import counters_of, stats_of

ReportPath = Annotated[
    Path | None, typer.Option("--report", metavar="FILE", help="Write an HTML page that shows how it ran.")
]


@command()
def replay(
    failure: Annotated[
        str | None, typer.Argument(metavar="ID", help="As the JobError gave it. Without one, the latest.")
    ] = None,
    debug: Annotated[bool, typer.Option("--pdb", help="Stop in the debugger where it fails.")] = False,
    definitions: options.Definitions = None,
) -> None:
    """Make a job's failing call again, here, with the code as it is now.

    The exit code is 0 if the call now succeeds, 1 if it still fails, and 2 if it cannot be made.
    """
    from flowmr.debug.replay import replaying as session
    from flowmr.debug.replay.failure_records import ReplayError, load

    options.apply_settings(definitions)
    settings = current_settings()
    try:
        outcome = session.replay(load(failure, settings.state_dir), settings, debug, say)
    except ReplayError as error:
        raise UsageError(str(error)) from None
    if outcome is None:
        raise typer.Exit(1)
    print(f"The call no longer fails. It {outcome}")


@contextmanager
def reporting_to(path: Path | None) -> Iterator[None]:
    """Write one report of all the actions that the block runs."""
    if path is None:
        yield
        return
    from flowmr.report.page import check_target

    target = check_target(path).absolute()
    jobs: list[JobFinished] = []
    rejected: list[Rejected] = []

    def hear(event: Event) -> None:
        if isinstance(event, JobFinished):
            jobs.append(event)
        elif isinstance(event, ResultReady):
            rejected.extend(event.result.rejected)

    with listening(hear):
        yield
    if not jobs:
        say("The job ran no action, such as write or collect, so there is no report.")
        return
    last = [run for job in jobs for run in job.last]
    stages = stats_of([run for job in jobs for run in job.stages], last)
    Result([], counters_of(lineage(last)), rejected, stages).report(target)
    say(f"The report is in {path}")
