"""Which cells a spreadsheet could run. The writer puts an apostrophe before those, inside quotes."""

import re
import unicodedata

_SIGN = "[-=+@－＝＋＠]"
_UNSEEN = r"\s\0-\x1f\ufeff\u200b"
_START = rf"'*+[{_UNSEEN}]*+{_SIGN}"
_NUMBER = r" *[-+](?:[\d.,]*(?:[eE][-+]?\d+)?%?|\d[\d ]*+|inf|Infinity|-+) *"

GUARDED = rf"""'(?={_START})(?!{_NUMBER}"(?!"))"""
"""An apostrophe, right after an opening quote, that this or any earlier release may have put there."""

_starts_as_formula = re.compile(_START).match
_any_starts_as_formula = re.compile(rf"\n(?!-[\d.]+\n)'*+(?:(?!\n)[{_UNSEEN}])*+{_SIGN}").search
_is_number = re.compile(_NUMBER).fullmatch
_is_active = re.compile(
    r"""
    [^-+@]                                    # a formula, or a cell that would seem to be guarded
    | .[-+@\s]*+.*? (?: [+*^&|!\[{"] | '\# )  # an operator, or a link to a sheet, a file or a program
    | [\W\d]*+ \w .* \(                       # a call
    | [-+\s(]++ (?: [a-z]{1,3} | \$[a-z]{1,3}\$? ) \d+ (?![.,]?\w)  # another cell
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
).match


def needs_guard(cell: str) -> bool:
    """Whether a cell starts as a formula does, and is more than a handle, a flag, an amount or a number.

    >>> [needs_guard(cell) for cell in ("=1", "@SUM(A1)", "-2+3", "@ann", "-$5.00", "+1 (555) 010-0000")]
    [True, True, True, False, False, False]
    """
    if not _starts_as_formula(cell) or _is_number(cell):
        return False
    return bool(_is_active(unicodedata.normalize("NFKC", cell).lstrip(" ")))


def any_may_need_guard(lines: str) -> bool:
    """A quick look at many cells, each with a line break before and after it."""
    return bool(_any_starts_as_formula(lines))


def without_guard(cell: str) -> str:
    """A cell that this release wrote, as it was before."""
    return cell[1:] if cell.startswith("'") and _starts_as_formula(cell) else cell
