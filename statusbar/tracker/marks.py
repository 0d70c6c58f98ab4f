"""What rules remember: for each rule and target, a mark that the latest call has left."""

from typing import Any, NamedTuple

from statusbar.tracker.events import Key, Marked
from statusbar.tracker.table import Table

# The two states of a call that has no outcome yet. A guard will see the first come out. The second runs elsewhere, so
# `record` or a history has to tell.
RUNNING, HANDED_OUT = OPEN = "running", "handed out"
APPROVAL = "~approval"  # stands for a rule in the key of a request for approval, whose target is the call's signature
SEARCHED = 128  # for a bar, of the latest counts and marks; a process that opens a checkpoint has so many at hand


class Mark(NamedTuple):
    state: str = ""
    ticket: str = ""  # empty for a call that only a history showed
    at: float | None = None
    note: Any = None  # a JSON value, which is never changed in place
    order: int = 0  # by the clock of its totals, when its call began
    label: str = ""
    group: str | None = None  # for a fact: the value under which its target is tallied
    before: Any = None  # the fields of the mark that it replaced, while its call may still be taken back


Marks = Table[Mark]


def apply(marks: Marks, event: Marked, clock: int) -> None:
    key, mark = (event.rule, event.key), marks[event.rule, event.key]
    if event.begins:
        new = Mark(event.state, event.ticket, event.at, event.note, clock, event.label, event.group)
        new = new._replace(before=mark[:-1]) if event.ticket else new
    elif mark.ticket == event.ticket:
        new = Mark(event.state, event.ticket, event.at, event.note, mark.order, mark.label)
    else:
        return  # a later call has begun since, and only the latest counts
    marks.pop(key, None)
    marks[key] = new


def regroup(groups: dict[str, dict[str, int]], marks: Marks, event: Marked) -> None:
    """Move a fact's target to the tally of its new value. Call it before `apply`."""
    tallies = groups.setdefault(event.rule, {})
    for group, change in ((marks[event.rule, event.key].group, -1), (event.group, 1)):
        if group is not None and (count := tallies.pop(group, 0) + change):
            tallies[group] = count


def take_back(marks: Marks, keys: list[Key], ticket: str) -> None:
    """The call has not run after all."""
    for key in keys:
        if (mark := marks[key]).ticket == ticket and mark.before:
            marks[key] = Mark(*mark.before)
