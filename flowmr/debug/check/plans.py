"""Rewrites a plan for a trial: it reads a sample, has spies, and leaves the real targets alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from flowmr.core.capture import Function
from flowmr.debug.check.combiners import CombinerTap
from flowmr.debug.check.crossing import CrossingTap, TransformTap
from flowmr.debug.check.journal import Journal
from flowmr.debug.check.sampling import SampleOf
from flowmr.debug.check.spies import Post, Role, StandIn, spied
from flowmr.io.file_sink import FileSink
from flowmr.io.sink import Attempt, Sink
from flowmr.plan import ops
from flowmr.plan.nodes import Node, rewrite, walk

_ROLES: dict[type[ops.Op], Role] = {
    ops.Map: "map",
    ops.MapValues: "map",
    ops.Reduce: "reduce",
    ops.FlatMap: "flat_map",
    ops.MapBatches: "batch",
    ops.MapPartitions: "partition",
}


class _Discard(Sink[Any]):
    def write(self, records: Iterator[Any], attempt: Attempt) -> int:
        return sum(1 for _ in records)


def sampled(roots: Sequence[Node], size: int, journal: Journal) -> list[Node]:
    def rule(node: Node) -> Node:
        if isinstance(node.op, ops.Read):
            return Node(replace(node.op, source=SampleOf(node.op.source, size, journal)))
        return emptied(node)

    return rewrite(roots, rule)


def emptied(node: Node) -> Node:
    """A cache gets a slot of its own: the user's must never hold a sample."""
    return (
        Node(ops.Cache(node.op.label), node.inputs)
        if isinstance(node.op, ops.Cache) and node.inputs
        else node
    )


def with_spies(roots: Sequence[Node], journal: Journal, new_path: Callable[[], str]) -> list[Node]:
    """Each root becomes a write: to a `new_path` if it writes files, so as to try their format."""

    def ending(root: Node) -> Node:
        sink = root.op.sink if isinstance(root.op, ops.Write) else None
        stand_in = FileSink(new_path(), sink.writer) if isinstance(sink, FileSink) else _Discard()
        return Node(ops.Write(root.op.label, stand_in), root.inputs)

    return list(map(ending, rewrite(roots, partial(_with_spy, journal))))


def watched_steps(roots: Sequence[Node]) -> list[ops.Label]:
    """The steps that call a function, a combiner or a program."""
    operators = (node.op for node in walk(roots))
    return [op.label for op in operators if _functions(op) or isinstance(op, ops.Combine | ops.Transform)]


def steps_that_see_many(roots: Sequence[Node]) -> set[ops.Label]:
    """The steps whose input depends on which other records there are."""
    found: set[Node] = set()
    for node in walk(roots):
        many = isinstance(node.op, ops.Exchange | ops.MapBatches | ops.MapPartitions | ops.Transform)
        if many or not found.isdisjoint(node.inputs):
            found.add(node)
    return {node.op.label for node in found}


def _with_spy(journal: Journal, node: Node) -> Node:
    op, inputs = node.op, node.inputs
    post = Post(op.label, journal)
    if isinstance(op, ops.Combine):
        tap = ops.Map(op.label, StandIn(partial(CombinerTap, op.aggregator, post)))
        return inputs[0].then(tap).then(op)
    if isinstance(op, ops.Transform):
        return Node(replace(op, transformer=TransformTap(op.transformer, post)), inputs)
    # Grouping what has just been combined takes no exchange.
    stays = isinstance(op, ops.Group) and isinstance(inputs[0].op, ops.Combine | ops.CountValues)
    if isinstance(op, ops.Exchange | ops.Collect) and not stays:
        inputs = tuple(
            side.then(ops.Filter(op.label, StandIn(partial(CrossingTap, post)))) for side in inputs
        )
    spies: dict[str, Any] = {
        name: spied(function, _ROLES.get(type(op), "answer"), replace(post, part=part))
        for part, (name, function) in enumerate(_functions(op).items())
    }
    for name, function in _functions(op).items():
        spies[name].versions = dict(function.all_versions())
    return Node(replace(op, **spies) if spies else op, inputs)


def _functions(op: ops.Op) -> dict[str, Function]:
    found = {name: getattr(op, name, None) for name in ("function", "key", "value")}
    return {name: function for name, function in found.items() if isinstance(function, Function)}
