"""A logical plan as a graph of nodes. Its walks are loops, so a plan may be of any depth."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from flowmr.plan.nodes import Logical

Vertex = TypeVar("Vertex")


@dataclass(frozen=True, eq=False)
class Plan:
    """A node and the plans of its inputs. Nodes do not know their inputs, so a stage ships only its own."""

    node: Logical
    inputs: tuple["Plan", ...] = field(default=(), repr=False)

    def then(self, node: Logical) -> "Plan":
        return Plan(node, (self,))


Rule = Callable[[Plan], Plan]


def inputs_first(roots: Iterable[Vertex], inputs_of: Callable[[Vertex], Sequence[Vertex]]) -> list[Vertex]:
    """Everything that the roots depend on, once each, and always after its own inputs."""
    ordered: dict[Vertex, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        vertex, inputs_done = stack.pop()
        if inputs_done:
            ordered[vertex] = None
        elif vertex not in ordered:
            stack.append((vertex, True))
            stack += [(needed, False) for needed in reversed(inputs_of(vertex))]
    return list(ordered)


def walk(roots: Iterable[Plan]) -> list[Plan]:
    return inputs_first(roots, lambda plan: plan.inputs)


def shared_plans(roots: Iterable[Plan]) -> set[Plan]:
    """Those that are the input of more than one step."""
    uses = Counter(needed for plan in walk(roots) for needed in plan.inputs)
    return {plan for plan, count in uses.items() if count > 1}


def rewrite(
    roots: Sequence[Plan], *, down: Rule = lambda plan: plan, up: Rule = lambda plan: plan
) -> list[Plan]:
    """Apply `down` to each step before its inputs, and `up` after them. What was shared stays shared."""
    visited: dict[Plan, Plan] = {}
    rewritten: dict[Plan, Plan] = {}
    for plan in inputs_first(roots, lambda plan: visited.setdefault(plan, down(plan)).inputs):
        new = visited[plan]
        inputs = tuple(rewritten[needed] for needed in new.inputs)
        rewritten[plan] = up(new if inputs == new.inputs else Plan(new.node, inputs))
    return [rewritten[root] for root in roots]
