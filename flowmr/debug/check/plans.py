"""Rewrites a plan for a trial: it reads a sample, has spies, and leaves the real targets alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from flowmr.core.shipping.function import Function
from flowmr.debug.check.combiners import CombinerTap
from flowmr.debug.check.crossing import CrossingTap, TransformTap
from flowmr.debug.check.journal import Journal
from flowmr.debug.check.sampling import SampleOf
from flowmr.debug.check.spies import Post, Role, StandIn, spied
from flowmr.io.commit.file_sink import FileSink
from flowmr.io.sink import Attempt, Sink
from flowmr.plan import nodes
from flowmr.plan.graph import Plan, rewrite, walk

_ROLES: dict[str, Role] = {
    "map": "map",
    "map_values": "map",
    "reduce": "reduce",
    "flat_map": "flat_map",
    "map_batches": "batch",
    "map_partitions": "partition",
}


class _Discard(Sink[Any]):
    def write(self, records: Iterator[Any], attempt: Attempt) -> int:
        return sum(1 for _ in records)


def sampled(roots: Sequence[Plan], size: int, journal: Journal) -> list[Plan]:
    def rule(plan: Plan) -> Plan:
        if isinstance(plan.node, nodes.Read):
            return Plan(replace(plan.node, source=SampleOf(plan.node.source, size, journal)))
        return emptied(plan)

    return rewrite(roots, up=rule)


def emptied(plan: Plan) -> Plan:
    """A cache is replaced by a new one, since the user's must never hold a sample."""
    return (
        Plan(nodes.Cache(plan.node.label), plan.inputs)
        if isinstance(plan.node, nodes.Cache) and plan.inputs
        else plan
    )


def with_spies(roots: Sequence[Plan], journal: Journal, new_path: Callable[[], str]) -> list[Plan]:
    """Each root becomes a write: to a `new_path` if it writes files, so as to try their format."""

    def ending(root: Plan) -> Plan:
        sink = root.node.sink if isinstance(root.node, nodes.Write) else None
        stand_in = FileSink(new_path(), sink.writer) if isinstance(sink, FileSink) else _Discard()
        return Plan(nodes.Write(root.node.label, stand_in), root.inputs)

    return list(map(ending, rewrite(roots, up=partial(_with_spy, journal))))


def watched_steps(roots: Sequence[Plan]) -> list[nodes.Label]:
    """The steps that call a function, a combiner or a program."""
    operators = (plan.node for plan in walk(roots))
    return [node.label for node in operators if node.functions or isinstance(node, nodes.Transform)]


def steps_that_see_many(roots: Sequence[Plan]) -> set[nodes.Label]:
    """The steps whose input depends on which other records there are."""
    found: set[Plan] = set()
    for plan in walk(roots):
        if plan.node.sees_many or not found.isdisjoint(plan.inputs):
            found.add(plan)
    return {plan.node.label for plan in found}


def _with_spy(journal: Journal, plan: Plan) -> Plan:
    node, inputs = plan.node, plan.inputs
    post = Post(node.label, journal)
    if isinstance(node, nodes.Combine):
        tap = nodes.Map(node.label, StandIn(partial(CombinerTap, node.aggregator, post)))
        return inputs[0].then(tap).then(node)
    if isinstance(node, nodes.Transform):
        return Plan(replace(node, transformer=TransformTap(node.transformer, post)), inputs)
    # Grouping what has just been combined takes no exchange.
    stays = isinstance(node, nodes.Group) and isinstance(inputs[0].node, nodes.Combine | nodes.CountValues)
    if isinstance(node, nodes.Exchange | nodes.Collect) and not stays:
        inputs = tuple(
            side.then(nodes.Filter(node.label, StandIn(partial(CrossingTap, post)))) for side in inputs
        )
    role = "answer" if isinstance(node, nodes.Filter) else _ROLES.get(node.call, "answer")
    spies: dict[str, Any] = {
        name: spied(function, role, replace(post, part=part))
        for part, (name, function) in enumerate(_functions(node).items())
    }
    for name, function in _functions(node).items():
        spies[name].versions = dict(function.all_versions())
    return Plan(replace(node, **spies) if spies else node, inputs)


def _functions(node: nodes.Node) -> dict[str, Function]:
    return {name: function for name, function in node.functions.items() if name != "setup"}
