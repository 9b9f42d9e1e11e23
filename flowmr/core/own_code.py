"""Tells the user's own code from that of Python, of installed libraries and of flowmr."""

import os
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

_LIBRARY_FOLDERS = (os.path.dirname(os.__file__) + os.sep, PACKAGE_FOLDER)
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def is_library(code: object) -> bool:
    """Whether a module, class or function is not the user's own.

    >>> is_library(dict), is_library(os), is_library(type("Row", (), {"__module__": "__main__"}))
    (True, True, False)
    """
    name = code.__name__ if isinstance(code, ModuleType) else str(getattr(code, "__module__", ""))
    package = name.partition(".")[0]
    module = sys.modules.get(package)
    if not (path := getattr(module, "__file__", None)):  # it is built in, or a namespace
        path = getattr(sys.modules.get(name), "__file__", None)
        return is_installed(path) if path else package in sys.stdlib_module_names
    return package != "__main__" and is_installed(path, tuple(getattr(module, "__path__", ())))


@lru_cache(maxsize=4096)
def is_installed(path: str, folders: tuple[str, ...] | None = None) -> bool:
    """Whether a module's file is a library's, or its package's `folders` hold compiled parts."""
    if _INSTALL_FOLDERS & set(path.split(os.sep)) or path.startswith(_LIBRARY_FOLDERS):
        return True
    place = folders[0] if folders else path
    if os.path.basename(place) in _installed_names(os.path.dirname(place)):
        return True
    return any(map(_has_extension_module, folders or ()))


def _has_extension_module(folder: str) -> bool:
    # A bare `.so` is more likely a library for ctypes.
    suffixes = tuple(suffix for suffix in EXTENSION_SUFFIXES if suffix != ".so")
    for _, subfolders, files in os.walk(folder):
        if any(file.endswith(suffixes) for file in files):
            return True
        subfolders[:] = filter(str.isidentifier, subfolders)
    return False


@lru_cache(maxsize=1024)
def _installed_names(folder: str) -> set[str]:
    """What `pip install --target` has put in a folder."""
    names: set[str] = set()
    with suppress(OSError):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                with open(os.path.join(folder, entry, "RECORD"), encoding="utf-8") as record:
                    names |= {line.partition(",")[0].partition("/")[0] for line in record}
    return names
