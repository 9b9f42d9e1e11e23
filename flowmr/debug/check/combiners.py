"""Tries a combiner on values of the sample, grouped in each way that tasks could group them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice, product
from typing import Any

from flowmr.agg.base import Aggregator
from flowmr.agg.folding import Pairwise, Several, is_built_in
from flowmr.core.data import pickling
from flowmr.core.shipping.function import Function
from flowmr.debug.check.crossing import report_if_stuck
from flowmr.debug.check.journal import Reached
from flowmr.debug.check.shapes import Shape, Tolerance, alike, largest_number, shape_of, show
from flowmr.debug.check.spies import Post, Spy
from flowmr.runtime.failures import describe_error
from flowmr.runtime.task.state import TaskState

_MOST_VALUES = 1000
_MOST_TRIED = 200
_TRIED_PER_KIND = 40
_DISTINCT_PER_KIND = 24
_RELATIVE_ROUNDING = 1e-11

_Values = Sequence[Any]


@dataclass
class _Pool:
    """The values that the tasks of a stage have seen so far."""

    by_key: dict[Hashable, list[Any]] = field(default_factory=lambda: defaultdict(list))
    size: int = 0
    tried: set[Hashable] = field(default_factory=set)


class CombinerTap:
    """Passes on the pairs that go into a `combine`, and tries the combiner when the task ends."""

    def __init__(self, aggregator: Function, post: Post, task: TaskState) -> None:
        self._aggregator = aggregator
        self._post = post
        self._task = task
        self._pool = task.once_per_worker((post, "values"), _Pool)
        self._known = self._pool.size
        self._uncopied: list[Any] = []
        task.cleanup.callback(self._close)

    def __call__(self, pair: Any) -> Any:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            return pair
        key, value = pair
        try:
            # A combiner that changes its values must not get the step before it blamed.
            passed_on = deepcopy(value)
        except Exception:
            self._uncopied = self._uncopied or [value]
            return pair
        if self._pool.size < _MOST_VALUES:
            self._pool.by_key[shape_of(key).tree].append(value)
            self._pool.size += 1
        return key, passed_on

    def _close(self) -> None:
        has_news = self._pool.size > self._known and len(self._pool.tried) < _MOST_TRIED
        if not (has_news or self._uncopied):
            return
        self._post.journal.add(Reached(self._post.label))
        groups = list(self._pool.by_key.values())
        of_one_key = [run for values in groups for run in _runs(values) if len(run) > 1]
        real, made_up = self._untried(of_one_key), self._untried(_across_keys(groups))
        for part, aggregator in enumerate(_parts(self._task.load(self._aggregator))):
            post = Post(self._post.label, self._post.journal, part)
            for value in [*self._uncopied, *(deepcopy(values[0]) for values in groups[:_TRIED_PER_KIND])]:
                with suppress(Exception):  # the engine reports it, with its record
                    report_if_stuck(aggregator.add(aggregator.create(), value), "an accumulator", post)
            if not is_built_in(aggregator):
                spy = Spy(aggregator.of, "answer", post, self._task)
                for values in real + made_up:
                    with suppress(Exception):
                        spy(deepcopy(values))
                spy.close()
                _try_groupings(aggregator, real, made_up, post)

    def _untried(self, candidates: Sequence[_Values]) -> list[_Values]:
        distinct = {shape_of(values).tree: values for values in candidates}
        new = [tree for tree in distinct if tree not in self._pool.tried][: 2 * _TRIED_PER_KIND]
        self._pool.tried.update(new)
        return [distinct[tree] for tree in new]


def _try_groupings(
    aggregator: Aggregator[Any], real: list[_Values], made_up: list[_Values], post: Post
) -> None:
    failures: list[list[str]] = []
    merged_any = False
    for index, values in enumerate(real + made_up):
        try:
            whole = aggregator.of(deepcopy(values))
        except Exception:  # values that never meet need not go together
            continue
        for cut in range(1, len(values)):
            try:
                earlier, later = (_crossed(aggregator, some) for some in (values[:cut], values[cut:]))
                rounded = shape_of([values, earlier, later])
                split = aggregator.finish(aggregator.merge(earlier, later))
            except Exception as error:
                failures.append(_example(aggregator, values, cut, whole, f"raises {describe_error(error)}"))
                if index < len(real):
                    return _not_associative(failures[-1], post)
                continue
            merged_any = True
            if not _agree(whole, split, rounded):
                return _not_associative(
                    _example(aggregator, values, cut, whole, f"gives {show(split)}"), post
                )
    return _not_associative(failures[0], post) if failures and not merged_any else None


def _agree(whole: Any, split: Any, rounded: Shape) -> bool:
    """Rounding errors are in proportion to the numbers on the way, which may cancel in the result."""
    tolerance = Tolerance(_RELATIVE_ROUNDING, largest_number(rounded.tree) * _RELATIVE_ROUNDING / 10)
    return alike(shape_of(whole)._replace(coarse=rounded.coarse), shape_of(split), tolerance)


def _not_associative(example: list[str], post: Post) -> None:
    post.fault(
        "is not associative, so its result depends on how the input is split",
        example,
        "Combine parts that can be merged, such as a sum and a count, or use agg.mean. For all of a key's "
        "values at once, use group_by_key().reduce(f)",
    )


def _example(aggregator: Aggregator[Any], values: _Values, cut: int, whole: Any, split: str) -> list[str]:
    if not isinstance(aggregator, Pairwise):
        return [
            f"adding {show(values)} in one task gives {show(whole)}",
            f"merging {show(values[:cut])} with {show(values[cut:])} {split}",
        ]

    def call(a: str, b: str) -> str:
        return f"f({a}, {b})"

    shown = list(map(show, values))
    regrouped = call(reduce(call, shown[:cut]), reduce(call, shown[cut:]))
    return [f"{reduce(call, shown)} gives {show(whole)}", f"{regrouped} {split}"]


def _crossed(aggregator: Aggregator[Any], values: _Values) -> Any:
    return pickling.loads(pickling.dumps(reduce(aggregator.add, deepcopy(values), aggregator.create())))


def _parts(aggregator: Aggregator[Any]) -> Iterator[Aggregator[Any]]:
    if isinstance(aggregator, Several):
        for part in aggregator.parts:
            yield from _parts(part)
    else:
        yield aggregator


def _runs(values: _Values) -> Iterator[_Values]:
    return (values[start : start + 3] for start in range(max(1, len(values) - 2)))


def _across_keys(groups: Sequence[_Values]) -> list[_Values]:
    """Threes of values of one kind, since few keys of a sample may have three of their own."""
    kinds: dict[Hashable, dict[Hashable, Any]] = defaultdict(dict)
    for value in (value for values in groups for value in values):
        kinds[_kind(value)].setdefault(shape_of(value).tree, value)
    threes: list[_Values] = []
    for distinct in kinds.values():
        values = list(islice(distinct.values(), _DISTINCT_PER_KIND))
        if len(values) == 1:  # the mean of equal values is the same in any grouping
            values += _scaled(values[0], 2), _scaled(values[0], 5)
        mixed = [*_runs(values), *map(list, product(values[:3], repeat=3))]
        threes += [three for three in mixed if len(three) == 3][:_TRIED_PER_KIND]
    return threes


def _kind(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return type(value), *map(_kind, value)
    return type(value), getattr(value, "shape", None), isinstance(value, float) and value != value


def _scaled(value: Any, factor: int) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_scaled(part, factor) for part in value)
    if type(value) is dict:
        return {name: _scaled(part, factor) for name, part in value.items()}
    return (value or 1) * factor if type(value) in (int, float) else value
