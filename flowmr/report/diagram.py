"""Draws stages as cards from left to right, each listing its steps, with an arrow for each exchange."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flowmr.plan.graph import Plan
from flowmr.planner.lowering import last_stages
from flowmr.planner.stages import all_stages
from flowmr.report.rendering import COLOURS, render
from flowmr.runtime.task.operator import names_by_label

_HEAD, _ROW, _FOOT = 32, 25, 7
_COLUMN_GAP, _CARD_GAP, _MARGIN, _BYPASS = 44, 16, 2, 14
_NAME_WIDTH, _NOTE_WIDTH = 7.25, 6.3  # of a character
_PADDING = 40
_LONGEST_NAME = 36


class Row(NamedTuple):
    name: str
    note: str
    hint: str = ""
    share: float = 0
    """How much of its width is filled."""
    stands_out: bool = False


@dataclass(eq=False)
class Card:
    title: str
    note: str
    colour: str
    rows: Sequence[Row]
    inputs: Sequence[int]
    """Indexes of cards. In a loop, one may come after this card."""
    column: int = 0
    x: float = 0
    y: float = 0
    width: float = 0

    @property
    def height(self) -> int:
        return _HEAD + _ROW * len(self.rows) + _FOOT


def draw_plan(roots: Sequence[Plan]) -> str:
    """The stages that would run, for a notebook. Nothing runs."""
    indexes = {stage: index for index, stage in enumerate(all_stages(last_stages(roots)))}
    cards = []
    for stage, index in indexes.items():
        names = names_by_label(
            each for branch in stage.branches for each in (*branch.operators, stage.output)
        )
        rows = [Row(name, label.site, label.site) for label, name in names.items()]
        inputs = [indexes[source] for source in stage.inputs]
        cards.append(Card(f"Stage {index + 1}", "", COLOURS[index % len(COLOURS)], rows, inputs))
    return draw(cards)


def draw(cards: Sequence[Card]) -> str:
    _choose_columns(cards)
    links = [(cards[source], card) for card in cards for source in dict.fromkeys(card.inputs)]
    bypassing = any(target.column != source.column + 1 for source, target in links)
    top = _MARGIN + (_BYPASS if bypassing else 0)
    width, height = _place(cards, left=top, top=top)
    return render(
        "plan.svg",
        cards=cards,
        arrows=[_arrow(source, target) for source, target in links],
        width=width + top,
        height=height + _MARGIN,
        head=_HEAD,
        row_height=_ROW,
        longest_name=_LONGEST_NAME,
    )


def _choose_columns(cards: Sequence[Card]) -> None:
    """Each card stands just before the first that needs it, which keeps most arrows short."""
    for index, card in reversed(list(enumerate(cards))):
        for source in (cards[source] for source in card.inputs if source < index):
            source.column = min(source.column, card.column - 1)


def _place(cards: Sequence[Card], left: float, top: float) -> tuple[float, float]:
    """Give each card its place, and return where the last ones end."""
    columns: dict[int, list[Card]] = defaultdict(list)
    for card in sorted(cards, key=lambda card: card.column):
        columns[card.column].append(card)
    heights = [sum(card.height + _CARD_GAP for card in column) - _CARD_GAP for column in columns.values()]
    tallest = max(heights)
    for column, height in zip(columns.values(), heights, strict=True):
        width, y = max(map(_width_for, column)), top + (tallest - height) // 2
        for card in column:
            card.x, card.y, card.width = left, y, width
            y += card.height + _CARD_GAP
        left += width + _COLUMN_GAP
    return left - _COLUMN_GAP, top + tallest


def _width_for(card: Card) -> int:
    lines = [(card.title, card.note), *((row.name, row.note) for row in card.rows)]
    return _PADDING + round(
        max(min(len(name), _LONGEST_NAME) * _NAME_WIDTH + len(note) * _NOTE_WIDTH for name, note in lines)
    )


def _arrow(source: Card, target: Card) -> str:
    """A path from one card's last step to the other's first. It goes over the top of any cards between."""
    x0, y0 = source.x + source.width, source.y + source.height - _FOOT - _ROW // 2
    x1, y1 = target.x - 6, target.y + _HEAD + _ROW // 2
    if target.column == source.column + 1:
        middle = (x0 + x1) // 2
        way = f"C{middle + 4} {y0} {middle - 4} {y1} {x1} {y1}"
    else:
        way = f"h10 V{_MARGIN} H{x1 - 8} V{y1} H{x1}"
    return f"M{x0} {y0} {way} m0 -3 l5 3 l-5 3 z"
