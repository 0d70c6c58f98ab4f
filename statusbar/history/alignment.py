"""Finding an earlier request's turns in a history that has been trimmed, summarised, cleared or renumbered.

An edit changes every place after it, so the turns are compared by their marks instead. The new list of turns is slid
along the old one, and the shift at which the most turns agree wins. The last turn that agrees is the *anchor*. The
turns up to the anchor have been counted before, and those after it are new.
"""

from collections.abc import Sequence
from typing import NamedTuple

from statusbar.tracker.events import TurnMark
from statusbar.tracker.matching import looks_unique

NO_ARGUMENTS = "-"  # starts a mark's `said` if none of the turn's calls has arguments
CLEARED = "cleared"  # a mark's `end` if each result has been replaced by a note such as "[cleared]"

# How alike two turns are.
_SAME_IDS, _SAME_CALLS, _SAME_CONTENT, _SAME = 1, 2, 3, 4
_NEAREST = 8  # this many of the latest turns are compared first, since they nearly always decide the shift


class Alignment(NamedTuple):
    anchor: int  # the last turn of the new history that is an old one
    shift: int  # what to add to its index to get the old one's
    score: tuple[int, ...]
    exact: bool


def likeness(new: TurnMark, old: TurnMark) -> int:
    """How alike two turns are, from 0 for not at all up to `_SAME`."""
    same_ids, same_said = new.ids == old.ids, new.said.lstrip(NO_ARGUMENTS) == old.said.lstrip(NO_ARGUMENTS)
    same_end = new.end in (old.end, CLEARED) or not old.end
    if same_said and same_end:
        return _SAME if same_ids else _SAME_CONTENT
    if not new.said and same_end and old.end:  # the trim fell inside this turn
        return _SAME_CONTENT
    if same_ids and not same_said and new.said.startswith(NO_ARGUMENTS):  # the arguments have been cleared
        return _SAME_CONTENT
    if same_ids and new.ids:
        return _SAME_CALLS if same_said else _SAME_IDS
    return 0


def align(old: Sequence[TurnMark], new: Sequence[TurnMark], *, ids_repeat: bool, before: int) -> Alignment | None:
    """The shift at which the most turns agree, or None if no turn does.

    The turns of `new` from the index `before` onwards are known to be new, so they are not compared.
    """
    old_ids = {bare_id(id) for mark in old for id in mark.ids}
    kept = {(mark.ids, mark.end) for mark in old if mark.ids}
    ids_kept = not ids_repeat and any((mark.ids, mark.end) in kept for mark in new)
    # A request usually adds one turn of the model, so only the last such turn is likely to be new.
    last_reply = max((index for index, mark in enumerate(new) if mark.said), default=len(new))

    def level(index: int, other: TurnMark) -> int:
        mark = new[index]
        found = likeness(mark, other)
        if found == _SAME_CONTENT and not old_ids.issuperset(map(bare_id, mark.ids)):
            # A new id is a new call, unless the client makes all its ids afresh.
            return 0 if ids_kept or index == last_reply else found
        if found == _SAME_CONTENT and mark.ids != other.ids and any(looks_unique(bare_id(id)) for id in mark.ids):
            return 0  # the content is the same, but its unique id belongs to a different old turn
        if found < _SAME_CONTENT and index == last_reply and (ids_repeat or found < _SAME_CALLS):
            return 0 if ids_repeat or not all(looks_unique(bare_id(id)) for id in mark.ids) else found
        return found

    for first in dict.fromkeys((max(before - _NEAREST, 0), 0)):
        best = None
        for shift in range(1 - before, len(old) - first):
            span = range(max(first, -shift), min(before, len(old) - shift))
            levels = [level(index, old[index + shift]) for index in span]
            if not any(levels) or (ids_repeat and max(levels) < _SAME_CONTENT and not _starts_alike(old, new, shift)):
                continue
            anchor = max(index for index, found in zip(span, levels, strict=True) if found)
            spoken = [found for index, found in zip(span, levels, strict=True) if new[index].said]
            alike = sum(found >= _SAME_CONTENT for found in spoken)
            score = (alike, spoken.count(_SAME), anchor + shift == len(old) - 1, sum(levels), anchor)
            if best is None or score > best.score:
                best = Alignment(anchor, shift, score, levels[anchor - span.start] == _SAME)
        if best:
            return best
    return None


def bare_id(id: str) -> str:
    """The call id alone, from the "tool id" that a mark holds."""
    return id.rpartition(" ")[2]


def _starts_alike(old: Sequence[TurnMark], new: Sequence[TurnMark], shift: int) -> bool:
    first = max(-shift, 0)
    return likeness(new[first], old[first + shift]) >= _SAME_CONTENT


def counterparts(old: Sequence[TurnMark], new: Sequence[TurnMark], alignment: Alignment) -> dict[int, int]:
    """Maps the index of each new turn, up to the anchor, to the index of the same turn in `old`.

    An edit may also have removed turns from the middle, so a turn that does not fit the shift is looked up by its
    content.
    """
    by_content = {mark[1:]: index for index, mark in enumerate(old)}
    found = {}
    for index in range(alignment.anchor + 1):
        other = index + alignment.shift
        level = likeness(new[index], old[other]) if other >= 0 else 0
        if level < _SAME_CONTENT and new[index][1:] in by_content:
            found[index] = by_content[new[index][1:]]
        elif level:
            found[index] = other
    return found
