"""The four drivers. Each only builds a pipeline around its inputs."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cmp_to_key
from typing import Any, NamedTuple, Self

from flowmr.core.data.batch import Batch, batched, keyed
from flowmr.core.data.keys import kind_of
from flowmr.core.errors import PlanError
from flowmr.dsl.classic import as_pair, each_pair
from flowmr.dsl.pipeline import Grouped, Pipeline
from flowmr.plan import nodes
from flowmr.runtime.task.state import TaskState
from flowmr.testing.base import Driver, Outputs
from flowmr.testing.commands import Command, is_command, key_and_value

Mapper = Callable[[Any], Any] | Command | None


class MapDriver(Driver):
    """Runs a mapper on each input record.

    >>> MapDriver(lambda line: (line[:4], int(line[4:]))).with_input("1901-78").run()
    [('1901', -78)]
    """

    def __init__(self, mapper: Callable[[Any], Any] | Command) -> None:
        super().__init__()
        self._mapper: Any = mapper

    def _build(self, inputs: Mapping[str, Pipeline[Any]]) -> Outputs:
        if is_command(self._mapper):
            return self._commands(inputs["input"], mapper=self._mapper, reducers=0)
        return inputs["input"].map(self._mapper)


class ReduceDriver(Driver):
    """Runs a reducer on each input, a key with its values, in the order given.

    >>> ReduceDriver(lambda year, readings: max(readings)).with_input("1901", [101, 31]).run()
    [('1901', 101)]
    """

    def __init__(self, reducer: Any) -> None:
        super().__init__()
        self._reducer = reducer

    def with_all(self, records: Iterable[Any] | Mapping[Any, Any], *, to: str | None = None) -> Self:
        """Add pairs of a key and its values, or a dict of them."""
        groups = records.items() if isinstance(records, Mapping) else records
        return super().with_all(map(_group, groups), to=to)

    def _build(self, inputs: Mapping[str, Pipeline[Any]]) -> Outputs:
        if is_command(self._reducer):
            return self._commands(inputs["input"].map_values(_each), reducer=self._reducer)
        groups = inputs["input"].plan.then(nodes.Transform(nodes.Label("the test's groups"), _keyed))
        return Grouped(groups).reduce(self._reducer)


class _Stage(NamedTuple):
    reducer: Any
    combiner: Any
    sort_by: Callable[[Any], Any] | None
    reverse: bool


class MapReduceDriver(Driver):
    """Runs the classic form. The reducer gets its keys in ascending order, and their values in input order.

    `sort_by` and `reverse` order the values instead. For several inputs, `mapper` is a dict by name.

    >>> MapReduceDriver(lambda word: (word, 1), sum).with_all(["tea", "rye", "tea"]).run()
    [('rye', 1), ('tea', 2)]
    """

    def __init__(
        self,
        mapper: Mapper | Mapping[str, Mapper] = None,
        reducer: Any = None,
        combiner: Any = None,
        *,
        sort_by: Callable[[Any], Any] | None = None,
        reverse: bool = False,
    ) -> None:
        self._mappers = dict(mapper) if isinstance(mapper, Mapping) else {"input": mapper}
        self._first = _Stage(reducer, combiner, sort_by, reverse)
        self._later: list[tuple[Mapper, _Stage]] = []
        super().__init__(list(self._mappers))

    def then(
        self,
        mapper: Mapper = None,
        reducer: Any = None,
        combiner: Any = None,
        *,
        sort_by: Callable[[Any], Any] | None = None,
        reverse: bool = False,
    ) -> Self:
        """Add a stage, whose input is the output so far."""
        self._later.append((mapper, _Stage(reducer, combiner, sort_by, reverse)))
        return self

    def _build(self, inputs: Mapping[str, Pipeline[Any]]) -> Outputs:
        records = self._stage([(inputs[name], mapper) for name, mapper in self._mappers.items()], self._first)
        for mapper, stage in self._later:
            records = self._stage([(records, mapper)], stage)
        return records

    def _stage(self, inputs: list[tuple[Pipeline[Any], Any]], stage: _Stage) -> Pipeline[Any]:
        programs = {
            "reducer": stage.reducer,
            "combiner": stage.combiner if is_command(stage.combiner) else None,
        }
        # Whether the shuffle and the reducer are Streaming's.
        streams = is_command(stage.reducer) or (
            stage.reducer is None and all(is_command(mapper) for _, mapper in inputs)
        )
        if streams and stage.sort_by:
            raise PlanError("A command's values are ordered by Hadoop's key fields: use with_streaming")
        if is_command(stage.combiner) and not streams:
            raise PlanError("A combiner can be a command only if the reducer is one too")
        python_combines = stage.combiner is not None and not programs["combiner"]
        if streams and len(inputs) == 1 and is_command(inputs[0][1]) and not python_combines:
            return self._commands(inputs[0][0], mapper=inputs[0][1], **programs)
        first, *others = (self._mapped(records, mapper, streams) for records, mapper in inputs)
        pairs = first.union(*others).combine(stage.combiner) if python_combines else first.union(*others)
        self._gives_lines = streams
        return self._commands(pairs, **programs) if streams else _reduced(pairs, stage)

    def _mapped(self, records: Pipeline[Any], mapper: Any, to_command: bool) -> Pipeline[Any]:
        if is_command(mapper):
            return self._commands(records, mapper=mapper, reducers=0).map(key_and_value)
        return records if to_command and mapper is None else records.map(mapper or as_pair)


class PipelineDriver(Driver):
    """Runs what a function builds. Each parameter without a default is an input, and gets a pipeline.

    The function returns a pipeline, or a dict of them by name.

    >>> driver = PipelineDriver(lambda orders, towns: orders.join(towns))
    >>> driver.with_input("ann", "tea", to="orders").with_input("ann", "Oslo", to="towns").run()
    [('ann', ('tea', 'Oslo'))]
    """

    def __init__(self, build: Callable[..., Outputs]) -> None:
        self._parameters = [
            parameter
            for parameter in (inspect.signature(build).parameters.values() if callable(build) else ())
            if parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ]
        if not self._parameters:
            raise PlanError(
                "PipelineDriver needs a function of a pipeline, such as lambda lines: lines.map(f)"
            )
        super().__init__([parameter.name for parameter in self._parameters])
        self._function = build

    def _build(self, inputs: Mapping[str, Pipeline[Any]]) -> Outputs:
        return self._function(*inputs.values())


def _group(record: Any) -> tuple[Any, list[Any]]:
    match record:
        case (key, Iterable() as values) if not isinstance(values, str | bytes | Mapping):
            return key, list(values)
    raise PlanError(
        f"A reducer's input is a key and a list of values, as ('1901', [101, 31]), not {record!r}"
    )


def _each(values: list[Any]) -> Iterator[Any]:
    yield from values


def _reduced(pairs: Pipeline[Any], stage: _Stage) -> Pipeline[Any]:
    groups = pairs.group_by_key(stage.sort_by, reverse=stage.reverse).plan
    in_order = groups.then(nodes.Transform(nodes.Label("order the keys"), _by_key))
    return Grouped(in_order).reduce(each_pair if stage.reducer is None else stage.reducer)


def _keyed(batches: Iterator[Batch], task: TaskState) -> Iterator[Batch]:
    """So that a failure names its key."""
    return (keyed(batch.rows()) for batch in batches)


def _by_key(batches: Iterator[Batch], task: TaskState) -> Iterator[Batch]:
    order = cmp_to_key(_compare)
    groups = (group for batch in batches for group in batch.rows())
    return map(keyed, batched(sorted(groups, key=lambda group: order(group[0]))))


def _compare(a: Any, b: Any) -> int:
    """Any keys have an order: by the name of their kind, with `None` and NaN last, and else as they came."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return next(filter(None, map(_compare, a, b)), len(a) - len(b))
    kinds = ["tuple" if isinstance(key, tuple) else kind_of(key) or "~" for key in (a, b)]
    if kinds[0] != kinds[1]:
        return -1 if kinds[0] < kinds[1] else 1
    try:
        return 0 if kinds[0] == "frozenset" else int(a > b) - int(a < b)
    except TypeError:
        return 0
