"""The default store: one process's memory."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from statusbar.stores.forks import pause_at_fork
from statusbar.stores.protocol import Admission, Amount, Charge, Counter, Cursor, Entry, Journal, Usage
from statusbar.stores.rules import amounts_of, ceiling, first_full, new_epoch, opening, to_amount


class _Conversation:
    __slots__ = ("counters", "entries", "epoch", "values", "version", "written")

    def __init__(self) -> None:
        self.counters: set[Counter] = set()
        self.entries: list[str] = []
        self.values: dict[str, str] = {}
        self.epoch = ""
        self.version = ""
        self.written = 0.0


_UNKNOWN = _Conversation()  # stands in for one that was never written


class MemoryStore:
    """Counts that last as long as the process. A conversation is forgotten after `retention` idle seconds."""

    blocking = False

    def __init__(self, *, retention: float | None = None, clock: Callable[[], float] | None = None) -> None:
        self._retention, self._clock = retention, clock
        self._lock = threading.Lock()
        self._used: dict[Counter, int] = {}  # billionths
        # Each windowed call's expiry and amount. Calls with one length of window expire in the order they were made.
        self._calls: dict[Counter, OrderedDict[str, tuple[float, int]]] = {}
        self._queues: dict[float, OrderedDict[tuple[Counter, str], float]] = {}
        self._conversations: OrderedDict[str, _Conversation] = OrderedDict()  # longest idle first
        pause_at_fork(self)

    def admit(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
        with self._lock:
            now = self._expire()
            if entry is not None and self._conversations.get(entry.conversation, _UNKNOWN).version != entry.expects:
                return Admission(stale=True)
            ceilings = list(map(ceiling, charges))
            refused_by = first_full(ceilings, [self._used.get(charge.counter, 0) for charge in charges])
            if refused_by is None:
                if entry is not None:
                    self._write(entry, now)
                for counter, amount in amounts_of(charges).items():
                    self._add(counter, amount, ticket, now)
            return Admission(self._usage(charges, ceilings, now), refused_by)

    def refund(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> None:
        with self._lock:
            now = self._expire()
            if entry is not None and (found := self._conversations.get(entry.conversation)) and found.entries:
                self._write(entry, now)
            amounts = amounts_of(charges)
            for counter in {charge.counter for charge in charges}:
                if counter.window:
                    self._remove_call(counter, ticket)
                else:
                    self._subtract(counter, amounts.get(counter, 0))

    def usage(self, charges: Sequence[Charge]) -> Sequence[Usage]:
        with self._lock:
            now = self._expire()
            return self._usage(charges, map(ceiling, charges), now)

    def read(self, conversation: str, after: Cursor) -> Journal:
        with self._lock:
            if self._retention is not None:
                self._expire()
            found = self._conversations.get(conversation, _UNKNOWN)
            start = after.position if after.epoch == found.epoch else 0
            return Journal(found.entries[start:], Cursor(found.epoch, len(found.entries)), found.version)

    def lookup(self, conversation: str, keys: Sequence[str]) -> Sequence[str | None]:
        with self._lock:
            if self._retention is not None:
                self._expire()
            return list(map(self._conversations.get(conversation, _UNKNOWN).values.get, keys))

    def append(self, entry: Entry, version: str) -> bool:
        with self._lock:
            now = self._expire()
            if self._conversations.get(entry.conversation, _UNKNOWN).version != entry.expects:
                return False
            self._write(entry, now).version = version
            return True

    def forget(self, conversation: str) -> None:
        with self._lock:
            self._forget(conversation)

    def counters(self, conversation: str = "") -> Iterator[tuple[Counter, Amount]]:
        with self._lock:
            self._expire()
            found = [(counter, used) for counter, used in self._used.items() if counter.conversation == conversation]
        return ((counter, to_amount(used)) for counter, used in found)

    def reset(self, counters: Sequence[Counter]) -> None:
        with self._lock:
            for counter in counters:
                self._drop(counter)

    def rename(self, old: Counter, new: Counter) -> None:
        with self._lock:
            if old not in self._used:
                return
            self._used[new] = self._used.get(new, 0) + self._used[old]
            if new.conversation:
                self._conversations[new.conversation].counters.add(new)
            if new.window:
                calls = [*self._calls.get(new, {}).items(), *self._calls.pop(old).items()]
                self._calls[new] = OrderedDict(sorted(calls, key=lambda call: call[1][0]))
                queue = self._queues[new.window].items()
                self._queues[new.window] = OrderedDict(
                    ((new if counter == old else counter, ticket), expires) for (counter, ticket), expires in queue
                )
            self._drop(old)

    def conversations(self) -> Iterator[str]:
        with self._lock:
            return iter(list(self._conversations))

    def values(self, conversation: str) -> Mapping[str, str]:
        with self._lock:
            self._expire()
            return dict(self._conversations.get(conversation, _UNKNOWN).values)

    def rewrite(self, conversation: str, end: Cursor, entries: Mapping[int, str], values: Mapping[str, str]) -> bool:
        with self._lock:
            self._expire()
            found = self._conversations.get(conversation, _UNKNOWN)
            if not found.entries or end != (found.epoch, len(found.entries)):
                return False
            found.entries = [entries.get(index, text) for index, text in enumerate(found.entries)]
            found.values.update(values)
            found.epoch = found.version = new_epoch()
            return True

    def accept_loss(self) -> bool:
        """The data ends with the process, so there is never a loss to accept."""
        return False

    def close(self) -> None:
        """There is nothing to release, and the counts stay."""

    def pause(self) -> None:
        self._lock.acquire()

    def resume(self) -> None:
        self._lock.release()

    def _usage(self, charges: Sequence[Charge], ceilings: Iterable[int | None], now: float) -> list[Usage]:
        usage = []
        for (counter, _, _), most in zip(charges, ceilings, strict=True):
            used, opens = self._used.get(counter, 0), None
            if counter.window and most is not None and 0 <= most < used:
                opens = opening(self._calls[counter].values(), used - most)
            usage.append(Usage(to_amount(used), None if opens is None else opens - now))
        return usage

    def _write(self, entry: Entry, now: float) -> _Conversation:
        conversation = self._touch(entry.conversation, now)
        conversation.epoch = conversation.epoch or new_epoch()
        conversation.entries.append(entry.text)
        if entry.values:
            conversation.values.update(entry.values)
        return conversation

    def _touch(self, name: str, now: float) -> _Conversation:
        conversation = self._conversations.get(name) or self._conversations.setdefault(name, _Conversation())
        conversation.written = now
        self._conversations.move_to_end(name)
        return conversation

    def _add(self, counter: Counter, amount: int, ticket: str, now: float) -> None:
        self._used[counter] = self._used.get(counter, 0) + amount
        if counter.conversation:
            self._touch(counter.conversation, now).counters.add(counter)
        if counter.window:
            calls = self._calls.get(counter) or self._calls.setdefault(counter, OrderedDict())
            queue = self._queues.get(counter.window) or self._queues.setdefault(counter.window, OrderedDict())
            if ticket in calls:  # the ticket was used before, and both amounts must expire
                amount += calls[ticket][1]
            calls[ticket] = now + counter.window, amount
            queue[counter, ticket] = now + counter.window

    def _remove_call(self, counter: Counter, ticket: str) -> None:
        if counter.window and ticket in self._calls.get(counter, ()):
            del self._queues[counter.window][counter, ticket]
            self._subtract(counter, self._calls[counter].pop(ticket)[1])

    def _subtract(self, counter: Counter, amount: int) -> None:
        if self._used.get(counter, 0) > amount:
            self._used[counter] -= amount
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
        now = (self._clock or time.time)()  # not the monotonic clock, which stops while a laptop sleeps
        for queue in self._queues.values():
            while queue and next(iter(queue.values())) <= now:
                self._remove_call(*next(iter(queue)))
        while self._retention is not None and self._conversations:
            name, oldest = next(iter(self._conversations.items()))
            if oldest.written + self._retention > now:
                break
            self._forget(name)
        return now
