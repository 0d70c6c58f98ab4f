"""Fitting rows into a bar of bounded size."""

from enum import IntEnum, auto
from typing import NamedTuple

from statusbar.projector.tags import CLOSE, OPEN
from statusbar.projector.text import most_tokens
from statusbar.projector.wording import Wording

_FRAME_TOKENS = 22  # the tags, and the row that says what was left out


class Need(IntEnum):
    """How much a row is needed. When rows do not fit, those of the last members are dropped first."""

    ALWAYS = auto()
    LATEST_CALL = auto()
    URGENT = auto()
    JUST_SPENT = auto()
    OWN_ROW = auto()
    CHANGED = auto()
    SPENT = auto()
    USEFUL = auto()
    LATER_TODO = auto()
    REST = auto()


class Row(NamedTuple):
    text: str
    need: Need
    continues: bool = False  # goes on the line before


def lay_out(rows: list[Row], omitted: int, max_tokens: int, wording: Wording) -> str:
    if not rows:
        return ""
    room = max_tokens - _FRAME_TOKENS
    # No token is shorter than a byte, so most bars need no closer count.
    if sum([len(row.text.encode()) + 2 for row in rows]) > room:
        kept = set()
        # Among rows of equal need, keep the last counts, which are the newest, and the first items of a list.
        for index in sorted(range(len(rows)), key=lambda i: (rows[i].need, i if rows[i].continues else -i)):
            cost = most_tokens(rows[index].text) + 1
            if cost <= room:
                room -= cost
                kept.add(index)
        shown: list[Row] = []
        line_shown = False
        for index, row in enumerate(rows):
            line_shown = line_shown if row.continues else index in kept
            if line_shown and index in kept:
                shown.append(row)
        omitted += len(rows) - len(shown)
        rows = shown
    body = ""
    for row in rows:
        body += ("; " if row.continues else "\n") + row.text
    if omitted:
        body += "\n" + wording.omitted.format(count=omitted)
    return f"{OPEN}{body[1:]}{CLOSE}"
