"""Files that travel with a job: those of a bundle, or those that a command finds in its folder."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

# A task checks an input's time of change against what the driver saw.
_CHANGED = 315_532_800


class File(NamedTuple):
    data: bytes
    executable: bool = False


@dataclass(frozen=True, eq=False)
class SideFiles:
    contents: Mapping[str, File] = field(repr=False)
    folder: str = ""
    """For files that have the same path on every machine. Its name is random, and stands for the contents."""

    def write(self, folder: str) -> None:
        for name, file in self.contents.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
            path.chmod(0o700 if file.executable else 0o600)
            os.utime(path, (_CHANGED, _CHANGED))

    def provide(self) -> None:
        """On a worker: make `folder`, unless the driver or another worker on this machine has."""
        if os.path.isdir(self.folder):
            return
        # Another worker may be quicker. After any other error, a function that needs a file will name it.
        with suppress(OSError):
            os.makedirs(parent := os.path.dirname(self.folder), exist_ok=True)
            with tempfile.TemporaryDirectory(dir=parent) as unfinished:
                self.write(unfinished)
                os.rename(unfinished, self.folder)
            atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
