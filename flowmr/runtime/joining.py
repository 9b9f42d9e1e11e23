"""Joins: of two sides that both crossed the exchange, or of one side with a broadcast table."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import time
from functools import partial
from itertools import compress, islice, repeat
from operator import is_not, not_
from typing import Any, NamedTuple

from flowmr.core import pickling
from flowmr.core.chunks import Chunk, Keys, PackedChunk, batched, drained, keyed_chunk
from flowmr.core.immutable import all_immutable
from flowmr.core.keys import PLAIN, kind_of, originals
from flowmr.core.packed import Zipped
from flowmr.core.weight import CHUNK_RECORDS, weigh
from flowmr.plan import ops
from flowmr.runtime.flow import Flow
from flowmr.runtime.grouping import cogroups
from flowmr.runtime.scatter import Batch
from flowmr.runtime.task import TaskState

FEWEST_KEYS_IN_BULK = 100_000

_UNMATCHED: Any = object()
_MOST_KINDS = 64
_HEAVIEST_LIGHT_VALUE = 2048
_OF_ONE_KIND = PLAIN - {time}


class _Table(NamedTuple):
    find: Callable[[list[Any]], list[Any]]
    """For each key: its one value if `unique`, else a list of them; or `_UNMATCHED`."""
    unique: bool
    is_mutable: bool
    is_light: bool
    """No value is so large that a chunk of its matches would be too heavy."""


def note_kinds(op: ops.Op, side: int, keys: Sequence[Any], task: TaskState) -> None:
    """Tell the driver what kinds of key a side has, so that it can refuse to join "42" with 42."""
    kinds = task.report.key_kinds.setdefault((op.label.serial, side), set())
    types = set(map(type, keys))
    if len(kinds) > _MOST_KINDS:
        kinds.add(Any)
    elif types <= _OF_ONE_KIND:
        kinds.update(kind_of(next(key for key in keys if type(key) is each)) for each in types)
    else:
        shapes = {tuple(map(type, key)) if _is_flat(key) else id(key): key for key in keys}
        kinds.update(map(kind_of, shapes.values()))


def joined(op: ops.Join, batches: Iterator[Batch], task: TaskState) -> Iterator[Chunk]:
    for groups in cogroups(op, batches, task):
        on_disk = any(type(values) is not list for _, sides in groups for values in sides)
        yield from _apart(_products(op.how, groups), in_memory=not on_disk)


def probe(
    flow: Flow, op: ops.Probe, identity: Any, table_side: Callable[[], Iterator[Batch]]
) -> Iterator[Chunk | PackedChunk]:
    """Look each pair's key up in the small side. `identity` tells one version of that from another."""
    table = flow.task.once_per_worker(identity, lambda: _table(table_side()))
    matched_any = False
    for keys, values, _ in flow.pairs(op, for_functions=True):
        found = table.find(keys)
        matched = list(map(is_not, found, repeat(_UNMATCHED)))
        if not matched_any:
            note_kinds(op, 1 - op.table_side, keys, flow.task)
            matched_any = any(key is not None for key in compress(keys, matched))
        if op.how in ("inner", "semi", "anti"):
            kept = list(map(not_, matched)) if op.how == "anti" else matched
            if not all(kept):
                keys, values, found = (list(compress(column, kept)) for column in (keys, values, found))
        elif not all(matched):
            filler = None if table.unique else [None]
            found = [filler if match is _UNMATCHED else match for match in found]
        if keys:
            yield from _matches(op, table, originals(keys), values, found)


def _products(how: ops.JoinKind, groups: list[tuple[Any, tuple[Any, Any]]]) -> Iterator[tuple[Any, Any]]:
    no_left = [None] if how in ("right", "outer") else []
    no_right = [None] if how in ("left", "outer") else []
    for key, (lefts, rights) in groups:
        if how in ("semi", "anti"):
            if bool(rights) == (how == "semi"):
                yield from zip(repeat(key), lefts)
        elif rights := rights or no_right:
            for left in lefts or no_left:
                for right in rights:
                    yield key, (left, right)


def _matches(
    op: ops.Probe, table: _Table, keys: list[Any], values: list[Any], found: list[Any]
) -> Iterator[Chunk | PackedChunk]:
    if op.how in ("semi", "anti"):
        yield PackedChunk(Zipped((keys, values)), Keys(keys=keys))
    elif table.unique and table.is_light:
        found = pickling.copied(found) if table.is_mutable else found
        sides = Zipped((values, found) if op.table_side else (found, values))
        yield PackedChunk(Zipped((keys, sides)), Keys(keys=keys))
    else:
        yield from _apart(
            (key, (value, match) if op.table_side else (match, value))
            for key, value, matches in zip(keys, values, found, strict=True)
            for match in ([matches] if table.unique else matches)
        )


def _apart(pairs: Iterator[tuple[Any, Any]], *, in_memory: bool = True) -> Iterator[Chunk]:
    """A value that matches twice is copied, so that a function may change the one that it gets."""
    many = iter(lambda: list(islice(pairs, CHUNK_RECORDS)), [])
    lists = (some for held in many for (some,) in drained(held)) if in_memory else batched(pairs)
    return (keyed_chunk(pickling.copied(some)) for some in lists)


def _table(batches: Iterator[Batch]) -> _Table:
    keys: list[Any] = []
    values: list[Any] = []
    for batch in batches:
        keys += batch.keys
        values += batch.values
    is_mutable = not all_immutable(values)
    # Equal texts become one object, which keeps the table small enough for the processor's cache.
    if all_text := set(map(type, values)) == {str}:
        texts: dict[str, str] = {}
        values = list(map(texts.setdefault, values, values))
    is_light = max(map(len if all_text else weigh, values), default=0) <= _HEAVIEST_LIGHT_VALUE
    if bulk := _in_bulk(keys, values):
        return _Table(bulk, True, is_mutable, is_light)
    matches = dict(zip(keys, values, strict=True))
    if len(matches) == len(keys):
        return _Table(partial(_find_each, matches), True, is_mutable, is_light)
    lists = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        lists[key].append(value)
    return _Table(
        _in_bulk(list(lists), list(lists.values())) or partial(_find_each, lists), False, is_mutable, is_light
    )


def _find_each(matches: dict[Any, Any], keys: list[Any]) -> list[Any]:
    return list(map(matches.get, keys, repeat(_UNMATCHED)))


def _in_bulk(keys: list[Any], values: list[Any]) -> Callable[[list[Any]], list[Any]] | None:
    if len(keys) < FEWEST_KEYS_IN_BULK:
        return None
    from flowmr.runtime.lookup import BulkTable  # NumPy takes a while to import

    table = BulkTable.of(keys, values, _UNMATCHED)
    return table.find if table else None


def _is_flat(key: Any) -> bool:
    return type(key) is tuple and _OF_ONE_KIND.issuperset(map(type, key))
