"""The formats by name and by suffix, and the sources and sinks that paths stand for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from flowmr.core.errors import InputError, PlanError
from flowmr.core.hints import suggest
from flowmr.core.secrets import redact
from flowmr.io.addresses import pin, shown
from flowmr.io.compression import CODECS, suffixes
from flowmr.io.file_sink import FileSink
from flowmr.io.listing import InputFile
from flowmr.io.reader import FileSource, Reader
from flowmr.io.sink import Sink
from flowmr.io.writer import Writer


class Format(NamedTuple):
    """`reader` and `writer` are `module.Class` within this package, imported when first used."""

    suffixes: tuple[str, ...]
    reader: str
    writer: str = ""


FORMATS = {
    "text": Format((".txt",), "text.TextReader", "text.TextWriter"),
    "csv": Format((".csv",), "csv_reader.CsvReader", "csv_writer.CsvWriter"),
    "tsv": Format((".tsv",), "csv_reader.TsvReader", "csv_writer.TsvWriter"),
    "jsonl": Format((".jsonl", ".ndjson"), "jsonl.JsonlReader", "jsonl.JsonlWriter"),
    "parquet": Format((".parquet",), "parquet_reader.ParquetReader", "parquet_writer.ParquetWriter"),
    "kv": Format((".kv",), "kv.KvReader", "kv.KvWriter"),
    "files": Format((), "whole_files.WholeFileReader"),
}
_BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
_WORKBOOKS = (".xls", ".xlsx", ".xlsm", ".xlsb", ".ods")


def open_source(source: Any, format: str | None = None, **options: Any) -> FileSource:
    """The source for a path, folder, glob or URL, or a list of them. It touches no storage."""
    several = isinstance(source, Iterable) and not isinstance(source, str | bytes | os.PathLike)
    addresses = [pin(address) for address in (source if several else [source])]
    if not addresses:
        raise InputError("The list of inputs is empty, so there is nothing to read.")
    if isinstance(source, set | frozenset):
        addresses.sort()
    storage_options = _storage_options(options)
    modules: frozenset[str] = frozenset()
    if options.get("types") is not None:
        from flowmr.io.cells import capture_types

        options["types"], modules = capture_types(options["types"])
    if format is not None:
        _build(_reader_class(format), options, f"Reading {format}")
    elif options:
        known = {option for name in FORMATS for option in _options_of(_reader_class(name))}
        _check_options(options, known, "read")
    step = f"read_{format}" if format else "read"
    return FileSource(step, addresses, partial(_choose, format, options), storage_options, modules)


def open_sink(target: Any, format: str | None = None, overwrite: bool = False, **options: Any) -> Sink[Any]:
    """The sink for a file, a folder or "-". It touches no storage."""
    if not isinstance(overwrite, bool):
        raise PlanError(f"overwrite must be True or False, not {overwrite!r}.")
    storage_options = _storage_options(options)
    if target == "-":
        from flowmr.io.stdout_sink import StdoutSink

        if not (writer := _writer(format or "text", options)).is_text:
            raise PlanError(f"{format} is not text, so it cannot be printed. Write it to a file.")
        return StdoutSink(writer)
    address = pin(target)
    suffix, compression = ("", "") if os.fsdecode(target).endswith("/") else suffixes(redact(address))
    if suffix == ".json":
        raise PlanError(f"{shown(address)} would hold a JSON value per line, not one. Name it .jsonl.")
    if suffix in _WORKBOOKS:
        raise PlanError(f"flowmr writes no workbooks such as {shown(address)}. Spreadsheets open a .csv.")
    named = _BY_SUFFIX.get(suffix)
    asked = _compression(options.pop("compression", None))
    writer = _writer(format or named or "text", options)
    if named and format not in (None, named) and not (writer.is_text and suffix in (".txt", ".tsv")):
        raise PlanError(f"{shown(address)} is named as {named}, but format={format!r}. Change one of them.")
    if named and asked not in ("", compression):
        raise PlanError(f"The name of one file gives its compression. End {shown(address)} with {asked}.")
    if (compression := asked or compression) and not writer.is_text:
        raise PlanError(f"Only text, CSV, TSV and JSON Lines can be compressed as {compression}.")
    if compression == ".deflate":  # parts could not be joined, since other programs read just one stream
        raise PlanError("Only Streaming jobs write .deflate. Use .gz.")
    return FileSink(
        address,
        writer,
        is_folder=not named,
        compression=compression,
        overwrite=overwrite,
        storage_options=storage_options,
    )


def _choose(format: str | None, options: Mapping[str, Any], files: Sequence[InputFile]) -> Reader:
    if format is None:
        if workbook := next((file.name for file in files if suffixes(file.name)[0] in _WORKBOOKS), None):
            raise InputError(f"{shown(workbook)} is a workbook. Save its sheet as CSV, or pass format=.")
        examples = {_BY_SUFFIX.get(suffixes(file.name)[0], "text"): file.name for file in reversed(files)}
        if len(examples) > 1:
            found = " and ".join(f"{name} ({shown(path)})" for name, path in sorted(examples.items()))
            raise InputError(f"The input mixes {found}. Choose files with a wildcard, or pass format=.")
        (format,) = examples
    reader: Reader = _build(_reader_class(format), options, f"Reading {shown(files[0].name)} as {format}")
    return reader


def _reader_class(format: str) -> type:
    return _load(format, {name: known.reader for name, known in FORMATS.items()})


def _writer(format: str, options: Mapping[str, Any]) -> Writer:
    kind = _load(format, {name: known.writer for name, known in FORMATS.items() if known.writer})
    writer: Writer = _build(kind, options, f"Writing {format}", "compression")
    return writer


def _load(format: str, classes: Mapping[str, str]) -> type:
    if not isinstance(format, str) or format not in classes:
        raise PlanError(f"There is no format {format!r}. {suggest(str(format), classes)}")
    module, name = classes[format].split(".")
    kind: type = getattr(import_module(f"flowmr.io.{module}"), name)
    return kind


def _options_of(kind: Any) -> Iterable[str]:
    return getattr(kind.__init__, "__kwdefaults__", None) or ()


def _build(kind: type, options: Mapping[str, Any], what: str, *others: str) -> Any:
    _check_options(options, [*_options_of(kind), *others], what)
    return kind(**options)


def _check_options(options: Iterable[str], known: Iterable[str], what: str) -> None:
    choices = [*known, "storage_options"]
    for option in options:
        if option not in choices:
            raise PlanError(f"{what} takes no option {option!r}. {suggest(option, choices)}")


def _storage_options(options: dict[str, Any]) -> dict[str, Any]:
    given = options.pop("storage_options", None) or {}
    if not isinstance(given, Mapping):
        raise PlanError(f"storage_options must be a dict, not a {type(given).__name__}.")
    return dict(given)


def _compression(name: Any) -> str:
    suffix = {None: "", "gzip": ".gz", "bzip2": ".bz2", "zstd": ".zst"}.get(name, f".{name}")
    if suffix and suffix not in CODECS:
        raise PlanError(f"There is no compression {name!r}. {suggest(str(name), [s[1:] for s in CODECS])}")
    return suffix
