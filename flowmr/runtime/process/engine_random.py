"""Keeps an engine's background threads from drawing the numbers of a seeded `random.random()`."""

import random
import sys
from functools import cache, lru_cache
from types import SimpleNamespace

_PACKAGES = ("distributed", "tornado")


def give_engines_their_own_generator() -> None:
    if _PACKAGES[0] in sys.modules:
        _replace(len(sys.modules))


@lru_cache(maxsize=1)
def _replace(_modules_imported: int) -> None:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _PACKAGES and getattr(module, "__dict__", {}).get("random") is random:
            vars(module)["random"] = _own_module()


@cache
def _own_module() -> SimpleNamespace:
    generator = random.Random()
    return SimpleNamespace(
        **{name: getattr(generator, name, getattr(random, name)) for name in random.__all__}
    )
