"""Captures with a new step the script's classes that its records may have, though its function names none."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType
from weakref import WeakKeyDictionary

from flowmr.core.data import pickling
from flowmr.core.errors import PlanError
from flowmr.core.shipping.function import Function, Snapshot
from flowmr.core.shipping.seeds import SeedOf
from flowmr.plan import nodes
from flowmr.plan.graph import Plan, inputs_first


class RecordClasses:
    """Knows, for each plan, the classes that the steps up to it have used."""

    def __init__(self) -> None:
        self._of: WeakKeyDictionary[Plan, Mapping[str, type]] = WeakKeyDictionary()

    def capture(self, last: Plan, seed_of: SeedOf) -> None:
        """Do it for each step up to `last` that is new."""
        for plan in inputs_first([last], lambda plan: () if plan in self._of else plan.inputs):
            if plan not in self._of:
                arriving = {key: cls for needed in plan.inputs for key, cls in self._of[needed].items()}
                self._of[plan] = known = arriving | _classes_of_items(plan.node)
                for function in plan.node.user_code:
                    _capture(function, arriving, seed_of)
                    known |= function.classes

    def pass_on(self, plan: Plan, copy: Plan) -> None:
        """`copy` has the records of `plan`, without the steps that made them."""
        self._of[copy] = self._of.get(plan, {})


def _capture(function: Function, arriving: Mapping[str, type], seed_of: SeedOf) -> None:
    used = [cls for key, cls in arriving.items() if key not in function.classes and _may_use(function, cls)]
    if used and not function.record_classes:
        with suppress(PlanError):  # it may never touch the class, so this must not stop it
            function.record_classes = Snapshot(used, function.name, seed_of)
            function.modules |= function.record_classes.modules


def _may_use(function: Function, cls: type) -> bool:
    """Whether it mentions one of the class's attributes, or the script has defined an operator there."""
    return any(
        name not in ("__new__", "__init__", "__call__") and _is_written_by_hand(value)
        if name.startswith("__")
        else name in function.names
        for name, value in vars(cls).items()
    )


def _is_written_by_hand(method: object) -> bool:
    """A dataclass's and a named tuple's are generated, or come from the standard library."""
    return isinstance(method, FunctionType) and method.__code__.co_qualname == method.__qualname__


def _classes_of_items(node: nodes.Logical) -> dict[str, type]:
    modules = getattr(node.source, "modules", ()) if isinstance(node, nodes.Read) else ()
    return {
        pickling.class_id(cls): cls
        for cls in pickling.classes_of_records()
        if cls.__module__ in modules and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
    }
