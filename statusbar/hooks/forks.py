"""Starting a forked session from its parent's counts.

Claude Code and Codex both say that a session is a fork, but only the transcript names its parent. Codex writes the name
in the first line. Claude Code writes no transcript until the first prompt has gone to the model.
"""

import json
import time
from contextlib import suppress

from statusbar import Conversation
from statusbar.conversation.agent import Agent
from statusbar.hooks.declines import last_lines
from statusbar.hooks.dialects import CODEX
from statusbar.hooks.event import HookEvent
from statusbar.hooks.notes import Notes
from statusbar.journal import format
from statusbar.journal.journal import ATTEMPTS, TOO_BUSY, Journal, new_id
from statusbar.stores import StoreError
from statusbar.stores.protocol import Charge, Counter, Cursor
from statusbar.tracker.events import Marked, UserSpoke
from statusbar.tracker.marks import APPROVAL

_MARK = "requestSessionId"  # in each reply of the model: the session that asked for it
_TAIL = 8_000_000
_PAUSES = (0.05, 0.15, 0.3, 0.5, 1, 2, 0)  # seconds; on a busy machine the transcript can come late
_LOST = (
    "This session is a fork, but its transcript names no parent, so its counts start from zero. "
    "To keep the counts, resume the original session instead."
)


def inherit(chat: Conversation, event: HookEvent, notes: Notes) -> list[str] | None:
    """Copy the parent's counts. Return any warnings for the user, or None if the parent cannot be known yet."""
    is_early, parent = event.moment in ("start", "prompt"), None
    for pause in (0,) if is_early else _PAUSES:
        if parent := _parent(event):
            break
        time.sleep(pause)
    if parent:
        with chat._agent.journal.lock:
            _copy(Journal(chat._agent.runtime, parent), chat._agent)
    elif is_early:
        return None
    notes.take(event.conversation, "fork")
    return [] if parent else [_LOST]


def _parent(event: HookEvent) -> str | None:
    path = str(event.fields.get("transcript_path"))
    if event.dialect is CODEX:
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError), open(path, "rb") as file:
            return str(json.loads(file.readline())["payload"]["forked_from_id"] or "")
        return None
    for line in reversed(last_lines(path, [_MARK.encode()], _TAIL)):
        with suppress(ValueError, TypeError, KeyError, RecursionError):  # a line may be cut
            if (session := str(json.loads(line)[_MARK])) != event.conversation:
                return session
    return None


def _copy(parent: Journal, fork: Agent) -> None:
    """Copy in one write, which only one of several hooks can make. An approval is for one call, so it is left out."""
    store, journal = fork.runtime.store, fork.journal
    entries = store.read(parent.owner, Cursor()).entries
    events = [
        (path, event)
        for text in entries
        for path, event in parent.events_of(format.loads(text))
        if not (isinstance(event, Marked) and event.rule == APPROVAL)
    ]
    charges = [Charge(Counter("~fork", "", journal.owner), 1)] + [
        Charge(counter._replace(conversation=journal.owner), None, amount)
        for counter, amount in store.counters(parent.owner)
        if counter.quota not in ("~order", "~fork")
    ]
    # The fork's transcript repeats its parent's requests, which must not be paid for again.
    paid = {key: value for key, value in store.values(parent.owner).items() if key.startswith("usage ")}
    for _ in range(ATTEMPTS):
        journal.catch_up()
        journal.values = dict(paid)
        admission = journal.admit(charges, new_id(), [*events, ("", UserSpoke())])
        journal.values = {}
        if not admission.stale:
            return
    raise StoreError(TOO_BUSY)
