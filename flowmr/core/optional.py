"""Recognises the types of libraries that flowmr need not import."""

import sys
from typing import Any


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing the module: until something does, it has no instances."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))
