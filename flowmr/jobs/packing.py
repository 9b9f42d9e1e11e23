"""Chooses what goes into a bundle: the job, the modules that it imports, and the files that are named."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flowmr.core.settings.values import SECRET_SETTINGS, parse_setting
from flowmr.core.shipping.side_files import File
from flowmr.driver.session import current_settings
from flowmr.io.storage.addresses import shown
from flowmr.jobs import credentials
from flowmr.jobs.bundle import MOST_BYTES, Bundle, Contents
from flowmr.jobs.errors import UsageError
from flowmr.jobs.program import Program


def pack(program: Program, data: Sequence[Path] = (), settings: Mapping[str, Any] | None = None) -> Bundle:
    """`data` are files, folders or globs from the current folder. `settings` become the bundle's defaults."""
    if isinstance(program, Bundle):
        raise UsageError(f"{shown(program.path)} is a bundle already. Give the script or settings file.")
    for name, value in (settings or {}).items():
        if name in SECRET_SETTINGS:
            raise UsageError(f"A bundle holds no credentials, so no {name}. Set it where the job runs.")
        parse_setting(name, value, "-D")
        credentials.refuse_in_addresses([value])
    credentials.refuse_in_named((settings or {}).get("params", {}))
    program.check()
    job = os.path.basename(program.path)
    files = _data(program, data) | _modules(program) | {job: File(program.content)}
    _require_small({name: len(file.data) for name, file in files.items()})
    secrets = current_settings().secrets()
    for name, file in files.items():
        credentials.refuse_in_file(name, file.data, secrets)
    credentials.refuse_values("A value of -D", repr(settings).encode(), secrets)
    return Bundle(program.path, Contents(job, settings or {}, files).archive(), program.build)


def with_data(program: Program, data: Sequence[Path] = ()) -> Program:
    """The program, packed if it has data files that would not otherwise go with it."""
    return pack(program, data) if data or program.data_files() else program


def _modules(program: Program) -> dict[str, File]:
    return {
        name.replace(".", "/") + (".py" if module.folders is None else "/__init__.py"): File(module.source)
        for name, module in program.modules().items()
        if module.path
    }


def _data(program: Program, given: Sequence[Path]) -> dict[str, File]:
    named = [(program.folder, pattern) for pattern in program.data_files()]
    named += [(os.getcwd(), str(path)) for path in given]
    paths = {}
    for path in (path for folder, pattern in named for path in _matches(folder, pattern)):
        if (name := os.path.relpath(path, program.folder)).split(os.sep)[0] == os.pardir:
            raise UsageError(
                f"The data file {shown(path)} is outside the job's folder, {program.folder}. A bundle keeps "
                "each file at its place beside the job: move it there, or link to it from there."
            )
        paths[name] = Path(path)
    try:
        _require_small({name: path.stat().st_size for name, path in paths.items()})
        return {
            name: File(path.read_bytes(), bool(path.stat().st_mode & 0o100)) for name, path in paths.items()
        }
    except OSError as error:
        raise UsageError(f"The data file {shown(error.filename)} cannot be read: {error.strerror}.") from None


def _matches(folder: str, pattern: str) -> list[str]:
    names = [pattern]
    if not os.path.exists(os.path.join(folder, pattern)):
        names = glob.glob(pattern, root_dir=folder, recursive=True)
    if not (
        found := [path for name in names for path in _files(os.path.abspath(os.path.join(folder, name)))]
    ):
        raise UsageError(f"No data file matches {pattern!r} in {folder}.")
    return found


def _files(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if _is_data(name)]
        yield from filter(os.path.isfile, (os.path.join(folder, name) for name in names if _is_data(name)))


def _is_data(name: str) -> bool:
    """Of a folder: not its hidden files, nor this machine's settings, nor an earlier bundle."""
    return not (name.startswith(".") or name.endswith(".pyz") or name in ("__pycache__", "flowmr.toml"))


def _require_small(sizes: Mapping[str, int]) -> None:
    if (total := sum(sizes.values())) > MOST_BYTES:
        raise UsageError(
            f"The job's files come to {total >> 20} MB, and a bundle holds at most {MOST_BYTES >> 20} MB. "
            f"The largest is {max(sizes, key=sizes.__getitem__)}. Have the job read it from storage."
        )
