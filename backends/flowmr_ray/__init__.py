"""Runs tasks on Ray. Each is one Ray task, whose blocks it returns into the object store of its node."""

from flowmr.core.errors import ClusterError
from flowmr.core.versions import require_versions

require_versions("ray", ClusterError)

from flowmr_ray.backend import RayBackend  # noqa: E402 - it uses names that older versions lack

__all__ = ["RayBackend"]
