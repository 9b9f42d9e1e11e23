"""`count` and `context`, which a function calls while it runs."""

from flowmr.driver.session import current_settings
from flowmr.runtime.task.state import Context, current_task


def count(name: str, n: int = 1) -> None:
    """Add to one of the job's `counters`, once however often the task is retried.

    Outside a job it does nothing, so that a function can still be called by itself.
    """
    if task := current_task():
        task.report.counters[name] += n


def context() -> Context:
    """The running task's `input_file`, `partition`, `attempt` and `params`. Outside one, only `params`."""
    task = current_task()
    return task.context() if task else Context(None, 0, 0, current_settings().params)
