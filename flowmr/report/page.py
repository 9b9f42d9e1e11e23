"""The report of a run: one page, which needs no script and asks nothing of the network."""

import os
from datetime import datetime
from pathlib import Path

from markupsafe import Markup

from flowmr.core.errors import OutputError
from flowmr.core.secrets import redact
from flowmr.report.diagram import Card, Row, draw
from flowmr.report.formatting import counted, duration
from flowmr.report.rendering import render
from flowmr.report.result import Result, StepStats
from flowmr.report.sections import Section, retries_by_reason, sections_of
from flowmr.report.timeline import WIDTH, Timeline

_OPENING = b"<!doctype html>\n<!-- flowmr report -->"


def write_report(result: Result, path: str | os.PathLike[str]) -> None:
    target = check_target(path)
    page = _page(result)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(page, encoding="utf-8")
    except OSError as error:
        raise OutputError(f"The report cannot be written to {target}: {error.strerror}") from None


def check_target(path: str | os.PathLike[str]) -> Path:
    """A report may replace an earlier one, and nothing else."""
    if "://" in (name := os.fspath(path)):
        raise OutputError(f"A report is written to a local file, and {redact(name)} is a URL")
    target = Path(path).expanduser()
    try:
        if target.is_dir():
            raise OutputError(f"{target} is a folder. Give the report a file's name, such as run.html")
        if target.is_file():
            with target.open("rb") as file:
                if file.read(len(_OPENING)) not in (_OPENING, b""):
                    raise OutputError(f"{target} exists and is no flowmr report. Choose another name")
    except OSError as error:
        raise OutputError(f"The report cannot be written to {target}: {error.strerror}") from None
    return target


def _page(result: Result) -> str:
    sections = sections_of(result.stages)
    counted_sections = [section for section in sections if not section.last.looks_ahead]
    timeline = Timeline(sections)
    steps = [(section, step) for section in sections for step in section.steps if step.seconds]
    slowest = max(steps, key=lambda pair: pair[1].seconds, default=None)
    read = {number for section in sections for number in section.inputs}
    keyed = [section for section in sections if section.last.largest_keys]
    return render(
        "page.html",
        sections=sections,
        sources=[section for section in counted_sections if not section.inputs],
        ends=[section for section in counted_sections if section.number not in read] or sections[-1:],
        plan=Markup(draw([_card(section, slowest and slowest[1]) for section in sections])),
        timeline=timeline,
        timeline_width=WIDTH,
        began=datetime.fromtimestamp(timeline.started).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z"),
        task_seconds=sum(section.seconds for section in sections) or timeline.seconds,
        slowest=slowest,
        most_keyed=max(keyed, key=_key_rank, default=None),
        most_skewed=max(sections, key=_time_lost_to_skew),
        retry_reasons=retries_by_reason(sections),
        counters=sorted(result.counters.items(), key=lambda pair: str(pair[0])),
        rejected=result.rejected,
    )


def _card(section: Section, slowest: StepStats | None) -> Card:
    rows = [
        Row(
            step.name,
            duration(step.seconds) if step.seconds else "",
            step.site,
            step.seconds / slowest.seconds if slowest else 0,
            stands_out=step is slowest,
        )
        for step in section.steps
    ]
    rounds = f" ×{len(section.rounds):,}" if len(section.rounds) > 1 else ""
    note, inputs = counted(len(section.tasks), "task"), [number - 1 for number in section.inputs]
    return Card(f"Stage {section.number}{rounds}", note, section.colour, rows, inputs)


def _key_rank(section: Section) -> tuple[bool, float]:
    """A count of values says more about the work than a sum does."""
    return section.last.key_measure != "total", section.last.largest_keys[0][1]


def _time_lost_to_skew(section: Section) -> float:
    tasks = section.last.tasks
    return (section.last.skew - 1) * section.seconds / max(len(tasks), 1)
