"""What rules remember: for each rule and target, a mark that the latest call has left."""

from typing import Any, NamedTuple

from statusbar.tracker.events import Key, Marked
from statusbar.tracker.table import Table

# The two states of a call that has no outcome yet. A guard will see the first come out. The second runs elsewhere, so
# `record` or a history has to tell.
RUNNING, HANDED_OUT = OPEN = "running", "handed out"
VOID = "void"  # the outcome of a call that counts for nothing, so the mark before it stands again
APPROVAL = "~approval"  # stands for a rule in the key of a request for approval, whose target is the call's signature
SEARCHED = 128  # for a bar, of the latest counts and marks; a process that opens a checkpoint has so many at hand
_MOST_COVERED = 8  # if more calls than this overlap and all pause, the earliest keeps its mark, which is the safe side


class Mark(NamedTuple):
    state: str = ""
    ticket: str = ""  # empty for a call that only a history showed
    at: float | None = None
    note: Any = None  # a JSON value, which is never changed in place
    order: int = 0  # by the clock of its totals, when its call began
    label: str = ""
    group: str | None = None  # for a fact: the value under which its target is tallied
    before: Any = None  # the fields of the marks that it covers, latest first, while its call may be taken back


Marks = Table[Mark]


def apply(marks: Marks, event: Marked, clock: int) -> None:
    """Only the latest call counts. It may yet be taken back, so the marks that it covers still get their outcomes."""
    key, stack = (event.rule, event.key), stack_of(marks[event.rule, event.key])
    at = 0 if event.begins else next((at for at, one in enumerate(stack) if one.ticket == event.ticket), None)
    if at is None:
        return
    if event.begins:
        stack.insert(0, Mark(event.state, event.ticket, event.at, event.note, clock, event.label, event.group))
    elif event.state == VOID:
        marks[key] = _stacked([*stack[:at], *(stack[at + 1 :] or [Mark()])])
        return
    else:
        stack[at] = stack[at]._replace(state=event.state, at=event.at, note=event.note)
    may_be_taken_back = event.ticket and event.state in (*OPEN, "used")
    marks.pop(key, None)
    marks[key] = _stacked(stack[: _MOST_COVERED + 1 if may_be_taken_back else at + 1])


def stack_of(mark: Mark) -> list[Mark]:
    """The mark, and then those that it covers."""
    return [mark, *[Mark(*fields) for fields in mark.before or ()]]


def _stacked(stack: list[Mark]) -> Mark:
    return stack[0]._replace(before=[one[:-1] for one in stack[1:]] or None)


def mark_of(marks: Marks, key: Key, ticket: str) -> Mark:
    """The mark of one call, or an empty one if it can no longer count."""
    return next((one for one in stack_of(marks[key]) if one.ticket == ticket), Mark())


def regroup(groups: dict[str, dict[str, int]], marks: Marks, event: Marked) -> None:
    """Move a fact's target to the tally of its new value. Call it before `apply`."""
    tallies = groups.setdefault(event.rule, {})
    for group, change in ((marks[event.rule, event.key].group, -1), (event.group, 1)):
        if group is not None and (count := tallies.pop(group, 0) + change):
            tallies[group] = count


def take_back(marks: Marks, keys: list[Key], ticket: str) -> None:
    """The call has not run after all."""
    for key in keys:
        *above, last = stack_of(marks[key])
        if any(one.ticket == ticket for one in above):
            last = last._replace(label=last.label or above[0].label)  # a bar may have to take back what it said
            marks[key] = _stacked([*[one for one in above if one.ticket != ticket], last])
