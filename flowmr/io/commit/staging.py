"""Where the parts of one run wait, and the rules for what they may replace."""

import os
import re
from collections.abc import Iterable, Mapping

from flowmr.core.errors import OutputError
from flowmr.io.formats.writer import Part
from flowmr.io.storage.manifest import MARKER, REJECTED
from flowmr.io.storage.store import Store
from flowmr.io.storage.table_formats import Table, tables_among, tables_around

_PART = (
    r"(?:part|rejected)-(?:[mr]-)?\d{5,}(?:-[0-9a-f]{16}-[0-9a-f]{8})?"
    r"(?:\.(?:csv|tsv|jsonl|parquet|kv))?(?:\.(?:gz|bz2|xz|zst|deflate))?"
)
# With the checksums that Hadoop leaves beside its files, and what the Finder leaves in any folder.
_OUTPUT_FILE = re.compile(rf"(?:{REJECTED}/)?(?:{_PART}|{MARKER}|\.(?:{_PART}|{MARKER})\.crc|\.DS_Store)")


class Staging:
    """One run's claim on a target, which is one file or a folder of parts. Workers use only `new_path`."""

    def __init__(self, store: Store, target: str, *, is_folder: bool) -> None:
        self.store = store
        self.target = target
        self.name = store.name(target)
        self.is_folder = is_folder

    def open(self, *, overwrite: bool, inputs: Iterable[str]) -> None:
        """Refuse a target that must not be replaced, and make room for the parts."""
        raise NotImplementedError

    def new_path(self, stem: str, suffix: str) -> str:
        """A path, used by no other attempt, for the part that would be `stem + suffix` in the output."""
        raise NotImplementedError

    def prepare(self, parts: Mapping[str, Part], *, marker: bool) -> None:
        """Get ready to publish these parts, by their names in the output. A file has just one."""
        raise NotImplementedError

    def publish(self) -> Mapping[str, str]:
        """Make the output appear. Returns the path or URL of each part, by its name."""
        raise NotImplementedError

    def close(self) -> None:
        """Remove all that was not published."""
        raise NotImplementedError

    def verify(self, parts: Iterable[Part]) -> None:
        for part in parts:
            entry = self.store.stat(part.path)
            if entry is None or entry.size != part.size:
                raise OutputError(
                    f"A part that a worker wrote for {self.name} is missing or cut short, seen from the "
                    "driver. Write to a folder that all machines share, or to a URL such as s3://bucket/out."
                )

    def _check_replaceable(self, is_folder: bool, overwrite: bool, inputs: Iterable[str]) -> None:
        """For a target that exists. `inputs` are spelled as `name` is."""
        folder = self.target if is_folder else os.path.dirname(self.target)
        self._refuse_tables(tables_around(self.store, [folder]))
        if any(path == self.name or path.startswith(self.name + "/") for path in inputs):
            raise OutputError(f"{self.name} is, or holds, an input of this job. Write somewhere else.")
        if not overwrite:
            raise OutputError(f"{self.name} exists already. To replace it, pass overwrite=True.")
        if is_folder != self.is_folder:
            found, wanted = ("folder", "file") if is_folder else ("file", "folder")
            raise OutputError(
                f"{self.name} is a {found}, and this output is a {wanted}. Remove it, or write elsewhere."
            )

    def _check_only_output(self, names: Iterable[str]) -> None:
        if foreign := sorted(name for name in names if not _OUTPUT_FILE.fullmatch(name)):
            self._refuse_tables(tables_among(f"{self.target}/{name}" for name in foreign))
            raise OutputError(
                f"{self.name} holds {foreign[0]}, which is not part of an earlier output, so it is not "
                "replaced. Move that away, or write somewhere else."
            )

    def _refuse_tables(self, tables: Iterable[Table]) -> None:
        for table in tables:
            raise OutputError(
                f"{table.describe(self.store)}, and flowmr replaces no part of one. Write somewhere else."
            )

    def _lost(self) -> OutputError:
        return OutputError(
            f"Something else wrote {self.name} while this job ran. It is kept; this job's output is not."
        )


def token(size: int) -> str:
    return os.urandom(size).hex()
