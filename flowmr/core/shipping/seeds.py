"""Gives each step that uses a random generator a seed of its own, without drawing from that generator.

A seed comes from the generator's state, and from how many steps have used it in that state. So it is the same
whenever the script runs, whatever else the script does.
"""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from flowmr.core.shipping.random_generators import digest, get_state, reseed, state_holder


class _Uses(NamedTuple):
    generator: Any
    """NumPy's cannot be referred to weakly. Holding one keeps its id from being reused."""
    state: bytes
    numbers: Iterator[int]


_uses: dict[int, _Uses] = {}
_given: WeakKeyDictionary[Hashable, dict[tuple[int, bytes], tuple[Any, bytes]]] = WeakKeyDictionary()
_loop: ContextVar[Callable[[Any], bytes] | None] = ContextVar("loop", default=None)
_lock = threading.RLock()


def new_seed(generator: Any) -> bytes:
    if in_loop := _loop.get():
        return in_loop(generator)
    holder, state = state_holder(generator), digest(get_state(generator))
    with _lock:
        if id(holder) not in _uses or _uses[id(holder)].state != state:
            _uses[id(holder)] = _Uses(holder, state, count())
            if len(_uses).bit_count() == 1:
                _forget_unused()
        return digest(state, next(_uses[id(holder)].numbers))


def seed_for(step: Hashable, generator: Any) -> bytes:
    """A new seed the first time, and then the same for as long as the generator's state is."""
    holder = state_holder(generator)
    given, key = _given.setdefault(step, {}), (id(holder), digest(get_state(holder)))
    if key not in given:
        given[key] = holder, new_seed(holder)
    return given[key][1]


@contextmanager
def numbered_within(loop: Hashable) -> Iterator[None]:
    """A loop adds its steps anew whenever it runs, and they must get the same seeds each time."""
    outside, numbers = copy_context(), count()
    token = _loop.set(lambda generator: digest(outside.run(seed_for, loop, generator), next(numbers)))
    try:
        yield
    finally:
        _loop.reset(token)


def advance(generator: Any, seed: bytes) -> None:
    """Move it to a new state. If it is later seeded as it was before, its steps are counted afresh."""
    reseed(generator, seed)
    with _lock:
        _uses.pop(id(state_holder(generator)), None)


def _forget_unused() -> None:
    for key in [key for key, uses in _uses.items() if sys.getrefcount(uses.generator) <= 2]:
        del _uses[key]
