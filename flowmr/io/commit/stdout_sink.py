"""The sink for the target "-": standard output."""

import codecs
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from flowmr.core.errors import OutputError
from flowmr.io.commit.file_sink import FileSink
from flowmr.io.commit.local_staging import LocalStaging
from flowmr.io.commit.staging import Staging, token
from flowmr.io.formats.writer import Writer


class StdoutSink(FileSink):
    """Writes a private file on the driver, and prints it once the job has succeeded."""

    uses_stdout = True
    on_driver = True

    def __init__(self, writer: Writer) -> None:
        super().__init__("-", writer, is_folder=False)

    def _staging(self, storage_options: Mapping[str, Any]) -> Staging:
        return _Printing(os.path.join(tempfile.gettempdir(), f"stdout-{token(8)}"), is_folder=False)


class _Printing(LocalStaging):
    def publish(self) -> Mapping[str, str]:
        try:
            with open(self._new, "rb") as file:
                _print(iter(lambda: file.read(1 << 20), b""))
        except BrokenPipeError:
            # The reader, such as `head`, has seen enough. Python would complain again when it exits.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
        except OSError as error:
            raise OutputError(f"Cannot write to standard output: {error.strerror}.") from error
        return {}

    def _staging_mode(self) -> int:
        return 0o700


def _print(blocks: Iterable[bytes]) -> None:
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.writelines(blocks)
    else:  # a notebook
        sys.stdout.writelines(codecs.iterdecode(blocks, "utf-8", "replace"))
    sys.stdout.flush()
