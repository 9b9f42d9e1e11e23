"""Bytes that many tasks share."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Broadcast:
    """Sent to each worker once, not with each task. Broadcasts with equal keys have equal data."""

    key: str
    data: bytes = field(repr=False, compare=False)
