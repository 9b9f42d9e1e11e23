"""Hadoop's partitioners and comparators, for many keys at once."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowmr.core.data.columns import Numbers, bytes_of, offsets_of, to_arrow, to_numpy
from flowmr.runtime.kernels import strings as arrays
from flowmr.runtime.kernels.strings import Strings
from flowmr.streaming.fields import Fields, constant, joined, slices
from flowmr.streaming.shuffle_spec import KeySpec, Shuffle

_HASHED_AT_ONCE = 1 << 20
_INVERSE_OF_31 = pow(31, -1, 2**32)
_DECIMAL = r"^(?P<sign>-?)0*(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*[1-9]))?"


def partitions_of(keys: Strings, shuffle: Shuffle) -> Numbers:
    if shuffle.partitioner == "offset":
        hashes = to_numpy(pc.cast(keys, pa.int64()))
    elif shuffle.partitioner == "bytes":
        hashes = _java_hashes(keys, np.int8, seed=1)
    elif shuffle.partition_by:
        ranges = _ranges(_valid_utf8(keys), shuffle.partition_by, shuffle.field_separator)
        hashes = _java_hashes(joined(*(part for part, _ in ranges)), np.int8, seed=0)
    else:
        wide = [key.decode(errors="replace").encode("utf-16")[2:] for key in keys.to_pylist()]
        hashes = _java_hashes(arrays.strings_of(wide), np.uint16, seed=0)
    partitions: Numbers = (hashes & 0x7FFF_FFFF) % shuffle.partitions
    return partitions


def sort_keys(keys: Strings, shuffle: Shuffle) -> Strings:
    """Strings whose byte order is the order in which KeyFieldBasedComparator puts the keys."""
    columns = []
    ranges = _ranges(keys, shuffle.order_by, shuffle.field_separator)
    for spec, (part, missing) in zip(shuffle.order_by, ranges, strict=True):
        column = _as_number(part) if spec.numeric else _as_text(part)
        column = pc.if_else(to_arrow(missing), constant(b"\0"), column)
        columns.append(_inverted(column) if spec.reverse else column)
    return joined(*columns)


def _ranges(keys: Strings, specs: Sequence[KeySpec], separator: bytes) -> Iterator[tuple[Strings, Numbers]]:
    """What each spec picks from the keys, and which keys end before that."""
    fields = Fields(keys, separator, max(max(spec.field, spec.end_field) for spec in specs))
    limits = offsets_of(keys)[1:]
    for spec in specs:
        starts = np.minimum(fields.start(spec.field) + spec.character - 1, limits)
        if not spec.end_field:
            ends = limits
        elif spec.end_character:
            ends = fields.start(spec.end_field) + spec.end_character
        else:
            ends = fields.end(spec.end_field)
        yield slices(keys, starts, np.clip(ends, starts, limits)), starts == limits


def _as_text(part: Strings) -> Strings:
    """No result is the start of another, so that what follows it cannot change the order."""
    return joined(b"\1", pc.replace_substring(part, b"\0", b"\0\1"), b"\0\0")


def _as_number(part: Strings) -> Strings:
    """The sign, the count of digits before the point, then the digits: exact at any length."""
    sign, whole, fraction = pc.extract_regex(part, _DECIMAL).flatten()
    signs, wholes, fractions = (np.diff(offsets_of(piece)) for piece in (sign, whole, fraction))
    lengths = arrays.strings_at(4 * np.arange(len(part) + 1), wholes.astype(">u4").tobytes())
    size = joined(lengths, whole, fraction, b"\0")
    negative = to_arrow((signs > 0) & (wholes + fractions > 0))
    return pc.if_else(negative, joined(b"\1", _inverted(size)), joined(b"\2", size))


def _inverted(strings: Strings) -> Strings:
    offsets = offsets_of(strings)
    return arrays.strings_at(offsets - offsets[0], ~np.frombuffer(bytes_of(strings), np.uint8))


def _valid_utf8(keys: Strings) -> Strings:
    """KeyFieldBasedPartitioner sees a key only after Java has decoded it."""
    try:
        keys.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return arrays.strings_of([key.decode(errors="replace").encode() for key in keys.to_pylist()])
    return keys


def _java_hashes(strings: Strings, unit: type[np.integer], seed: int) -> Numbers:
    """`h = 31 * h + unit` over each string, modulo 2^32.

    31 has an inverse, so one running sum of `unit[i] / 31^i` serves all strings.
    """
    offsets = offsets_of(strings)
    if len(strings) > 1 and offsets[-1] - offsets[0] > _HASHED_AT_ONCE:
        halves = strings[: len(strings) // 2], strings[len(strings) // 2 :]
        return np.concatenate([_java_hashes(half, unit, seed) for half in halves])
    units = np.frombuffer(bytes_of(strings), unit).astype(np.uint32)
    edges = (offsets - offsets[0]) // np.dtype(unit).itemsize
    powers = _powers(31, len(units))
    sums = np.zeros(len(units) + 1, np.uint32)
    np.cumsum(units * _powers(_INVERSE_OF_31, len(units))[1:], dtype=np.uint32, out=sums[1:])
    hashes: Numbers = np.diff(sums[edges]) * powers[edges[1:]] + seed * powers[np.diff(edges)]
    return hashes


def _powers(base: int, highest: int) -> Numbers:
    factors = np.full(highest + 1, base, np.uint32)
    factors[0] = 1
    return np.cumprod(factors, dtype=np.uint32)
