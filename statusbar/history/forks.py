"""What a history with no name takes along when it departs from the one before, as after a trim or an edit.

Its conversation starts afresh and counts what the new history shows. The turns that it keeps bring their bars, and what
the guard did in them.
"""

from collections.abc import Iterable

from statusbar.conversation.agent import Agent
from statusbar.history.alignment import align, counterparts
from statusbar.history.recognition import ReadTurn, turn_of_executions
from statusbar.history.transcript import EnteredTurn, Transcript
from statusbar.tracker.events import Adjusted, Answered, CallSummary, Ran, Refused, TodosWritten, TrackerEvent
from statusbar.tracker.matching import LOOSELY, looks_unique, match, may_be_among


def pending_events(agent: Agent) -> list[TrackerEvent]:
    """What the guard has done since the latest request."""
    kinds = Ran | Refused | Answered | Adjusted | TodosWritten
    return [event for _, event in agent.journal.unsaved if isinstance(event, kinds)]


def calls_of(events: Iterable[TrackerEvent]) -> list[CallSummary]:
    return [event.call for event in events if isinstance(event, Ran | Refused)]


def take_over(
    parent: Agent, common: int, turns: list[ReadTurn], pending: list[TrackerEvent], *, by_id: bool
) -> bool | None:
    """Returns whether the history keeps the parent's latest turn, or None if it has nothing of the parent's own."""
    transcript = parent.histories[0].transcript
    old = transcript.turns
    same = sum(turn.end < common and turn.mark == read.mark for turn, read in zip(old, turns, strict=False))
    answering = _answering(turns[same:], pending)
    # An execution that waits for its call shows that the call is new, where no id does.
    is_new = answering is not None and not all(looks_unique(call.id) for call in answering.calls)
    kept = _kept_turns(transcript, turns, same, turns.index(answering) if answering and is_new else len(turns))
    keeps_latest, has_new = len(old) - 1 in kept.values(), len(turns) - 1 not in kept
    # An opening may be anyone's, unless the history goes on from it.
    goes_on = has_new and (keeps_latest or common >= parent.opening)
    if not (by_id or answering or goes_on or any(old[index].end >= parent.opening for index in kept.values())):
        return None
    for index, other in kept.items():
        _keep(turns[index], old[other])
    if answering or (keeps_latest and turns):
        (answering or turns[-1]).executions += tuple(pending)
    return keeps_latest


def _answering(turns: list[ReadTurn], pending: list[TrackerEvent]) -> ReadTurn | None:
    """The turn that shows some of the latest executions."""
    read = turn_of_executions(turns, calls_of(pending))
    calls = dict(enumerate(read.calls if read else ()))
    ids = {call.id for call in calls.values()}
    attempts = [one for one in pending if isinstance(one, Ran | Refused)]
    waiting = {one.ticket: one.call for one in attempts if may_be_among(one.call.id, ids)}
    return read if match(calls, waiting, LOOSELY) else None


def _kept_turns(transcript: Transcript, turns: list[ReadTurn], same: int, before: int) -> dict[int, int]:
    """Each new turn's index to the old one's. The first `same` are unchanged, and none from `before` on is old."""
    old, new = [turn.mark for turn in transcript.turns], [read.mark for read in turns]
    ids_repeat = len(transcript.call_ids) < sum(len(mark.ids) for mark in old)
    aligned = align(old, new, ids_repeat=ids_repeat, before=before) if same < before else None
    moved = counterparts(old, new, aligned) if aligned and aligned.anchor >= same else {}
    return moved | {index: index for index in range(same)}


def _keep(read: ReadTurn, old: EnteredTurn) -> None:
    read.bar, read.full, read.executions = old.bar, old.full, old.executions
    for position, (asked, known) in enumerate(zip(read.turn.calls, old.calls, strict=False)):
        if not asked.arguments:  # they have been cleared
            read.calls[position] = known._replace(id=asked.id)


def keep_budget(parent: Agent, agent: Agent, turns: list[ReadTurn]) -> None:
    """What was spent on the model stays spent. The turns that are about to be folded will add their own steps."""
    spent, steps = parent.journal.totals.spending, sum(read.turn.model for read in turns)
    unpaid = bool(turns) and turns[-1].turn.model and turns[-1].bar is None and not parent.tally.steps_paid
    agent.journal.totals.spending = spent._replace(steps=max(spent.steps + unpaid - steps, 0))
    if parent.tally.last_turn is not None:
        agent.tally.last_turn = parent.tally.last_turn + unpaid - steps
