"""Gives refreshed functions the variables that they use.

Those keep their captured values, unless the statements that set them are new or have changed. Then those
statements run, and nothing else in the file does.
"""

import ast
import symtable
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from flowmr.debug.replay.outline import Definition, checksum
from flowmr.driver.session import current_session
from flowmr.io.storage.addresses import shown
from flowmr.runtime.failures import describe_error

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_ASSIGNMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign


class Unavailable(BaseException):
    """Its text says why a variable cannot be given its new value. The user's handlers let it by."""


class Variables:
    """Those of one file. `then` has the checksums of the statements that `now` has."""

    def __init__(
        self, path: str, then: Mapping[str, int], now: Mapping[str, list[ast.stmt]], notes: list[str]
    ) -> None:
        self._path = path
        self._then = then
        self._now = now
        self._notes = notes
        self._settled: dict[tuple[int, str], object] = {}

    def provide(self, name: str, namespace: dict[str, Any], user: Definition) -> None:
        """Make `name` in `namespace` what it would be now, as `user` sees it."""
        if (id(namespace), name) in self._settled:
            return
        self._settled[id(namespace), name] = namespace  # which keeps its id from being reused
        statements = self._now.get(self._full_name(name, user))
        captured = name in namespace
        # Captured functions and classes are refreshed in place, since records may be instances of them.
        if not statements or (
            captured and (isinstance(statements[-1], _DEFINITIONS) or not self._changed(name, user))
        ):
            return
        earlier = {name: namespace[name]} if captured else {}
        try:
            self.run(statements, namespace, user, namespace)
        except Unavailable as reason:
            namespace.pop(name, None)
            namespace |= earlier
            state = "keeps its captured value" if captured else "was not captured, and is left unset"
            self._notes.append(f"{name} {state}: {reason}. Run the job again to get its new value.")

    def is_local(self, name: str, user: Definition) -> bool:
        """Whether a statement in a function around `user` sets it."""
        return self._full_name(name, user) != name

    def _full_name(self, name: str, user: Definition) -> str:
        return next((full for scope, _ in user.scopes if (full := f"{scope}.{name}") in self._now), name)

    def _changed(self, name: str, user: Definition) -> bool:
        """Whether its statements have changed, or those of anything that they use."""
        pending, seen = [name], {name}
        while pending:
            statements = self._now.get(full_name := self._full_name(pending.pop(), user), [])
            if statements and checksum(*statements) != self._then.get(full_name):
                return True
            further = {used for statement in statements for used in names_in(statement)} - seen
            pending += further
            seen |= further
        return False

    def run(
        self, statements: list[ast.stmt], namespace: dict[str, Any], user: Definition, into: dict[str, Any]
    ) -> None:
        for statement in statements:
            if not _only_defines(statement):
                raise Unavailable(f"{shown(self._path)}:{statement.lineno} may do more than set it")
        for statement in statements:
            for name in names_in(statement):
                self.provide(name, namespace, user)
            code = compile(ast.Module([statement], []), self._path, "exec", dont_inherit=True)
            try:
                with current_session().intercepting(_refuse_to_run):
                    exec(code, namespace, into)
            except (Exception, SystemExit) as error:
                where = f"{shown(self._path)}:{statement.lineno}"
                raise Unavailable(f"{where} raises {describe_error(error)}") from None


def _refuse_to_run(roots: object) -> NoReturn:
    raise Unavailable("it comes from running a pipeline")


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Try):  # an optional import
        handling = [inner for handler in statement.handlers for inner in handler.body]
        return all(map(_only_defines, [*statement.body, *handling, *statement.orelse, *statement.finalbody]))
    return isinstance(statement, _DEFINITIONS | _ASSIGNMENTS | ast.Import | ast.ImportFrom | ast.Pass)


def names_in(node: ast.AST) -> Iterator[str]:
    """The variables that it reads from the scope around it."""
    tables = [symtable.symtable(ast.unparse(node).replace("nonlocal ", "global "), "", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        yield from (
            each.get_name() for each in table.get_symbols() if each.is_referenced() and each.is_global()
        )
