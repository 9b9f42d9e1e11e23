"""Makes the functions that a generated loop calls for each step: `f0`, `f1` and so on."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, count, islice
from operator import itemgetter
from types import GeneratorType
from typing import Any

from flowmr.core.capture import Function
from flowmr.core.chunks import Place
from flowmr.core.errors import RecordError, TransientError
from flowmr.core.weight import weigh
from flowmr.plan import ops
from flowmr.runtime.ordering import sorted_values
from flowmr.runtime.shapes import items_of
from flowmr.runtime.sharing import facts_for
from flowmr.runtime.spill import SpillRun
from flowmr.runtime.task import TaskState

_DRAWS_PER_SEED = 4096


def bind(
    step: ops.RecordStep, number: int, names: dict[str, Any], task: TaskState, place: Callable[[], Place]
) -> None:
    name = f"f{number}"
    match step:
        case ops.Call(skip=True):
            names[name] = _skipping(step, task, place)
        case ops.Call():
            names[name] = task.load(step.function)
        case ops.KeyBy():
            names[name] = _selector(step.key, task)
            names[f"g{number}"] = None if step.value is None else _selector(step.value, task)
        case ops.SortValues():
            names[name] = partial(sorted_values, key=task.load(step.key), reverse=step.reverse)
        case ops.Sample():
            names[name] = _draws(step.seed, task.spec.first_record).__next__


def missing_column(columns: ops.Columns, record: Any) -> RecordError:
    import difflib

    wanted = [columns] if isinstance(columns, str) else list(columns)
    if not isinstance(record, Mapping):
        advice = 'read the file with format="csv" or "jsonl", or ' if isinstance(record, str) else ""
        return RecordError(f"a {type(record).__name__} has no column {wanted[0]!r}: {advice}give a function")
    absent = next(name for name in wanted if name not in record)
    present = {str(name).strip().lower(): name for name in record}
    nearest = difflib.get_close_matches(absent.lower(), present, n=1)
    hint = f"Did you mean {present[nearest[0]]!r}?" if nearest else f"It has {', '.join(map(repr, record))}"
    return RecordError(f"the record has no column {absent!r}. {hint}")


def _selector(selection: Function | ops.Columns, task: TaskState) -> Callable[[Any], Any]:
    if isinstance(selection, Function):
        function: Callable[[Any], Any] = task.load(selection)
        return function
    columns = selection
    pick = itemgetter(columns) if isinstance(columns, str) else itemgetter(*columns)
    lone = not isinstance(columns, str) and len(columns) == 1

    def select(record: Any) -> Any:
        try:
            return (pick(record),) if lone else pick(record)
        except (KeyError, TypeError):
            raise missing_column(columns, record) from None

    return select


def _skipping(step: ops.Call, task: TaskState, place: Callable[[], Place]) -> Callable[[Any], Iterable[Any]]:
    """The step as a function that gives all of a record's output, or none of it."""
    call = task.load(step.function)
    facts = facts_for(step.function, task)
    gather = list if facts.read_only and facts.bounded else partial(_gathered, task)
    attempts = count()
    task.cleanup.callback(lambda: task.report.attempted.update({step.label: next(attempts)}))

    def attempt(record: Any) -> Iterable[Any]:
        next(attempts)
        try:
            result = call(record)
            if isinstance(step, ops.Filter):
                return [record] if result else []
            if isinstance(step, ops.FlatMap) or type(result) is GeneratorType:
                return gather(items_of(result))
        except (MemoryError, TransientError, ImportError):  # not the record's fault
            raise
        except Exception as error:
            task.reject(step.label, place(), record, error)
            return []
        return [result]

    return attempt


def _gathered(task: TaskState, records: Iterable[Any]) -> Iterable[Any]:
    """All that one call emits, each as it was at the time. What does not fit in memory waits on disk."""
    held: list[Any] = []
    room = task.room // 4
    for record in (remaining := task.snapshots.each(records)):
        held.append(record)
        if (room := room - weigh(record)) < 0:
            return SpillRun.of(chain(held, remaining), task.spill)
    return held


def _draws(seed: int | str, start: int) -> Iterator[float]:
    """The random numbers of the records from position `start` on."""
    first, skipped = divmod(start, _DRAWS_PER_SEED)
    for stretch in count(first):
        yield from islice(iter(random.Random(f"{seed}:{stretch}").random, None), skipped, _DRAWS_PER_SEED)
        skipped = 0
