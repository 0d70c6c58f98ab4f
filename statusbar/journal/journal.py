"""The events of a conversation and its children, folded as they come. With a name, the store's copy is the truth."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from threading import RLock
from typing import Any, TypeVar

from statusbar.journal import format
from statusbar.journal.format import CHECKPOINT, AgentEvent
from statusbar.runtime import Runtime
from statusbar.stores import StoreError
from statusbar.stores.protocol import Admission, Charge, Cursor, Entry
from statusbar.tracker.events import HistorySeen, Ran, Refused, Spent, TrackerEvent, TurnEnded
from statusbar.tracker.tally import Tally, Totals

ATTEMPTS = 50
TOO_BUSY = "too many workers are writing to this conversation at once"
SEPARATOR = "\x1f"  # before each name in an agent's path; the conversation's own agent has the empty path

_CHECKPOINT_EVERY = 32
_BYTES_AN_ENTRY = 20_000  # of a large checkpoint

_Result = TypeVar("_Result")


def new_id() -> str:
    return os.urandom(8).hex()


def stored_name(id: str, tenant: str | None) -> str:
    """Two tenants may use one id."""
    return id if tenant is None else f"~tenant {format.dumps(tenant)} {id}"


class Journal:
    """Use it only while holding its lock.

    An event takes effect at once, and is written with the next entry. An entry that depends on the counts, such as a
    bar, sets a new version, so that a worker which has not read it can neither write nor admit a call.
    """

    def __init__(self, runtime: Runtime, id: str | None = None, tenant: str | None = None) -> None:
        self.runtime, self.id, self.tenant = runtime, id, tenant
        self.name = name = None if id is None else stored_name(id, tenant)
        self.owner = name or f"~{new_id()}"  # its name among the store's counters
        self.lock = RLock()
        self.keeps_events = name is not None
        self.writes = True
        self.generation = 0  # moves on when the conversation is forgotten
        self.unsaved: list[AgentEvent] = []
        self.values: dict[str, str] = {}  # not yet written; with no name, all of them
        self.owes = False  # an unsaved event changes what other workers may admit
        self.failing = False  # the latest step could not be stored, so leaving a `with` block does not wait for another
        self.has_news = False  # events have been read since the limits were last checked against them
        self._stored: dict[
            str, tuple[str, int]
        ] = {}  # each agent's history's end and steps, as the store last had them
        self._unload()

    def _unload(self) -> None:
        self.totals = Totals()
        self.tallies: dict[str, Tally] = {}
        self.loaded = self.name is None
        self._cursor, self._version = Cursor(), ""
        self._own: set[str] = set()  # entries that have been applied here, and not yet read back
        self._since_checkpoint = 0
        self._upgrade: Any = None

    def clear(self) -> None:
        self._unload()
        self.unsaved, self.values, self.owes = [], {}, False
        self.generation += 1

    def copy(self) -> "Journal":
        """A copy to work on without leaving a trace."""
        twin = copy(self)
        twin.writes, twin.unsaved, twin.values = False, self.unsaved.copy(), self.values.copy()
        twin.totals, twin.tallies, twin._own = self.totals.copy(), {}, self._own.copy()
        for agent, tally in self.tallies.items():
            twin.tallies[agent] = other = tally.copy()
            other.totals = twin.totals
        return twin

    def tally(self, agent: str) -> Tally:
        if agent not in self.tallies:
            self.tallies[agent] = Tally(self.runtime.rules, self.totals)
        return self.tallies[agent]

    def add(self, agent: str, event: TrackerEvent) -> None:
        (self.tallies.get(agent) or self.tally(agent)).apply(event)
        if self.keeps_events:
            self.unsaved.append((agent, event))

    def lookup(self, keys: Sequence[str]) -> list[str | None]:
        stored = self.runtime.store.lookup(self.name, keys) if self.name and keys else [None] * len(keys)
        return [self.values.get(key, value) for key, value in zip(keys, stored, strict=True)]

    def catch_up(self) -> bool:
        """Read what other workers have written. True if there was any."""
        if self.name is None or (self.loaded and not self.writes):
            return False
        try:
            return self._read(self.name)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            self._unload()
            raise format.damaged() from error
        except StoreError:
            if not self.loaded:
                self._unload()
            raise

    def _read(self, name: str) -> bool:
        store, first = self.runtime.store, not self.loaded
        if first:
            self._unload()
            if checkpoint := store.lookup(name, [CHECKPOINT])[0]:
                self._cursor = format.read_checkpoint(checkpoint, self.totals, self.tally)
        news = store.read(name, self._cursor)
        if self._cursor.epoch not in ("", news.cursor.epoch) or not self._own.issubset(news.entries):
            self.clear()  # it was forgotten, or has expired
            return self._read(name) or True
        entries = [format.loads(text) for text in news.entries if text not in self._own]
        events = [event for entry in entries for event in self._events_of(entry)]
        if self.owes and not first and any(type(event) in (HistorySeen, TurnEnded) for _, event in events):
            self._unload()  # so that what another worker's history has counted is not counted again
            return self._read(name) or True
        waiting = {tally: len(tally.ended) for tally in self.tallies.values()}
        for agent, event in events:
            self.tally(agent).apply(event)
        if first and self.unsaved:
            self._apply_unsaved()
        for tally in self.tallies.values() if events or first else ():
            del tally.ended[waiting.get(tally, 0) :]  # whoever wrote those has reported them
        self._stored = self._progress() if events or first else self._stored
        self._cursor, self._version, self._own, self.loaded = news.cursor, news.version, set(), True
        self._since_checkpoint += len(entries)
        self.has_news |= first or bool(entries)
        return bool(entries)

    def _progress(self) -> dict[str, tuple[str, int]]:
        return {agent: (tally.end, tally.steps) for agent, tally in self.tallies.items()}

    def _apply_unsaved(self) -> None:
        """What was done in an outage may have been counted since: a call by a history, a step by its end."""
        unsaved, self.unsaved = self.unsaved, []
        for agent, event in unsaved:
            tally, (end, steps) = self.tally(agent), self._stored.get(agent, ("", 0))
            if isinstance(event, Spent) and (tally.end, tally.steps) != (end, steps):
                event = event._replace(steps=0)
            if tally.end == end or not isinstance(event, Ran | Refused):
                self.unsaved.append((agent, event))
        for agent, event in self.unsaved:
            self.tally(agent).apply(event)

    def _events_of(self, entry: list[Any]) -> list[AgentEvent]:
        if entry[0] == format.VERSION:
            if self._upgrade:  # that writer has stored the upgrade's values
                self.values = {key: value for key, value in self.values.items() if key not in self._upgrade.values}
                self._upgrade = None
            return format.read_events(entry[2])
        from statusbar.journal.version1 import Upgrade

        self._upgrade = self._upgrade or Upgrade(self.runtime.limits)
        events, values = self._upgrade.read(entry[1])
        self.values.update(values)
        return [("", event) for event in events]

    def transact(self, work: Callable[[], _Result]) -> _Result:
        """Run `work` on the latest state and store what it adds, or else leave no trace of it."""
        if self.name is None:
            return work()
        for _ in range(ATTEMPTS):
            self.catch_up()
            unsaved, values, saved = self.unsaved.copy(), self.values.copy(), False
            try:
                result = work()
                saved = not (self.writes and (self.unsaved or self.values != values)) or self._append(self.name)
            finally:
                if not saved:
                    self._unload()
                    self.unsaved, self.values, self.failing = unsaved, values, True
            if saved:
                return result
        raise StoreError(TOO_BUSY)

    def _append(self, name: str) -> bool:
        entry, version = self._entry(name, ()), new_id()
        if not self.runtime.store.append(entry, version):
            return False
        self._version, self.owes = version, False
        self._wrote(name, entry)
        return True

    def save(self) -> None:
        """Write the unsaved events."""
        if self.owes:
            self.transact(lambda: None)
        elif self.name is not None and (self.unsaved or self.values):
            for _ in range(ATTEMPTS):
                if not self.admit((), new_id(), ()).stale:
                    return
                self.catch_up()
            raise StoreError(TOO_BUSY)

    def admit(self, charges: Sequence[Charge], ticket: str, events: Sequence[AgentEvent]) -> Admission:
        """Charge the store's counters and add the events, both or neither."""
        entry = self._entry(self.name, events) if self.name else None
        admission = self.runtime.store.admit(charges, ticket, entry) if charges or entry else Admission()
        if not admission.stale and admission.refused_by is None:
            for agent, event in events:
                self.add(agent, event)
            if entry:
                self._wrote(entry.conversation, entry)
        return admission

    def refund(self, charges: Sequence[Charge], ticket: str, events: Sequence[AgentEvent]) -> None:
        if self.owes:
            self.save()
        entry = self._entry(self.name, events) if self.name else None
        if charges or entry:
            self.runtime.store.refund(charges, ticket, entry)
        for agent, event in events:
            self.add(agent, event)
        if entry:
            self._wrote(entry.conversation, entry)

    def _entry(self, name: str, events: Sequence[AgentEvent]) -> Entry:
        return Entry(name, format.write_entry(new_id(), [*self.unsaved, *events]), self._version, self.values)

    def _wrote(self, name: str, entry: Entry) -> None:
        self._own.add(entry.text)
        self._stored = self._progress()
        self._since_checkpoint += 1
        self.unsaved, self.values, self._upgrade, self.failing = [], {}, None, False
        # A large checkpoint is written more rarely, so that the cost for each event stays the same.
        if self._since_checkpoint >= max(_CHECKPOINT_EVERY, len(self.totals.counts.archive) // _BYTES_AN_ENTRY):
            self._since_checkpoint = 0
            with suppress(StoreError):  # the entries say all that it would
                self.catch_up()
                self.values = {CHECKPOINT: format.write_checkpoint(self._cursor, self.totals, self.tallies)}
                try:
                    self.admit((), new_id(), ())
                finally:
                    self.values = {}
