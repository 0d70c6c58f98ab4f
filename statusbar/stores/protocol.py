"""What a store does: counters that are charged atomically, and a journal and keyed values for each conversation.

A store knows nothing of quotas or rules. A counter is a sum with a name, and `admit` adds to several counters at once,
or to none if any would overflow. A journal is a list of texts that only grows. Its version lets a writer notice that
another worker has written first. Each method is one atomic step, and the stores' comments use "step" in that sense.
"""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from types import MappingProxyType
from typing import NamedTuple, Protocol, runtime_checkable

# Callers keep a charge's amount at or above zero, below 10**18, and to nine decimal places. Sums are exact.
Amount = int | Decimal


class StoreError(Exception):
    """Raised when the store is down, locked, full, damaged or of a newer format. The message names the cause."""


class StoreTimeout(StoreError):
    """Raised when the store does not answer in time.

    Until the store answers again, anything that would wait for it raises this at once.
    """


class DataLost(StoreError):
    """Raised when the store has lost a write that some worker saw, as it may after a failover or a restore.

    Every use of the store raises this until an operator runs `statusbar store accept-loss`.
    """


class Counter(NamedTuple):
    """What was spent under one quota to one target."""

    quota: str
    target: str
    conversation: str = ""  # empty when shared; otherwise it goes when the conversation is forgotten
    window: float | None = None  # seconds for which a call counts, by the store's clock


class Charge(NamedTuple):
    counter: Counter
    room: Amount | None  # refuse when the counter would then hold more than this; None only counts
    amount: Amount = 1


class Usage(NamedTuple):
    used: Amount  # an int when whole
    opens_in: float | None = None  # in a window: seconds until the charge would fit; None if it does, or never would


class Admission(NamedTuple):
    usage: Sequence[Usage] = ()  # one for each charge: after it if admitted, else as found
    refused_by: int | None = None  # index of the first charge that does not fit
    stale: bool = False  # the journal's version is not the caller's, so nothing was checked or written


class Cursor(NamedTuple):
    epoch: str = ""  # made with the journal's first entry, so that a forgotten and reused name is noticed
    position: int = 0


class Journal(NamedTuple):
    entries: Sequence[str]
    cursor: Cursor
    version: str  # set by the latest `append`; empty before the first


class Entry(NamedTuple):
    """Text to add to a conversation's journal."""

    conversation: str
    text: str
    expects: str = ""  # the journal version that the writer last read
    values: Mapping[str, str] = MappingProxyType({})  # written with the text, each replacing the value at its key


@runtime_checkable
class Store(Protocol):
    """Every method is one atomic step, is safe across threads, and raises only `StoreError`, in bounded time."""

    blocking: bool  # whether async callers must leave the event loop to use it

    def admit(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
        """Add every amount and write the entry, durably, or do nothing. The version does not change.

        `ticket` is unique to this execution; it names the call in a window for `refund`. Charges that name one
        counter must have one amount, which is added once.
        """

    def refund(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> None:
        """Take back each amount, never below zero, and write the entry at any version.

        A window gives back what the ticket was charged, whatever the amount here.
        The entry is dropped if its journal is gone, so a late refund does not revive a forgotten conversation.
        """

    def usage(self, charges: Sequence[Charge]) -> Sequence[Usage]:
        """Read counters without changing them."""

    def read(self, conversation: str, after: Cursor) -> Journal:
        """The entries after the cursor, or all of them if its epoch is not the journal's."""

    def lookup(self, conversation: str, keys: Sequence[str]) -> Sequence[str | None]:
        """The conversation's value for each key, or None where it has none."""

    def append(self, entry: Entry, version: str) -> bool:
        """Write the entry and set the version, unless the journal's version is not the expected one."""

    def forget(self, conversation: str) -> None:
        """Delete a conversation's journal, values and counters."""

    def counters(self, conversation: str = "") -> Iterator[tuple[Counter, Amount]]:
        """The counters above zero of one conversation, or the shared ones."""

    def reset(self, counters: Sequence[Counter]) -> None:
        """Set counters to zero."""

    def rename(self, old: Counter, new: Counter) -> None:
        """Move all that one counter holds to another that differs only in its target. Calls keep their expiry."""

    def conversations(self) -> Iterator[str]:
        """The name of everything that has a journal or counters, even if it has expired and is not yet deleted."""

    def values(self, conversation: str) -> Mapping[str, str]:
        """All of a conversation's keyed values."""

    def rewrite(self, conversation: str, end: Cursor, entries: Mapping[int, str], values: Mapping[str, str]) -> bool:
        """Replace entries (by index, from zero) and existing values, unless the journal no longer ends at `end`.

        The journal gets a new epoch and version, so every worker reads it afresh. Its idle time goes on.
        """

    def accept_loss(self) -> bool:
        """Let every worker go on with what the store holds now, even one that has yet to notice a loss.

        True if a loss was marked. A later loss is noticed anew.
        """

    def close(self) -> None: ...
