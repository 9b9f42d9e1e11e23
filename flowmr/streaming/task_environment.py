"""Where a task's commands run: a folder with the shipped files, and Hadoop's environment."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from flowmr.core.shipping.side_files import SideFiles
from flowmr.io.storage.addresses import is_url, shown
from flowmr.runtime.operators.pipe import lines_through, task_folder
from flowmr.runtime.task.state import TaskState
from flowmr.streaming.archives import Unpacked
from flowmr.streaming.commands import HadoopChild, HadoopCommand
from flowmr.streaming.lines import after_last_line, with_line_feeds
from flowmr.streaming.properties import Properties
from flowmr.streaming.source import Range

_LARGEST_BLOCK = 256 << 10


@dataclass(frozen=True)
class JobResources:
    """What all commands of a job are given."""

    properties: Properties = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    files: SideFiles
    archives: SideFiles

    def named_values(self) -> Mapping[str, str]:
        """A job that has a credential among these is not submitted to a cluster."""
        added = self.properties.task_environment("map", {}) | self.properties.task_environment("reduce", {})
        return {**self.properties.as_variables(), **added, **self.variables}


class TaskEnvironment:
    """It is set up when the task's first command runs."""

    def __init__(self, resources: JobResources, task: TaskState, *, is_map: bool) -> None:
        self._resources = resources
        self._task = task
        self._is_map = is_map
        self._variables: Mapping[str, str] = {}
        self._folder = self._output_folder = self._split_name = ""

    def run(self, command: HadoopCommand, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """The lines that a command makes of these, in blocks."""
        if not self._folder:
            self._set_up()
        child = HadoopChild(command, self._task, self._folder, self._variables)
        child.input_name = self._split_name or child.input_name
        size = min(_LARGEST_BLOCK, max(self._task.room // 128, 1 << 10))
        yield from map(with_line_feeds, lines_through(child, blocks, size, after_last_line))
        if names := os.listdir(self._output_folder):
            raise child.failure(
                f"wrote {min(names)} in mapreduce_task_output_dir. Side files are not supported, and it "
                "would be lost. Write to stdout, or to a path of your own"
            )

    def _set_up(self) -> None:
        task, archives = self._task, self._resources.archives
        self._folder = task_folder(self._resources.files, task)
        for name, archive in archives.contents.items():
            unpack = partial(Unpacked, name, archive.data, task.stage.temp_dir)
            os.symlink(task.once_per_worker((archives, name), unpack).path, os.path.join(self._folder, name))
        temporary, self._output_folder = (
            os.path.join(os.path.dirname(self._folder), name) for name in ("tmp", "out")
        )
        os.mkdir(temporary)
        os.mkdir(self._output_folder)
        own = self._about_task()
        for split in self._task.spec.splits:
            if isinstance(part := split.detail, Range):
                own["mapreduce.map.input.file"] = split.name if is_url(split.name) else f"file:{split.name}"
                own["mapreduce.map.input.start"] = part.start
                own["mapreduce.map.input.length"] = length = part.end - part.start
                self._split_name = f"split {task.spec.partition} ({shown(split.name)}:{part.start}+{length})"
            elif split.name and len(self._task.spec.splits) == 1:
                own["mapreduce.map.input.file"] = split.name
        given = self._resources.properties | own
        inherited = given.task_environment("map" if self._is_map else "reduce", os.environ)
        variables = {**inherited, **given.as_variables(), **self._resources.variables}
        self._variables = variables | {"PWD": self._folder, "TMPDIR": temporary}

    def _about_task(self) -> dict[str, Any]:
        spec = self._task.spec
        job = self._resources.properties.text("mapreduce.job.id").removeprefix("job_")
        task = f"{job}_{'m' if self._is_map else 'r'}_{spec.partition:06}"
        return {
            "mapreduce.task.ismap": self._is_map,
            "mapreduce.task.partition": spec.partition,
            "mapreduce.task.id": f"task_{task}",
            "mapreduce.task.attempt.id": f"attempt_{task}_{spec.attempt}",
            "mapreduce.task.output.dir": self._output_folder,
        }
