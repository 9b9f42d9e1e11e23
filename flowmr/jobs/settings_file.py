"""Parses and checks a settings file: a job in the classic form, described in TOML."""

import builtins
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce
from importlib import import_module
from typing import Any, TypeVar

from flowmr import agg
from flowmr.core.errors import OutputError, PlanError
from flowmr.core.hints import suggest
from flowmr.core.settings.values import parse_setting
from flowmr.driver.session import current_session
from flowmr.io.storage.addresses import shown
from flowmr.jobs.errors import UsageError
from flowmr.jobs.program import Program

T = TypeVar("T")

_ROLES = ("mapper", "combiner", "reducer")
_KINDS: dict[str, tuple[type, str]] = {
    **dict.fromkeys(_ROLES, (str, 'text such as "module:function"')),
    **dict.fromkeys(("input", "output", "settings", "params"), (dict, "a table, under a [heading]")),
    "files": (list, 'a list of paths, such as ["words.txt"]'),
}
_BUILT_IN = {
    **{
        name: getattr(agg, name) for name in ("count", "mean", "stdev", "to_list", "to_set", "count_distinct")
    },
    **{name: getattr(builtins, name) for name in ("sum", "min", "max", "len", "list", "set")},
}
_REFERENCE = re.compile(r"(\w+(?:[./]\w+)*?)(?:\.py)?\s*:\s*(\w+(?:\.\w+)*)|(\w+(?:\.\w+)*)\.(\w+)")


class SettingsFile(Program):
    @contextmanager
    def opened(self) -> Iterator[Program]:
        with current_session().job_defaults(self.settings(), shown(self.path)):
            yield self

    def run(self, arguments: Sequence[str]) -> None:
        with self.opened(), self.importing():
            try:
                self.build(self, arguments).run()
            except OutputError as error:
                advice = f"set overwrite = true under [output] in {shown(self.path)}"
                error.args = (str(error).replace("pass overwrite=True", advice),)
                raise

    def check(self, arguments: Sequence[str] | None = None) -> None:
        with self.opened(), self.importing():
            self.build(self, ["INPUT", "OUTPUT"] if arguments is None else arguments)

    def imports(self) -> set[str]:
        references = [self.table.get(role) for role in _ROLES] + list(self._own_types().values())
        return {parts[0] for reference in references if reference and (parts := _split(reference))}

    def data_files(self) -> list[str]:
        return [str(pattern) for pattern in self.table.get("files", ())]

    def settings(self) -> dict[str, Any]:
        settings = dict(self.table.get("settings", {}))
        params = parse_setting("params", settings.get("params", {}), shown(self.path))
        params |= self.table.get("params", {})
        return settings | {"params": params} if params else settings

    @cached_property
    def table(self) -> dict[str, Any]:
        try:
            table = tomllib.loads(self.content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise self._error("it is not UTF-8 text. Save it as UTF-8.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise self._error(f"it is not valid TOML: {error}. Text goes in straight quotes.") from None
        table = {key.lower(): value for key, value in table.items()}
        for key, value in table.items():
            if key not in _KINDS:
                raise self._error(f"there is no entry {key!r}. {suggest(key, _KINDS)}")
            if not isinstance(value, _KINDS[key][0]):
                raise self._error(f"{key} must be {_KINDS[key][1]}.")
            # TOML puts whatever follows a heading under it.
            if isinstance(value, dict) and (misplaced := value.keys() & {*_ROLES, "files"}):
                raise self._error(
                    f"{min(misplaced)} stands under [{key}]. Move it above the first [heading]."
                )
        return table

    def read_options(self) -> dict[str, Any]:
        """What stands under [input], with the functions that its `types` name."""
        options = dict(self.table.get("input", {}))
        if own := self._own_types():
            options["types"] = options["types"] | {name: self._function("type", own[name]) for name in own}
        if "source" in options or "target" in self.table.get("output", {}):
            raise self._error("paths do not go in it. Give them as arguments: INPUT... OUTPUT")
        if "batch_size" in options and "mapper" not in self.table:
            raise self._error("batch_size needs a mapper to hand the batches to.")
        return options

    def functions(self) -> list[Any]:
        """The mapper, combiner and reducer, with `None` for one that it lacks."""
        return [self._function(role, self.table.get(role)) for role in _ROLES]

    def paths(self, arguments: Sequence[str]) -> Sequence[str]:
        for argument in arguments:
            if argument.startswith("-") and argument != "-":
                raise UsageError(f"There is no option {argument.partition('=')[0]}. See --help.")
        if len(arguments) < 2:
            raise UsageError(f"This job takes INPUT... OUTPUT: at least two paths, not {len(arguments)}.")
        return arguments

    def step(self, key: str, add: Callable[[], T]) -> T:
        """Add a step as if from the line of `key`, since steps are named by the line that added them."""
        lines = enumerate(self.content.decode("utf-8-sig").split("\n"))
        above = next((at for at, line in lines if re.match(rf"\s*\[?\s*{key}\b", line, re.IGNORECASE)), 0)
        try:
            added: T = eval(compile("\n" * above + "add()", self.path, "eval"), {"add": add})
        except PlanError as error:
            raise self._error(f"{key}: {error}") from None
        return added

    def _own_types(self) -> dict[str, str]:
        types = self.table.get("input", {}).get("types")
        named = types.items() if isinstance(types, dict) else ()
        return {column: kind for column, kind in named if isinstance(kind, str) and ":" in kind}

    def _function(self, role: str, reference: str | None) -> Any:
        if reference is None:
            return None
        if reference in _BUILT_IN:
            return _BUILT_IN[reference]
        entry = f"{role} = {reference!r}"
        if not (parts := _split(reference)):
            raise self._error(f"{entry} is neither module:function nor one of {', '.join(_BUILT_IN)}.")
        name, attribute = parts
        try:
            module = import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise self._error(f"{entry}: there is no module {name!r} beside it, or installed.") from None
        try:
            return reduce(getattr, attribute.split("."), module)
        except AttributeError:
            choices = [each for each, value in vars(module).items() if callable(value) and each[0] != "_"]
            hint = suggest(attribute, choices) if choices else ""
            place = shown(getattr(module, "__file__", None) or name)
            raise self._error(f"{entry}: {place} has no function {attribute!r}. {hint}") from None

    def _error(self, reason: str) -> UsageError:
        return UsageError(f"{shown(self.path)}: {reason}")


def _split(reference: str) -> tuple[str, str] | None:
    """A module and a name in it.

    >>> _split("jobs.delays:longest"), _split("jobs/delays.py:longest"), _split("delays.longest")
    (('jobs.delays', 'longest'), ('jobs.delays', 'longest'), ('delays', 'longest'))
    """
    found = _REFERENCE.fullmatch(reference.strip())
    return found and ((found[1] or found[3]).replace("/", "."), found[2] or found[4])
