"""Where hidden turns are kept. A change to the stored form needs a new version and a way to read the old one.

A named conversation has a journal of its own. All others share a fixed number of slots. A slot is two journals that
take turns: when one is full, the other is emptied and written next. So the oldest records go and the total is bounded.
"""

import json
from array import array
from collections import OrderedDict
from dataclasses import asdict, dataclass, field
from secrets import token_hex
from threading import Lock

from statusbar.apis.base import Json
from statusbar.journal.format import hidden_journal
from statusbar.proxy.call_ids import IssuedIds
from statusbar.proxy.errors import store_failed
from statusbar.runtime import Runtime
from statusbar.stores import MemoryStore, StoreError
from statusbar.stores.protocol import Cursor, Entry
from statusbar.turns import Call

VERSION = 2  # version 1 lacks a record's `ids` and `prompt`
SLOTS = 256
JOURNAL_CHARACTERS = 250_000
_CACHED_JOURNALS = 2 * SLOTS + 1000
_ATTEMPTS = 50


@dataclass(slots=True)
class Record:
    """What the upstream must be sent in place of, or ahead of, what the agent saw."""

    root: str  # the same for all records of one history
    keys: list[str]  # by which a later request finds it
    messages: list[Json] = field(default_factory=list)
    refusals: list[tuple[int, Json]] = field(default_factory=list)  # of a mixed batch, by the call's position
    parent: str = ""  # the provider's own id for the response, when the provider holds the history
    # Earlier releases stored these for such a history if it had no name. They are still read, as its opening balance.
    spent: list[Call] = field(default_factory=list)  # all calls released under a quota so far
    asked: list[Call] = field(default_factory=list)  # the latest turn's other calls, whose results come next
    taken: list[str] = field(default_factory=list)  # digests of input that the provider kept from a failed request
    # What shows that a history with no name is this one, beside its call ids.
    ids: list[str] = field(default_factory=list)  # the signatures and item ids that the agent got
    prompt: str = ""  # a digest that must match, when another conversation might have the same ids


@dataclass(frozen=True, slots=True)
class _Journal:
    name: str
    cursor: Cursor = field(default_factory=Cursor)
    version: str = ""
    generation: int = 0
    size: int = 0
    records: tuple[Record, ...] = ()  # of a named conversation
    roots: "array[int]" = field(default_factory=lambda: array("q"))  # hashed; a slot's records are too many to cache


class RecordStore:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.issued_ids = IssuedIds()
        self._lock = Lock()
        self._read_so_far: OrderedDict[str, _Journal] = OrderedDict()

    def find(self, conversation: str | None, root: str) -> list[Record]:
        """Oldest first: all of a named conversation's records, or those with this root."""
        try:
            return self._find(conversation, root)
        except StoreError as error:
            store_failed(self._runtime, conversation, error)
            return []

    def put(self, conversation: str | None, record: Record) -> None:
        try:
            self._put(conversation, record)
        except StoreError as error:  # the calls are charged, so the reply must still go out
            self._runtime.reporter.report("store_error", conversation=conversation, reason=str(error))

    def claim(self, key: str) -> bool:
        """Whether no other process has claimed this key. Of two that try at once, at most one hears yes."""
        if isinstance(self._runtime.store, MemoryStore):
            return True
        try:
            if self._find(None, key):
                return False
            self._put(None, Record(key, [key]))
            return len(self._find(None, key)) == 1
        except StoreError:
            return False

    def _find(self, conversation: str | None, root: str) -> list[Record]:
        found: list[Record] = []
        for journal in self._journals(conversation, root):
            found += journal.records
            if hash(root) in journal.roots:
                start = journal.cursor._replace(position=journal.roots.index(hash(root)))
                texts = (text for text in self._runtime.store.read(journal.name, start).entries if root in text)
                found += [record for _, record in map(_decode, texts) if record.root == root]
        return found

    def _put(self, conversation: str | None, record: Record) -> None:
        store = self._runtime.store
        for _ in range(_ATTEMPTS):
            *older, journal = self._journals(conversation, record.root)
            if older and journal.size >= JOURNAL_CHARACTERS:
                if older[0].size:
                    store.forget(older[0].name)
                journal = _Journal(older[0].name, generation=journal.generation + 1)
            text = json.dumps([VERSION, journal.generation or 1, asdict(record)], separators=(",", ":"))
            if store.append(Entry(journal.name, text, journal.version), token_hex(8)):
                return
        raise StoreError("too many workers are writing hidden turns at once; run fewer workers")

    def _journals(self, conversation: str | None, root: str) -> list[_Journal]:
        """The one to write to comes last."""
        if conversation:
            return [self._read(hidden_journal(conversation), is_slot=False)]
        slot = int(root[:8], 16) % SLOTS
        pair = [self._read(hidden_journal(f"~{slot}{side}"), is_slot=True) for side in "ab"]
        return sorted(pair, key=lambda journal: journal.generation)

    def _read(self, name: str, *, is_slot: bool) -> _Journal:
        known = self._read_so_far.get(name) or _Journal(name)
        news = self._runtime.store.read(name, known.cursor)
        if news.cursor.epoch != known.cursor.epoch:
            known = _Journal(name)
        if news.entries:
            decoded = [_decode(text) for text in news.entries]
            size = known.size + sum(map(len, news.entries))
            records = () if is_slot else (*known.records, *(record for _, record in decoded))
            roots = known.roots + array("q", [hash(record.root) for _, record in decoded if is_slot])
            known = _Journal(name, news.cursor, news.version, decoded[-1][0], size, records, roots)
        with self._lock:
            self._read_so_far.pop(name, None)
            if known.size:
                self._read_so_far[name] = known
            if len(self._read_so_far) > _CACHED_JOURNALS:
                self._read_so_far.popitem(last=False)
        return known


def _decode(text: str) -> tuple[int, Record]:
    try:
        version, *rest = json.loads(text)
        if version not in (1, VERSION):
            raise StoreError(
                f"hidden turns are stored in format {version!r}, but this release reads up to {VERSION}; upgrade"
            )
        generation, fields = rest
        record = Record(**fields)
        record.refusals = [(position, result) for position, result in record.refusals]
        record.spent, record.asked = ([Call(*call) for call in calls] for calls in (record.spent, record.asked))
        return generation, record
    except (ValueError, TypeError) as error:
        raise StoreError("stored hidden turns are damaged; start a new conversation") from error
