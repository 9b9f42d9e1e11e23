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

SeedOf = Callable[[Any], bytes]
"""From a generator to its seed."""

_loop: ContextVar[SeedOf | None] = ContextVar("loop", default=None)


class _Uses(NamedTuple):
    generator: Any
    """NumPy's cannot be referred to weakly. Holding one keeps its id from being reused."""
    state: bytes
    numbers: Iterator[int]


class StepSeeds:
    def __init__(self) -> None:
        self._uses: dict[int, _Uses] = {}
        self._given: WeakKeyDictionary[Hashable, dict[Hashable, tuple[Any, bytes]]] = WeakKeyDictionary()
        self._lock = threading.RLock()

    def new(self, generator: Any) -> bytes:
        if in_loop := _loop.get():
            return in_loop(generator)
        holder, state, uses = state_holder(generator), digest(get_state(generator)), self._uses
        with self._lock:
            if id(holder) not in uses or uses[id(holder)].state != state:
                uses[id(holder)] = _Uses(holder, state, count())
                if len(uses).bit_count() == 1:  # now and then, forget those that nobody else holds
                    for key in [key for key, each in uses.items() if sys.getrefcount(each.generator) <= 2]:
                        del uses[key]
            return digest(state, next(uses[id(holder)].numbers))

    def of_step(self, step: Hashable, generator: Any) -> bytes:
        """A new seed the first time, and then the same for as long as the generator's state is."""
        holder = state_holder(generator)
        given, key = self._given.setdefault(step, {}), (id(holder), digest(get_state(holder)))
        if key not in given:
            given[key] = holder, self.new(holder)
        return given[key][1]

    @contextmanager
    def numbered_within(self, loop: Hashable) -> Iterator[None]:
        """A loop adds its steps anew whenever it runs, and they must get the same seeds each time."""
        outside, numbers = copy_context(), count()
        token = _loop.set(lambda generator: digest(outside.run(self.of_step, loop, generator), next(numbers)))
        try:
            yield
        finally:
            _loop.reset(token)

    def advance(self, generator: Any, seed: bytes) -> None:
        """Move it to a new state. If it is later seeded as it was before, its steps are counted afresh."""
        reseed(generator, seed)
        with self._lock:
            self._uses.pop(id(state_holder(generator)), None)
