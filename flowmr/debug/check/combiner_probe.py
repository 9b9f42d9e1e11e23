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
from flowmr.debug.check.contents import Contents, Tolerance, alike, contents_of, largest_number, show
from flowmr.debug.check.function_probe import FunctionProbe
from flowmr.debug.check.observations import Reached, Reporter
from flowmr.debug.check.record_probes import report_if_unpicklable
from flowmr.runtime.failures import describe_error
from flowmr.runtime.task.state import TaskState

_MOST_VALUES = 1000
_MOST_TRIED = 200
_TRIED_PER_KIND = 40
_DISTINCT_PER_KIND = 24
_RELATIVE_ROUNDING = 1e-11

_Values = Sequence[Any]


@dataclass
class _SeenValues:
    """The values that the tasks of a stage have seen so far."""

    by_key: dict[Hashable, list[Any]] = field(default_factory=lambda: defaultdict(list))
    size: int = 0
    tried: set[Hashable] = field(default_factory=set)


class CombinerProbe:
    """Passes on the pairs that go into a `combine`, and tries the combiner when the task ends."""

    def __init__(self, aggregator: Function, reporter: Reporter, task: TaskState) -> None:
        self._aggregator = aggregator
        self._reporter = reporter
        self._task = task
        self._seen = task.once_per_worker((reporter, "values"), _SeenValues)
        self._known = self._seen.size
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
        if self._seen.size < _MOST_VALUES:
            self._seen.by_key[contents_of(key).tree].append(value)
            self._seen.size += 1
        return key, passed_on

    def _close(self) -> None:
        has_news = self._seen.size > self._known and len(self._seen.tried) < _MOST_TRIED
        if not (has_news or self._uncopied):
            return
        self._reporter.log.add(Reached(self._reporter.label))
        groups = list(self._seen.by_key.values())
        of_one_key = [run for values in groups for run in _runs(values) if len(run) > 1]
        real, made_up = self._untried(of_one_key), self._untried(_across_keys(groups))
        for part, aggregator in enumerate(_parts(self._task.load(self._aggregator))):
            reporter = Reporter(self._reporter.label, self._reporter.log, part)
            for value in [*self._uncopied, *(deepcopy(values[0]) for values in groups[:_TRIED_PER_KIND])]:
                with suppress(Exception):  # the engine reports it, with its record
                    report_if_unpicklable(
                        aggregator.add(aggregator.create(), value), "an accumulator", reporter
                    )
            if not is_built_in(aggregator):
                probe = FunctionProbe(aggregator.of, "", reporter, self._task)
                for values in real + made_up:
                    with suppress(Exception):
                        probe(deepcopy(values))
                probe.close()
                _try_groupings(aggregator, real, made_up, reporter)

    def _untried(self, candidates: Sequence[_Values]) -> list[_Values]:
        distinct = {contents_of(values).tree: values for values in candidates}
        new = [tree for tree in distinct if tree not in self._seen.tried][: 2 * _TRIED_PER_KIND]
        self._seen.tried.update(new)
        return [distinct[tree] for tree in new]


def _try_groupings(
    aggregator: Aggregator[Any], real: list[_Values], made_up: list[_Values], reporter: Reporter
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
                earlier, later = (_after_exchange(aggregator, some) for some in (values[:cut], values[cut:]))
                rounded = contents_of([values, earlier, later])
                split = aggregator.finish(aggregator.merge(earlier, later))
            except Exception as error:
                failures.append(_example(aggregator, values, cut, whole, f"raises {describe_error(error)}"))
                if index < len(real):
                    return _not_associative(failures[-1], reporter)
                continue
            merged_any = True
            if not _agree(whole, split, rounded):
                return _not_associative(
                    _example(aggregator, values, cut, whole, f"gives {show(split)}"), reporter
                )
    return _not_associative(failures[0], reporter) if failures and not merged_any else None


def _agree(whole: Any, split: Any, rounded: Contents) -> bool:
    """Rounding errors are in proportion to the numbers on the way, which may cancel in the result."""
    tolerance = Tolerance(_RELATIVE_ROUNDING, largest_number(rounded.tree) * _RELATIVE_ROUNDING / 10)
    return alike(
        contents_of(whole)._replace(single_precision=rounded.single_precision), contents_of(split), tolerance
    )


def _not_associative(example: list[str], reporter: Reporter) -> None:
    reporter.fault(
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


def _after_exchange(aggregator: Aggregator[Any], values: _Values) -> Any:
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
        kinds[_kind(value)].setdefault(contents_of(value).tree, value)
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
