"""Adds up the stages, counters and paths of a process's jobs, for their status."""

from collections import Counter
from dataclasses import replace

from flowmr.jobs.status import JobStatus, StageStatus
from flowmr.report.events import Event, ResultReady, StageProgress, StageStarted

_MOST_STAGES = 200
"""Of a job with more, such as a long `iterate`, a status has the latest."""


class Progress:
    """A listener. Any thread may ask it for the totals."""

    def __init__(self) -> None:
        self._stages: list[StageProgress] = []
        self._paths: list[str] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, StageStarted):
            self._stages.append(event.stage)
        elif isinstance(event, ResultReady):
            self._paths += event.result.paths

    def added_to(self, status: JobStatus) -> JobStatus:
        stages = list(self._stages)
        counters: Counter[str] = Counter()
        for stage in stages:
            counters.update({} if stage.looks_ahead else dict(stage.counters))
        return replace(
            status,
            stages=[
                StageStatus(one.name, one.tasks, one.tasks_done, one.records_in, one.records_out, one.retries)
                for one in stages[-_MOST_STAGES:]
            ],
            counters={str(name): _plain(number) for name, number in counters.items()},
            paths=list(self._paths),
        )


def _plain(number: int) -> int:
    """A function may have counted with a NumPy number, which JSON refuses."""
    return number.item() if hasattr(number, "item") else number
