"""Puts values in the order of their sort keys, with `None` and NaN last."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from flowmr.core.order import ORDERED, Last, sort_key
from flowmr.runtime.spilled_list import SpilledList


def sortable(keys: list[Any], reverse: bool) -> list[Any]:
    if ORDERED.issuperset(map(type, keys)):
        return keys
    last = Last(not reverse)
    return [sort_key(key, last) for key in keys]


def sort_in_place(values: list[Any], keys: list[Any], reverse: bool) -> None:
    # `sort` asks for each value's key once, in order, and never compares the values.
    values.sort(key=partial(next, iter(keys)), reverse=reverse)


def sorted_values(
    values: list[Any] | SpilledList, *, key: Callable[[Any], Any], reverse: bool
) -> Sequence[Any]:
    """One key's values, in the order of a secondary sort."""
    if isinstance(values, list):
        sort_in_place(values, sortable([key(value) for value in values], reverse), reverse)
    else:
        values.sort_by(lambda some: sortable([key(value) for value in some], reverse), reverse)
    return values
