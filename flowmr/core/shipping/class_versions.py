"""Tells where the versions of a script's class, as different steps captured it, differ."""

from collections import defaultdict, namedtuple
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from flowmr.core.data.immutable import ATOMS, is_immutable
from flowmr.core.shipping.bytecode import globals_of, operands, variables_of

Versions = Mapping[str, Mapping[str, int | None]]
"""By class id and attribute: a hash of what it means, or `None` if it leads to changeable state."""

_FIELD = type(vars(namedtuple("Fields", "first"))["first"])


def versions_of(classes: Mapping[str, type], functions: Collection[FunctionType]) -> Versions:
    """`functions` are those that were pickled with the classes."""
    if not classes:
        return {}
    meaning = _Meaning(functions)
    return {
        key: {name: meaning.hash(value) for name, value in vars(cls).items() if is_own_attribute(name, value)}
        for key, cls in classes.items()
    }


def is_own_attribute(name: str, value: Any) -> bool:
    """Whether it is a method or a variable, and not what Python or a library notes about the class."""
    if name.startswith("__") and name.endswith("__"):
        return isinstance(value, FunctionType | classmethod | staticmethod)
    is_note = name in ("_abc_impl", "_field_defaults") or (name.startswith("_") and name.endswith("_"))
    return not is_note and not isinstance(value, MemberDescriptorType | _FIELD)


def conflicts(steps: Iterable[Versions]) -> dict[str, set[str]]:
    """By class id, the attributes that these steps cannot share."""
    by_class = defaultdict(list)
    for versions in steps:
        for key, version in versions.items():
            by_class[key].append(version)
    found = {}
    for key, (first, *others) in by_class.items():
        differing = {
            name
            for other in others
            for name in {*first, *other}
            if first.get(name) is None or first.get(name) != other.get(name)
        }
        if differing:
            found[key] = differing
    return found


class _Changeable(Exception):
    pass


class _Meaning:
    def __init__(self, functions: Collection[FunctionType]) -> None:
        self._functions = set(functions)
        self._assigned = set().union(*(operands(each.__code__, "STORE_GLOBAL") for each in functions))

    def hash(self, value: Any) -> int | None:
        try:
            return hash(self._of(value, set()))
        except _Changeable:
            return None

    def _of(self, value: Any, seen: set[FunctionType]) -> Any:
        if type(value) in ATOMS or is_immutable(value):
            return repr(value)
        if isinstance(value, FunctionType) and value in self._functions and value not in seen:
            seen.add(value)
            return value.__code__, *(self._of(part, seen) for part in self._variables(value))
        if isinstance(value, classmethod | staticmethod):
            return self._of(value.__func__, seen)
        if isinstance(value, property):
            return tuple(self._of(part, seen) for part in (value.fget, value.fset, value.fdel))
        if isinstance(value, cached_property):
            return self._of(value.func, seen)
        if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | type):
            return id(value)
        if (
            isinstance(value, type | ModuleType | FunctionType | Enum)
            or type(value).__module__ == "dataclasses"
        ):
            return id(value)
        raise _Changeable

    def _variables(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        if globals_of(code) & self._assigned or operands(code, "STORE_DEREF") & {*code.co_freevars}:
            raise _Changeable
        # A dataclass keeps a set in `repr_running`, only to guard against endless recursion.
        return [value for name, value in variables_of(function) if name != "repr_running"]
