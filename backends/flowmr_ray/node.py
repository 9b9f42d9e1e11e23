"""A Ray node that lives as long as this program: a private cluster, or a foothold in someone else's."""

import os
import site
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self

import psutil
from ray._private.node import Node
from ray._private.parameter import RayParams

from flowmr.core.errors import ClusterError
from flowmr.core.scratch import Scratch
from flowmr.core.settings.machine import thread_limits
from flowmr.core.settings.values import Settings
from flowmr.runtime.process.supervised import Channel, Tethered

FOOTHOLD_NAME = "flowmr-driver"

_LONGEST_TEMP_FOLDER = 20
_LEAST_STORE_BYTES = 256 << 20
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_PRIVATE_CONFIG = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "process_group_cleanup_enabled": True,
    # At Ray's default, any other busy program on the machine leaves the workers almost no time.
    "worker_niceness": 0,
}
_NO_EXTRAS: dict[str, Any] = {"no_monitor": True, "include_log_monitor": False, "include_dashboard": False}
_RAYS_OWN_LINES = (b":task_name:", b":job_id:", b":task_attempt")


class LocalNode:
    """`console` is a pipe whose contents go to this program's stderr."""

    @classmethod
    def head(cls, settings: Settings, credentials: Mapping[str, str]) -> Self:
        options = {"node_ip_address": "127.0.0.1", "num_cpus": settings.workers, "gcs_server_port": 0}
        return cls(settings, {**credentials, **_PRIVATE}, {**options, "_system_config": _PRIVATE_CONFIG})

    @classmethod
    def foothold(cls, settings: Settings, credentials: Mapping[str, str], address: str, host: str) -> Self:
        """A Ray driver must be on a node. This one takes no tasks."""
        options = {"gcs_address": address, "node_ip_address": host, "node_name": FOOTHOLD_NAME, "num_cpus": 0}
        return cls(settings, credentials, options)

    def __init__(self, settings: Settings, variables: Mapping[str, str], options: dict[str, Any]) -> None:
        with ExitStack() as cleanup:
            # Ray puts its sockets here, and the path of a socket must be short.
            scratch = Scratch(None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER else "/tmp")
            cleanup.callback(scratch.remove)
            spill = Scratch(settings.temp_dir)
            cleanup.callback(spill.remove)
            self.folder = scratch.path
            self.console = os.path.join(self.folder, "console")
            os.mkfifo(self.console, 0o600)
            # Without this file in its home folder, Ray asks cloud metadata addresses who hosts it.
            with open(os.path.join(self.folder, "ray_bootstrap_config.yaml"), "w") as file:
                file.write("{}")
            self.environment = {**os.environ, "HOME": self.folder, "PYTHONUSERBASE": site.getuserbase()}
            self._process = Tethered(
                __name__, {**thread_limits(settings.workers), **self.environment, **variables}
            )
            cleanup.callback(self._process.close)
            cleanup.callback(self._process.kill)
            store = min(settings.workers * settings.memory, psutil.virtual_memory().available * 3 // 10)
            options = options | {
                "temp_dir": self.folder,
                "plasma_store_socket_name": os.path.join(self.folder, "store"),
                "raylet_socket_name": os.path.join(self.folder, "raylet"),
                "object_spilling_directory": spill.path,
                "object_store_memory": max(store, _LEAST_STORE_BYTES),
            }
            self.address = self._start(options)
            self.close = cleanup.pop_all().close

    def alive(self) -> bool:
        return self._process.alive()

    def _start(self, options: dict[str, Any]) -> str:
        try:
            self._process.channel.send((options, self.console))
            address: str | Exception = self._process.channel.receive()
        except (EOFError, OSError):
            raise ClusterError(f"Ray could not start: its process {self._process.ending()}.") from None
        if isinstance(address, Exception):
            raise address
        return address


class _Node(Node):
    def start_api_server(self, *arguments: Any, **options: Any) -> None:
        """Without a dashboard, all that this process does is gather usage statistics."""


def main(channel: Channel) -> None:
    with suppress(EOFError):
        options, console = channel.receive()
        stderr = os.fdopen(os.dup(2), "wb", buffering=0)
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), 1)
            os.dup2(null.fileno(), 2)
        # Open for writing too, so that it does not end when no worker has it open.
        lines = os.fdopen(os.open(console, os.O_RDWR), "rb")
        parameters = RayParams(**options, **_NO_EXTRAS)
        try:
            node = _Node(parameters, head="gcs_address" not in options, spawn_reaper=False)
        except Exception as error:
            channel.send(ClusterError(f"Ray could not start on this machine: {error}"))
            return
        channel.send(node.gcs_address)
        for line in lines:
            if not line.startswith(_RAYS_OWN_LINES):
                with suppress(OSError):
                    stderr.write(line)
