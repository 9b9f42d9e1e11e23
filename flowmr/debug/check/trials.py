"""Runs a plan with its spies, in this process or in a fresh one."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from flowmr.core.errors import JobError
from flowmr.core.scratch import Scratch
from flowmr.core.settings.values import Settings
from flowmr.debug.check.journal import Journal
from flowmr.debug.check.plans import sampled, with_spies
from flowmr.debug.check.verdicts import Trial
from flowmr.driver.commit import write_all
from flowmr.driver.session import current_session, pinned
from flowmr.plan.graph import Plan

_HASH_SEED = "PYTHONHASHSEED"


class Bench:
    """A private folder, and one worker process that starts when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self._scratch = Scratch(settings.temp_dir)
        self._numbers = count()

    def settings(self, users: Settings, backend: str = "inline") -> Settings:
        """What gives a job its meaning is the user's. With this `temp_dir`, no other job has the backend."""
        return Settings(
            backend,
            workers=1,
            retries=0,
            progress=False,
            temp_dir=self._scratch.path,
            params=users.params,
            max_rejected=users.max_rejected,
            storage_options=users.storage_options,
        )

    def new_path(self) -> str:
        return os.path.join(self._scratch.path, f"trial-{next(self._numbers)}")

    def run(self, roots: Sequence[Plan], size: int, users: Settings, *, fresh: bool = False) -> Trial:
        journal = Journal(self.new_path())
        plan = with_spies(sampled(roots, size, journal), journal, self.new_path)
        failure = None
        with pinned(self.settings(users, "local" if fresh else "inline")), _held_back() as logged:
            try:
                with _another_hash_seed(fresh):
                    write_all(plan)
            except JobError as error:
                failure = error
        return Trial(journal.read(), failure, logged)

    def close(self) -> None:
        for backend in ("inline", "local"):
            current_session().backends.stop(self.settings(Settings(), backend))
        self._scratch.remove()


@contextmanager
def _held_back() -> Iterator[list[str]]:
    """The engine's warnings, which every trial would repeat."""
    logged: list[str] = []

    def hold(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            logged.append(record.getMessage())
        return False

    log = logging.getLogger("flowmr")
    log.addFilter(hold)
    try:
        yield logged
    finally:
        log.removeFilter(hold)


@contextmanager
def _another_hash_seed(wanted: bool) -> Iterator[None]:
    """Where the variable is not set, each process draws a seed of its own anyway."""
    ours = os.environ.get(_HASH_SEED)
    if not (wanted and ours):
        yield
        return
    os.environ[_HASH_SEED] = "2" if ours == "1" else "1"
    try:
        yield
    finally:
        os.environ[_HASH_SEED] = ours
