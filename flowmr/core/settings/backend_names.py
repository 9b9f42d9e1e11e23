"""The backends that are installed, by their entry points."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points


@cache
def installed_backends() -> EntryPoints:
    return entry_points(group="flowmr.backends")


def backend_names() -> set[str]:
    return installed_backends().names
