"""Tells a spreadsheet's row of totals, which would count everything twice, from a row of data."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from flowmr.io.formats.csv.dialect import Dialect
from flowmr.io.formats.csv.header import Header
from flowmr.io.formats.lines import LineStream

TOTAL_LABEL = r"(?i:(?:grand |sub-?)?totals?\b|sum\b)"
"""How the first filled cell of such a row starts."""

_USUAL_LABEL = re.compile(r"(?:(?:Grand|GRAND) (?i:total)|Totals?|TOTALS?|Sum|SUM):?")
_LABELLED = re.compile(rf'"?{TOTAL_LABEL}'.encode())
_QUOTED_TEXT = re.compile(rf"""^"(?!{TOTAL_LABEL}|column1")\w[^",;|\t\r\n]*(?<=\S)"(?!")""".encode(), re.M)
_MOST_ROWS_BELOW = 5
_ROUNDING = 1e-4
# Under rows of subtotals, a total is half of its column's sum.
_LEAST_SHARE_OF_SUM = 0.45


class LabelledRow(NamedTuple):
    """A row near the end of a file that is labelled as totals. `start` is its offset in its block."""

    start: int
    line: bytes
    cells: list[str]
    is_last: bool
    """Only notes follow it."""

    def is_marked_as_data(self, header: Header) -> bool:
        """Our writer quotes such a label. Other programs do so only if they quote other plain text too."""
        return header.dialect.quoted and self.line.startswith(b'"') and not _QUOTED_TEXT.search(header.sample)

    def sums_up(self, rows_above: Iterable[Sequence[str]]) -> bool:
        """A last row with a spreadsheet's own label must prove to be data, and any other to be totals."""
        is_suspect = self.is_last and bool(_USUAL_LABEL.fullmatch(_label(self.cells)))
        try:
            return _may_be_summary(self.cells, rows_above) if is_suspect else _is_sum(self.cells, rows_above)
        except (csv.Error, ValueError):
            return is_suspect


def labelled_rows(block: bytes, stream: LineStream, dialect: Dialect) -> Iterator[LabelledRow]:
    """Those among the last rows of the file that are in this block, which `stream` has just given."""
    filler = dialect.filler.encode()
    start, labelled = len(block), []
    for _ in range(_MOST_ROWS_BELOW + 1):
        end = start
        while end and block[end - 1] in filler:
            end -= 1
        start = block.rfind(b"\n", 0, end) + 1
        if _LABELLED.match(block[start:end].lstrip(filler)):
            labelled.append(start)
    ahead = _next_rows(stream, filler) if labelled else []
    for start in reversed(labelled):
        line, *below = (line for line in [*io.BytesIO(block[start:]), *ahead] if line.strip(filler))
        if len(below) > _MOST_ROWS_BELOW or dialect.open_quote(block[:start]) is not None:
            continue
        cells = _cells(line, stream.codec, dialect)
        if any(re.search(r"\d", cell) for cell in [cell for cell in cells if cell.strip()][1:]):
            yield LabelledRow(start, line, cells, all(is_note(row, stream.codec, dialect) for row in below))


def is_note(line: bytes, codec: str, dialect: Dialect) -> bool:
    """Whether a line under the totals has at most one filled cell, as "Source: shop" has."""
    cells = _cells(line, codec, dialect)
    return not line.strip() or (bool(cells) and sum(map(bool, map(str.strip, cells))) <= 1)


def _cells(line: bytes, codec: str, dialect: Dialect) -> list[str]:
    try:
        return next(dialect.rows(line.decode(codec, "replace")), [])
    except csv.Error:
        return []


def _label(cells: Sequence[str]) -> str:
    return next(filter(None, map(str.strip, cells)), "")


def _next_rows(stream: LineStream, filler: bytes) -> list[bytes]:
    """Enough lines to tell whether the file's end is near. The stream stays where it was."""
    lines, count = [], 0
    while count <= _MOST_ROWS_BELOW and (line := stream.take()):
        lines.append(line)
        count += bool(line.strip(filler))
    stream.give_back(b"".join(lines))
    return lines


def _is_sum(cells: list[str], rows: Iterable[Sequence[str]]) -> bool:
    """Whether a number of `cells` is the sum of several above it, whatever units stand beside them."""
    totals = {field: number for field, cell in enumerate(cells) if (number := _amount(cell))}
    sums, counts = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0)
    for row in rows:
        if re.match(TOTAL_LABEL, _label(row)):
            continue  # a subtotal
        for field in totals:
            if field < len(row) and (number := _amount(row[field])):
                sums[field] += number
                counts[field] += 1
    return any(
        counts[field] > 1 and math.isclose(sums[field], totals[field], rel_tol=_ROUNDING) for field in totals
    )


def _amount(cell: str) -> float:
    """The number in a cell, or 0. If Python cannot read it, a mark before three digits groups thousands."""
    text = re.sub(r"[^-.,0-9]", "", cell)
    for spelling in (cell, re.sub(r"[.,](?=\d{3}\b)", "", text).replace(",", ".")):
        with suppress(ValueError):
            return float(spelling)
    return 0


def _may_be_summary(cells: list[str], rows: Iterable[Sequence[str]]) -> bool:
    """Whether a cell is empty, or a number could be a sum, mean or count of the rows."""
    if not all(map(str.strip, cells)):
        return True
    numbers = {field: float(cell) for field, cell in enumerate(cells) if re.search(r"\d", cell)}
    count, sums, varying = 0, dict.fromkeys(numbers, 0.0), set()
    for row in rows:
        count += any(map(str.strip, row))
        for field, number in numbers.items():
            if field < len(row) and row[field].strip():
                sums[field] += (value := float(row[field]))
                if value != number:
                    varying.add(field)
    return not all(
        abs(number) < _LEAST_SHARE_OF_SUM * abs(sums[field])
        and number != count
        and not (field in varying and math.isclose(number * count, sums[field], rel_tol=0.01))
        for field, number in numbers.items()
    )
