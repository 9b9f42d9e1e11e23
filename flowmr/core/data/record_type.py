"""Says how the columns of a batch make up its Python records."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple


class RecordType(NamedTuple):
    """A tuple of `fields`; with `names`, a dict of them; with neither, the value of a single column."""

    fields: tuple["RecordType", ...] = ()
    names: tuple[str, ...] | None = None

    @property
    def width(self) -> int:
        """How many columns it takes."""
        return sum(field.width for field in self.fields) or 1

    @property
    def is_pair(self) -> bool:
        return len(self.fields) == 2 and self.names is None

    @property
    def has_dicts(self) -> bool:
        return self.names is not None or any(field.has_dicts for field in self.fields)

    def build(self, columns: Iterator[list[Any]]) -> list[Any]:
        """The records. It takes as many columns as it needs."""
        if not self.fields:
            return next(columns)
        tuples = zip(*[field.build(columns) for field in self.fields], strict=True)
        return list(tuples if self.names is None else map(dict, map(zip, repeat(self.names), tuples)))


VALUE = RecordType()
PAIR = RecordType((VALUE, VALUE))
