"""This process's one connection to Ray: the program's own, or one that flowmr makes."""

import atexit
import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config, GcsClient  # type: ignore[attr-defined]
from ray.exceptions import AuthenticationError, RayError

from flowmr.core.errors import ClusterError
from flowmr.core.settings.values import Settings
from flowmr.driver.connect import require_listener
from flowmr_ray.node import FOOTHOLD_NAME, LocalNode

_DEFAULT_PORT = 6379
_ANSWER_SECONDS = 5
_NO_CLIENT = (
    "Ray Client (ray://) and the dashboard's address cannot carry a job's data. "
    f"Use the head node's own address, such as head:{_DEFAULT_PORT}, or submit the job with flowmr submit."
)


# At its exit, a forked child would close its parent's connection, or wait for threads that it lacks.
os.register_at_fork(after_in_child=lambda: atexit.unregister(ray.shutdown))


class Connection:
    """`private` is the cluster that was started for it, if one was."""

    def __init__(self, settings: Settings) -> None:
        self.private: LocalNode | None = None
        if "://" in (settings.address or "") or ray.util.client.ray.is_connected():
            raise ClusterError(_NO_CLIENT)
        with ExitStack() as cleanup:
            try:
                if ray.is_initialized():
                    _require_same_cluster(settings.address)
                else:
                    self._connect(settings, cleanup)
            except AuthenticationError:
                raise ClusterError(
                    f"The Ray cluster at {settings.address} refused the connection: the token is wrong "
                    "or missing. Set token to the one that the cluster was started with."
                ) from None
            except (RayError, RuntimeError, OSError, ValueError) as error:
                place = settings.address or "this machine"
                raise ClusterError(f"The Ray cluster at {place} cannot be joined. {error}") from None
            self._node = _our_node()
            self.close = cleanup.pop_all().close

    def open(self) -> bool:
        """False once the program has shut Ray down, even if it has connected again."""
        ours = ray.is_initialized() and _our_node() is self._node
        return ours and (self.private is None or self.private.alive())

    def _connect(self, settings: Settings, cleanup: ExitStack) -> None:
        cleanup.callback(_reload_credentials)
        cleanup.enter_context(_notices_logged())
        token = settings.token if settings.address else secrets.token_hex(32)
        credentials = _credentials(token)
        with _variables(credentials):
            _reload_credentials()
            if settings.address == "auto":
                _init("auto")
            elif settings.address:
                _join(settings, credentials, cleanup)
            else:
                self.private = LocalNode.head(settings, credentials)
                cleanup.callback(self.private.close)
                _init(self.private.address, _temp_dir=self.private.folder)
        node = _our_node()
        cleanup.callback(lambda: _our_node() is node and ray.shutdown())


def _join(settings: Settings, credentials: Mapping[str, str], cleanup: ExitStack) -> None:
    address = require_listener("Ray cluster", str(settings.address), _DEFAULT_PORT)
    nodes = GcsClient(address=address).get_all_node_info(timeout=_ANSWER_SECONDS).values()
    for node in nodes:
        if (
            node.state == node.ALIVE
            and node.node_name != FOOTHOLD_NAME
            and os.path.exists(node.raylet_socket_name)
        ):
            return _init(address, _temp_dir=node.temp_dir)
    foothold = LocalNode.foothold(settings, credentials, address, _our_end(address))
    cleanup.callback(foothold.close)
    return _init(address, _temp_dir=foothold.folder)


def _init(address: str, **options: Any) -> None:
    """`ray.init`, without what it does to the rest of the program."""
    multi_node, hook = ray_constants.ENABLE_RAY_CLUSTER, sys.excepthook
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # Or else Ray swaps a loopback address for the machine's outward one.
    ray_constants.ENABLE_RAY_CLUSTER = multi_node and not address.startswith(("127.", "localhost:", "[::1]"))
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, _skip_env_hook=True, **options)
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, sys.excepthook = multi_node, hook
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm or signal.SIG_DFL)


def _require_same_cluster(address: str | None) -> None:
    if address is None or address == "auto":
        return
    current = ray.get_runtime_context().gcs_address
    wanted = require_listener("Ray cluster", address, _DEFAULT_PORT)
    if GcsClient(address=wanted).cluster_id != _our_node().cluster_id:
        raise ClusterError(
            f"This program is connected to the Ray cluster at {current}, so it cannot join the one at "
            f"{address}. Call ray.shutdown() first, or leave address unset."
        )


def _our_node() -> Any:
    """A new object for each `ray.init`."""
    return ray._private.worker.global_worker.node


def _our_end(address: str) -> str:
    """The address by which the cluster can reach this machine."""
    host, _, port = address.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS) as connection:
        return str(connection.getsockname()[0])


def _credentials(token: str | None) -> dict[str, str]:
    """Without a token of ours, Ray looks in its usual places. With none there, the cluster may need none."""
    if token:
        return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    found = AuthenticationTokenLoader.instance().has_token(ignore_auth_mode=True)
    return {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token" if found else "disabled")}


def _reload_credentials() -> None:
    """Ray reads them from the environment once, and would keep them for the next cluster."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _notices_logged() -> Iterator[None]:
    """Ray prints notices, such as of a worker's death, on stdout, where they would mix with results."""

    def log(data: dict[str, Any], ignore_prefix: bool) -> None:
        logging.getLogger("flowmr").debug("Ray: %s", "\n".join(data["lines"]))

    printing, ray._private.worker.print_to_stdstream = ray._private.worker.print_to_stdstream, log
    try:
        yield
    finally:
        ray._private.worker.print_to_stdstream = printing


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    """Only for a while, so that the program's children do not inherit the token."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
