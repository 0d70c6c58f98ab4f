"""What rules remember: for each rule and target, a mark that the latest call has left."""

from typing import Any, NamedTuple

from statusbar.tracker.events import Key, Marked
from statusbar.tracker.table import Table

# The two states of a call that has no outcome yet. A guard will see the first come out. The second runs elsewhere, so
# `record` or a history has to tell.
RUNNING, HANDED_OUT = OPEN = "running", "handed out"
APPROVAL = "~approval"  # stands for a rule in the key of a request for approval, whose target is the call's signature


class Mark(NamedTuple):
    state: str = ""
    ticket: str = ""  # empty for a call that only a history showed
    at: float | None = None
    note: Any = None  # a JSON value, which is never changed in place
    order: int = 0  # by the clock of its totals, when its call began
    before: Any = None  # the fields of the mark that it replaced, while its call may still be taken back


Marks = Table[Mark]


def apply(marks: Marks, event: Marked, clock: int) -> None:
    key, mark = (event.rule, event.key), marks[event.rule, event.key]
    if event.begins:
        new = Mark(event.state, event.ticket, event.at, event.note, clock, mark[:-1] if event.ticket else None)
    elif mark.ticket == event.ticket:
        new = Mark(event.state, event.ticket, event.at, event.note, mark.order)
    else:
        return  # a later call has begun since, and only the latest counts
    marks.pop(key, None)
    marks[key] = new


def take_back(marks: Marks, keys: list[Key], ticket: str) -> None:
    """The call has not run after all."""
    for key in keys:
        if (mark := marks[key]).ticket == ticket and mark.before:
            marks[key] = Mark(*mark.before)
