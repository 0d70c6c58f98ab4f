"""A request's way through: find its conversation, take in what is new, and send it on with its bars."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import Any
from weakref import WeakSet

from statusbar.apis import api_named
from statusbar.apis.base import Api, Json
from statusbar.history.turns import Call
from statusbar.ledger.context import CALLERS, LATEST, NAMES, Local, current_requester
from statusbar.ledger.conversation import Conversation, Held
from statusbar.ledger.directory import Directory
from statusbar.ledger.history import Unseen
from statusbar.ledger.journal import hidden_journal
from statusbar.ledger.search import Search
from statusbar.ledger.services import Services
from statusbar.ledger.unnamed import DefaultLedger, UnnamedConversation
from statusbar.plain import plain
from statusbar.tracker.state import State


class Exchange:
    """One request to the model. An integration sends `request`, and hands the response to `finish`."""

    def __init__(
        self, directory: Directory, conversation: Conversation, original: Mapping[str, Any], request: Json
    ) -> None:
        self.request = request
        self.conversation = conversation
        self.api = conversation.history.dialect
        self._directory = directory
        self._original = original
        self._seen, self._length = conversation.history.seen, len(conversation.history.seen)

    def saw(self, calls: Sequence[Call]) -> None:
        """A stream has completed these calls, and the caller may run them before the reply ends."""
        conversation = self.conversation
        notes = [conversation.services.rules.note(call) for call in calls]
        with conversation.lock:
            conversation.awaits_reply = False
            self._directory.open_calls.add(conversation, notes)

    def finish(self, body: Json) -> None:
        """A stream may call this several times, each with more of the reply."""
        conversation, dialect = self.conversation, self.api
        reply = dialect.reply(self._original, body)
        reply = reply._replace(messages=plain(reply.messages))
        note = conversation.services.rules.note
        notes = [note(call) for message in reply.messages for call in dialect.read(message).calls]
        with conversation.lock:
            conversation.replied(reply, notes, Held(self._seen, self._length, reply.messages))
            conversation.awaits_reply = False
            self._directory.open_calls.open(conversation, notes)
            conversation.unfinished = self if reply.unfinished else None
        if reply.unfinished:
            self._directory.unfinished[reply.unfinished] = self
        for parent in reply.held_as:
            self._directory.by_parent[conversation.caller + parent] = conversation

    async def afinish(self, body: Json) -> None:
        if self.conversation.services.store.blocking:
            await asyncio.to_thread(self.finish, body)
        else:
            self.finish(body)


class Ledger:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.directory = Directory(services)
        self.default = DefaultLedger(services, api_named("openai_chat"))
        self.name: Local[str] = Local(NAMES)
        self.caller: Local[str] = Local(CALLERS)  # set by the proxy: no conversation passes from one to another
        self.latest: Local[Conversation] = Local(LATEST)
        _LEDGERS.add(self)

    def begin(self, request: Mapping[str, Any], dialect: Api, *, sees_replies: bool = True) -> Exchange:
        return self._make_latest(self._begin(request, dialect, current_requester(), sees_replies))

    async def abegin(self, request: Mapping[str, Any], dialect: Api, *, sees_replies: bool = True) -> Exchange:
        if not self.services.store.blocking:
            return self.begin(request, dialect, sees_replies=sees_replies)
        return self._make_latest(
            await asyncio.to_thread(self._begin, request, dialect, current_requester(), sees_replies)
        )

    def state(self, request: Mapping[str, Any], dialect: Api) -> State:
        with self._conversation(request, dialect, current_requester(), looking=True) as (found, messages, common):
            scratch = found.scratch()
            scratch.advance(messages, common)
        return scratch.state()

    def unfinished(self, response_id: str) -> Exchange | None:
        """The exchange of a response that is made in the background, and is now being fetched."""
        exchange: Exchange | None = self.directory.unfinished.get(response_id)
        return exchange if exchange and exchange.conversation.unfinished is exchange else None

    def hold(self, parent: str, messages: list[Any], dialect: Api, *, new: bool) -> None:
        """The caller has started or added to a provider's history, without asking the model."""
        caller = self.caller.get() or ""
        holder = UnnamedConversation(self.services, dialect) if new else self.directory.by_parent.get(caller + parent)
        if holder is None:
            return
        holder.caller = caller
        with holder.lock:
            if held := Held([], 0, []) if new else holder.held.get(parent):
                holder.held[parent] = held._replace(reply=held.reply + messages)
        self.directory.by_parent[caller + parent] = holder
        if new:
            self.directory.file(holder)

    def held(self, parent: str) -> list[Any]:
        """What this process knows of a provider's history."""
        holder = self.directory.by_parent.get((self.caller.get() or "") + parent)
        held = holder.held.get(parent) if holder else None
        return held.messages() if held else []

    def forget(self, name: str) -> None:
        self.services.store.forget(name)
        self.services.store.forget(hidden_journal(name))
        self.directory.drop(name)

    def _make_latest(self, exchange: Exchange) -> Exchange:
        if self.latest.get() is not exchange.conversation:
            self.latest.set(exchange.conversation)
        return exchange

    def _begin(self, request: Mapping[str, Any], dialect: Api, requester: object, sees_replies: bool) -> Exchange:
        settings, open_calls = self.services.settings, self.directory.open_calls
        with self._conversation(request, dialect, requester, looking=False) as (conversation, messages, common):
            unchanged = common == len(messages) == len(conversation.history.seen)
            news = conversation.advance(messages, common)
            if sees_replies or not unchanged:
                open_calls.close(conversation)
                if turn := conversation.unanswered_turn():
                    open_calls.open(conversation, conversation.notes(turn))
                conversation.sees_replies = conversation.awaits_reply = sees_replies
            conversation.requester, conversation.caller = requester, self.caller.get() or ""
            start = len(messages) - len(dialect.messages(request))
            sent = conversation.history.with_bars(messages, start, settings.placement == "message", settings.defuse)
            exchange = Exchange(self.directory, conversation, request, dialect.with_messages(request, sent))
            self.directory.file(conversation)
        if not conversation.sees_replies:
            self.default.nearest = conversation
        conversation.report(news)
        return exchange

    @contextmanager
    def _conversation(
        self, request: Mapping[str, Any], dialect: Api, requester: object, looking: bool
    ) -> Iterator[tuple[Conversation, list[Any], int]]:
        """The request's conversation, locked, with its whole history and how much of that is already known."""
        if not isinstance(request, Mapping):
            raise TypeError(f"expected a request body such as {{'messages': [...]}}, not {type(request).__name__}")
        messages, name = dialect.messages(request), self.name.get()
        holder, held = None, None
        if parent := dialect.parent(request):
            holder = self.directory.by_parent.get((self.caller.get() or "") + parent)
            # Another name's history is not this conversation's to read.
            if holder and (name is None or holder.name in (None, name)):
                held, name = holder.held.get(parent), name or holder.name
            if held and not held.leads_to(messages, dialect):
                held = None
        if name is not None:
            named = self.directory.named(name, dialect)
            with named.lock:
                named.speak(dialect)
                if parent:
                    messages = named.earlier(parent, held) + messages
                yield named, messages, named.history.common(messages)
            return
        if parent:
            messages = (held.messages() if held else [Unseen(parent)]) + messages
        search = Search(self.services, self.directory, dialect, messages, self.caller.get() or "", requester, looking)
        conversation, common = search.find(holder or self.latest.get())
        try:
            yield conversation, messages, common
        finally:
            conversation.lock.release()


_LEDGERS: WeakSet[Ledger] = WeakSet()


def _after_fork() -> None:
    for ledger in _LEDGERS:
        ledger.directory.after_fork()
        ledger.default.lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
