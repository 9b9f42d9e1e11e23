"""Submits a plan: what `Job.submit` does."""

from collections.abc import Sequence
from functools import partial

from flowmr.core.errors import PlanError
from flowmr.driver.commit import write_all
from flowmr.driver.session import current_session
from flowmr.jobs.handle import JobHandle
from flowmr.jobs.submission import submit
from flowmr.plan import nodes
from flowmr.plan.graph import Plan, inputs_first

Step = tuple[nodes.Logical, list[int]]
"""An operator and the positions of its inputs. Pickle could not follow a long chain of plans."""


def submit_plan(roots: Sequence[Plan]) -> JobHandle:
    """`roots` are `Write` plans. Caches that are filled here are computed again there."""
    stand_in: JobHandle | None = current_session().intercepted(roots)
    if stand_in is not None:
        return stand_in
    positions = {plan: at for at, plan in enumerate(inputs_first(roots, lambda plan: plan.inputs))}
    steps = [(plan.node, [positions[each] for each in plan.inputs]) for plan in positions]
    for node, inputs in steps:
        if isinstance(node, nodes.Cache) and not inputs:
            raise PlanError(f"A round of {node.label} is held by this program, so it cannot be submitted")
    work = partial(_write, steps, [positions[root] for root in roots])
    return submit(", ".join(str(root.node.label) for root in roots), work)


def _write(steps: Sequence[Step], roots: Sequence[int]) -> None:
    plans: list[Plan] = []
    for node, inputs in steps:
        plans.append(Plan(node, tuple(plans[at] for at in inputs)))
    write_all([plans[at] for at in roots])
