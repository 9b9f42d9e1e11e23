"""Hadoop Streaming's command line, which no standard parser reads: its long options have one dash."""

from collections import defaultdict
from collections.abc import Sequence

from flowmr.core.errors import FlowError
from flowmr.core.hints import suggest
from flowmr.core.secrets import redact

USAGE = """\
Usage: flowmr streaming -input PATH... -output FOLDER [OPTION...]

Runs a Hadoop Streaming job without Hadoop.

  -input PATH...        files, folders, globs or URLs; may be repeated
  -output FOLDER        must not exist yet
  -mapper COMMAND       no shell runs it; the default is the identity
  -combiner COMMAND
  -reducer COMMAND      or NONE, or aggregate
  -numReduceTasks N     the default is 1
  -file PATH...         ship files to each task's folder
  -files A,B#NAME       the same, with other names if wanted
  -archives A.tgz#NAME  ship archives, and unpack them
  -cmdenv NAME=VALUE    set a variable for the commands
  -D NAME=VALUE         a Hadoop property, or a flowmr setting such as memory=64MB
  -conf FILE            properties in Hadoop's XML
  -inputformat CLASS    TextInputFormat, KeyValueTextInputFormat or NLineInputFormat
  -partitioner CLASS    HashPartitioner or KeyFieldBasedPartitioner
  -io FORMAT            text or keyonlytext
  -lazyOutput           write no empty parts
  -background           submit the job, print its id and return
  -verbose              print the properties and the plan
  --backend NAME, --address ADDRESS, --workers N

Exit codes: 0 success, 1 wrong usage or a failed job, 2 a file to ship is missing,
3 invalid or unsupported configuration, 4 the output exists, 5 another I/O error, 6 interrupted.
"""

_SWITCHES = {"lazyOutput", "background", "verbose", "debug", "info", "help", "h"}
_SINGLE = {
    *("output", "mapper", "combiner", "reducer", "numReduceTasks", "partitioner", "io"),
    *("inputformat", "outputformat", "inputreader", "backend", "address", "workers"),
}
_REPEATED = {
    *("D", "conf", "fs", "jt", "files", "archives", "libjars", "tokenCacheFile", "cmdenv"),
    *("dfs", "additionalconfspec", "mapdebug", "reducedebug"),
}
_GREEDY = {"input", "file", "jobconf", "cacheFile", "cacheArchive"}
_OPTIONS = _SWITCHES | _SINGLE | _REPEATED | _GREEDY


class UsageError(FlowError):
    """The command line is not one that Hadoop Streaming takes."""


def parse_arguments(argv: Sequence[str]) -> dict[str, list[str]]:
    """The values of each option, by its name. Those that were not given have none.

    >>> dict(parse_arguments(["-Da=1", "-input", "x", "y", "--workers=2", "-lazyOutput"]))
    {'D': ['a=1'], 'input': ['x', 'y'], 'workers': ['2'], 'lazyOutput': ['']}
    """
    given: dict[str, list[str]] = defaultdict(list)
    words = list(reversed(argv))
    while words:
        name, attached = _option(word := words.pop())
        if attached is not None or name in _SWITCHES:
            given[name].append(attached or "")
        elif not words or (words[-1].startswith("-") and words[-1].lstrip("-") in _OPTIONS):
            raise UsageError(f"Missing argument for option: {word}")
        else:
            given[name].append(words.pop())
        while name in _GREEDY and words and not words[-1].startswith("-"):
            given[name].append(words.pop())
        if name in _SINGLE:
            del given[name][1:]  # Hadoop takes the first
    return given


def _option(word: str) -> tuple[str, str | None]:
    """Its name, and its value if that is in the same word."""
    if not word.startswith("-"):
        raise UsageError(f"Found an unexpected argument: {_shown(word)}. Quote a command that has spaces.")
    name, equals, value = word.lstrip("-").partition("=")
    if name in _OPTIONS:
        return name, value if equals else None
    if word.startswith("-D"):
        return "D", word.removeprefix("-D")
    hint = suggest(f"-{name}", (f"-{option}" for option in _OPTIONS))
    raise UsageError(f"Unrecognized option: {_shown(word)}. {hint}")


def _shown(word: str) -> str:
    """What follows an equals sign may be a password."""
    return redact(word).partition("=")[0]
