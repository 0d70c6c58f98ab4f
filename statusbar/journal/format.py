"""The stored form of entries and checkpoints. A change here needs a new version and a way to read the old one.

An entry is `[VERSION, id, events, time]`, and an event is its agent, its name and its fields in order.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from statusbar.stores import StoreError
from statusbar.stores.protocol import Cursor
from statusbar.tracker import events as event
from statusbar.tracker.counts import Count, Totals
from statusbar.tracker.events import (
    Answered,
    CallSummary,
    Cost,
    Failure,
    Prompt,
    Reserved,
    Settled,
    TrackerEvent,
    TurnMark,
    Use,
)
from statusbar.tracker.histories import Branch
from statusbar.tracker.loops import Batch, Looping, LoopWatch, Recurring
from statusbar.tracker.marks import Mark
from statusbar.tracker.outcomes import Attempt, Failed, Streak
from statusbar.tracker.plan import Plan
from statusbar.tracker.table import Table
from statusbar.tracker.tally import Tally
from statusbar.tracker.todos import Task

VERSION = 3
CHECKPOINT = "checkpoint"

# A checkpoint keeps fewer of these than a process does, so that the time to read it does not grow with the
# conversation.
_RECENT_ROWS = 128
_STORED_ERRORS = 100
_STORED_OLD_ATTEMPTS = 100

# `json` escapes the lone surrogates that models now and then send. The only object that is not JSON is a failure's
# `Detail`, which must not be stored and is written as null.
dumps = json.JSONEncoder(separators=(",", ":"), default=lambda detail: None, check_circular=False).encode

AgentEvent = tuple[str, TrackerEvent]


def hidden_journal(name: str) -> str:
    """The name of the journal in which the proxy keeps the turns that it hid from this conversation's agent."""
    return f"~hidden {name}"


def loads(text: str) -> list[Any]:
    try:
        version, *rest = json.loads(text)
    except (ValueError, TypeError) as error:
        raise damaged() from error
    if version not in (1, 2, VERSION):
        raise StoreError(
            f"a conversation is stored in format {version!r}, but this release reads formats up to {VERSION}; "
            "upgrade agent-statusbar"
        )
    return [version, *rest]


def damaged() -> StoreError:
    return StoreError(
        "a stored conversation is damaged and cannot be read; restore the store from a backup, "
        "or delete the conversation with `statusbar quota forget`"
    )


def write_entry(id: str, events: Sequence[AgentEvent], at: float) -> str:
    return dumps([VERSION, id, [(agent, _NAMES[type(one)], *one) for agent, one in events], round(at, 3)])


def read_event(name: str, fields: list[Any]) -> TrackerEvent:
    return _READERS[name](*fields)


def read_call(fields: list[Any]) -> CallSummary:
    id, tool, signature, likeness, uses, exempt = fields
    uses = {limit: Use(*_tuples(use)) for limit, use in uses.items()}
    return CallSummary(id, tool, signature, likeness, uses, tuple(exempt))


def _answered(ticket: str, call: list[Any], result: str, failure: list[Any] | None, *rest: Any) -> Answered:
    return Answered(ticket, read_call(call), result, Failure(*failure) if failure else None, *rest)


def _reserved(id: str, cost: list[int], room: list[int] | None, prompt: list[Any], awaits_reply: bool) -> Reserved:
    return Reserved(id, Cost(*cost), None if room is None else Cost(*room), Prompt(*prompt), awaits_reply)


def _marks(stored: list[Any]) -> tuple[TurnMark, ...]:
    return tuple([TurnMark(place, tuple(ids), said, end) for place, ids, said, end in stored])


def _tasks(stored: list[Any]) -> tuple[Task, ...]:
    return tuple([Task(*task) for task in stored])


def _tuples(value: Any) -> Any:
    return tuple([_tuples(item) for item in value]) if type(value) is list else value


def _watch(stored: list[Any]) -> LoopWatch:
    loop, recent, echoes, same_call, *recurring = _tuples(stored)
    recurring = [tuple([Recurring(*one) for one in failures]) for failures in recurring]
    return LoopWatch(loop and Looping(*loop), tuple([Batch(*batch) for batch in recent]), echoes, same_call, *recurring)


def _branch(stored: list[Any]) -> Branch:
    end, turns, asked_at, fields, watch = stored
    _restore(plan := Plan(), fields)
    return Branch(end, _marks(turns), asked_at, plan, _watch(watch))


def _table(row: Callable[..., Any], pairs: list[Any]) -> Table[Any]:
    table = Table(row)
    table.update({tuple(key): row(*fields) for key, fields in pairs})
    return table


def _failed(stored: list[Any]) -> Failed:
    return Failed(stored[0], Failure(*stored[1]), stored[2])


_EVENTS: dict[str, tuple[type, Callable[..., TrackerEvent] | None]] = {
    "guarded": (event.Guarded, lambda tools: event.Guarded(tuple(tools))),
    "ran": (event.Ran, lambda ticket, call, *rest: event.Ran(ticket, read_call(call), *rest)),
    "refused": (event.Refused, lambda ticket, call, *rest: event.Refused(ticket, read_call(call), *rest)),
    "answered": (Answered, _answered),
    "recorded": (event.RefusalRecorded, None),
    "matched": (event.Matched, lambda tickets: event.Matched(tuple(tickets))),
    "cancelled": (event.Cancelled, lambda ticket, call, charged: event.Cancelled(ticket, read_call(call), charged)),
    "adjusted": (event.Adjusted, None),
    "reset": (event.Reset, None),
    "marked": (event.Marked, None),
    "examined": (event.Examined, None),
    "todos": (event.TodosWritten, lambda todos: event.TodosWritten(_tasks(todos))),
    "called": (event.TodoCalled, None),
    "turn": (event.TurnEnded, None),
    "user": (event.UserSpoke, None),
    "bar": (event.BarSent, None),
    "history": (event.HistorySeen, lambda end, keep, turns, *rest: event.HistorySeen(end, keep, _marks(turns), *rest)),
    "branched": (event.Branched, None),
    "unknown": (event.PastUnknown, None),
    "reserved": (Reserved, _reserved),
    "away": (event.TurnedAway, None),
    "settled": (Settled, lambda id, cost, *rest: Settled(id, Cost(*cost), *rest)),
    "spent": (event.Spent, None),
    "raised": (event.Raised, None),
    "last": (event.LastTurn, None),
    "back": (event.SentBack, None),
}
_NAMES = {kind: name for name, (kind, _) in _EVENTS.items()}
_READERS: dict[str, Callable[..., TrackerEvent]] = {name: read or kind for name, (kind, read) in _EVENTS.items()}

# How the fields of the totals and of a tally's parts are read back. The others are plain JSON.
_FIELDS: dict[str, Callable[[Any], Any]] = {
    "counts": lambda pairs: _table(Count, pairs),
    "marks": lambda pairs: _table(Mark, pairs),
    "spent": lambda keys: dict.fromkeys(map(tuple, keys)),
    **dict.fromkeys(("used", "kept", "dearest", "room"), lambda cost: Cost(*cost)),
    "reported": lambda costs: [Cost(*cost) for cost in costs],
    "raises": lambda raises: [event.Raised(*one) for one in raises],
    "open": lambda requests: {id: _reserved(*fields) for id, fields in requests.items()},
    "settled": lambda requests: {id: (_reserved(*fields), estimated) for id, (fields, estimated) in requests.items()},
    "prompts": lambda prompts: {place: Prompt(*fields) for place, fields in prompts.items()},
    "streaks": lambda pairs: _table(Streak, pairs),
    "changed_counts": lambda pairs: {tuple(key): shown for key, shown in pairs},
    "todos": _tasks,
    "called": _tuples,
    "errors": lambda errors: list(map(_failed, errors)),
    "open_errors": lambda errors: {key: _failed(failed) for key, failed in errors.items()},
    "watch": _watch,
    "uninterrupted": lambda watch: watch and _watch(watch),
    "attempts": lambda attempts: {ticket: Attempt(read_call(call), *rest) for ticket, (call, *rest) in attempts},
    "batch": lambda batch: {ticket: _answered(*answer) for ticket, answer in batch.items()},
    "awaited": lambda calls: {ticket: read_call(call) for ticket, call in calls.items()},
    "turns": _marks,
    "branches": lambda branches: list(map(_branch, branches)),
    "loop_advised": _tuples,
}
_PARTS = ("outcomes", "plan", "histories", "news", "meter", "spending")


def write_checkpoint(cursor: Cursor, totals: Totals, tallies: dict[str, Tally]) -> str:
    """A checkpoint is one line of JSON, followed by each table's archive, with form feeds between them."""
    tables = _tables(totals, tallies.values())
    for table in tables:
        table.keep_only(_RECENT_ROWS)
    shared = vars(totals) | {"counts": list(totals.counts.items()), "spent": list(totals.spent)[-_RECENT_ROWS:]}
    shared |= {"spending": vars(totals.spending), "marks": list(totals.marks.items())}
    head = dumps([VERSION, cursor, shared, {agent: _fields(tally) for agent, tally in tallies.items()}])
    return "\f".join([head, *[table.archive for table in tables]])


def _tables(totals: Totals, tallies: Iterable[Tally]) -> list[Table[Any]]:
    return [totals.counts, totals.marks, *[tally.outcomes.streaks for tally in tallies]]


def _fields(tally: Tally) -> dict[str, Any]:
    outcomes, histories, news = tally.outcomes, tally.histories, tally.news
    attempts = list(outcomes.attempts.items())
    cut = max(len(attempts) - len(outcomes.this_turn()) - _STORED_OLD_ATTEMPTS, 0)
    # Every call that is still running is kept, however old it is. If its result found no call, it would be counted as a
    # new one.
    attempts = [(ticket, attempt) for ticket, attempt in attempts[:cut] if not attempt.answered] + attempts[cut:]
    return {name: value for name, value in vars(tally).items() if name not in ("rules", "totals")} | {
        "outcomes": vars(outcomes)
        | {
            "streaks": list(outcomes.streaks.items()),
            "errors": outcomes.errors[-_STORED_ERRORS:],
            "attempts": attempts,
            "unreported": [],
        },
        "plan": vars(tally.plan),
        "meter": vars(tally.meter),
        "histories": vars(histories)
        | {"branches": [(*one[:3], vars(one.plan), one.watch) for one in histories.branches]},
        "news": vars(news)
        | {
            "changed_counts": list(news.changed_counts.items())[-_RECENT_ROWS:],
            "needs_full_bar": news.needs_full_bar or len(news.changed_counts) > _RECENT_ROWS,
        },
    }


def _restore(owner: object, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if name in _PARTS:
            _restore(getattr(owner, name), value)
        else:
            setattr(owner, name, _FIELDS[name](value) if name in _FIELDS else value)


def read_checkpoint(text: str, totals: Totals, tally_of: Callable[[str], Tally]) -> Cursor:
    """Restore the totals and tallies, and return the cursor at which the later entries begin.

    A checkpoint in an earlier format is ignored. The cursor then points at the start, so that every entry is read.
    """
    head, *archives = text.split("\f")
    version, cursor, shared, tallies = loads(head)
    if version != VERSION or "marks" not in shared:
        return Cursor()
    _restore(totals, shared)
    for agent, fields in tallies.items():
        _restore(tally_of(agent), fields)
    for table, archive in zip(_tables(totals, map(tally_of, tallies)), archives, strict=True):
        table.archive = archive
    return Cursor(*cursor)
