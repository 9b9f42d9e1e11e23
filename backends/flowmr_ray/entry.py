"""The Ray task. It travels by value and needs only Ray, since a worker may lack flowmr."""

import sys
from collections.abc import Iterator
from typing import Any

import ray

from flowmr.core.shipping.bootstrap import install_library


def run_task(library: tuple[str, Any] | list[str], order: bytes, objects: dict[Any, Any]) -> Iterator[Any]:
    """`library` is a version of flowmr with its archive or, on the driver's own machine, its `sys.path`."""
    if isinstance(library, list):
        sys.path[:] = library
    else:
        version, archive = library
        node: Any = ray._private.worker.global_worker.node
        install_library(version, node.get_session_dir_path(), lambda: ray.get(archive))
    from flowmr_ray.worker import run

    yield from run(order, objects)
