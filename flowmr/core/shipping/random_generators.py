"""Recognises the random generators of `random` and NumPy, and reads, sets and seeds their state."""

import gc
import hashlib
import io
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from flowmr.core.data.immutable import ATOMS

NUMPY = "numpy.random"

_MOST_SEARCHED = 200
"""How many objects are looked at under one global variable, not counting the generators among them."""

Found = dict[tuple[str, int], Any]
"""Generators, by the global variable that leads to each and its number among that variable's."""

_searched: WeakKeyDictionary[ModuleType, tuple[list[int], Found]] = WeakKeyDictionary()


def generator_kinds() -> tuple[type, ...]:
    numpy = sys.modules.get(NUMPY)
    names = ("Generator", "RandomState", "BitGenerator", "SeedSequence")
    return random.Random, *(getattr(numpy, name) for name in names if hasattr(numpy, name))


def is_generator(value: Any, kinds: tuple[type, ...]) -> bool:
    return issubclass(type(value), kinds) and not isinstance(value, random.SystemRandom)


def state_holder(generator: Any) -> Any:
    """A NumPy `Generator` has no state of its own."""
    return (
        generator if isinstance(generator, random.Random) else getattr(generator, "bit_generator", generator)
    )


def outermost(generators: list[Any]) -> tuple[Any, ...]:
    """Without the bit generators that others among them draw from, which are seeded through those."""
    inner = {id(getattr(each, "_bit_generator", None)) for each in generators}
    return tuple(each for each in generators if id(each) not in inner)


def process_generators() -> dict[str, Any]:
    """Those behind `random.random()` and, once it is imported, `numpy.random.rand()`."""
    functions = {"random": random.random, NUMPY: getattr(sys.modules.get(NUMPY), "rand", None)}
    return {name: owner for name, each in functions.items() if (owner := getattr(each, "__self__", None))}


def get_state(generator: Any) -> Any:
    if _is_seed_sequence(generator):
        return generator.state, generator.pool.tolist()
    return state_holder(generator).__getstate__()


def set_state(generator: Any, state: Any) -> None:
    if _is_seed_sequence(generator):
        generator.__init__(**state[0])
        generator.pool[:] = state[1]
    else:
        state_holder(generator).__setstate__(state)


def _is_seed_sequence(generator: Any) -> bool:
    return isinstance(generator, getattr(sys.modules.get(NUMPY), "SeedSequence", ()))


def reseed(generator: Any, seed: bytes) -> None:
    number, holder = int.from_bytes(seed), state_holder(generator)
    if isinstance(holder, random.Random):
        holder.seed(number)
    elif _is_seed_sequence(holder):  # only its children change: a generator seeded with it stays the same
        arguments, pool = get_state(holder)
        set_state(holder, (arguments | {"spawn_key": (number,), "n_children_spawned": 0}, pool))
    elif isinstance(holder, sys.modules[NUMPY].RandomState):
        kind = holder.get_state(legacy=False)["bit_generator"]
        if kind == "MT19937":
            holder.seed(list(seed))
        else:
            holder.set_state(
                {**getattr(sys.modules[NUMPY], kind)(number).state, "has_gauss": 0, "gauss": 0.0}
            )
    else:
        holder.__init__(number)  # unlike a new state, this also changes what `spawn` gives


def digest(*values: Any) -> bytes:
    """Equal for equal states and seeds, in any process."""
    pickler = pickle.Pickler(buffer := io.BytesIO(), 4)
    pickler.fast = True
    pickler.dump(values)
    return hashlib.blake2b(buffer.getvalue(), digest_size=16).digest()


def generators_in(module: ModuleType) -> Found:
    """Those in its globals, and in the objects, classes and functions that these hold."""
    variables = dict(vars(module))
    identities = list(map(id, variables.values()))
    if module not in _searched or _searched[module][0] != identities:
        kinds = generator_kinds()
        _searched[module] = (
            identities,
            {
                (name, number): generator
                for name, value in variables.items()
                if not name.startswith("__")
                for number, generator in enumerate(_search(value, module.__name__, kinds))
            },
        )
    return _searched[module][1]


def _search(value: Any, module: str, kinds: tuple[type, ...]) -> Iterator[Any]:
    pending, searched = deque([value]), 0
    seen = set(map(id, process_generators().values()))
    while pending and searched < _MOST_SEARCHED:
        if id(value := pending.popleft()) in seen:
            continue
        seen.add(id(value))
        if is_generator(value, kinds):
            yield value
        else:
            searched += 1
            pending += (part for part in islice(_parts(value, module), 1000) if type(part) not in ATOMS)


def _parts(value: Any, module: str) -> Any:
    kind = type(value)
    if issubclass(kind, ModuleType | CodeType) or kind.__module__ == "logging":
        return ()
    if issubclass(kind, type):
        return list(vars(value).values()) if value.__module__ == module else ()
    if kind is FunctionType:
        return value.__closure__, value.__defaults__, value.__kwdefaults__
    if kind is dict:
        return () if "__builtins__" in value else value.values()
    return value if kind in (list, tuple, set, frozenset) else gc.get_referents(value)
