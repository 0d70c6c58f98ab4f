"""What rules remember: for each rule and target, a mark that the latest call has left.

A mark holds the state of that call, such as "running" or how it came out. A new call puts its mark on top of the old
one. But the new call may still be taken back, for example if it pauses before its tool starts, and then the old mark
must count again. So until its call has ended, a mark keeps the marks that it covers, as a small stack.
"""

from typing import Any, NamedTuple

from statusbar.tracker.events import Key, Marked
from statusbar.tracker.table import Table

# These are the two states of a call that has no outcome yet. A guard will see the outcome of a "running" call. A call
# that is "handed out" runs elsewhere, so only `record` or a history can give its outcome.
RUNNING, HANDED_OUT = OPEN = "running", "handed out"
VOID = "void"  # This is the outcome of a call that counts for nothing, so that the mark before it counts again.
# A request for approval is a mark too. Its key is this in place of a rule's id, and the call's signature as the target.
APPROVAL = "~approval"
# A bar looks through this many of the latest counts and marks. A checkpoint keeps that many outside its archive.
SEARCHED = 128
# A mark covers at most this many. If more calls overlap and all are taken back, the earliest one's mark stays, which
# errs on the safe side.
_MOST_COVERED = 8


class Mark(NamedTuple):
    state: str = ""
    ticket: str = ""  # empty for a call that only a history showed
    at: float | None = None
    note: Any = None  # a JSON value, which is never changed in place
    order: int = 0  # the value of `Totals.clock` when its call began
    label: str = ""
    group: str | None = None  # for a fact: the value under which its target is tallied
    # This holds the fields of the marks that this one covers, latest first, for as long as its call may be taken back.
    before: Any = None


Marks = Table[Mark]


def apply(marks: Marks, event: Marked, clock: int) -> None:
    """Put a new mark on its target's stack, or update the mark that has the event's ticket.

    Only the top mark counts. A covered mark still gets its outcome, because the calls above it may be taken back.
    """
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
    """Remove the marks of a call that has not run after all, so that the marks under them count again."""
    for key in keys:
        *above, last = stack_of(marks[key])
        if any(one.ticket == ticket for one in above):
            # The label is kept, because a bar may have to name the target to correct what it said.
            last = last._replace(label=last.label or above[0].label)
            marks[key] = _stacked([*[one for one in above if one.ticket != ticket], last])
