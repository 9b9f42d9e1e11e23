"""Quick, plain errors for a cluster that cannot be reached, has another Python or lacks a package."""

import socket
import sys
from importlib.util import find_spec
from urllib.parse import urlsplit

from flowmr.core.errors import ClusterError

_CONNECT_SECONDS = 5


def require_listener(what: str, address: str, default_port: int) -> str:
    """Gives the address as `host:port`, once something has accepted a connection there."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname or "127.0.0.1", parts.port or default_port
    except ValueError:
        raise ClusterError(f"The address {address!r} is not of the form host:{default_port}.") from None
    place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise ClusterError(
            f"No {what} can be reached at {place}: {error}. Check the address, and that the cluster is up."
        ) from None
    return place


def require_our_python(who: str, version: str, us: str = "this program") -> None:
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    if (theirs := ".".join(version.split(".")[:2])) != ours:
        raise ClusterError(
            f"{who} runs Python {theirs}, and {us} runs Python {ours}. "
            "Functions cannot pass between versions: use the same one on both."
        )


def lacking_on_worker(error: BaseException) -> str | None:
    """The package that a worker's error shows to be missing there, if this machine does have it."""
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    return name if name and "." not in name and (sys.modules.get(name) or find_spec(name)) else None


def missing_on_worker(package: str | None, user: str = "flowmr") -> ClusterError:
    return ClusterError(
        f"{user} needs the package {package}, which a worker lacks. Install it on every worker: "
        "flowmr sends them only itself and the program's own modules."
    )
