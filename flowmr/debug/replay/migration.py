"""Loads failure records of format 1, whose pickles hold release 0.1.0's module names and accumulators."""

import math
import re
from contextlib import suppress
from fractions import Fraction
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from flowmr.agg.collecting import CountDistinct, Top, ToSet
from flowmr.agg.exact import FLOAT
from flowmr.agg.folding import Several
from flowmr.agg.moments import Mean, Stdev
from flowmr.agg.numeric import Plus, Sum
from flowmr.core.data import pickling
from flowmr.core.data.order import Last, sort_key

_ACCUMULATORS_GIVEN = {"of": 0, "add": 1, "finish": 1, "merge": 2}


class _Unpickler(pickling.CodeUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("flowmr.core.pickling", "_known_class"):
            return _script_class
        if module.partition(".")[0] == "flowmr":
            first, *attributes = name.split(".")
            return reduce(getattr, attributes, _moved(module, first))
        return _module if name == "subimport" else super().find_class(module, name)


def load_code(payload: bytes) -> Any:
    return _Unpickler(payload).load()


def _script_class(tracker_id: str, definition: bytes) -> Any:
    """The class of a record. Loading it again gives the class that the step's function already has."""
    return load_code(definition)


def _module(name: str) -> Any:
    """A function that uses `flowmr` also stored unused imports of its private modules, which may be gone."""
    try:
        return import_module(name)
    except ModuleNotFoundError:
        if name.startswith("flowmr."):
            return None
        raise


@cache
def _moved(old_module: str, name: str) -> Any:
    """A public name is wherever flowmr exports it from. A private one is looked for in the source."""
    flowmr = import_module("flowmr")
    if name in flowmr.__all__:
        return getattr(flowmr, name)
    with suppress(AttributeError):
        return getattr(_module(old_module), name)
    root, definition = (
        Path(flowmr.__path__[0]),
        re.compile(rf"^(class|def) {re.escape(name)}\b".encode(), re.M),
    )
    homes = [
        ("flowmr", *path.relative_to(root).with_suffix("").parts)
        for path in sorted(root.rglob("*.py"))
        if definition.search(path.read_bytes())
    ]
    if not homes:
        raise AttributeError(f"flowmr no longer has its private {old_module}.{name}")
    nearest = max(homes, key=lambda home: len(set(home) & set(old_module.split("."))))
    return getattr(import_module(".".join(nearest).removesuffix(".__init__")), name)


def method_arguments(aggregator: Any, method: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of an aggregator's method, with the accumulators among them in today's form."""
    count = _ACCUMULATORS_GIVEN[method]
    return *(_accumulator(aggregator, old) for old in arguments[:count]), *arguments[count:]


def _accumulator(aggregator: Any, old: Any) -> Any:
    kind = type(aggregator)
    if kind is Several:
        return list(map(_accumulator, aggregator.parts, old))
    if kind is Top:
        return [(sort_key(rank, Last.DESCENDING), value) for rank, value in old]
    if kind in (ToSet, CountDistinct):
        return reduce(aggregator.add, old, aggregator.create())
    if kind in (Sum, Plus):
        return aggregator.add(aggregator.create(), old)
    if kind is Mean:
        total, count = old
        return count, *aggregator.add(aggregator.create(), total)[1:]
    return _deviation(*old) if kind is Stdev else old


def _deviation(count: int, mean: float, squared_deviations: float) -> Any:
    if not (math.isfinite(mean) and math.isfinite(squared_deviations)):
        return count, *Stdev().add(Stdev().create(), math.nan)[1:]
    total = Fraction(mean) * count
    squares = Fraction(squared_deviations) + total * Fraction(mean)
    scale = max(total.denominator, squares.denominator)  # both are powers of two
    return count, int(total * scale), scale, FLOAT, int(squares * scale * scale)
