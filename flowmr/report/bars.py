"""Draws progress: a bar for each stage, on a terminal, in a notebook, or now and then in a log."""

import os
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from flowmr.report.events import StageProgress
from flowmr.report.formatting import duration, rounded
from flowmr.runtime.task.profiler import frames_by_thread
from flowmr.runtime.task.terminal import ERASE_BELOW, RESTORE_CURSOR, SAVE_CURSOR

Rows = Sequence[tuple[StageProgress, int]]
"""Stages, each with the number of its round."""

_DOWN = "\x1bD"
_NOTEBOOK_WIDTH = 110


class Terminal:
    """Draws below the cursor and puts it back. rich's `Live` would erase what workers have printed."""

    period = 0.125

    def __init__(self) -> None:
        self._console = Console(file=sys.stderr, force_jupyter=False)

    def show(self, rows: Rows, last: bool = False) -> None:
        if not rows or _in_background() or _being_debugged():
            return
        console = self._console
        with console.capture() as drawn:
            console.print(_table(rows, console.width - 1))
        lines = drawn.get().splitlines()[-max(console.height - 2, 1) :]
        below = "".join(f"\r\n{line}" for line in lines)
        if last:
            console.file.write(f"{ERASE_BELOW}{below[2:]}\r\n")
        else:
            make_room = f"{_DOWN * len(lines)}\x1b[{len(lines)}A"
            console.file.write(f"{ERASE_BELOW}{make_room}{SAVE_CURSOR}{below}{RESTORE_CURSOR}")
        console.file.flush()


class Notebook:
    period = 0.5

    def __init__(self) -> None:
        self._output: Any = None

    def show(self, rows: Rows, last: bool = False) -> None:
        if rows and self._output:
            self._output.update(_table(rows, _NOTEBOOK_WIDTH))
        elif rows:
            display = import_module("IPython.display").display
            self._output = display(_table(rows, _NOTEBOOK_WIDTH), display_id=True)


class Log:
    period = 10.0

    def show(self, rows: Rows, last: bool = False) -> None:
        for stage, round_number in rows:
            if last or stage.finished is None:
                print(
                    f"{_title(stage, round_number)}: {', '.join(filter(None, _figures(stage)))}",
                    file=sys.stderr,
                )


def _table(rows: Rows, width: int) -> Table:
    """Two lines for a stage: its steps, then its bar and figures."""
    table = Table.grid(Column(no_wrap=True, overflow="ellipsis", width=width))
    for stage, round_number in rows:
        done = stage.finished is not None
        mark = ("✓ ", "green") if done else ("▸ ", "cyan")
        table.add_row(Text.assemble(mark, (_title(stage, round_number), "" if done else "bold")))
        *figures, retries = _figures(stage)
        text = Text.assemble(
            *(f"  {figure:>{room}}" for figure, room in zip(figures, (11, 13, 8, 8, 6), strict=True)),
            (retries and f"  {retries}", "yellow"),
        )
        length = max(4, min(32, width - 71))
        bar = ProgressBar(
            stage.tasks, stage.tasks_done, length, complete_style="cyan", finished_style="green"
        )
        line = Table.grid(Column(width=2), Column(width=length), Column(no_wrap=True))
        line.add_row("", bar, text)
        table.add_row(line)
    return table


def _title(stage: StageProgress, round_number: int) -> str:
    name = "".join(character if character.isprintable() else "?" for character in stage.name)
    return name if round_number == 1 else f"×{round_number} {name}"


def _figures(stage: StageProgress) -> list[str]:
    seconds = (stage.finished or time.time()) - stage.started
    return [
        f"{stage.tasks_done:,}/{stage.tasks:,} tasks",
        f"{rounded(stage.records_in)} records",
        decimal(stage.bytes_in),
        f"{rounded(stage.records_in / max(seconds, 0.001))}/s",
        duration(seconds),
        f"{stage.retries:,} {'retry' if stage.retries == 1 else 'retries'}" if stage.retries else "",
    ]


def _in_background() -> bool:
    with suppress(OSError):  # it is a terminal, but not the one that controls this process
        return os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp()
    return False


def _being_debugged() -> bool:
    """Whether a `breakpoint()` on the inline backend has the terminal."""
    debugger = sys.modules.get("bdb")
    if debugger is None:
        return False
    with frames_by_thread() as tops:
        frames = (frame for top in tops.values() for frame, _ in traceback.walk_stack(top))
        return any(frame.f_globals is vars(debugger) for frame in frames)
