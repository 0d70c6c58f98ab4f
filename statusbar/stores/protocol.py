"""What the ledger needs from a store: counters that are charged atomically, and a journal for each conversation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable


class StoreError(Exception):
    """The store is down, locked, full, damaged or of a newer format. The message names the cause."""


class Counter(NamedTuple):
    """The calls made under one quota to one target."""

    quota: str
    target: str
    conversation: str = ""  # empty when shared; otherwise it goes when the conversation is forgotten
    window: float | None = None  # seconds for which a call counts, by the store's clock


class Charge(NamedTuple):
    counter: Counter
    room: int | None  # refuse when the counter already holds this many; None only counts


class Usage(NamedTuple):
    used: int
    opens_in: float | None = None  # for a full window: seconds until `used` falls below the charge's room


class Admission(NamedTuple):
    usage: Sequence[Usage] = ()  # one for each charge: after it if admitted, else as found
    refused_by: int | None = None  # index of the first charge with no room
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


@runtime_checkable
class Store(Protocol):
    """Every method is one atomic step, is safe across threads, and raises only `StoreError`, in bounded time."""

    blocking: bool  # whether async callers must leave the event loop to use it

    def admit(self, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
        """Add one to every counter and write the entry, durably, or do nothing. The version does not change.

        `ticket` is unique to this execution; it names the call in a window for `refund`.
        """

    def refund(self, counters: Sequence[Counter], ticket: str, entry: Entry | None = None) -> None:
        """Take back one admitted call from each counter, never below zero, and write the entry at any version.

        The entry is dropped if its journal is gone, so a late refund does not revive a forgotten conversation.
        """

    def usage(self, charges: Sequence[Charge]) -> Sequence[Usage]:
        """Read counters without changing them."""

    def read(self, conversation: str, after: Cursor) -> Journal:
        """The entries after the cursor, or all of them if its epoch is not the journal's."""

    def append(self, entry: Entry, version: str) -> bool:
        """Write the entry and set the version, unless the journal's version is not the expected one."""

    def forget(self, conversation: str) -> None:
        """Delete a conversation's journal and counters."""

    def counters(self, conversation: str = "") -> Iterator[tuple[Counter, int]]:
        """The counters above zero of one conversation, or the shared ones."""

    def reset(self, counters: Sequence[Counter]) -> None:
        """Set counters to zero."""

    def close(self) -> None: ...
