"""Reading the entries of format 2.

That format could learn of one call from both a guard and a history, and had three ways to sort that out: the events
"asked" and "withdrawn", and a flag on "ran". They are turned into events that give the same counts.
"""

from collections.abc import Iterator
from typing import Any

from statusbar.journal.format import read_call, read_event
from statusbar.tracker.events import Adjusted, Cancelled, Matched, Ran, Refused, TrackerEvent, TurnEnded
from statusbar.tracker.tally import Tally


def upgraded(name: str, fields: list[Any], tally: Tally) -> Iterator[TrackerEvent]:
    """The current events for one stored event. `tally` must hold all the events before it."""
    # Format 2 did not always store the end of a turn that only a repeated call had shown.
    if name in ("ran", "refused") and fields[0] and tally.starts_turn(read_call(fields[1])):
        yield TurnEnded(model=not tally.meter.steps_paid)
    if name == "ran":
        ticket, call, charged, queued = fields
        # A history had counted this call while it waited in a queue, and its execution took that count's place.
        is_again = ticket and queued and ticket not in tally.outcomes.attempts
        yield Ran(ticket, call := read_call(call), charged)
        if is_again:
            yield Matched((ticket,))
            yield Cancelled("", call, charged=False)
    elif name == "withdrawn":
        yield from _withdrawn(fields[0], tally)
    elif name != "asked":  # An "asked" event changed no count.
        yield read_event(name, fields)


def _withdrawn(ticket: str, tally: Tally) -> Iterator[TrackerEvent]:
    """Take back a call that had been counted for the wrong agent. The store's counter kept its charge."""
    if (attempt := tally.outcomes.attempts.get(ticket)) is None:
        return
    if not attempt.ran:
        yield Matched((ticket,))
        yield Refused("", attempt.call, times=-1)
        return
    answer = tally.outcomes.batch.get(ticket)
    for id, use in attempt.call.each_use() if answer and answer.failure else ():
        # The failure was refunded already, so undo that refund, or `Cancelled` would give it back twice.
        if id in tally.rules.limits and tally.rules.limits[id].refunds:
            yield Adjusted(id, use.key, use.label, used=use.amount)
    yield Cancelled(ticket, attempt.call, charged=False)
