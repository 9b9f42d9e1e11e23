"""Compares the records and counters that came out with those that were expected."""

import pprint
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from flowmr.debug.check.contents import contents_of, defines, show

_WIDTH = 10_000


def record_problems(expected: Sequence[Any], actual: Sequence[Any], *, ordered: bool) -> Iterator[str]:
    matches = _matches(expected, actual)
    found = set(matches.values())
    for index, record in enumerate(expected):
        if index not in matches:
            yield f"missing:    {_text(record)}, expected at index {index}"
    for index, record in enumerate(actual):
        if index not in found:
            yield f"unexpected: {_text(record)}, at index {index}"
    for index in _out_of_order(matches) if ordered else ():
        yield f"misplaced:  {_text(expected[index])}, expected at index {index}, came at {matches[index]}"


def counter_problems(
    expected: Mapping[str, int], actual: Mapping[str, int], *, strict: bool
) -> Iterator[str]:
    for name, number in expected.items():
        if actual.get(name, 0) != number:
            yield f"counter {name!r} is {actual.get(name, 0)}, expected {number}"
    for name, number in actual.items() if strict else ():
        if name not in expected:
            yield f"counter {name!r} is {number}, and was not expected"


def same(expected: Any, actual: Any) -> bool:
    """`==`, so `pytest.approx` works, but NaNs, arrays and objects without `__eq__` go by what they hold."""
    with suppress(Exception):  # arrays compare item by item, which leaves no one answer
        equal = expected == actual
        if not hasattr(equal, "__len__") and equal:
            return True
    if isinstance(expected, tuple | list):
        alike = isinstance(actual, tuple if isinstance(expected, tuple) else list)
        return alike and len(expected) == len(actual) and all(map(same, expected, actual))
    if isinstance(expected, dict):
        alike = isinstance(actual, dict) and expected.keys() == actual.keys()
        return alike and all(same(value, actual[key]) for key, value in expected.items())
    if is_dataclass(expected) and not isinstance(expected, type):
        return type(actual) is type(expected) and all(
            same(getattr(expected, each.name), getattr(actual, each.name)) for each in fields(expected)
        )
    by_contents = not defines(type(expected), "__eq__") or isinstance(expected, float | set | frozenset)
    if by_contents or hasattr(expected, "__array__"):
        contents = contents_of(expected)
        return not contents.opaque and contents.tree == contents_of(actual).tree
    return False


def _matches(expected: Sequence[Any], actual: Sequence[Any]) -> dict[int, int]:
    """The index of the actual record for each expected one that has one."""
    if len(expected) == len(actual) and all(map(same, expected, actual)):
        return {index: index for index in range(len(actual))}
    by_contents: dict[Any, deque[int]] = defaultdict(deque)
    for index, record in enumerate(actual):
        by_contents[contents_of(record).tree].append(index)
    matches: dict[int, int] = {}
    # Plain records go first, so that a wildcard such as `mock.ANY` does not take one's match.
    for index, record in enumerate(expected):
        if (candidates := by_contents.get(contents_of(record).tree)) and same(record, actual[candidates[0]]):
            matches[index] = candidates.popleft()
    left = sorted(index for candidates in by_contents.values() for index in candidates)
    for index in (index for index in range(len(expected)) if index not in matches):
        if (match := next((each for each in left if same(expected[index], actual[each])), None)) is not None:
            matches[index] = match
            left.remove(match)
    return dict(sorted(matches.items()))


def _out_of_order(matches: dict[int, int]) -> list[int]:
    """The fewest that would have to move: all but the longest run that is in order."""
    ends: list[int] = []
    before: dict[int, int | None] = {}
    for index, position in matches.items():
        length = bisect_left(ends, position, key=matches.__getitem__)
        before[index] = ends[length - 1] if length else None
        ends[length : length + 1] = [index]
    in_order = set()
    last = ends[-1] if ends else None
    while last is not None:
        in_order.add(last)
        last = before[last]
    return [index for index in matches if index not in in_order]


def _text(record: Any) -> str:
    """In full, since the difference may be anywhere, unless that would show only an address."""
    text = pprint.pformat(record, width=_WIDTH, sort_dicts=False)
    return show(record) if " object at 0x" in text else text
