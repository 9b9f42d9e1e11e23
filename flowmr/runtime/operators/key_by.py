"""Makes pairs of records, and takes them apart again: `key_by`, `keys` and `values`."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from flowmr.compiler.loop_source import LoopSource, Record, whole
from flowmr.core.data.batch import Batch
from flowmr.core.errors import RecordError
from flowmr.core.shipping.function import Function
from flowmr.plan import nodes
from flowmr.runtime.task.operator import RecordStep
from flowmr.runtime.task.state import TaskState


class KeyBy(RecordStep[nodes.KeyBy]):
    is_one_to_one = True

    def bind(self, task: TaskState) -> Mapping[str, Any]:
        halves = {"f": self.node.key, "g": self.node.value}
        return {
            letter: task.load(half) if isinstance(half, Function) else _selector(half)
            for letter, half in halves.items()
            if half is not None
        }

    def write(self, loop: LoopSource, record: Record) -> Record:
        key = loop.assign("k", f"{loop.name('f')}({whole(record)})")
        if self.node.value is None:
            return key, loop.assign("v", whole(record))
        if not loop.step_facts.read_only:
            loop.snapshot((key,))
        return key, loop.assign("v", f"{loop.name('g')}({whole(record)})")

    def on_columns(self, batch: Batch) -> Batch | None:
        columns = dict(zip(batch.type.names or (), batch.fields(), strict=False))
        halves = [
            batch if half is None else _selected(columns, half) for half in (self.node.key, self.node.value)
        ]
        return None if None in halves else Batch.zipped(list(filter(None, halves)), batch.origin)


class Pick(RecordStep[nodes.Pick]):
    is_one_to_one = True

    def write(self, loop: LoopSource, record: Record) -> Record:
        return (loop.unpack(record)[self.node.part == "value"],)

    def on_columns(self, batch: Batch) -> Batch | None:
        if not batch.type.is_pair:
            return None
        half = batch.fields()[self.node.part == "value"]
        # The list of keys may be the origin's too, and a later step may empty the one that it gets.
        return half if half.is_arrow else Batch(half.rows().copy(), half.origin)


def _selected(columns: Mapping[str, Batch], selection: Function | nodes.Columns) -> Batch | None:
    if isinstance(selection, tuple) and all(name in columns for name in selection):
        return Batch.zipped([columns[name] for name in selection])
    return columns.get(selection) if isinstance(selection, str) else None


def _selector(columns: nodes.Columns) -> Callable[[Any], Any]:
    names = (columns,) if isinstance(columns, str) else columns
    pick, lone = itemgetter(*names), columns == names[:1]

    def select(record: Any) -> Any:
        try:
            return (pick(record),) if lone else pick(record)
        except (KeyError, TypeError):
            raise _missing_column(names, record) from None

    return select


def _missing_column(wanted: tuple[str, ...], record: Any) -> RecordError:
    import difflib

    if not isinstance(record, Mapping):
        advice = 'read the file with format="csv" or "jsonl", or ' if isinstance(record, str) else ""
        return RecordError(f"a {type(record).__name__} has no column {wanted[0]!r}: {advice}give a function")
    absent = next(name for name in wanted if name not in record)
    present = {str(name).strip().lower(): name for name in record}
    nearest = difflib.get_close_matches(absent.lower(), present, n=1)
    hint = f"Did you mean {present[nearest[0]]!r}?" if nearest else f"It has {', '.join(map(repr, record))}"
    return RecordError(f"the record has no column {absent!r}. {hint}")
