"""Reads a script, a settings file or a bundle, whichever a path names."""

import os
from pathlib import Path

from flowmr.jobs.bundle import HEADER, MOST_BYTES, Bundle
from flowmr.jobs.errors import UsageError
from flowmr.jobs.program import Builder, Program, Script
from flowmr.jobs.settings_file import SettingsFile

_KINDS = "A job is a Python script (.py), a settings file (.toml) or a bundle (.pyz)."
_LARGEST = 2 * MOST_BYTES


def load_program(job: str | os.PathLike[str], build: Builder) -> Program:
    path = Path(os.path.abspath(job))
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"{job} cannot be read: {error.strerror}. {_KINDS}") from None
    suffix = path.suffix.lower()
    if len(content) > _LARGEST:
        raise UsageError(f"{job} is over {_LARGEST >> 20} MB, which is too large for a job. {_KINDS}")
    if suffix == ".pyz" or content.startswith(HEADER):
        return Bundle(str(path), content, build)
    if suffix == ".toml":
        return SettingsFile(str(path), content, build)
    if suffix in (".py", "") or content.startswith(b"#!"):
        return Script(str(path), content, build)
    raise UsageError(f"{job} is not a job. {_KINDS} It comes before its arguments.")
