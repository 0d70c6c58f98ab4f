"""A store on a Redis server, for any number of hosts. `redis.lua` holds the steps and describes the keys."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from statusbar.stores.address import Address
from statusbar.stores.losses import KEPT_WRITES, Write
from statusbar.stores.protocol import Admission, Amount, Charge, Counter, Cursor, Entry, Journal, Usage
from statusbar.stores.redis_link import RedisLink
from statusbar.stores.rules import ceiling, new_epoch, to_billionths, to_bytes, to_digits, to_text

_ADMITTED, _STALE = -1, -2
_LONGEST_WINDOW = 1e11  # seconds: three thousand years, and still exact in Lua as milliseconds
# Repeating one of these steps would give calls back, so its receipt outlasts any copy delayed in the network.
_GIVES_BACK = ("refund", "forget", "reset", "accept_loss")
_HOUR = 3600
_HIGHEST = 10**38  # billionths: no sum comes near it, and it is still exact in the script
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_KINDS = (b"state", b"journal", b"calls", b"due", b"amounts", b"values")


class RedisStore:
    blocking = True

    def __init__(self, address: Address, *, create: bool = True) -> None:
        self._prefix = to_bytes(address.prefix)
        self._receipt_life = 2 * address.timeout + 5
        self._settings: dict[str, object] = {"kept": KEPT_WRITES, "existing": not create}
        if address.retention is not None:
            self._settings["retention"] = _milliseconds(address.retention)
        self._link = RedisLink(address, probe=self._message("usage", seen=Write()))

    def admit(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
        verdict, usage = _report(self._run("admit", charges, entry, ticket=json.dumps(ticket)))
        if verdict == _STALE:
            return Admission(stale=True)
        return Admission(usage, None if verdict == _ADMITTED else verdict)

    def refund(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> None:
        self._run("refund", charges, entry, ticket=json.dumps(ticket))

    def usage(self, charges: Sequence[Charge]) -> Sequence[Usage]:
        return _report(self._run("usage", charges))[1]

    def read(self, conversation: str, after: Cursor) -> Journal:
        epoch, length, version, entries = self._run("read", scope=conversation, **after._asdict())
        try:
            return Journal([to_text(entry) for entry in entries], Cursor(to_text(epoch), length), json.loads(version))
        except ValueError as error:
            raise self._link.damaged() from error

    def lookup(self, conversation: str, keys: Sequence[str]) -> Sequence[str | None]:
        values = self._run("lookup", scope=conversation, texts=keys)
        try:
            return [None if value is None else to_text(value) for value in values]
        except ValueError as error:
            raise self._link.damaged() from error

    def append(self, entry: Entry, version: str) -> bool:
        return bool(self._run("append", entry=entry, version=json.dumps(version)))

    def forget(self, conversation: str) -> None:
        if conversation:  # the empty name would match the shared counters
            self._run("forget", scope=conversation)

    def counters(self, conversation: str = "") -> Iterator[tuple[Counter, Amount]]:
        seen = set()  # a scan may return a field twice
        for step in ("list_plain", "list_windowed"):
            cursor = None
            while cursor != b"":
                cursor, page = self._run(step, scope=conversation, cursor=cursor.decode("latin-1") if cursor else False)
                for name, used in zip(page[::2], page[1::2], strict=True):
                    if used != b"0" and name not in seen:
                        seen.add(name)
                        yield self._counter(name, conversation), _amount(used)

    def reset(self, counters: Sequence[Counter]) -> None:
        if counters:
            self._run("reset", [Charge(counter, None) for counter in counters])

    def rename(self, old: Counter, new: Counter) -> None:
        self._run("rename", [Charge(old, None), Charge(new, None)])

    def conversations(self) -> Iterator[str]:
        ours = re.compile(re.escape(self._prefix) + rb":(?:state|calls):([^:]+)")
        seen, cursor = set(), None
        while cursor != b"":
            cursor, keys = self._run("list_keys", cursor=cursor.decode() if cursor else False)
            for found in filter(None, map(ours.fullmatch, keys)):
                if found[1] not in seen:
                    seen.add(found[1])
                    yield to_text(unquote_to_bytes(found[1]))

    def values(self, conversation: str) -> Mapping[str, str]:
        try:
            texts = list(map(to_text, self._run("values", scope=conversation)))
        except ValueError as error:
            raise self._link.damaged() from error
        return dict(zip(texts[::2], texts[1::2], strict=True))

    def rewrite(self, conversation: str, end: Cursor, entries: Mapping[int, str], values: Mapping[str, str]) -> bool:
        texts = [*entries.values(), *chain.from_iterable(values.items())]
        request: dict[str, Any] = {"indexes": list(map(str, entries)), "fresh": new_epoch(), **end._asdict()}
        return bool(self._run("rewrite", scope=conversation, texts=texts, **request))

    @property
    def seen(self) -> Any:
        """The latest write that this worker has seen, as JSON data. A short-lived worker hands it to the next."""
        return self._link.seen

    @seen.setter
    def seen(self, write: Any) -> None:
        self._link.seen = Write(*write)

    def accept_loss(self) -> bool:
        return bool(self._run("accept_loss", scope=""))

    def close(self) -> None:
        self._link.close()

    def _run(self, step: str, charges: Sequence[Charge] = (), entry: Entry | None = None, **request: Any) -> Any:
        reply = self._link.run(*self._message(step, charges, entry, seen=self._link.seen, **request))
        if isinstance(reply, bytes):
            time, number, store, reply = reply.split(b" ", 3)
        else:
            (time, number, store), reply = reply[0].split(), reply[1]
        self._link.saw(Write(int(time), int(number), store.decode()))
        return reply

    def _message(
        self,
        step: str,
        charges: Sequence[Charge] = (),
        entry: Entry | None = None,
        scope: str | None = None,
        texts: Sequence[str] = (),
        **request: Any,
    ) -> tuple[list[bytes], list[bytes]]:
        """The script's keys and arguments."""
        scopes = {} if scope is None else {scope: 1}  # numbered from one, as Lua does
        request["counters"] = [
            (
                scopes.setdefault(charge.counter.conversation, len(scopes) + 1),
                _name(charge.counter),
                _milliseconds(charge.counter.window) if charge.counter.window else 0,
                "1" if charge.amount == 1 else to_digits(to_billionths(charge.amount)),
                _ceiling(charge),
            )
            for charge in charges
        ]
        if entry is not None:
            request["journal"] = scopes.setdefault(entry.conversation, len(scopes) + 1)
            request["expects"] = json.dumps(entry.expects)
            texts = [entry.text, *chain.from_iterable(entry.values.items())]
        life = self._receipt_life + (_HOUR if step in _GIVES_BACK else 0)
        request.update(self._settings, step=step, shared=scopes.get("", 0), receipt=str(_milliseconds(life)))
        keys = [self._prefix + b":store:format", self._prefix + b":receipt:" + os.urandom(12).hex().encode()]
        keys.append(self._prefix + b":state:")
        for conversation in scopes:
            keys += _keys(self._prefix, conversation)
        return keys, [_encode(request).encode(), *map(to_bytes, texts)]

    def _counter(self, name: bytes, conversation: str) -> Counter:
        try:
            quota, target, window = json.loads(name)
        except ValueError as error:
            raise self._link.damaged() from error
        return Counter(quota, target, conversation, window or None)


@lru_cache(maxsize=1024)
def _name(counter: Counter) -> str:
    """A counter's id within its scope. It is ASCII, so it passes through Lua's JSON reader unchanged."""
    return json.dumps([counter.quota, counter.target, float(counter.window or 0)])


def _ceiling(charge: Charge) -> str | bool:
    most = ceiling(charge)
    if most is None:
        return False
    return "-" if most < 0 else to_digits(min(most, _HIGHEST))


def _amount(digits: bytes) -> Amount:
    return Decimal(digits.decode()) if b"." in digits else int(digits)


@lru_cache(maxsize=256)
def _keys(prefix: bytes, conversation: str) -> tuple[bytes, ...]:
    # The name is escaped, so no name can reach into the keys of another, or of another prefix.
    name = quote(to_bytes(conversation), safe="").encode()
    return tuple(b":".join((prefix, kind, name)) for kind in _KINDS)


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds, _LONGEST_WINDOW) * 1000)


def _report(line: bytes) -> tuple[int, list[Usage]]:
    verdict, *numbers = line.split()
    pairs = zip(numbers[::2], numbers[1::2], strict=True)
    return int(verdict), [Usage(_amount(used), None if wait == b"-1" else int(wait) / 1000) for used, wait in pairs]
