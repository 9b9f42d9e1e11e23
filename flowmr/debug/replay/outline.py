"""What a source file defines, read without running it, so that two versions of it can be compared."""

import ast
import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, Self
from zlib import crc32

from flowmr.core.shipping.function_pickler import ModuleNotingPickler

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_SCOPES = FunctionNode | ast.ClassDef | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Definition(NamedTuple):
    node: FunctionNode
    parents: tuple[FunctionNode | ast.ClassDef, ...]

    @property
    def name(self) -> str:
        return ".".join(getattr(node, "name", "<lambda>") for node in (*self.parents, self.node))

    @property
    def scopes(self) -> list[tuple[str, ast.FunctionDef]]:
        """The functions around it, with their full names, innermost first."""
        around = reversed(list(enumerate(self.parents)))
        return [
            (Definition(node, self.parents[:depth]).name, node)
            for depth, node in around
            if isinstance(node, ast.FunctionDef)
        ]

    @property
    def line(self) -> int:
        """The line that its code calls its first."""
        return min(node.lineno for node in [self.node, *getattr(self.node, "decorator_list", ())])


class Outline:
    def __init__(self, module: ast.Module) -> None:
        found = _definitions(module)
        self.definitions = sorted(found, key=lambda each: (each.node.lineno, each.node.col_offset))
        self.statements = statements_by_name(module.body)
        """By variable. One that a function within `main` could capture is called `main.limit`."""
        for name, node in dict.fromkeys(scope for each in self.definitions for scope in each.scopes):
            self.statements |= {f"{name}.{key}": some for key, some in statements_by_name(node.body).items()}

    @classmethod
    def of_file(cls, path: str) -> Self | None:
        try:
            return cls(ast.parse(Path(path).read_bytes(), path))
        except (OSError, SyntaxError, ValueError):
            return None

    def summary(self) -> dict[str, Any]:
        """Checksums in place of the source, which may hold a password."""
        return {
            "names": {name: checksum(*statements) for name, statements in self.statements.items()},
            "functions": [
                {"name": each.name, "line": each.line, "body": _span(each.node), "sum": checksum(each.node)}
                for each in self.definitions
            ],
        }


def checksum(*nodes: ast.AST) -> int:
    """It is blind to comments, layout and position."""
    return crc32("".join(map(ast.dump, nodes)).encode())


def statements_by_name(body: list[ast.stmt]) -> dict[str, list[ast.stmt]]:
    """For each variable of a scope, the statements that set it or that look as if they change it."""
    found: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in body:
        if isinstance(statement, ast.If) and "__name__ == '__main__'" in ast.unparse(statement.test):
            for name, statements in statements_by_name(statement.body).items():
                found[name] += statements
        else:
            for name in dict.fromkeys(_touched(statement)):
                found[name].append(statement)
    imported = [name for name, statements in found.items() if isinstance(statements[0], ast.Import)]
    # `logging.info(...)` is no part of what `logging` is.
    return {**found, **{name: [s for s in found[name] if isinstance(s, ast.Import)] for name in imported}}


def defined_by_value(value: Any) -> list[FunctionType | type]:
    """The functions and classes within `value` that are pickled whole, because they cannot be imported."""
    pickler = ModuleNotingPickler(io.BytesIO())
    pickler.dump(value)
    return [*pickler.functions, *pickler.classes.values()]


def _definitions(module: ast.Module) -> Iterator[Definition]:
    stack: list[tuple[ast.AST, tuple[Any, ...]]] = [(module, ())]
    while stack:
        node, parents = stack.pop()
        if isinstance(node, FunctionNode):
            yield Definition(node, parents)
        inner = (*parents, node) if isinstance(node, FunctionNode | ast.ClassDef) else parents
        stack += [(child, inner) for child in ast.iter_child_nodes(node)]


def _touched(statement: ast.stmt) -> Iterator[str]:
    stack: list[ast.AST] = [statement]
    while stack:
        match node := stack.pop():
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.alias(name=name, asname=alias):
                yield alias or name.partition(".")[0]
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name))))
            ):
                yield name
        if not isinstance(node, _SCOPES):
            stack += ast.iter_child_nodes(node)


def _span(node: FunctionNode) -> list[int]:
    body = node.body if isinstance(node, ast.Lambda) else node
    return [body.lineno, body.col_offset, body.end_lineno or 0, body.end_col_offset or 0]
