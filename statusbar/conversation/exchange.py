"""A request that is on its way, and what is read from its reply: the calls, the usage and a provider's history."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from statusbar.apis.base import Json, StreamReader
from statusbar.conversation import metering
from statusbar.conversation.agent import Agent, History
from statusbar.conversation.directory import Directory
from statusbar.history.held import Held
from statusbar.journal.index import HeldReply, held_key
from statusbar.plain import plain
from statusbar.stores import StoreError
from statusbar.tracker.digests import digest
from statusbar.tracker.events import Asked, CallSummary, Spent
from statusbar.turns import Call


class Exchange:
    """Send `request`, and hand the response to `complete`, or a stream to `saw`, `finish` and `end`."""

    def __init__(
        self, directory: Directory, agent: Agent, history: History, original: Mapping[str, Any], request: Json
    ) -> None:
        self.request, self.agent, self.api = request, agent, history.transcript.api
        self._directory, self._history, self._original = directory, history, original
        transcript = history.transcript
        self._held = Held(transcript.seen, len(transcript.seen), transcript.places[-1] if transcript.places else "", [])
        self._open = history.open_calls  # another list takes its place when the next request comes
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
            self._body, self._stream, self._history.unfinished = {}, stream, self

    def saw(self, calls: Sequence[Call]) -> None:
        """A stream has completed these calls, and the caller may run them before the reply ends."""
        agent, directory = self.agent, self._directory
        agent.requests.awaits_reply = False
        if calls and self._history.open_calls is self._open:
            agent.runtime.saw_tools([call.tool for call in calls])
            summaries = [(agent.runtime.rules.summarize(*call), call.arguments) for call in calls]
            directory.router.open_calls.open(agent, self._history, summaries)
            if agent.tally.queued and agent.journal.name is not None:
                self._tell_other_workers([call for call, _ in summaries])
        if calls and agent.follows_history:
            directory.proofs.given(agent, [call.id for call in calls])

    def _tell_other_workers(self, calls: list[CallSummary]) -> None:
        """One that has not seen the reply would take these calls for queued ones, which are already counted."""
        agent = self.agent
        with agent.journal.lock:
            queued = {call.tool for call in agent.tally.queued}
            if alike := tuple([call for call in calls if call.tool in queued]):
                agent.add(Asked(alike))
                agent.journal.owes = True
                self._save()

    def finish(self, body: Json) -> None:
        """The reply so far. A stream may call this a few times."""
        agent, api = self.agent, self.api
        reply = api.reply(self._original, body)
        messages = plain(reply.messages) if reply.held_as else reply.messages
        items = [api.read(message) for message in messages]
        calls = [call for item in items for call in item.calls]
        if self._history.offers_tools:  # the reply to a side request is not the agent's answer
            agent.requests.answer = "\n".join([item.text for item in items])
        self.saw(calls[len(self._open) :] if self._history.open_calls is self._open else ())
        held = self._held._replace(reply=messages)
        with agent.journal.lock:
            self._history.unfinished = self
            agent.held.update(dict.fromkeys(reply.held_as, held))
            if agent.runtime.settings.budget:
                self._meter(body, in_background=bool(reply.unfinished and self._original.get("background")))
            if reply.held_as and agent.journal.name is not None:
                summaries = [agent.runtime.rules.summarize(*call) for call in calls]
                carries = all(item.lets_bar_follow(agent.runtime.settings.placement == "message") for item in items)
                stored = HeldReply(summaries, held.place, held.end(api), carries)
                agent.journal.values.update(
                    {held_key(agent.path, digest(one)): stored.write() for one in reply.held_as}
                )
            self._save()
        if reply.unfinished:
            self._directory.unfinished[reply.unfinished] = self
        for parent in reply.held_as:
            self._directory.by_parent[agent.caller + parent] = agent

    def end(self) -> None:
        """No more of the reply will come."""
        api, request = self.api, self._original
        with self.agent.journal.lock:
            body, stream, self._body, self._stream = self._body, self._stream, None, None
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

    def _pay(self, total: Spent) -> None:
        """Usage comes as a running total, so only what is new is added."""
        paid = self._paid or Spent()
        more = Spent(int(self._paid is None), total.tokens - paid.tokens, total.usd - paid.usd, total.estimated)
        if any(more[:3]):
            self.agent.add(more)
        self._paid = total

    def _save(self) -> None:
        journal = self.agent.journal
        try:
            if journal.values or journal.owes or (journal.unsaved and self.agent.runtime.settings.budget):
                journal.save()
        except StoreError as error:
            self.agent.runtime.store_failed(error, journal.id)
