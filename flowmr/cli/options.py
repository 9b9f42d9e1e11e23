"""The arguments and options that commands share."""

import difflib
import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from flowmr.core.settings.backend_names import backend_names
from flowmr.core.settings.values import SETTING_NAMES, parse_setting
from flowmr.driver.session import current_session, current_settings
from flowmr.dsl.classic import job_from
from flowmr.jobs.errors import UsageError
from flowmr.jobs.loading import load_program

JobPath = Annotated[
    Path, typer.Argument(metavar="JOB", help="A Python script, a settings file or a bundle.", readable=False)
]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="ARG",
        help="A script's own arguments, or INPUT... OUTPUT for a settings file. All after -- is the job's.",
    ),
]
Definitions = Annotated[
    list[str] | None,
    typer.Option(
        "-D", "--define", metavar="NAME=VALUE", help="Set a setting if NAME is one, or else one of params."
    ),
]
BackendName = Annotated[
    str | None,
    typer.Option(
        "--backend",
        metavar="NAME",
        help="local, inline, dask or ray.",
        autocompletion=lambda: sorted(backend_names()),
    ),
]
Address = Annotated[str | None, typer.Option("--address", metavar="ADDRESS", help="The cluster to use.")]
Workers = Annotated[int | None, typer.Option("--workers", metavar="N", help="How many workers to start.")]
DataFiles = Annotated[
    list[Path] | None,
    typer.Option("--data", metavar="PATH", help="A file, folder or glob beside the job, to go with it."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


_SETTING_OPTIONS = {
    "definitions": Definitions,
    "backend": BackendName,
    "address": Address,
    "workers": Workers,
}


load = functools.partial(load_program, build=job_from)


def with_settings(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command `-D`, `--backend`, `--address` and `--workers`, and have them in force when it runs."""

    @functools.wraps(function)
    def applying(**given: Any) -> None:
        flags = apply_settings(**{name: given.pop(name) for name in _SETTING_OPTIONS})
        if flags.get("address"):
            _require_cluster(given.get("job"))
        function(**given)

    signature = inspect.signature(function)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _SETTING_OPTIONS.items()
    ]
    vars(applying)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), *added])
    applying.__annotations__ = function.__annotations__ | _SETTING_OPTIONS
    return applying


def apply_settings(definitions: Sequence[str] | None, **flags: Any) -> dict[str, Any]:
    """Put `-D` and flags such as `backend` in force, and return them. A flag that is `None` was not given."""
    given = defined(definitions) | {name: value for name, value in flags.items() if value is not None}
    current_session().set_flags(given)
    return given


def _require_cluster(job: Path | None) -> None:
    """The job's own settings may be what names the backend."""
    with load(job).opened() if job else nullcontext():
        if (backend := current_settings().backend) in ("local", "inline"):
            raise UsageError(f"The {backend} backend has no address. Add --backend dask or --backend ray.")


def defined(definitions: Sequence[str] | None) -> dict[str, Any]:
    """The settings that `-D` gives.

    >>> defined(["Split-Size=1MB", "query=a=b"])
    {'split_size': '1MB', 'params': {'query': 'a=b'}}
    """
    settings: dict[str, Any] = {}
    params: dict[str, Any] = {}
    for position, definition in enumerate(definitions or (), start=1):
        name, equals, value = definition.partition("=")
        if not (equals and (name := name.strip())):
            # Not quoted: it may be a token whose name was left out.
            raise UsageError(f"-D takes NAME=VALUE, and -D number {position} is not of that form.")
        setting = name.lower().replace("-", "_")
        if setting == "params":
            params |= parse_setting(setting, value, "-D")
        elif setting in SETTING_NAMES:
            settings[setting] = value
        else:
            params[name] = value
            for nearest in difflib.get_close_matches(setting, SETTING_NAMES, n=1, cutoff=0.85):
                typer.echo(f"-D {name} goes to params. Did you mean the setting {nearest!r}?", err=True)
    return settings | ({"params": params} if params else {})
