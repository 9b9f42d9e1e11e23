"""Paths and URLs as users give them, and as messages may show them."""

import os
import re
from typing import Any

from flowmr.core.errors import PlanError
from flowmr.core.secrets import redact

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")


def is_url(address: str) -> bool:
    return _URL.match(address) is not None


def pin(address: Any) -> str:
    """A URL, or an absolute path that means the same wherever and whenever it is used."""
    if not isinstance(address, str | os.PathLike):
        raise PlanError(f"Expected a path or a URL, but got a {type(address).__name__}.")
    text = os.fsdecode(address)
    if not text or "\0" in text:
        raise PlanError(f"{text!r} is not a path. The current folder is '.'.")
    if text.startswith("file://"):
        from urllib.parse import unquote

        text = unquote(text.removeprefix("file://"))
    if is_url(text):
        return text
    # Not abspath, which would resolve "link/.." differently from the system.
    path = os.path.join(os.getcwd(), os.path.expanduser(text))
    if ".." in path.split(os.sep):
        return path
    # A wildcard that ends in a slash matches only folders.
    return os.path.normpath(path) + os.sep * (text.endswith(os.sep) and has_wildcard(text))


def has_wildcard(path: str) -> bool:
    return not set(path).isdisjoint("*?[")


def shown(address: str) -> str:
    """An address for a message: a URL without credentials, or a path from the current folder if inside it."""
    return redact(address) if is_url(address) else address.removeprefix(os.getcwd() + os.sep)
