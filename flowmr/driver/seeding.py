"""Chooses a job's seeds for the random generators in modules and `params`, which no step has captured."""

import random
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

from flowmr.core.shipping.random_generators import NUMPY, digest, generators_in, get_state, process_generators
from flowmr.core.shipping.seeds import advance, seed_for
from flowmr.driver.runs import StageRun
from flowmr.runtime.task.operator import Operator, Output
from flowmr.runtime.task.specs import BranchSpec, Seeds

_STANDS_FOR_UNKNOWN = random.Random(0)


def stage_seeder(branches: Sequence[BranchSpec], output: Output[Any]) -> Callable[[Any], bytes]:
    """A generator's seed for a stage, as if each of the stage's functions had captured it."""
    places: list[Sequence[Operator[Any]]] = [
        [branch.input for branch in branches],
        [step for branch in branches for step in branch.steps],
        [output],
    ]
    labels = [[each.label for each in operators if each.node.functions] for operators in places]
    return lambda generator: digest([[seed_for(label, generator) for label in some] for some in labels])


class Seeding:
    """`random` and `numpy.random` behave as in one process: a job that draws from them moves them on."""

    def __init__(self, own_modules: Collection[str], overlapping_jobs: int) -> None:
        self._in_modules = {
            name: generators_in(sys.modules[name]) if name in sys.modules else {} for name in own_modules
        }
        self._states = {name: get_state(each) for name, each in process_generators().items()}
        # Jobs that overlap start from the same states.
        self._seeds = {
            name: digest(name, self._states.get(name, self._states["random"]), overlapping_jobs)
            for name in ("random", NUMPY)
        }

    def for_stage(self, number: int, seed_of: Callable[[Any], bytes]) -> Seeds:
        return Seeds(
            {name: digest(seed, number) for name, seed in self._seeds.items()},
            self._states,
            {name: {at: seed_of(found[at]) for at in found} for name, found in self._in_modules.items()},
            seed_of(_STANDS_FOR_UNKNOWN) if self._in_modules else b"",
        )

    def finish(self, runs: Sequence[StageRun]) -> None:
        used = {name for run in runs for report in run.reports() for name in report.drew_from}
        functions = (
            each for run in runs for operator in run.operators for each in operator.node.functions.values()
        )
        used.update(*(function.process_generators for function in functions))
        for name in {name if name in self._states else "random" for name in used}:
            advance(process_generators()[name], self._seeds[name])
