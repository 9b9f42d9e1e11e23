"""MapReduce in its classic form: a mapper, a combiner and a reducer."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from flowmr.dsl.base import at_least
from flowmr.dsl.job import Job
from flowmr.dsl.pipeline import Pipeline
from flowmr.dsl.sources import Paths
from flowmr.io.source import Source

if TYPE_CHECKING:
    from flowmr.jobs.settings_file import SettingsFile


def mapreduce(
    source: Paths | Source[Any] | Pipeline[Any],
    mapper: Callable[[Any], Any] | None = None,
    combiner: Any = None,
    reducer: Any = None,
) -> Pipeline[Any]:
    """`map(mapper).combine(combiner).group_by_key().reduce(reducer)`, each part optional.

    No mapper makes each record a key with the value `None`, and leaves pairs alone. No reducer emits each
    pair.

    >>> mapreduce(Pipeline.from_items("aba"), lambda letter: (letter, 1), reducer=sum).collect()
    [('a', 2), ('b', 1)]
    """
    records = source if isinstance(source, Pipeline) else Pipeline.read(source)
    pairs: Pipeline[Any] = records.map(as_pair if mapper is None else mapper)
    if combiner is not None:
        pairs = pairs.combine(combiner)
    return pairs.group_by_key().reduce(each_pair if reducer is None else reducer)


def job_from(file: "SettingsFile", arguments: Sequence[str]) -> Job:
    """The same steps, from a settings file. Its arguments are INPUT... OUTPUT."""
    mapper, combiner, reducer = file.functions()
    *inputs, output = file.paths(arguments)
    options = file.read_options()
    size = options.pop("batch_size", None)
    records: Pipeline[Any] = file.step("input", lambda: Pipeline.read(inputs, **options))
    if size is None:
        pairs = file.step("mapper", lambda: records.map(mapper or as_pair, options.get("on_error", "fail")))
    else:
        file.step("input", lambda: at_least(1, "batch_size", size))
        pairs = file.step("mapper", lambda: records.map_batches(mapper, size))
    combined = pairs if combiner is None else file.step("combiner", lambda: pairs.combine(combiner))
    reduced = file.step("reducer", lambda: combined.group_by_key().reduce(reducer or each_pair))
    return file.step("output", lambda: reduced.sink(output, **file.table.get("output", {})))


def as_pair(record: Any) -> tuple[Any, Any]:
    return record if isinstance(record, tuple) and len(record) == 2 else (record, None)


def each_pair(key: Any, values: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    for value in values:
        yield key, value
