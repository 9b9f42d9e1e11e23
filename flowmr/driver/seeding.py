"""Chooses a job's seeds for the random generators in modules and `params`, which no step has captured."""

import random
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

from flowmr.core.generators import NUMPY, digest, generators_in, get_state, process_generators
from flowmr.core.seeds import advance, seed_for
from flowmr.driver.runs import StageRun
from flowmr.plan.ops import Op
from flowmr.runtime.messages import Lane, Seeds, functions_of

_STANDS_FOR_UNKNOWN = random.Random(0)

_unfinished: list["Seeding"] = []


def stage_seeder(lanes: Sequence[Lane], output: Op) -> Callable[[Any], bytes]:
    """A generator's seed for a stage, as if each of the stage's functions had captured it."""
    places = [[lane.head for lane in lanes], [step for lane in lanes for step in lane.steps], [output]]
    labels = [[op.label for op in ops if functions_of(op)] for ops in places]
    return lambda generator: digest([[seed_for(label, generator) for label in some] for some in labels])


class Seeding:
    """`random` and `numpy.random` behave as in one process: a job that draws from them moves them on."""

    def __init__(self, own_modules: Collection[str]) -> None:
        self._in_modules = {
            name: generators_in(sys.modules[name]) if name in sys.modules else {} for name in own_modules
        }
        self._states = {name: get_state(each) for name, each in process_generators().items()}
        # Jobs that overlap start from the same states.
        self._seeds = {
            name: digest(name, self._states.get(name, self._states["random"]), len(_unfinished))
            for name in ("random", NUMPY)
        }

    def start(self) -> None:
        _unfinished.append(self)

    def for_stage(self, number: int, seed_of: Callable[[Any], bytes]) -> Seeds:
        return Seeds(
            {name: digest(seed, number) for name, seed in self._seeds.items()},
            self._states,
            {name: {at: seed_of(found[at]) for at in found} for name, found in self._in_modules.items()},
            seed_of(_STANDS_FOR_UNKNOWN) if self._in_modules else b"",
        )

    def finish(self, runs: Sequence[StageRun]) -> None:
        _unfinished.remove(self)
        used = {name for run in runs for report in run.reports() for name in report.drew_from}
        ops = {op for run in runs for head, steps in run.lanes for op in (head, *steps, run.output)}
        used.update(*(function.process_generators for op in ops for function in functions_of(op)))
        for name in {name if name in self._states else "random" for name in used}:
            advance(process_generators()[name], self._seeds[name])
