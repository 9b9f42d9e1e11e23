"""Lays tasks out in time, a row for each worker. Those too short to tell apart share a bar."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flowmr.report.formatting import counted, duration
from flowmr.report.sections import Section

WIDTH = 1000

_NARROWEST = 3
_MOST_BARS = 8000
_FULL_HEIGHT = 600
_THICKEST, _THINNEST = 24, 3
_UNITS = ((3600, "h"), (60, "min"), (1, "s"), (0.001, "ms"))


@dataclass
class Span:
    section: Section
    started: float
    finished: float
    text: str
    lost: bool = False
    tasks: int = 1


class Bar(NamedTuple):
    x: float
    width: float
    track: int
    colour: str | None
    """`None` for a lost attempt."""
    text: str


class Row(NamedTuple):
    name: str
    top: int
    tracks: int
    """More than one where a worker ran tasks side by side, in threads."""
    bars: list[Bar]


class Timeline:
    def __init__(self, sections: Sequence[Section]) -> None:
        spans: dict[str | None, list[Span]] = defaultdict(list)
        for worker, span in sorted(_spans(sections), key=lambda pair: pair[1].started):
            spans[worker].append(span)
        self.workers = [worker for worker in spans if worker]
        self.started = min((some[0].started for some in spans.values()), default=0.0)
        ended = max((span.finished for some in spans.values() for span in some), default=0.0)
        self.seconds = max(ended - self.started, 1e-6)
        tracks = {worker: _tracks(spans[worker]) for worker in [*sorted(self.workers), None] if spans[worker]}
        count = max(sum(map(len, tracks.values())), 1)
        self.thickness = max(_THINNEST, min(_THICKEST, _FULL_HEIGHT // count))
        self._narrowest = max(_NARROWEST, WIDTH * count / _MOST_BARS) * self.seconds / WIDTH
        self.rows: list[Row] = []
        self.height = 0
        for worker, own in tracks.items():
            bars = [self._bar(span, at) for at, track in enumerate(own) for span in self._merged(track)]
            self.rows.append(Row(self._name_of(worker), self.height, len(own), bars))
            self.height += len(own) * self.thickness + self.thickness // 4

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Round times, each with its place."""
        unit, name = next(pair for pair in _UNITS if self.seconds >= 2 * pair[0] or pair is _UNITS[-1])
        length = self.seconds / unit
        power = 10.0 ** math.floor(math.log10(length / 10))
        step = next(power * factor for factor in (1, 2, 5, 10) if length / (power * factor) <= 10)
        times = [step * index for index in range(int(length / step) + 1)]
        return [(time / length * WIDTH, f"{time:g} {name}" if time else "0") for time in times]

    def _name_of(self, worker: str | None) -> str:
        if worker is None:
            return "lost workers"
        hosts = {each.rpartition(":")[0] for each in self.workers}
        return worker if len(hosts) > 1 else f"process {worker.rpartition(':')[2]}"

    def _merged(self, track: list[Span]) -> list[Span]:
        merged = track[:1]
        for span in track[1:]:
            last = merged[-1]
            if last.lost == span.lost and span.finished - last.started < self._narrowest:
                last.finished, last.tasks = span.finished, last.tasks + 1
            else:
                merged.append(span)
        return merged

    def _bar(self, span: Span, track: int) -> Bar:
        scale, seconds = WIDTH / self.seconds, span.finished - span.started
        text = span.text if span.tasks == 1 else counted(span.tasks, "lost attempt" if span.lost else "task")
        return Bar(
            (span.started - self.started) * scale,
            max(seconds * scale - 0.6, _NARROWEST if span.lost else 1.0),
            track,
            None if span.lost else span.section.colour,
            f"Stage {span.section.number}, {duration(seconds)}, {text}",
        )


def _spans(sections: Sequence[Section]) -> Iterator[tuple[str | None, Span]]:
    for section in sections:
        for stage in section.rounds:
            for index, task in enumerate(stage.tasks):
                text = f"task {index}: {task.records_in:,} records in, {task.records_out:,} out"
                yield task.worker, Span(section, task.started, task.finished, text)
        for lost in section.lost_attempts:
            text = f"task {lost.task}: {lost.reason}"
            yield lost.worker, Span(section, lost.started, lost.finished, text, lost=True)


def _tracks(spans: list[Span]) -> list[list[Span]]:
    tracks: list[list[Span]] = []
    for span in spans:
        if free := next((track for track in tracks if track[-1].finished <= span.started), None):
            free.append(span)
        else:
            tracks.append([span])
    return tracks
