"""Gives captured functions their code as it is now in their files, without running those files."""

import ast
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

from flowmr.debug.replay.failure_records import ReplayError
from flowmr.debug.replay.matching import current_definition
from flowmr.debug.replay.outline import Definition, Outline, defined_by_value, statements_by_name
from flowmr.debug.replay.variables import Unavailable, Variables, names_in
from flowmr.io.storage.addresses import shown


def refresh(values: Any, summaries: Mapping[str, Any]) -> list[str]:
    """Update the functions within `values` in place, and return notes on what stays as it was captured."""
    found = defined_by_value(values)
    notes: list[str] = []
    for path, summary in summaries.items():
        try:
            script = _Script(path, summary, notes)
        except OSError as error:
            notes.append(
                f"{shown(path)} cannot be read ({error.strerror}), so its code is as it was captured."
            )
            continue
        except SyntaxError as error:
            raise ReplayError(f"{shown(path)}, line {error.lineno}, is not Python: {error.msg}") from None
        own = [each for each in found if isinstance(each, FunctionType) and each.__code__.co_filename == path]
        script.refresh(own, {each.__name__: each for each in found if isinstance(each, type)})
    return list(dict.fromkeys(notes))


class _Script:
    def __init__(self, path: str, summary: Mapping[str, Any], notes: list[str]) -> None:
        self._path = path
        self._then = summary["functions"]
        self._now = Outline(ast.parse(Path(path).read_bytes(), path))
        self._notes = notes
        self._variables = Variables(path, summary["names"], self._now.statements, notes)

    def refresh(self, functions: Sequence[FunctionType], classes: Mapping[str, type]) -> None:
        defaults = {function: _defaults_of(function) for function in functions}
        renewed = [(function, new) for function in functions if (new := self._renew_code(function))]
        for function, definition in renewed:
            namespace = function.__globals__
            self._renew_variables(function, definition)
            self._renew_defaults(function, definition.node.args, defaults[function])
            match definition.parents:
                case [*_, ast.ClassDef() as owner] if owner.name in classes:
                    self._add_members(classes[owner.name], owner, namespace, definition)

    def _renew_code(self, function: FunctionType) -> Definition | None:
        old = function.__code__
        definition = current_definition(old, self._then, self._now)
        code = None
        with suppress(SyntaxError):  # such as a new `nonlocal`
            code = definition and self._compile(definition, old.co_freevars)
        if code is None or (code.co_name, code.co_freevars) != (old.co_name, old.co_freevars):
            name = f"{old.co_name.strip('<>')}, once at {shown(self._path)}:{old.co_firstlineno},"
            self._notes.append(f"{name} has no match in that file now, so it runs as it was captured.")
            return None
        function.__code__ = code
        return definition

    def _renew_variables(self, function: FunctionType, definition: Definition) -> None:
        namespace = function.__globals__
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name in names_in(definition.node):
            if name not in cells:
                self._variables.provide(name, namespace, definition)
        if own := {name: cell for name, cell in cells.items() if cell != CellType()}:
            scope = namespace | {name: cell.cell_contents for name, cell in own.items()}
            for name, cell in own.items():
                if self._variables.is_local(name, definition):
                    self._variables.provide(name, scope, definition)
                    cell.cell_contents = scope[name]

    def _compile(self, definition: Definition, closure: Sequence[str]) -> CodeType:
        """Its code, made to fit the closure that was captured: a mention in dead code is enough for that."""
        node = definition.node
        mention = ast.Tuple([ast.Name(name, ast.Load()) for name in closure], ast.Load())
        never = ast.Constant(False)
        inner: ast.stmt
        if isinstance(node, ast.Lambda):
            inner = ast.Expr(
                ast.copy_location(ast.Lambda(node.args, ast.IfExp(never, mention, node.body)), node)
            )
        else:
            dead = ast.copy_location(ast.If(never, [ast.Expr(mention)], []), node.body[0])
            inner = type(node)(**{**vars(node), "body": [dead, *node.body]})
        # Within a class, names such as `self.__cache` are mangled.
        owners = [parent.name for parent in definition.parents if isinstance(parent, ast.ClassDef)]
        parameters = ", ".join(closure)
        module = ast.parse(f"class {(owners or ['_'])[-1]}:\n def outer({parameters}): pass")
        outer = next(each for each in ast.walk(module) if isinstance(each, ast.FunctionDef))
        calls_itself_by = (
            [] if isinstance(node, ast.Lambda) or node.name in closure else [ast.Global([node.name])]
        )
        outer.body = [*calls_itself_by, inner]
        if not owners:
            module.body = [outer]
        code = compile(ast.fix_missing_locations(module), self._path, "exec", dont_inherit=True)
        for _ in range(3 if owners else 2):
            code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
        return code

    def _renew_defaults(
        self, function: FunctionType, arguments: ast.arguments, captured: Mapping[str, Any]
    ) -> None:
        """A default such as `n=n` in a loop keeps its captured value. A literal or a new one is evaluated."""

        def value(name: str, default: ast.expr) -> Any:
            with suppress(ValueError):
                return ast.literal_eval(default)
            if name in captured:
                return captured[name]
            return eval(compile(ast.Expression(default), self._path, "eval"), function.__globals__)

        positional = [*arguments.posonlyargs, *arguments.args]
        optional = zip(
            positional[len(positional) - len(arguments.defaults) :], arguments.defaults, strict=True
        )
        by_keyword = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        function.__defaults__ = tuple(value(name.arg, default) for name, default in optional)
        function.__kwdefaults__ = {
            name.arg: value(name.arg, default) for name, default in by_keyword if default
        }

    def _add_members(
        self, cls: type, node: ast.ClassDef, namespace: dict[str, Any], user: Definition
    ) -> None:
        for name, statements in statements_by_name(node.body).items():
            if name not in vars(cls) and isinstance(statements[0], ast.FunctionDef | ast.Assign):
                members: dict[str, Any] = {}
                with suppress(Unavailable):
                    self._variables.run(statements, namespace, user, members)
                    setattr(cls, name, members[name])


def _defaults_of(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
