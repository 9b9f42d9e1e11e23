"""Runs the rounds of `iterate`."""

import warnings
from collections.abc import Callable
from typing import Any

from flowmr.core.errors import PlanError
from flowmr.core.seeds import numbered_within
from flowmr.driver.actions import fill
from flowmr.dsl.base import Chain, pipeline_of
from flowmr.dsl.record_classes import pass_classes_on
from flowmr.plan import ops
from flowmr.plan.nodes import Node, cached, rewrite


def unroll(
    label: ops.Label,
    step: Callable[[Any], Any],
    max_rounds: int,
    until: Callable[[Any, Any], object] | None,
    start: Node,
    most_rounds: int | None = None,
) -> Node:
    current = _settled(start, label)
    pass_classes_on(start, current)
    constants = _Constants(start, current)
    with numbered_within(label):
        for _ in range(max_rounds)[:most_rounds]:
            following = step(pipeline_of(current))
            if not isinstance(following, Chain):
                kind = type(following).__name__
                raise PlanError(f"The step of {label} must return a Pipeline, not a {kind}")
            previous, current = current, _settled(constants.kept_in(following.node), label)
            pass_classes_on(following.node, current)
            if until and until(pipeline_of(previous), pipeline_of(current)):
                return current
    if until and most_rounds is None:
        message = f"{label} at {label.site} used all {max_rounds} rounds, and its until was never met"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return current


class _Constants:
    """The pipelines from before the loop that its step uses. Each is computed once, not every round."""

    def __init__(self, start: Node, settled: Node) -> None:
        self._first_new = ops.Label("").serial
        same = [start, *start.inputs] if isinstance(start.op, ops.Cache) else [start]
        self._kept = {node.op: settled for node in same}

    def kept_in(self, root: Node) -> Node:
        def keep(node: Node) -> Node:
            if self._is_constant(node) or not node.needs:
                return node
            return Node(node.op, tuple(map(self._keep, node.needs)))

        return rewrite([root], keep)[0]

    def _keep(self, node: Node) -> Node:
        if isinstance(node.op, ops.Cache):  # to hold on to a round's cache would keep its blocks
            return self._kept.get(node.op, node)
        return self._kept.setdefault(node.op, cached(node)) if self._is_constant(node) else node

    def _is_constant(self, node: Node) -> bool:
        return node.op.label.serial < self._first_new


def _settled(node: Node, label: ops.Label) -> Node:
    """The node's records, computed now and cut off from the plan behind them, so that plans stay short."""
    cache = ops.Cache(label)
    fill(node.then(cache))
    return Node(cache)
