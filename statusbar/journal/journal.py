"""A conversation's journal: the list of its events, and the tallies that are computed from them.

Every change to a conversation is an event (tracker/events.py). Adding one updates the tallies at once, which is called
folding it. A conversation with no name lives only in this object. A named one also lives in the store, where several
workers may write to it, and there the store's copy is the truth.

The store keeps a named conversation as a list of entries. An entry is one write, and holds all the events that were
added since the last write. It may also carry keyed values (index.py). A worker catches up by reading and folding the
entries that it has not seen. Now and then it stores a checkpoint of the tallies, so that a new process need not fold
every entry.

Workers are kept consistent by the journal's version. An entry that depends on the counts, such as one with a bar, is
written by `transact`, which sets a new version. The store rejects any write that expects an older version, so a worker
that missed the entry has to catch up and try again. `admit` checks the version but does not set it, so parallel calls
do not make each other retry.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import chain
from threading import RLock
from typing import Any, TypeVar

from statusbar.journal import format
from statusbar.journal.editing import MASKING, with_seals
from statusbar.journal.format import CHECKPOINT, AgentEvent
from statusbar.runtime import Runtime
from statusbar.stores import StoreError, seals
from statusbar.stores.protocol import Admission, Amount, Charge, Counter, Cursor, Entry
from statusbar.tracker.counts import Totals
from statusbar.tracker.events import TrackerEvent
from statusbar.tracker.limits import Limit
from statusbar.tracker.tally import FOLD, Tally, copy_of

ATTEMPTS = 50
TOO_BUSY = "too many workers are writing to this conversation at once, so this write gave up; try again"
TENANT = " for tenant "  # In a counter's name, this comes before the tenant's name.
SEPARATOR = "\x1f"  # This comes before each name in an agent's path. The conversation's own agent has the empty path.
# This stands in for a conversation as the owner of the counters that list the requests for approval.
APPROVALS = "~approvals"
ACTS = "~acts"  # the id of the journal that holds what people did outside any named conversation

_ORDER = "~order"
_CHECKPOINT_EVERY = 32
# A large checkpoint is written only once in so many entries: one for each this many of its bytes.
_BYTES_AN_ENTRY = 20_000

_Result = TypeVar("_Result")


def new_id() -> str:
    return os.urandom(8).hex()


def stored_name(id: str, tenant: str | None) -> str:
    """The conversation's name in the store. It includes the tenant, because two tenants may use the same id."""
    return id if tenant is None else f"~tenant {format.dumps(tenant)} {id}"


class Journal:
    """The events and tallies of one conversation and its children. Use it only while holding its `lock`."""

    def __init__(self, runtime: Runtime, id: str | None = None, tenant: str | None = None) -> None:
        self.runtime, self.id, self.tenant = runtime, id, tenant
        self.whose = {"conversation": id, "tenant": tenant}
        self.name = name = None if id is None else stored_name(id, tenant)
        self.owner = name or f"~{new_id()}"  # its name among the store's counters
        self.lock = RLock()
        self.guards = set(runtime.settings.guarded)  # the tools that this process knows to have a guard here
        self.latest_asker = ""  # the agent whose request this process has sent last
        self.writes = True
        self.generation = 0  # This goes up each time the conversation is forgotten.
        self.unsaved: list[AgentEvent] = []
        # These are the keyed values that are not yet written. A conversation with no name keeps all of its values here.
        self.values: dict[str, str] = {}
        # True if an unsaved event changes what other workers may admit, so that its write must set a new version.
        self.owes = False
        # True if the latest write failed. Leaving a `with` block then skips its write, so that it does not wait for a
        # broken store again.
        self.failing = False
        self.has_news = False  # True if events have been read since the limits were last checked against them.
        # This is the edition of the limits that the latest bars showed. A reload makes a new edition.
        self.edition = runtime.edition
        # Each item is a `Release`: the outcome of a call under a `Once`, which the store has yet to be told.
        self.releases: list[Any] = []
        self._unload()

    def _unload(self) -> None:
        self.totals = Totals()
        self.tallies: dict[str, Tally] = {}
        self.loaded = self.name is None
        self._cursor, self._version = Cursor(), ""
        self._own: set[str] = set()  # entries that have been applied here, and not yet read back
        self._since_checkpoint = 0
        self._upgrade: Any = None
        self._in_order: Amount = 0  # how many entries had been written `in_order` before the latest read

    def store_failed(self, error: StoreError, tool: str | None = None) -> None:
        self.runtime.reporter.report("store_error", tool=tool, reason=str(error), **self.whose)

    def warn(self, cause: object, message: str) -> None:
        if self.writes:
            self.runtime.reporter.warn(cause, message, **self.whose)

    def clear(self) -> None:
        self._unload()
        self.unsaved, self.values, self.owes = [], {}, False
        self.generation += 1

    def copy(self) -> "Journal":
        """Returns a copy that never writes to the store, so that work on it leaves no trace."""
        twin = copy(self)
        twin.writes, twin.unsaved, twin._own = False, self.unsaved.copy(), self._own.copy()
        twin.take_state_of(self)
        return twin

    def take_state_of(self, other: "Journal") -> None:
        self.values, self.totals, self.edition = other.values.copy(), copy_of(other.totals), other.edition
        self.tallies = {agent: copy_of(tally) for agent, tally in other.tallies.items()}
        for tally in self.tallies.values():
            tally.totals = self.totals

    def counter(self, limit: Limit, target: str) -> Counter:
        """What the store calls the count of one target under a limit."""
        quota = f"{limit.id}{TENANT}{format.dumps(self.tenant)}" if limit.scope == "tenant" else limit.id
        return Counter(quota, target, self.owner if limit.scope == "conversation" else "", limit.window)

    def tally(self, agent: str) -> Tally:
        if agent not in self.tallies:
            self.tallies[agent] = Tally(self.runtime.rules, self.totals)
        return self.tallies[agent]

    def add(self, agent: str, event: TrackerEvent) -> None:
        event = with_seals(event, self.totals.seals) if self.totals.seals else event
        FOLD[type(event)](self.tallies.get(agent) or self.tally(agent), event)
        if self.name is not None:
            self.unsaved.append((agent, event))

    def lookup(self, keys: Sequence[str]) -> list[str | None]:
        stored = self.runtime.store.lookup(self.name, keys) if self.name and keys else [None] * len(keys)
        return [self.values.get(key, value) for key, value in zip(keys, stored, strict=True)]

    def catch_up(self) -> bool:
        """Read what other workers have written. Returns whether there was anything new."""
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
                # The events that happened during the outage must still count in this process.
                self._fold([], self.unsaved)
            raise

    def _read(self, name: str) -> bool:
        store, first = self.runtime.store, not self.loaded
        if first:
            self._unload()
            if checkpoint := store.lookup(name, [CHECKPOINT])[0]:
                self._cursor = format.read_checkpoint(checkpoint, self.totals, self.tally)
        news = store.read(name, self._cursor)
        is_cut = not first and news.cursor.position < self._cursor.position
        if is_cut or self._cursor.epoch not in ("", news.cursor.epoch) or not self._own.issubset(news.entries):
            self.clear()  # The conversation was forgotten, has expired, or was restored from a backup.
            return self._read(name) or True
        entries = [text for text in news.entries if text not in self._own]
        if entries and self.owes and not first:
            self._unload()  # the unsaved events will be stored after these entries, so they are folded in that order
            return self._read(name) or True
        if entries or first:
            self._fold(entries, self.unsaved if first else ())
        self._cursor, self._version, self._own, self.loaded = news.cursor, news.version, set(), True
        self._since_checkpoint += len(entries)
        self.has_news |= first or bool(entries)
        return bool(entries)

    def _fold(self, entries: list[str], unsaved: Sequence[AgentEvent]) -> None:
        waiting = {tally: len(tally.outcomes.unreported) for tally in self.tallies.values()}
        stored = (event for text in entries for event in self.events_of(format.loads(text)))
        for agent, event in chain(stored, unsaved):
            # A call that was running during an erasure may have written its target's text since.
            FOLD[type(event)](self.tally(agent), with_seals(event, self.totals.seals) if self.totals.seals else event)
        for tally in self.tallies.values():
            # The worker that wrote these events has already reported them.
            del tally.outcomes.unreported[waiting.get(tally, 0) :]

    def events_of(self, entry: list[Any]) -> Iterator[AgentEvent]:
        entry = MASKING.entry(entry) if entry[0] < 3 else entry
        if entry[0] == 1:
            from statusbar.journal.version1 import Upgrade

            self._upgrade = self._upgrade or Upgrade(self.runtime.limits)
            events, values = self._upgrade.read(entry[1])
            self.values.update(values)
            yield from (("", event) for event in events)
            return
        if self._upgrade:  # Whoever wrote this newer entry also stored the values that the upgrade had made.
            self.values = {key: value for key, value in self.values.items() if key not in self._upgrade.values}
            self._upgrade = None
        for agent, name, *fields in entry[2]:
            if entry[0] == 2:
                from statusbar.journal.version2 import upgraded

                yield from ((agent, event) for event in upgraded(name, fields, self.tally(agent)))
            else:
                yield agent, format.read_event(name, fields)

    def transact(self, work: Callable[[], _Result]) -> _Result:
        """Run `work` on the latest state and store what it adds. If that cannot be stored, its effects are undone.

        If another worker writes first, `work` is run again on the new state.
        """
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
                    with suppress(StoreError):  # a store that is full or locked can still be read
                        self.catch_up()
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

    def admit(
        self, charges: Sequence[Charge], ticket: str, events: Sequence[AgentEvent], *, in_order: bool = False
    ) -> Admission:
        """Charge the store's counters and add the events, both or neither.

        Pass `in_order` for an admission that depends on earlier admissions, such as one that uses up an approval. It
        comes back as stale unless this worker has read every earlier entry that was written `in_order`. The version
        cannot ensure that, because a write that charges counters cannot also set the version. So a counter in the store
        numbers those entries, and its limit is set to the number that this worker expects to be next.
        """
        entry = self._entry(self.name, events) if self.name else None
        if entry and in_order:
            turn = Charge(Counter(_ORDER, "", self.owner), self._in_order + 1)
            usage, refused_by, stale = seals.admit(self.runtime.store, [turn, *charges], ticket, entry)
            self._in_order = self._in_order if stale else usage[0].used
            admission = Admission(usage[1:], refused_by - 1 if refused_by else None, stale or refused_by == 0)
        else:
            admission = seals.admit(self.runtime.store, charges, ticket, entry) if charges or entry else Admission()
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
            seals.refund(self.runtime.store, charges, ticket, entry)
        for agent, event in events:
            self.add(agent, event)
        if entry:
            self._wrote(entry.conversation, entry)

    def _entry(self, name: str, events: Sequence[AgentEvent]) -> Entry:
        text = format.write_entry(new_id(), [*self.unsaved, *events], self.runtime.clock())
        return Entry(name, text, self._version, self.values)

    def _wrote(self, name: str, entry: Entry) -> None:
        self._own.add(entry.text)
        self._since_checkpoint += 1
        self.unsaved, self.values, self._upgrade, self.failing = [], {}, None, False
        # A large checkpoint is written more rarely, so that the cost for each event stays the same.
        size = len(self.totals.counts.archive) + len(self.totals.marks.archive)
        if self._since_checkpoint >= max(_CHECKPOINT_EVERY, size // _BYTES_AN_ENTRY):
            self._since_checkpoint = 0
            with suppress(StoreError):  # A checkpoint is only a shortcut, so nothing is lost if it cannot be written.
                self.catch_up()
                self.values = {CHECKPOINT: format.write_checkpoint(self._cursor, self.totals, self.tallies)}
                try:
                    self.admit((), new_id(), ())
                finally:
                    self.values = {}
