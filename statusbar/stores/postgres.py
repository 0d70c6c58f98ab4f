"""A store in a PostgreSQL schema, for any number of hosts. `postgres_steps.sql` holds the steps."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from statusbar.stores.address import Address
from statusbar.stores.postgres_link import PostgresLink
from statusbar.stores.protocol import Admission, Amount, Charge, Counter, Cursor, Entry, Journal, Usage
from statusbar.stores.rules import ceiling, to_amount, to_billionths, to_bytes

_LONGEST_WINDOW = 1e18  # seconds; JSON has no infinity


class PostgresStore:
    blocking = True

    def __init__(self, address: Address, *, create: bool = True) -> None:
        self._link = PostgresLink(address, create=create)
        self._retention = address.retention

    def admit(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
        answer = self._write("admit", charges, entry, ticket=_digest(ticket))
        if not answer:
            return Admission(stale=True)
        sums, waits, refused_by = answer
        return Admission(_usage(sums, waits), refused_by)

    def refund(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> None:
        self._write("refund", charges, entry, ticket=_digest(ticket))

    def usage(self, charges: Sequence[Charge]) -> Sequence[Usage]:
        return _usage(*self._run("usage", charges))

    def read(self, conversation: str, after: Cursor) -> Journal:
        entries, epoch, length, version = self._run(
            "read", conversation=conversation, epoch=_escape(after.epoch), position=after.position
        )
        return Journal([self._unescape(entry) for entry in entries], Cursor(epoch, length), self._unescape(version))

    def lookup(self, conversation: str, keys: Sequence[str]) -> Sequence[str | None]:
        values = self._run("lookup", conversation=conversation, keys=[_digest(key) for key in keys])
        return [None if value is None else self._unescape(value) for value in values]

    def append(self, entry: Entry, version: str) -> bool:
        return bool(self._write("append", entry=entry, version=_escape(version)))

    def forget(self, conversation: str) -> None:
        if conversation:  # the empty name would match the shared counters
            self._write("forget", conversation=conversation)

    def counters(self, conversation: str = "") -> Iterator[tuple[Counter, Amount]]:
        for _, name, used in self._list("counters", conversation or None):
            if used:
                yield self._counter(name), to_amount(used)

    def reset(self, counters: Sequence[Counter]) -> None:
        if counters:
            self._write("reset", [Charge(counter, None) for counter in counters])

    def rename(self, old: Counter, new: Counter) -> None:
        if old != new:
            self._write("rename", [Charge(old, None), Charge(new, None)])

    def conversations(self) -> Iterator[str]:
        return (self._unescape(name) for _, name in self._list("conversations"))

    def values(self, conversation: str) -> Mapping[str, str]:
        rows = self._run("values", conversation=conversation)
        return {self._unescape(key): self._unescape(value) for key, value in rows}

    def rewrite(self, conversation: str, end: Cursor, entries: Mapping[int, str], values: Mapping[str, str]) -> bool:
        texts = [(index, _escape(text)) for index, text in entries.items()]
        at: dict[str, Any] = {"conversation": conversation, "epoch": _escape(end.epoch), "position": end.position}
        return bool(self._write("rewrite", entries=texts, values=_items(values), **at))

    @property
    def seen(self) -> Any:
        """The latest write that this worker has seen, as JSON data. A short-lived worker hands it to the next."""
        return self._link.seen

    @seen.setter
    def seen(self, write: Any) -> None:
        self._link.seen = write

    def accept_loss(self) -> bool:
        return bool(self._write("accept_loss"))

    def close(self) -> None:
        self._link.close()

    def _write(self, step: str, charges: Sequence[Charge] = (), entry: Entry | None = None, **request: Any) -> Any:
        if entry is not None:
            request["conversation"] = entry.conversation
            request["journal"] = _scope(entry.conversation)[0]
            request["expects"] = _escape(entry.expects)
            request["text"] = _escape(entry.text)
            if entry.values:
                request["values"] = _items(entry.values)
        if self._retention is not None:
            request["retention"] = self._retention
        return self._run(step, charges, receipt=os.urandom(16).hex(), **request)

    def _run(self, step: str, charges: Sequence[Charge] = (), conversation: str | None = None, **request: Any) -> Any:
        scopes = {} if conversation is None else {conversation: _scope(conversation)}
        rows, named = [], set()
        for charge in charges:
            counter = charge.counter
            if counter.conversation:
                scopes[counter.conversation] = _scope(counter.conversation)
            key, name = _key(counter)
            rows.append((*key, to_billionths(charge.amount), ceiling(charge), None if key in named else name))
            named.add(key)
        request.update(step=step, charges=rows, scopes=list(scopes.values()))
        return self._link.run(request)

    def _list(self, step: str, conversation: str | None = None) -> Iterator[Any]:
        after = ""
        while page := self._run(step, conversation=conversation, after=after):
            yield from page
            after = page[-1][0]

    def _counter(self, name: str) -> Counter:
        try:
            quota, target, window, conversation = json.loads(name)
        except (TypeError, ValueError) as error:
            raise self._link.damaged() from error
        return Counter(self._unescape(quota), self._unescape(target), self._unescape(conversation), window or None)

    def _unescape(self, text: str) -> str:
        try:
            return text.encode("ascii").decode("unicode_escape")
        except ValueError as error:
            raise self._link.damaged() from error


def _escape(text: str) -> str:
    """Any text as printable ASCII, which a database of any encoding keeps exactly."""
    return text.encode("unicode_escape").decode("ascii")


def _digest(text: str) -> str:
    return hashlib.sha256(to_bytes(text)).hexdigest()[:40]


def _items(values: Mapping[str, str]) -> list[tuple[str, str, str]]:
    return [(_digest(key), _escape(key), _escape(value)) for key, value in values.items()]


@lru_cache(maxsize=256)
def _scope(conversation: str) -> tuple[str, str]:
    return _digest(conversation), _escape(conversation)


@lru_cache(maxsize=1024)
def _key(counter: Counter) -> tuple[tuple[str, str, float], str]:
    """A counter's scope, id and window, and its name."""
    window = float(counter.window or 0)
    name = json.dumps([_escape(counter.quota), _escape(counter.target), window, _escape(counter.conversation)])
    scope = _scope(counter.conversation)[0] if counter.conversation else ""
    return (scope, _digest(name), min(window, _LONGEST_WINDOW)), name


def _usage(sums: list[int], waits: list[float | None]) -> list[Usage]:
    return [Usage(to_amount(used), wait) for used, wait in zip(sums, waits, strict=True)]
