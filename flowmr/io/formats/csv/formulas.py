"""Which cells a spreadsheet could run. The writer puts an apostrophe before those, inside quotes."""

import re

_SIGN = "[-=+@－＝＋＠]"
_UNSEEN = r"[\s\0-\x1f\ufeff\u200b]"
_START = rf"'*+{_UNSEEN}*+{_SIGN}"
_NUMBER = r" *[-+](?:[\d.,]*(?:[eE][-+]?\d+)?%?|\d[\d ]*+|inf|Infinity|-+) *"
_SHAPES = (
    r"@\w[\w.@-]*+",  # a handle
    r"--\w[\w-]*+(?:=[\w.,/-]*+)?|-(?![A-NP-Z][A-Z]?\d+\b)\w++|[-+](?= )",  # a flag that is no cell, a bullet
    # An amount with its currency or unit, an offset, or a telephone number with its extension.
    r"[-+](?:[A-Z]{3} ?|[A-Z]{0,2}[$¢-¥₠-₿] ?)?\(?\d(?:[.,:'’ \xa0()-]{0,2}\d)*+(?:[eE][-+]?\d+)?"
    r"(?: ?(?:x|ext\.? ?)\d+| ?[%°$¢-¥₠-₿]?[^\W\d]*+(?:/[^\W\d]++)?)",
)
_WORD = r"(?:[^\W\d]++(?:['’-][^\W\d]++)*+|[@#]\w++|\d++|\((?:[^\W\d]|[ .])++\))"
_HARMLESS = rf"{_NUMBER}| *+(?:{'|'.join(_SHAPES)})(?:[.,:;!?]*+ ++{_WORD})*+[.,:;!?]*+ *+"

GUARDED = rf"""'(?={_START})(?!{_NUMBER}"(?!"))"""
"""An apostrophe, right after an opening quote, that this or any earlier release may have put there."""

needs_guard = re.compile(rf"(?={_START})(?!(?:{_HARMLESS})\Z)").match
"""Matches a cell that starts as a formula does, unless it is one of the harmless shapes and plain words."""

any_may_need_guard = re.compile(rf"\n(?!-[\d.]++\n|@\w++\n)'*+(?:(?!\n){_UNSEEN})*+{_SIGN}").search
"""A quick look at many cells, each with a line break before and after it."""
