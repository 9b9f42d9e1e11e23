"""The `_SUCCESS` of an output on an object store, which lists the parts that count."""

import re
from collections.abc import Mapping

from flowmr.core.errors import InputError
from flowmr.io.storage.store import Store

MARKER = "_SUCCESS"
REJECTED = "_rejected"
LISTED_PART = re.compile(r"(?:part|rejected)-\d{5,}-[0-9a-f]{16}-[0-9a-f]{8}(\.\w+)*")
"""Parts named like this, with their run and their attempt, count only if the marker lists them."""

_VERSION = 1


def encode_manifest(run: str, sizes: Mapping[str, int]) -> bytes:
    import json

    return json.dumps({"flowmr": _VERSION, "run": run, "parts": sizes}, indent=1).encode() + b"\n"


def read_manifest(store: Store, folder: str) -> dict[str, int] | None:
    """The sizes of a finished output's parts, by their paths within it."""
    import json

    path = f"{folder}/{MARKER}"
    if store.stat(path) is None:
        return None
    with store.open(path) as file:
        content = file.read()
    if not content:  # the marker of a local output, or of Hadoop's
        return {}
    try:
        manifest = json.loads(content)
        if manifest["flowmr"] > _VERSION:
            raise InputError(f"{store.name(folder)} was written by a later flowmr. Upgrade to read it.")
        return dict(manifest["parts"])
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{store.name(path)} is damaged: it should list the output's parts.") from None
