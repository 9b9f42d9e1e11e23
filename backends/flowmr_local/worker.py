"""A local worker process: the loop that it runs, and the driver's handle on it."""

import os
import sys
from contextlib import suppress
from typing import NamedTuple

from flowmr.core.errors import FlowError, WorkerLost
from flowmr.core.settings.machine import thread_limits
from flowmr.core.shipping.broadcast import Broadcast
from flowmr.driver.backend import Outcome, Task
from flowmr.runtime.exchange.block_files import Extent, extents, read_block, write_blocks
from flowmr.runtime.process.supervised import Channel, Tethered
from flowmr.runtime.process.worker_host import Surroundings, adopt, forget_parcels, host_task


class Run(NamedTuple):
    new_parcels: list[Broadcast]
    code: str
    program: str
    spec: bytes
    inputs: list[Extent]
    output: str
    surroundings: Surroundings


class Forget(NamedTuple):
    keys: list[str]


class Worker:
    """One thread at a time may use it, but any may `kill` it."""

    def __init__(self, workers: int) -> None:
        self._environment = dict(os.environ)
        self._process = Tethered(__name__, thread_limits(workers) | self._environment)
        self._held: set[str] = set()
        self._killed = False

    def usable(self) -> bool:
        return not self._killed and self._process.alive()

    def run(self, task: Task, output: str) -> Outcome:
        new = [parcel for parcel in (task.code, task.stage) if parcel.key not in self._held]
        self._held.update(parcel.key for parcel in new)
        surroundings = Surroundings.since(self._environment)
        order = Run(new, task.code.key, task.stage.key, task.spec, list(task.inputs), output, surroundings)
        name = f"worker process {self._process.pid}"
        try:
            self._process.channel.send(order)
            reply = self._process.channel.receive()
        except (EOFError, OSError):
            self.kill()
            raise WorkerLost(f"{name} {self._process.ending()}") from None
        if isinstance(reply, FlowError):
            raise reply
        report, ends = reply
        return Outcome(report, extents(output, ends), name)

    def forget(self, keys: list[str]) -> None:
        if held := self._held.intersection(keys):
            self._held -= held
            with suppress(OSError):
                self._process.channel.send(Forget(list(held)))

    def kill(self) -> None:
        self._killed = True
        self._process.kill()

    def close(self) -> None:
        self._process.close()


def main(channel: Channel) -> None:
    # Whole lines, so that those of several workers do not run into each other.
    sys.stdout = sys.stderr
    parcels: dict[str, Broadcast] = {}
    with suppress(EOFError, BrokenPipeError):
        while True:
            order = channel.receive()
            if isinstance(order, Forget):
                for key in order.keys:
                    del parcels[key]
                forget_parcels(order.keys)
            else:
                parcels.update((parcel.key, parcel) for parcel in order.new_parcels)
                channel.send(_run(order, parcels))


def _run(order: Run, parcels: dict[str, Broadcast]) -> tuple[bytes, list[int]] | FlowError:
    adopt(order.surroundings)
    code, program = parcels[order.code], parcels[order.program]
    task = host_task(code, program, order.spec, lambda index: read_block(order.inputs[index]))
    try:
        return write_blocks(order.output, task)
    except FlowError as error:
        return error
