"""What a Ray worker does for one task."""

import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import ray

from flowmr.core.shipping.broadcast import Broadcast
from flowmr.runtime.exchange.read_ahead import ReadAhead
from flowmr.runtime.process.worker_host import Surroundings, adopt, forget_parcels, host_task
from flowmr_ray.objects import Block, masked, pack_blocks, read_blocks

_parcels: dict[str, Broadcast] = {}


class Order(NamedTuple):
    code: str
    program: str
    spec: bytes
    inputs: Sequence[Block]
    in_use: set[str]
    """The keys of all parcels not yet released. Ray has no other way to tell a worker to drop the rest."""
    surroundings: Surroundings | None
    console: str | None


class Done(NamedTuple):
    report: bytes
    node: str
    blocks: list[Block]


def run(pickled: bytes, objects: dict[Any, Any]) -> Iterator[Any]:
    """Yields packs, then a `Done`. `objects` has packs by number, and parcels with their secrets by key."""
    order: Order = pickle.loads(pickled)
    if released := list(_parcels.keys() - order.in_use):
        forget_parcels([_parcels.pop(key).key for key in released])
    for key in {order.code, order.program} - _parcels.keys():
        reference, secret = objects[key]
        _parcels[key] = Broadcast(key, masked(ray.get(reference), secret))
    if order.surroundings:
        adopt(order.surroundings)
    if order.console:
        _print_to(order.console)
    sizes = [block.end - block.start for block in order.inputs]
    fetch = ReadAhead(sizes, lambda indexes: read_blocks([order.inputs[at] for at in indexes], objects))
    task = host_task(_parcels[order.code], _parcels[order.program], order.spec, fetch)
    report, blocks = yield from pack_blocks(task)
    yield Done(report, ray.get_runtime_context().get_node_id(), blocks)


@cache
def _print_to(console: str) -> None:
    """Ray would show on the driver's stdout what a task prints, a while later and with a prefix."""
    with open(console, "wb") as pipe:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(pipe.fileno(), stream.fileno())
    sys.stdout = sys.stderr
