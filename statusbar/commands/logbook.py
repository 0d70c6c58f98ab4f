"""The records of a whole store, read one journal at a time, and the claims of Once rules that are still open."""

import json
import re
from collections.abc import Iterator

from statusbar.commands.records import Record, Records
from statusbar.commands.stored import quoted
from statusbar.conversation.claims import RUNNING, is_alive
from statusbar.journal.format import dumps, hidden_journal
from statusbar.journal.journal import ACTS, TENANT, stored_name
from statusbar.runtime import Runtime
from statusbar.stores import DataLost, Store, StoreError
from statusbar.stores.protocol import Counter, Cursor
from statusbar.stores.seals import seal

_NAME = re.compile(r'~tenant ("(?:[^"\\]|\\.)*") (.*)', re.DOTALL)
_OF_TENANT = re.compile(rf'(.+?){TENANT}(null|"(?:[^"\\]|\\.)*")')

Place = tuple[str, str, str]  # a claim's owner, its counter's name and the seal of its target


def whose(name: str) -> tuple[str, str | None]:
    """The id and the tenant of the conversation that a store has under this name."""
    found = _NAME.fullmatch(name)
    return (found[2], json.loads(found[1])) if found else (name, None)


def without_tenant(quota: str) -> tuple[str, str | None]:
    """The id of a shared counter's limit, and its tenant if it has one."""
    found = _OF_TENANT.fullmatch(quota)
    return (found[1], json.loads(found[2])) if found else (quota, None)


def marked(store: Store, owner: str, prefix: str) -> dict[Place, tuple[Counter, int]]:
    """The "open" or the "running" counters of a conversation's claims, or of the shared ones."""
    return {
        (owner, counter.quota.removeprefix(prefix), seal(counter.target)): (counter, int(amount))
        for counter, amount in store.counters(owner)
        if counter.quota.startswith(prefix)
    }


def places_of(record: Record, id: str, key: str) -> list[Place]:
    """Where the claim on this target is, for each scope that its rule may have."""
    places = [("", id, seal(key)), ("", f"{id}{TENANT}{dumps(record.tenant)}", seal(key))]
    return [*places, (stored_name(record.conversation or ACTS, record.tenant), id, seal(key))]


class Logbook:
    def __init__(self, runtime: Runtime, conversation: str | None = None, tenant: str | None = None) -> None:
        self._runtime, self._store = runtime, runtime.store
        self._conversation, self._tenant = conversation, tenant
        self._running: dict[Place, tuple[Counter, int]] = {}  # the shared claims' counters
        self._listed_at = float("-inf")
        self.faults: list[str] = []  # one journal that cannot be read must not hide all the others

    def names(self) -> Iterator[str]:
        if self._conversation is not None:
            return iter([stored_name(self._conversation, self._tenant)])
        names = (name for name in self._store.conversations() if not name.startswith(hidden_journal("")))
        return (name for name in names if self._tenant in (None, whose(name)[1]))

    def records(self, name: str, only_with: str = "") -> list[Record]:
        """Read one journal's records. The journal is skipped unless one of its entries holds the text `only_with`."""
        id, tenant = whose(name)
        records, journal = Records(self._runtime, None if id == ACTS else id, tenant), self._store.read(name, Cursor())
        if not any(only_with in text for text in journal.entries):
            return []
        try:
            records.read(journal.entries)
            if calls := records.open_claims():
                running = self._running_since(max(call.time or 0 for _, call in calls))
                running = running | marked(self._store, name, RUNNING)
                # A call that has ended meanwhile must not look as if it was cut short.
                if (news := self._store.read(name, journal.cursor)).cursor.epoch == journal.cursor.epoch:
                    records.read(news.entries)
                for key, call in records.open_claims():
                    found = [running[place] for place in places_of(call, *key) if place in running]
                    if any(self._runs(call, *one) for one in found):
                        call.outcome = "running"
        except DataLost:
            raise
        except StoreError as error:
            self.faults.append(f"The conversation {quoted(id)} is left out: {error}.")
            return []
        return records.listed()

    def _running_since(self, time: float) -> dict[Place, tuple[Counter, int]]:
        """There may be millions of shared counters, so they are listed again only for a call that is newer."""
        if time >= self._listed_at:
            self._listed_at = self._runtime.clock()
            self._running = marked(self._store, "", RUNNING)
        return self._running

    def _runs(self, call: Record, counter: Counter, process: int) -> bool:
        return is_alive(process) and self._runtime.clock() < (call.time or 0) + (counter.window or 0)
