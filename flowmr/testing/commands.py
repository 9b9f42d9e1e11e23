"""Streaming commands as a driver's mapper, combiner or reducer."""

import os
from collections.abc import Sequence
from typing import Any

from flowmr.core.data.batch import Batch
from flowmr.io.formats.text import encode_lines

Command = str | Sequence[str | os.PathLike[str]]


def is_command(step: Any) -> bool:
    if isinstance(step, list | tuple):
        return bool(step) and all(isinstance(word, str | os.PathLike) for word in step)
    return isinstance(step, str)


def key_and_value(line: str) -> tuple[str, str]:
    key, _, value = line.partition("\t")
    return key, value


def as_line(expected: Any) -> Any:
    """A pair stands for the line that would be written for it."""
    return encode_lines(Batch([expected])).decode()[:-1] if isinstance(expected, tuple) else expected
