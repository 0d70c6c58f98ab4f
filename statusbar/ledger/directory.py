"""A bounded cache of conversations. Named ones can be rebuilt from the store, and others from their history."""

from collections import OrderedDict
from collections.abc import Iterable
from threading import Lock, RLock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from statusbar.apis.base import Api
from statusbar.ledger.conversation import Conversation
from statusbar.ledger.lineage import TailKey, tail_key
from statusbar.ledger.named import NamedConversation
from statusbar.ledger.open_calls import OpenCalls
from statusbar.ledger.services import Services
from statusbar.ledger.unnamed import UnnamedConversation

MOST_CONVERSATIONS = 1000
MOST_CHARACTERS = 200_000_000


class _Listing(NamedTuple):
    size: int
    tail: TailKey | None


class Directory:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._lock = Lock()
        self.open_calls = OpenCalls()
        self._recent: OrderedDict[Conversation, _Listing] = OrderedDict()
        self._size = 0
        self._by_tail: dict[TailKey, dict[UnnamedConversation, None]] = {}
        self._by_name: WeakValueDictionary[str, NamedConversation] = WeakValueDictionary()
        self.by_parent: WeakValueDictionary[str, Conversation] = WeakValueDictionary()
        self.unfinished: WeakValueDictionary[str, Any] = WeakValueDictionary()  # exchanges, by their response's id

    def named(self, name: str, dialect: Api) -> NamedConversation:
        with self._lock:
            conversation = self._by_name.get(name)
            if conversation is None:
                conversation = self._by_name[name] = NamedConversation(self._services, dialect, name)
            elif conversation in self._recent:
                self._recent.move_to_end(conversation)
                return conversation
        self.file(conversation)
        return conversation

    def ending_at(self, tails: Iterable[TailKey]) -> list[UnnamedConversation]:
        keys = list(tails)
        with self._lock:
            return [conversation for key in keys for conversation in self._by_tail.get(key, ())]

    def file(self, conversation: Conversation) -> None:
        """List a conversation under its present history, and make room."""
        items = conversation.history.items
        tail = tail_key(len(items), items[-1]) if items and isinstance(conversation, UnnamedConversation) else None
        evicted = []
        with self._lock:
            self._unlist(conversation)
            self._recent[conversation] = _Listing(conversation.history.size, tail)
            self._size += conversation.history.size
            if tail and isinstance(conversation, UnnamedConversation):
                self._by_tail.setdefault(tail, {})[conversation] = None
            while len(self._recent) > MOST_CONVERSATIONS or (self._size > MOST_CHARACTERS and len(self._recent) > 1):
                evicted.append(next(iter(self._recent)))
                self._unlist(evicted[-1])
        for old in evicted:
            self.open_calls.close(old)

    def retire(self, conversation: Conversation) -> None:
        """An heir has taken its place. It stays only if a provider's response id may still lead back to it."""
        self.open_calls.close(conversation)
        if not conversation.held:
            with self._lock:
                self._unlist(conversation)

    def drop(self, name: str) -> None:
        with self._lock:
            conversation = self._by_name.pop(name, None)
            if conversation:
                self._unlist(conversation)
        if conversation:
            self.open_calls.close(conversation)
            conversation.held.clear()

    def _unlist(self, conversation: Conversation) -> None:
        listing = self._recent.pop(conversation, None)
        if listing:
            self._size -= listing.size
            if listing.tail and isinstance(conversation, UnnamedConversation):
                del self._by_tail[listing.tail][conversation]
                if not self._by_tail[listing.tail]:
                    del self._by_tail[listing.tail]

    def after_fork(self) -> None:
        """The threads that held these locks do not exist in the child."""
        self._lock, self.open_calls.lock = Lock(), Lock()
        for conversation in [*self._recent, *self._by_name.values()]:
            if conversation.name is not None and not conversation.lock.acquire(blocking=False):
                self.drop(conversation.name)  # caught in mid-step, so it is read again from the store
            conversation.lock = RLock()
