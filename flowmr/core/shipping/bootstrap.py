"""Makes the driver's flowmr importable on a worker. It is sent by value, so it imports nothing of flowmr."""

import importlib
import io
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable


def install_library(version: str, parent: str, download: Callable[[], bytes]) -> None:
    """Unpack this version under `parent` unless it is there, and put it in place of any other."""
    folder = os.path.join(parent, f"flowmr-library-{version}")
    if os.path.dirname(getattr(sys.modules.get("flowmr"), "__file__", "")) == os.path.join(folder, "flowmr"):
        return
    if not os.path.isdir(folder):
        unpacked = tempfile.mkdtemp(dir=parent)
        zipfile.ZipFile(io.BytesIO(download())).extractall(unpacked)
        try:
            os.rename(unpacked, folder)
        except OSError:  # Another worker on this machine was quicker.
            shutil.rmtree(unpacked)
    sys.path[:] = [folder, *(entry for entry in sys.path if "flowmr-library-" not in entry)]
    packages = os.listdir(folder)
    for name in list(sys.modules):
        if name.partition(".")[0] in packages:
            del sys.modules[name]
    importlib.invalidate_caches()
    importlib.import_module("flowmr")
