"""Keeps a job's failing call, and makes it again in this process."""

from flowmr.report.events import Event, StepFailure


def keep_failing_call(event: Event) -> None:
    """A listener. A job that does not fail imports nothing more of this package."""
    if isinstance(event, StepFailure):
        from flowmr.debug.replay.recording import replay_hint

        event.hints.append(replay_hint(event))
