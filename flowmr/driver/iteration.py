"""Runs the rounds of `iterate`, each as a job of its own."""

import warnings
from collections.abc import Callable, Sequence

from flowmr.driver.session import current_session
from flowmr.plan import nodes
from flowmr.plan.graph import Plan, rewrite, shared_plans, walk

Fill = Callable[[Plan], None]
"""Computes a plan that ends in a cache."""


def unrolled(roots: Sequence[Plan], fill: Fill) -> Sequence[Plan]:
    """The plan with each `iterate` run, and replaced by its result."""
    if not any(isinstance(plan.node, nodes.Iterate) for plan in walk(roots)):
        return roots
    # What several branches share has to outlast one round.
    shared = {plan.node for plan in shared_plans(roots)}

    def rule(plan: Plan) -> Plan:
        if isinstance(plan.node, nodes.Iterate):
            return unroll(plan.node, plan.inputs[0], fill)
        return _cached(plan) if plan.node in shared else plan

    return rewrite(roots, up=rule)


def unroll(node: nodes.Iterate, start: Plan, fill: Fill, most_rounds: int | None = None) -> Plan:
    def computed(plan: Plan, written_as: Plan) -> Plan:
        """Its records, cut off from the steps behind them so that plans stay short."""
        fill(plan.then(cache := nodes.Cache(node.label)))
        current_session().record_classes.pass_on(written_as, result := Plan(cache))
        return result

    current = computed(start, start)
    constants = _Constants(start, current)
    with current_session().seeds.numbered_within(node.label):
        for _ in range(node.max_rounds)[:most_rounds]:
            following = node.step(current)
            previous, current = current, computed(constants.kept_in(following), following)
            if node.until and node.until(previous, current):
                return current
    if node.until and most_rounds is None:
        where = f"{node.label} at {node.label.site}"
        message = f"{where} used all {node.max_rounds} rounds, and its until was never met"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return current


class _Constants:
    """The pipelines from before the loop that its step uses. Each is computed once, not every round."""

    def __init__(self, start: Plan, settled: Plan) -> None:
        self._first_new = nodes.Label("").serial
        same = [start, *start.inputs] if isinstance(start.node, nodes.Cache) else [start]
        self._kept = {plan.node: settled for plan in same}

    def kept_in(self, root: Plan) -> Plan:
        def keep(plan: Plan) -> Plan:
            if self._is_constant(plan) or not plan.inputs:
                return plan
            return Plan(plan.node, tuple(map(self._keep, plan.inputs)))

        return rewrite([root], up=keep)[0]

    def _keep(self, plan: Plan) -> Plan:
        if isinstance(plan.node, nodes.Cache):  # to hold on to a round's cache would keep its blocks
            return self._kept.get(plan.node, plan)
        return self._kept.setdefault(plan.node, _cached(plan)) if self._is_constant(plan) else plan

    def _is_constant(self, plan: Plan) -> bool:
        return plan.node.label.serial < self._first_new


def _cached(plan: Plan) -> Plan:
    """Groups are not kept, since one may be too large for a record."""
    if isinstance(plan.node, nodes.Cache | nodes.Group | nodes.CoGroup | nodes.SortValues):
        return plan
    return plan.then(nodes.Cache(nodes.Label("cache", plan.node.label.site)))
