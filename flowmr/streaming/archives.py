"""Unpacks zip and tar archives, never outside their folder. Early Python 3.11 has no filter for that."""

import io
import lzma
import os
import shutil
import stat
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO

from flowmr.core.errors import InputError
from flowmr.core.scratch import Scratch, unwritable

Member = tuple[str, IO[bytes] | str | None]
"""A path, with a file's contents, a link's target, or `None` for a folder."""

_BAD_ARCHIVE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, KeyError),
    *(RuntimeError, FileExistsError, NotADirectoryError, IsADirectoryError),
)


class Unpacked:
    """An archive's contents, on the disk for as long as the worker keeps this."""

    def __init__(self, name: str, archive: bytes, temp_dir: str | None) -> None:
        scratch = Scratch(temp_dir)
        remove = weakref.finalize(self, scratch.remove)
        self.path = os.path.join(os.path.realpath(scratch.path), "unpacked")
        try:
            os.mkdir(self.path)
            _unpack(name, archive, self.path)
        except BaseException as error:
            remove()
            raise (
                unwritable(os.path.dirname(scratch.path), error) if isinstance(error, OSError) else error
            ) from None


def _unpack(name: str, archive: bytes, folder: str) -> None:
    """Every file is made executable, as Hadoop makes them."""
    try:
        for member, contents in _zipped(archive) if archive.startswith(b"PK") else _tarred(archive):
            path = os.path.realpath(os.path.join(folder, member))
            if os.path.commonpath([folder, path]) != folder:
                raise ValueError(f"{member!r} would be outside its folder")
            os.makedirs(path if contents is None else os.path.dirname(path), exist_ok=True)
            if isinstance(contents, str):
                os.symlink(contents, path)
            elif contents:
                with contents, open(path, "wb", opener=partial(os.open, mode=0o700)) as file:
                    shutil.copyfileobj(contents, file)
    except _BAD_ARCHIVE as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"The archive {name} cannot be unpacked: {reason}. It must be a zip, jar or tar file whose "
            "members stay inside it."
        ) from None


def _zipped(archive: bytes) -> Iterator[Member]:
    with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
        for member in zipped.infolist():
            if member.is_dir():
                yield member.filename, None
            elif stat.S_ISLNK(member.external_attr >> 16):
                yield member.filename, os.fsdecode(zipped.read(member))
            else:
                yield member.filename, zipped.open(member)


def _tarred(archive: bytes) -> Iterator[Member]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tarred:
        for member in tarred:
            if member.isdir():
                yield member.name, None
            elif member.issym():
                yield member.name, member.linkname
            elif contents := tarred.extractfile(member):  # a hard link gives a copy, and a device nothing
                yield member.name, contents
