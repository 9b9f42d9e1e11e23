"""Where a task's commands run: a folder with the shipped files, and Hadoop's environment."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flowmr.io.storage.addresses import is_url, shown
from flowmr.runtime.operators.pipe import lines_through
from flowmr.runtime.process.command import Child, Command, Venue, input_name
from flowmr.runtime.process.side_files import Cargo, found_in
from flowmr.runtime.task.state import TaskState
from flowmr.streaming.properties import Properties
from flowmr.streaming.source import Range, with_line_feeds

_LARGEST_BLOCK = 256 << 10


@dataclass(frozen=True)
class Kit:
    """What all commands of a job are given."""

    properties: Properties = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    cargo: Cargo

    def named_values(self) -> Mapping[str, str]:
        """A job that has a credential among these is not submitted to a cluster."""
        added = self.properties.task_environment("map", {}) | self.properties.task_environment("reduce", {})
        return {**self.properties.as_variables(), **added, **self.variables}


class Workplace:
    """It is set up when the task's first command runs."""

    def __init__(self, kit: Kit, task: TaskState, *, is_map: bool) -> None:
        self._kit = kit
        self._task = task
        self._is_map = is_map
        self._venue: Venue | None = None
        self._folder = self._side_files = ""

    def run(self, command: Command, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """The lines that a command makes of these, in blocks."""
        self._venue = self._venue or self._set_up()
        child = Child(found_in(self._folder, command), self._venue, self._task)
        size = min(_LARGEST_BLOCK, max(self._task.room // 128, 1 << 10))
        yield from map(with_line_feeds, lines_through(child, blocks, size, cr_ends_lines=True))
        if names := os.listdir(self._side_files):
            raise child.failure(
                f"wrote {min(names)} in mapreduce_task_output_dir. Side files are not supported, and it "
                "would be lost. Write to stdout, or to a path of your own"
            )

    def _set_up(self) -> Venue:
        self._folder = self._kit.cargo.lay_out(self._task)
        temporary, self._side_files = (
            os.path.join(os.path.dirname(self._folder), name) for name in ("tmp", "out")
        )
        os.mkdir(temporary)
        os.mkdir(self._side_files)
        own, name = self._about_task(), input_name(self._task)
        for split in self._task.spec.splits:
            if isinstance(part := split.detail, Range):
                own["mapreduce.map.input.file"] = split.name if is_url(split.name) else f"file:{split.name}"
                own["mapreduce.map.input.start"] = part.start
                own["mapreduce.map.input.length"] = length = part.end - part.start
                name = f"split {self._task.spec.partition} ({shown(split.name)}:{part.start}+{length})"
            elif split.name and len(self._task.spec.splits) == 1:
                own["mapreduce.map.input.file"] = split.name
        given = self._kit.properties | own
        inherited = given.task_environment("map" if self._is_map else "reduce", os.environ)
        variables = {**inherited, **given.as_variables(), **self._kit.variables}
        return Venue(self._folder, variables | {"PWD": self._folder, "TMPDIR": temporary}, name)

    def _about_task(self) -> dict[str, Any]:
        spec = self._task.spec
        job = self._kit.properties.text("mapreduce.job.id").removeprefix("job_")
        task = f"{job}_{'m' if self._is_map else 'r'}_{spec.partition:06}"
        return {
            "mapreduce.task.ismap": self._is_map,
            "mapreduce.task.partition": spec.partition,
            "mapreduce.task.id": f"task_{task}",
            "mapreduce.task.attempt.id": f"attempt_{task}_{spec.attempt}",
            "mapreduce.task.output.dir": self._side_files,
        }
