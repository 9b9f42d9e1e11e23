"""A job as a file, and its simplest kind: a script."""

import linecache
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import decode_source
from types import ModuleType
from typing import Any

from flowmr.core.shipping.importing import Module
from flowmr.core.shipping.modules import imported_by
from flowmr.driver.session import current_session

Builder = Callable[[Any, Sequence[str]], Any]
"""Makes a `Job` of a settings file and its arguments. The DSL has it, and is above this package."""


@dataclass(frozen=True)
class Program:
    """A file as it was when it was read, so that it can be pickled and run elsewhere. `path` is absolute."""

    path: str
    content: bytes = field(repr=False)
    build: Builder

    def run(self, arguments: Sequence[str]) -> None:
        raise NotImplementedError

    @contextmanager
    def opened(self) -> Iterator["Program"]:
        """The script or settings file that it is or holds, with the settings that it brings in force."""
        yield self

    def check(self, arguments: Sequence[str] | None = None) -> None:
        """Raise on whatever can be seen to be wrong without running it."""

    def imports(self) -> set[str]:
        """The modules that it names."""
        return set()

    def data_files(self) -> list[str]:
        """The paths or patterns, from its folder, of the data files that it names."""
        return []

    def modules(self) -> dict[str, Module]:
        """The user's own modules that it needs."""
        with self.importing():
            return current_session().own_modules(self.imports())

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Within the block, modules are found beside it first, as Python finds a script's."""
        sys.path.insert(0, folder := os.path.dirname(os.path.realpath(self.path)))
        try:
            yield
        finally:
            if folder in sys.path:
                sys.path.remove(folder)


class Script(Program):
    def run(self, arguments: Sequence[str]) -> None:
        code = compile(self.content, self.path, "exec", dont_inherit=True)
        # Tracebacks show these lines even where the file is not.
        lines = decode_source(self.content).splitlines(keepends=True)
        linecache.cache[self.path] = (len(self.content), None, lines, self.path)
        script = ModuleType("__main__")
        script.__file__ = self.path
        outer = sys.modules["__main__"], sys.argv
        sys.modules["__main__"], sys.argv = script, [self.path, *arguments]
        try:
            with self.importing():
                exec(code, vars(script))
        except SystemExit as exit:
            if exit.code:
                raise
        finally:
            sys.modules["__main__"], sys.argv = outer

    def check(self, arguments: Sequence[str] | None = None) -> None:
        compile(self.content, self.path, "exec", dont_inherit=True)

    def imports(self) -> set[str]:
        return set(imported_by(self.content, ""))
