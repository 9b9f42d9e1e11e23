"""What is measured, who takes part, and the ratios to reach."""

from typing import NamedTuple


class Workload(NamedTuple):
    job: str
    """The function of this name in a contender's module takes the input folders, then the output folder."""
    inputs: tuple[str, ...]
    yardstick: str
    target: float
    """The most that `local` may take, as a multiple of the yardstick's time."""
    rivals: tuple[str, ...]
    """Who can do the job besides flowmr. The first gives the answer that all are held to."""


BACKENDS = ("local", "dask", "ray")
PEERS = ("pyspark", "dask.bag", "ray.data", "duckdb")
CONTENDERS = ("loop", "shell", *BACKENDS, *PEERS)

_ALL = ("loop", *PEERS)
WORKLOADS = {
    "word-count": Workload("word_count", ("words",), "loop", 0.75, _ALL),
    "count": Workload("count", ("words",), "loop", 0.5, _ALL),
    "sessions": Workload("sessions", ("events",), "loop", 0.55, _ALL),
    "join": Workload("join", ("events", "users"), "loop", 0.75, _ALL),
    # A bag has no sort.
    "sort": Workload("sort", ("records",), "loop", 0.55, ("loop", "pyspark", "ray.data", "duckdb")),
    "delays": Workload("delays", ("flights",), "duckdb", 2.0, _ALL),
    "listings": Workload("listings", ("listings",), "duckdb", 1.0, ("loop", "duckdb")),
    "weblog": Workload("weblog", ("requests",), "duckdb", 0.25, ("loop", "duckdb")),
    "orders": Workload("orders", ("orders",), "duckdb", 3.0, ("loop", "duckdb")),
    "lineitem": Workload("lineitem", ("line-items",), "duckdb", 6.0, ("loop", "duckdb")),
    "streaming": Workload("streaming", ("words",), "shell", 1.0, ("shell",)),
    "tiny": Workload("word_count", ("two-lines",), "dask.bag", 0.2, _ALL),
}
CORE_WORKLOADS = ("word-count", "count", "sessions", "join", "sort", "delays")

CLUSTER_TARGET = 1.25
ONE_FILE_TARGET = 1.15
TEN_TIMES_TARGET = 12.0
TEN_TIMES_WORKLOADS = ("sessions", "sort")
TEN_TIMES_MEMORY = "256MB"
WORKER_RESIDENT_TARGET = 512 * 2**20
