"""The Ray task. It is sent by value and needs only Ray, since a worker may lack flowmr."""

import sys
from collections.abc import Iterator
from typing import Any

import ray

from flowmr.core.shipping.bootstrap import install_library
from flowmr_ray.internals import session_folder


def run_task(library: tuple[str, Any] | list[str], message: bytes, objects: dict[Any, Any]) -> Iterator[Any]:
    """`library` is a version of flowmr with its archive or, on the driver's own machine, its `sys.path`."""
    if isinstance(library, list):
        sys.path[:] = library
    else:
        version, archive = library
        install_library(version, session_folder(), lambda: ray.get(archive))
    from flowmr_ray.worker import run

    yield from run(message, objects)
