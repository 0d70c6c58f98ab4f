"""A request that is on its way, and what is read from its reply: the calls, the usage and a provider's history."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from statusbar.apis.base import Api, Json, StreamReader
from statusbar.conversation import unguarded
from statusbar.conversation.agent import Agent
from statusbar.conversation.batch import Batch
from statusbar.conversation.directory import Directory
from statusbar.history.held import Held
from statusbar.journal.index import HeldReply, held_key
from statusbar.journal.journal import new_id
from statusbar.plain import plain
from statusbar.tracker.digests import digest
from statusbar.turns import Call, Item, ProviderCall

if TYPE_CHECKING:
    from statusbar.conversation.bill import Bill


class Sent(NamedTuple):
    """A request with its bars, and what is needed to read its reply."""

    request: Json
    agent: Agent
    history: Held  # the request's history, in case the provider goes on to hold it
    end: str  # the place of the last message that the model has to answer
    is_aside: bool
    bill: "Bill | None"


class Exchange:
    """Send `request`, and hand the response to `complete`, or a stream to `saw`, `finish` and `end`.

    If no reply comes, say why with `fail`.
    """

    def __init__(
        self, directory: Directory, caller: str, api: Api, original: Mapping[str, Any], sent: Sent, worker: int
    ) -> None:
        self.request, self.agent, self._held, self._end, self._is_aside, self.bill = sent
        self.api, self._directory, self._caller, self._original = api, directory, caller, original
        self._batch = Batch(worker)
        self._provider_calls = 0  # how many of the reply's provider calls have been counted
        self._in_background = False  # the rest of its reply will be fetched later
        self._stream: StreamReader | None = None

    @property
    def added_usage(self) -> bool:
        """Whether the stream will end in a chunk that the budget asked for, and the caller did not."""
        return self.request.get("stream_options") != self._original.get("stream_options")

    def opened(self, stream: StreamReader | None) -> None:
        self._stream = stream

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
        """Take in the reply as it stands so far. A stream may call this more than once."""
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
            self._in_background = bool(reply.unfinished and self._original.get("background"))
            is_whole = not reply.unfinished and (self._stream is None or self._stream.ended)
            is_whole &= body.get("status") != "cancelled" or bool(body.get("usage"))  # else its cost is still unknown
            # An estimate is not worth a write of its own while the stream may still give its usage.
            is_paid = self.bill and is_whole and self.bill.answered(body, messages, has_calls=bool(self._batch.calls))
            if reply.held_as and (agent.journal.name or not agent.is_unnamed):
                carries = all(item.lets_bar_follow(agent.runtime.settings.placement == "message") for item in items)
                stored = HeldReply(self._batch.calls, held.place, held.end(api), carries).write()
                agent.journal.values.update({held_key(agent.path, digest(one)): stored for one in reply.held_as})
            if is_paid or agent.journal.values or agent.journal.owes:
                agent.write(agent.journal.save)
        if self._in_background:
            self._directory.unfinished[reply.unfinished] = agent.background[reply.unfinished] = self
        elif agent.background:
            agent.background.pop(str(body.get("id")), None)
        if self.bill and (token := api.billing.pause_token(body)):
            self._directory.unfinished[self._caller + token] = agent.background["paused"] = self
        for parent in reply.held_as:
            self._directory.by_parent[self._caller + parent] = agent

    def _count_provider_calls(self, items: list[Item]) -> None:
        """Counts the calls that the provider has run itself, now, because a later history may leave them out."""
        answered = {result.call_id for item in items for result in item.results}
        taken_back = {id for item in items for id in item.withdrawn} - answered
        calls = [
            one for item in items for one in item.calls if isinstance(one, ProviderCall) and one.id not in taken_back
        ]
        for call in calls[self._provider_calls :]:
            unguarded.count(self.agent, self.agent.summarize(*call), call.arguments, ticket=new_id())
            self._provider_calls, self.agent.journal.owes = self._provider_calls + 1, True

    def end(self) -> None:
        """No more of the reply will come."""
        if self.bill and not self._in_background:
            self.bill.ended()
            self.bill.save()

    def fail(self, failure: BaseException | int | None) -> None:
        """The request ended in this exception or HTTP status, and not in a reply."""
        if self.bill:
            self.bill.failed(failure)
            self.bill.save()

    def complete(self, body: Json) -> None:
        self.finish(body)
        self.end()

    async def afinish(self, body: Json) -> None:
        await self.agent.off_loop(partial(self.finish, body))

    async def aend(self) -> None:
        if self.bill:
            await self.agent.off_loop(self.end)

    async def acomplete(self, body: Json) -> None:
        await self.agent.off_loop(partial(self.complete, body))

    async def afail(self, failure: BaseException | int | None) -> None:
        if self.bill:
            await self.agent.off_loop(partial(self.fail, failure))
