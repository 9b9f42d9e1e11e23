"""How many tasks and partitions a job gets. It depends on sizes and settings, never on the backend."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import TypeVar

from flowmr.core.settings.values import Settings

T = TypeVar("T")

SMALL_JOB = 4 << 20
"""Below this many bytes, a job has one partition and writes one part."""
LARGE_JOB = 32 << 20
"""From this many bytes on, it pays to import NumPy and Arrow."""
OBJECT_BYTES_PER_BYTE = 4
"""Records take about this many times their size in a file."""

_SMALLEST_PARTITION = 1 << 20
_CACHED_PARTITION = 10 << 20
_LARGEST_PARTITION = 64 << 20
_MOST_SMALL_PARTITIONS = 256
_MOST_DIRECT_BLOCKS = 1 << 15
_LARGEST_BROADCAST = 256 << 20
_MOST_SPLITS_PER_TASK = 1000


def partitions_for(size: int, settings: Settings, *, groups: bool) -> int:
    """Small partitions are faster, as their tables stay in the processor's cache, until blocks get tiny."""
    if settings.partitions or size < SMALL_JOB:
        return settings.partitions or 1
    for_speed = min(size / _CACHED_PARTITION, _MOST_SMALL_PARTITIONS)
    if groups:  # they hold every record as a Python object
        for_speed = max(for_speed, min(4 * for_speed, _MOST_SMALL_PARTITIONS // 4))
    for_workers = min(size / _SMALLEST_PARTITION, 2 * settings.workers)
    # A power of two, so that a slightly different size gives the same parts.
    return 1 << max(
        round(math.log2(for_speed)), math.ceil(math.log2(max(for_workers, size / _LARGEST_PARTITION)))
    )


def is_large(size: int) -> bool:
    return size >= LARGE_JOB


def band_for(tasks: int, partitions: int) -> int:
    """How many partitions share a block. Above 1, the exchange goes through a relay in two levels."""
    if tasks * partitions <= _MOST_DIRECT_BLOCKS or min(tasks, partitions) < 64:
        return 1
    return math.isqrt(partitions)


def fits_broadcast(size: int, settings: Settings) -> bool:
    return size <= min(settings.memory // 4, _LARGEST_BROADCAST)


def pack(items: Sequence[T], sizes: Sequence[int], target: int) -> list[Sequence[T]]:
    """Cut items, in order, into runs of about `target` each. An item goes where its middle falls."""
    middles = [end - size // 2 - 1 for end, size in zip(accumulate(sizes), sizes, strict=True)]
    shares = groupby(range(len(items)), key=lambda index: max(middles[index], 0) // target)
    runs = [[items[index] for index in share] for _, share in shares]
    most = _MOST_SPLITS_PER_TASK
    return [run[start : start + most] for run in runs for start in range(0, len(run), most)]
