"""Runs a test's pipelines, and brings back their records and counters."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from flowmr.dsl.job import run
from flowmr.dsl.pipeline import Pipeline
from flowmr.io.sink import Attempt, Sink


class Format(NamedTuple):
    name: str
    options: Mapping[str, Any]


class _ListSink(Sink[Any]):
    """The records reach it in blocks, so they make the round trip that they would on a cluster."""

    on_driver = True

    def write(self, records: Iterator[Any], attempt: Attempt) -> list[Any]:
        return list(records)

    def commit(self, receipts: Sequence[list[Any]]) -> None:
        self.records = [record for receipt in receipts for record in receipt]

    def describe(self) -> str:
        return "the test's output"


def run_all(
    pipelines: Sequence[Pipeline[Any]], format: Format | None
) -> tuple[list[list[Any]], Counter[str]]:
    if format is None:
        sinks = [_ListSink() for _ in pipelines]
        results = run(*map(Pipeline.sink, pipelines, sinks))
        return [sink.records for sink in sinks], results[0].counters
    with tempfile.TemporaryDirectory(prefix="flowmr-test-") as folder:
        targets = {os.path.join(folder, str(number)): each for number, each in enumerate(pipelines)}
        results = run(*(each.sink(target, format.name, **format.options) for target, each in targets.items()))
        return [Pipeline.read(target, format.name).collect() for target in targets], results[0].counters
