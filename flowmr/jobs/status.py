"""What is known of a submitted job, and the record that stores it."""

import json
import os
import re
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from flowmr.core.errors import FlowError
from flowmr.jobs.errors import UnknownJob

State = Literal["queued", "running", "completed", "failed", "cancelled"]

_FORMAT = 1
_TIMES = ("submitted", "started", "finished")


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class StageStatus:
    name: str
    tasks: int
    tasks_done: int
    records_in: int
    records_out: int
    retries: int


@dataclass(frozen=True)
class JobStatus:
    id: str
    name: str
    backend: str
    address: str | None = None
    """The cluster that it was submitted to. Without one, its driver is a process on this machine."""
    state: State = "queued"
    submitted: datetime = field(default_factory=now)
    started: datetime | None = None
    finished: datetime | None = None
    stages: list[StageStatus] = field(default_factory=list)
    """Those that have started."""
    counters: dict[str, int] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)
    """The files that it has committed."""
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    def ending(self, state: State, error: str | None = None, when: datetime | None = None) -> "JobStatus":
        return replace(self, state=state, error=error, finished=when or now())

    def driver_died(self, how: str, log: str, when: datetime | None) -> "JobStatus":
        """If the driver never started the job, the last line of its log says why."""
        reason = "" if self.started else log.strip().rpartition("\n")[2]
        return self.ending("failed", f"Its driver {how}. It is not started again.\n{reason}".strip(), when)

    def as_dict(self) -> dict[str, Any]:
        """What `flowmr status --json` prints."""
        values = asdict(self)
        return values | {name: values[name].isoformat() for name in _TIMES if values[name]}


def encode(status: JobStatus) -> str:
    """A record: one line of JSON."""
    return json.dumps({"format": _FORMAT, **status.as_dict()})


def decode(record: str | bytes, place: str) -> JobStatus:
    """Entries that it does not know are passed over, so a later release may add some without a new format."""
    try:
        values = json.loads(record)
        if values["format"] > _FORMAT:
            raise FlowError(f"{place} has format {values['format']}, of a later flowmr. Upgrade to read it.")
        if values["state"] not in get_args(State):
            raise ValueError
        values |= {name: datetime.fromisoformat(values[name]) for name in _TIMES if values[name]}
        values["stages"] = [StageStatus(**_known(StageStatus, stage)) for stage in values["stages"]]
        return JobStatus(**_known(JobStatus, values))
    except (ValueError, LookupError, TypeError):
        raise FlowError(f"{place} is damaged: it is not the record of a job.") from None


def new_id() -> str:
    return os.urandom(6).hex()


def is_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{12}", text) is not None


def checked_id(given: object) -> str:
    """An id that is safe in a path or a URL."""
    if not is_id(text := str(given).strip().lower()):
        raise UnknownJob(
            f"There is no job {str(given)[:60]!r}: an id is 12 of 0-9 and a-f. `flowmr jobs` lists them."
        )
    return text


def _known(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    return {each.name: values[each.name] for each in fields(kind)}
