"""Describes how lines become keys and values, and how keys are partitioned and ordered."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from flowmr.core.errors import PlanError

_KEY_SPEC = re.compile(r"([1-9]\d{0,8})(?:\.([1-9]\d{0,8}))?([nr]*)(?:,(\d{1,9})(?:\.(\d{1,9}))?([nr]*))?")


class Cut(NamedTuple):
    """A line's key is its first `fields` fields. Without a separator it is the whole line."""

    separator: bytes | None = b"\t"
    fields: int = 1


class KeySpec(NamedTuple):
    """One `-k`, counted from 1. An `end_field` of 0 is the key's end, an `end_character` of 0 the field's."""

    field: int = 1
    character: int = 1
    end_field: int = 0
    end_character: int = 0
    numeric: bool = False
    reverse: bool = False


@dataclass(frozen=True)
class Shuffle:
    partitions: int
    partitioner: Literal["bytes", "fields", "offset"] = "bytes"
    partition_by: tuple[KeySpec, ...] = ()
    order_by: tuple[KeySpec, ...] = ()
    """With none, keys are ordered by their bytes."""
    field_separator: bytes = b"\t"


def parse_key_specs(options: str, name: str) -> tuple[KeySpec, ...]:
    """The options of KeyFieldBasedComparator or KeyFieldBasedPartitioner, from the property `name`.

    >>> [(spec.field, spec.numeric, spec.reverse) for spec in parse_key_specs("-r -k1,1 -k 2n", "options")]
    [(1, False, True), (2, True, False)]
    """
    words = re.sub(r"(?<!\S)-k\s+", "-k", options).split()
    usual = "".join(word for word in words if word in ("-n", "-r", "-nr"))
    specs = []
    for word in [word for word in words if word.startswith("-k")] or ["-k1"] * bool(words):
        if not (spec := _KEY_SPEC.fullmatch(word[2:])):
            raise PlanError(f"{name}: {word!r} is not of the form -kF[.C][nr][,F[.C][nr]], counted from 1.")
        letters = spec[3] + (spec[6] or "") or usual
        positions = int(spec[1]), int(spec[2] or 1), int(spec[4] or 0), int(spec[5] or 0)
        specs.append(KeySpec(*positions, "n" in letters, "r" in letters))
    return tuple(specs)
