"""The default store: one process's memory."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from statusbar.stores.forks import pause_at_fork
from statusbar.stores.protocol import Admission, Charge, Counter, Cursor, Entry, Journal, Usage
from statusbar.stores.rules import blocking_call, conversations_of, first_full


@dataclass(slots=True)
class _Conversation:
    counters: set[Counter] = field(default_factory=set)
    entries: list[str] = field(default_factory=list)
    epoch: str = ""
    version: str = ""
    written: float = 0.0


class MemoryStore:
    """Counts that last as long as the process. `retention` forgets a conversation that many idle seconds on."""

    blocking = False

    def __init__(self, *, retention: float | None = None) -> None:
        self._retention = retention
        self._lock = threading.Lock()
        self._used: dict[Counter, int] = {}
        # Expiry times of windowed calls. Calls with one length of window expire in the order they were made.
        self._calls: dict[Counter, OrderedDict[str, float]] = {}
        self._queues: dict[float, OrderedDict[tuple[Counter, str], float]] = {}
        self._conversations: OrderedDict[str, _Conversation] = OrderedDict()  # longest idle first
        pause_at_fork(self)

    def admit(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
        with self._lock:
            now = self._expire()
            if entry is not None and self._version(entry.conversation) != entry.expects:
                return Admission(stale=True)
            refused_by = first_full(charges, (self._used.get(charge.counter, 0) for charge in charges))
            if refused_by is None:
                counters = {charge.counter for charge in charges}
                self._write(counters, entry, now)
                for counter in counters:
                    self._add(counter, ticket, now)
            return Admission([self._usage(charge, now) for charge in charges], refused_by)

    def refund(self, counters: Sequence[Counter], ticket: str, entry: Entry | None = None) -> None:
        with self._lock:
            now = self._expire()
            if entry is not None and (found := self._conversations.get(entry.conversation)) and found.entries:
                self._write(set(), entry, now)
            for counter in set(counters):
                self._take_back(counter, ticket)

    def usage(self, charges: Sequence[Charge]) -> Sequence[Usage]:
        with self._lock:
            now = self._expire()
            return [self._usage(charge, now) for charge in charges]

    def read(self, conversation: str, after: Cursor) -> Journal:
        with self._lock:
            self._expire()
            found = self._conversations.get(conversation)
            if found is None:
                return Journal([], Cursor(), "")
            start = after.position if after.epoch == found.epoch else 0
            return Journal(found.entries[start:], Cursor(found.epoch, len(found.entries)), found.version)

    def append(self, entry: Entry, version: str) -> bool:
        with self._lock:
            now = self._expire()
            if self._version(entry.conversation) != entry.expects:
                return False
            self._write(set(), entry, now)
            self._conversations[entry.conversation].version = version
            return True

    def forget(self, conversation: str) -> None:
        with self._lock:
            self._forget(conversation)

    def counters(self, conversation: str = "") -> Iterator[tuple[Counter, int]]:
        with self._lock:
            self._expire()
            return iter([item for item in self._used.items() if item[0].conversation == conversation])

    def reset(self, counters: Sequence[Counter]) -> None:
        with self._lock:
            for counter in counters:
                self._drop(counter)

    def close(self) -> None:
        """There is nothing to release, and the counts stay."""

    def pause(self) -> None:
        self._lock.acquire()

    def resume(self) -> None:
        self._lock.release()

    def _version(self, conversation: str) -> str:
        found = self._conversations.get(conversation)
        return found.version if found else ""

    def _usage(self, charge: Charge, now: float) -> Usage:
        used = self._used.get(charge.counter, 0)
        index = blocking_call(charge, used)
        if index is None:
            return Usage(used)
        return Usage(used, next(islice(self._calls[charge.counter].values(), index, None)) - now)

    def _write(self, counters: set[Counter], entry: Entry | None, now: float) -> None:
        for name in conversations_of(counters, entry):
            if name not in self._conversations:
                self._conversations[name] = _Conversation()
            self._conversations[name].written = now
            self._conversations.move_to_end(name)
        if entry is not None:
            conversation = self._conversations[entry.conversation]
            conversation.epoch = conversation.epoch or secrets.token_hex(8)
            conversation.entries.append(entry.text)

    def _add(self, counter: Counter, ticket: str, now: float) -> None:
        self._used[counter] = self._used.get(counter, 0) + 1
        if counter.conversation:
            self._conversations[counter.conversation].counters.add(counter)
        if counter.window:
            self._calls.setdefault(counter, OrderedDict())[ticket] = now + counter.window
            self._queues.setdefault(counter.window, OrderedDict())[counter, ticket] = now + counter.window

    def _take_back(self, counter: Counter, ticket: str) -> None:
        if counter.window:
            if self._calls.get(counter, OrderedDict()).pop(ticket, None) is None:
                return
            del self._queues[counter.window][counter, ticket]
        if self._used.get(counter, 0) > 1:
            self._used[counter] -= 1
        else:
            self._drop(counter)

    def _drop(self, counter: Counter) -> None:
        self._used.pop(counter, None)
        if counter.window:
            for ticket in self._calls.pop(counter, ()):
                del self._queues[counter.window][counter, ticket]
        if counter.conversation and (conversation := self._conversations.get(counter.conversation)):
            conversation.counters.discard(counter)
            if not conversation.counters and not conversation.entries:
                del self._conversations[counter.conversation]

    def _forget(self, name: str) -> None:
        if conversation := self._conversations.pop(name, None):
            for counter in conversation.counters:
                self._drop(counter)

    def _expire(self) -> float:
        """Drop whatever has run out, and return the time."""
        now = time.time()  # not the monotonic clock, which stops while a laptop sleeps
        for queue in self._queues.values():
            while queue and next(iter(queue.values())) <= now:
                self._take_back(*next(iter(queue)))
        while self._retention is not None and self._conversations:
            name, oldest = next(iter(self._conversations.items()))
            if oldest.written + self._retention > now:
                break
            self._forget(name)
        return now
