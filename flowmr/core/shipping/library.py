"""Packs flowmr itself, for the workers of a cluster that may lack it or have another version."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from flowmr.core.shipping.broadcast import Broadcast
from flowmr.core.shipping.modules import LIBRARY_PACKAGES


@cache
def library_archive() -> Broadcast:
    """A zip file that works as an installed flowmr. Its key changes with any file in it."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, data in _files():
            zipped.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    data = archive.getvalue()
    return Broadcast(hashlib.blake2b(data, digest_size=8).hexdigest(), data)


def _files() -> Iterator[tuple[str, bytes]]:
    for package in LIBRARY_PACKAGES:
        # Found, not imported: the engine that a backend imports may not be installed.
        spec = find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for file in sorted(root.rglob("*")):
            if file.is_file() and file.parent.name != "__pycache__":
                yield file.relative_to(root.parent).as_posix(), file.read_bytes()
    installed = distribution("flowmr")
    for name in ("METADATA", "entry_points.txt"):
        yield f"flowmr-{installed.version}.dist-info/{name}", (installed.read_text(name) or "").encode()
