"""Runs tasks on Dask.

Each task is one Dask task. It claims its request from the scheduler plugin, and leaves its blocks with the
service on its worker, which serves them to other workers. So the scheduler does no work per block.
"""

from flowmr.core.errors import ClusterError
from flowmr.core.versions import require_versions

require_versions("dask", ClusterError)

from flowmr_dask.backend import DaskBackend  # noqa: E402 - it uses names that older versions lack

__all__ = ["DaskBackend"]
