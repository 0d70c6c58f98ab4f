"""A request that is on its way, and what is read from its reply: the calls, the usage and a provider's history."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from statusbar.apis.base import Api, Json, StreamReader
from statusbar.conversation import metering, unguarded
from statusbar.conversation.agent import Agent
from statusbar.conversation.batch import Batch
from statusbar.conversation.directory import Directory
from statusbar.history.held import Held
from statusbar.journal.index import HeldReply, held_key
from statusbar.journal.journal import new_id
from statusbar.plain import plain
from statusbar.tracker.digests import digest
from statusbar.tracker.events import Spent
from statusbar.turns import Call, Item, ProviderCall


class Sent(NamedTuple):
    """A request with its bars, and what is needed to read its reply."""

    request: Json
    agent: Agent
    history: Held  # as it stood then
    end: str  # the place by which its step was taken
    is_aside: bool


class Exchange:
    """Send `request`, and hand the response to `complete`, or a stream to `saw`, `finish` and `end`."""

    def __init__(
        self, directory: Directory, caller: str, api: Api, original: Mapping[str, Any], sent: Sent, worker: int
    ) -> None:
        self.request, self.agent, self._held, self._end, self._is_aside = sent
        self.api, self._directory, self._caller, self._original = api, directory, caller, original
        self._batch = Batch(worker)
        self._provider_calls = 0  # those of the reply that have been counted
        self._paid: Spent | None = None
        self._body: Json | None = None  # the reply so far, until its cost is known or estimated
        self._stream: StreamReader | None = None

    @property
    def added_usage(self) -> bool:
        """Whether the stream will end in a chunk that the budget asked for, and the caller did not."""
        return self.request.get("stream_options") != self._original.get("stream_options")

    def opened(self, stream: StreamReader | None) -> None:
        """The model is answering, so the turn costs something even if the caller reads none of it."""
        if self.agent.runtime.settings.budget and self._paid is None:
            self._body, self._stream, self.agent.unfinished[self] = {}, stream, None

    def saw(self, calls: Sequence[Call]) -> None:
        """A stream has completed these calls, and the caller may run them before the reply ends."""
        agent, batch = self.agent, self._batch
        if calls:
            agent.runtime.saw_tools([call.tool for call in calls], agent.journal.whose)
            summaries = [agent.summarize(*call) for call in calls]
            batch.calls += summaries
            agent.replies, agent.batch = {**agent.replies, self._end: batch}, batch
            agent.replied(summaries)

    def finish(self, body: Json) -> None:
        """The reply so far. A stream may call this a few times."""
        agent, api = self.agent, self.api
        reply = api.reply(self._original, body)
        messages = plain(reply.messages) if reply.held_as else reply.messages
        items = [api.read(message) for message in messages]
        if not self._is_aside:
            agent.answer_text = "\n".join([item.text for item in items])
        self.saw([call for item in items for call in item.calls][len(self._batch.calls) :])
        held = self._held._replace(reply=messages)
        with agent.journal.lock:
            if len(self._batch.calls) == 1 and agent.batch is self._batch:
                agent.batch = None
            self._count_provider_calls(items)
            agent.held.update(dict.fromkeys(reply.held_as, held))
            agent.replied((), reply.held_as)
            if agent.runtime.settings.budget:
                self._meter(body, in_background=bool(reply.unfinished and self._original.get("background")))
            if reply.held_as and not agent.is_unnamed:
                carries = all(item.lets_bar_follow(agent.runtime.settings.placement == "message") for item in items)
                stored = HeldReply(self._batch.calls, held.place, held.end(api), carries).write()
                agent.journal.values.update({held_key(agent.path, digest(one)): stored for one in reply.held_as})
            self._save()
        if reply.unfinished:
            self._directory.unfinished[reply.unfinished] = agent.background = self
        for parent in reply.held_as:
            self._directory.by_parent[self._caller + parent] = agent

    def _count_provider_calls(self, items: list[Item]) -> None:
        """The provider has run them by now, and a later history may leave them out."""
        answered = {result.call_id for item in items for result in item.results}
        taken_back = {id for item in items for id in item.withdrawn} - answered
        calls = [
            one for item in items for one in item.calls if isinstance(one, ProviderCall) and one.id not in taken_back
        ]
        for call in calls[self._provider_calls :]:
            unguarded.count(self.agent, self.agent.summarize(*call), ticket=new_id())
            self._provider_calls, self.agent.journal.owes = self._provider_calls + 1, True

    def end(self) -> None:
        """No more of the reply will come."""
        api, request = self.api, self._original
        with self.agent.journal.lock:
            body, stream, self._body, self._stream = self._body, self._stream, None, None
            self.agent.unfinished.pop(self, None)
            if body is None:
                return
            usage = None
            with suppress(
                ValueError, TypeError, LookupError, AttributeError
            ):  # a reply that cannot be read still costs
                body = stream.body() if stream else body
                usage = api.usage(body)
            sent = [self._held.messages(), api.with_messages(request, [])]
            self._pay(metering.estimate(self.agent, api.model(request, body), sent, body, usage))
            self._save()

    def complete(self, body: Json) -> None:
        self.finish(body)
        self.end()

    async def afinish(self, body: Json) -> None:
        await self.agent.runtime.off_loop(partial(self.finish, body))

    async def aend(self) -> None:
        if self._body is not None:
            await self.agent.runtime.off_loop(self.end)

    async def acomplete(self, body: Json) -> None:
        await self.agent.runtime.off_loop(partial(self.complete, body))

    def _meter(self, body: Json, *, in_background: bool) -> None:
        usage, is_whole = self.api.usage(body), self._stream is None or self._stream.ended
        if usage.reported:
            self._pay(metering.cost_of(self.agent, self.api.model(self._original, body), usage))
        elif not in_background:
            self._pay(self._paid or Spent())
        self._body = None if in_background or (usage.reported and is_whole) else body
        self.agent.unfinished[self] = None

    def _pay(self, total: Spent) -> None:
        """Usage comes as a running total, so only what is new is added."""
        paid = self._paid or Spent()
        more = Spent(int(self._paid is None), total.tokens - paid.tokens, total.usd - paid.usd, total.estimated)
        if any(more[:3]):
            self.agent.add(more._replace(settles=self._end))
        self._paid = total

    def _save(self) -> None:
        journal = self.agent.journal
        if journal.values or journal.owes or (journal.unsaved and self.agent.runtime.settings.budget):
            self.agent.write(journal.save)
