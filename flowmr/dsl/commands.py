"""Checks the command of a `pipe`, and packs it for the workers."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from flowmr.core.errors import PlanError
from flowmr.core.secrets import redact
from flowmr.driver.session import current_settings
from flowmr.dsl.base import label
from flowmr.dsl.side_files import Shipped, read_side_files
from flowmr.plan.nodes import Transform
from flowmr.runtime.operators.pipe import Pipe
from flowmr.runtime.process.command import Command

_LONGEST_NAME = 40
_OPERATORS = frozenset("|&;<>")


def pipe_step(
    command: str | Sequence[str | os.PathLike[str]], files: Shipped, env: Mapping[str, str] | None
) -> Transform:
    try:
        argv = _words(command) if isinstance(command, str) else list(map(os.fsdecode, command))
    except PlanError:
        raise
    except (TypeError, ValueError) as error:
        raise PlanError(f"pipe needs a command, as text or as a list of words: {error}") from None
    if not argv:
        raise PlanError("pipe needs a command, and this one is empty")
    text = command if isinstance(command, str) else shlex.join(argv)
    name = label("pipe", abridged(text))
    side_files = read_side_files(files, current_settings().storage_options)
    variables = {variable: str(value) for variable, value in (env or {}).items()}
    return Transform(name, Pipe(Command(name, text, argv), side_files, os.getcwd(), variables))


def abridged(command: str) -> str:
    """A command as a step's name shows it."""
    line = " ".join(redact(command).split())
    return line if len(line) <= _LONGEST_NAME else f"{line[: _LONGEST_NAME - 3]}..."


def _words(command: str) -> list[str]:
    words = shlex.split(command)
    unquoted = re.sub(r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", command)
    if operators := [character for character in unquoted if character in _OPERATORS]:
        raise PlanError(
            f"pipe runs no shell, so {operators[0]!r} would be a mere argument. Quote it, or pass "
            "['sh', '-c', command]"
        )
    return words
