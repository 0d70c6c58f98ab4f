"""The events of a conversation and its children, folded as they come. With a name, the store's copy is the truth."""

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
TOO_BUSY = "too many workers are writing to this conversation at once"
TENANT = " for tenant "  # in the name of a counter
SEPARATOR = "\x1f"  # before each name in an agent's path; the conversation's own agent has the empty path
APPROVALS = "~approvals"  # owns the counters that list the requests for approval, as a conversation would
ACTS = "~acts"  # the id of the journal that holds what people did outside any named conversation

_ORDER = "~order"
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
        self.whose = {"conversation": id, "tenant": tenant}
        self.name = name = None if id is None else stored_name(id, tenant)
        self.owner = name or f"~{new_id()}"  # its name among the store's counters
        self.lock = RLock()
        self.guards = set(runtime.settings.guarded)  # the tools that this process knows to have a guard here
        self.latest_asker = ""  # the agent whose request this process has sent last
        self.writes = True
        self.generation = 0  # moves on when the conversation is forgotten
        self.unsaved: list[AgentEvent] = []
        self.values: dict[str, str] = {}  # not yet written; with no name, all of them
        self.owes = False  # an unsaved event changes what other workers may admit
        self.failing = False  # the latest step could not be stored, so leaving a `with` block does not wait for another
        self.has_news = False  # events have been read since the limits were last checked against them
        self.edition = runtime.edition  # of the limits that its latest bars have shown
        self.releases: list[tuple[list[Charge], str]] = []  # what calls that have ended must give back, by ticket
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
        """A copy to work on without leaving a trace."""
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
                self._fold([], self.unsaved)  # what has happened during the outage is still known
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
            self.clear()  # it was forgotten, has expired, or is back from a backup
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
            del tally.outcomes.unreported[waiting.get(tally, 0) :]  # whoever wrote those has reported them

    def events_of(self, entry: list[Any]) -> Iterator[AgentEvent]:
        entry = MASKING.entry(entry) if entry[0] < 3 else entry
        if entry[0] == 1:
            from statusbar.journal.version1 import Upgrade

            self._upgrade = self._upgrade or Upgrade(self.runtime.limits)
            events, values = self._upgrade.read(entry[1])
            self.values.update(values)
            yield from (("", event) for event in events)
            return
        if self._upgrade:  # the writer of this entry has stored the upgrade's values
            self.values = {key: value for key, value in self.values.items() if key not in self._upgrade.values}
            self._upgrade = None
        for agent, name, *fields in entry[2]:
            if entry[0] == 2:
                from statusbar.journal.version2 import upgraded

                yield from ((agent, event) for event in upgraded(name, fields, self.tally(agent)))
            else:
                yield agent, format.read_event(name, fields)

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

        An entry `in_order` is stale unless its writer has read all the others of that kind. A counter sees to that,
        since a step that charges cannot set the version.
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
            with suppress(StoreError):  # the entries say all that it would
                self.catch_up()
                self.values = {CHECKPOINT: format.write_checkpoint(self._cursor, self.totals, self.tallies)}
                try:
                    self.admit((), new_id(), ())
                finally:
                    self.values = {}
