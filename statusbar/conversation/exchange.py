"""One request's way through: find its conversation, take in what is new, add the bars, and read the reply."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from statusbar.apis.base import Api, Json, StreamReader
from statusbar.conversation import metering
from statusbar.conversation.agent import Agent, History
from statusbar.conversation.directory import Directory
from statusbar.conversation.trail import current_requester
from statusbar.history.held import Held, earlier_messages
from statusbar.history.origin import callers_messages
from statusbar.history.sync import Sync
from statusbar.history.transcript import Unseen
from statusbar.history.turns import Call
from statusbar.history.unnamed import UnnamedRequest, new_transcript, new_unnamed
from statusbar.journal.index import HeldReply, held_key
from statusbar.plain import plain
from statusbar.stores import StoreError
from statusbar.tracker.digests import digest
from statusbar.tracker.events import Asked, CallSummary, Spent

if TYPE_CHECKING:
    from statusbar.state import State

_KEPT_HISTORIES = 3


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
                stored = HeldReply(summaries, held.place, held.end(api), all(api.read(one).carries for one in messages))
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


class Requester:
    """Sends the requests of one conversation, or of whichever each turns out to belong to."""

    def __init__(
        self, directory: Directory, agent: Agent | None = None, caller: str = "", tenant: str | None = None
    ) -> None:
        """No conversation passes from one `caller` to another. The `tenant` is for conversations with no id."""
        self.directory, self.runtime, self.agent = directory, directory.runtime, agent
        self._caller, self._tenant = caller, tenant

    def begin(
        self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None = None, *, sees_replies: bool = True
    ) -> Exchange:
        """`objects` are the caller's own messages, where the request holds copies of them."""
        exchange, carried = self._begin(request, api, objects, current_requester(), sees_replies)
        self.directory.router.follow(exchange.agent, carried=carried)
        return exchange

    async def abegin(self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None = None) -> Exchange:
        exchange, carried = await self.runtime.off_loop(
            partial(self._begin, request, api, objects, current_requester(), True)
        )
        self.directory.router.follow(exchange.agent, carried=carried)
        return exchange

    def objects(self, package: str) -> Sequence[Any]:
        """The messages that the caller has given this SDK, where nothing else says whose the request is."""
        return () if self.agent or self.directory.in_context() else callers_messages(package)

    def state(self, request: Mapping[str, Any], api: Api) -> "State":
        from statusbar.state import state_of

        with self._synced(request, api, None, current_requester(), looking=True) as (agent, history, _, _):
            return state_of(agent, history.transcript.newest_bar())

    def unfinished(self, response_id: str) -> Exchange | None:
        """The exchange of a response that is made in the background, and is now being fetched."""
        return self.directory.unfinished.get(response_id)

    def hold(self, parent: str, messages: list[Any], api: Api, *, new: bool) -> None:
        """The caller has started or added to a provider's history, without asking the model."""
        by_parent = self.directory.by_parent
        holder = (
            new_unnamed(self.runtime, api, self._caller, self._tenant) if new else by_parent.get(self._caller + parent)
        )
        if holder is None:
            return
        with holder.journal.lock:
            if held := Held([], 0, "", []) if new else holder.held.get(parent):
                holder.held[parent] = held._replace(reply=held.reply + messages)
        by_parent[self._caller + parent] = holder
        self.directory.used(holder)

    def held(self, parent: str) -> list[Any]:
        """What this process knows of a provider's history."""
        holder = self.directory.by_parent.get(self._caller + parent)
        held = holder.held.get(parent) if holder else None
        return held.messages() if held else []

    def _begin(
        self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None, requester: object, sees_replies: bool
    ) -> tuple[Exchange, bool]:
        settings, router = self.runtime.settings, self.directory.router
        with self._synced(request, api, objects, requester, looking=False) as (agent, history, messages, found):
            transcript = history.transcript
            if sees_replies or not found.unchanged:
                if history.open_calls:
                    router.open_calls.close(agent, [history])
                history.open_calls = []
                if transcript.items and transcript.items[-1].role not in ("user", "result"):
                    router.open_calls.open(agent, history, _unanswered(agent, history))
                router.asked(agent, requester, sees_replies=sees_replies)
            agent.requests.tools.update(agent.offered)
            agent.requests.answer = "".join([item.text for item in transcript.items[-1:] if item.role == "model"])
            agent.caller = self._caller
            if settings.mode == "observe":
                sent = dict(request)
            else:
                sent = api.with_messages(
                    request, transcript.with_bars(messages, len(messages) - len(api.messages(request)))
                )
                sent = (
                    api.with_usage(sent)
                    if settings.budget and sees_replies and (settings.budget.tokens or settings.budget.usd)
                    else sent
                )
            exchange = Exchange(self.directory, agent, history, request, sent)
            news, exceeded = agent.take_news(), agent.out_of_budget()
        self.directory.used(agent)
        agent.report_all(news)
        agent.stop_if(exceeded)
        return exchange, found.carried

    @contextmanager
    def _synced(
        self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None, requester: object, *, looking: bool
    ) -> Iterator[tuple[Agent, History, list[Any], UnnamedRequest]]:
        """The request's conversation, locked and up to date, with its whole history."""
        if not isinstance(request, Mapping):
            raise TypeError(f"expected a request body such as {{'messages': [...]}}, not {type(request).__name__}")
        messages = api.messages(request)
        objects = (
            objects if objects is not None and len(objects) == len(messages) else messages if objects is None else None
        )
        if (offered := api.offered_tools(request)) and not looking:
            self.runtime.saw_tools(offered, offered=True)
        agent = self.agent if self.agent and not self.agent.follows_history else self.directory.in_context()
        holder, held = self.agent if self.agent and self.agent.follows_history else None, None
        if parent := api.parent(request):
            found = self.directory.by_parent.get(self._caller + parent)
            # Another conversation's history is not this one's to read.
            if found and (agent is None or found is agent or found.follows_history):
                holder, held = found, found.held.get(parent)
                agent = agent or (None if found.follows_history else found)
            held = held if held and held.leads_to(messages, api) else None
            objects = None
        if agent is None:
            messages = ((held.messages() if held else [Unseen(parent)]) + messages) if parent else messages
        unnamed = UnnamedRequest(self.directory, api, messages, objects, requester)
        unnamed.caller, unnamed.tenant, unnamed.offered = self._caller, self._tenant, offered or ()
        unnamed.looking, unnamed.compacts = looking, api.compacts(request)
        if agent is None:
            if holder and not looking:
                _end_earlier(holder)
            with unnamed.synced(holder) as agent:
                yield agent, agent.histories[0], messages, unnamed
            return
        with agent.journal.lock:
            if parent:
                messages = earlier_messages(agent, parent, held) + messages
            if looking:
                agent.journal.catch_up()
                agent.check_generation()
                agent = agent.scratch()
            else:
                agent.offered = offered or agent.offered
                _end_earlier(agent)
                self.directory.router.settle(agent)
            history, common = self._history_of(agent, api, messages, looking)
            unnamed.unchanged = common == len(messages) == len(history.transcript.seen)
            history.transcript.follow(messages, common)
            sync = Sync(agent, history.transcript, looking=looking, compacts=unnamed.compacts)
            sync.offers_tools = bool(offered)
            sync.run()
            unnamed.carried = True
            yield agent, history, messages, unnamed

    def _history_of(self, agent: Agent, api: Api, messages: list[Any], looking: bool) -> tuple[History, int]:
        """The history that the request has most in common with, and how much."""
        best, most = None, 0
        for history in agent.histories:
            transcript = history.transcript
            common = transcript.common(messages) if transcript.api is api else 0
            if common > most and transcript.turns and transcript.turns[0].end < common:
                best, most = history, common
        if best and most < len(best.transcript.seen) and not looking:
            agent.held = {}  # they would keep every old history in memory, and the journal can stand in for them
        if best and (
            looking
            or (most < len(best.transcript.seen) and best.open_calls and not any(one.taken for one in best.open_calls))
        ):
            best = History(best.transcript.copy())
        best = best or History(new_transcript(self.runtime, api))
        if not agent.histories or agent.histories[0] is not best:
            histories = [best, *[history for history in agent.histories if history is not best]]
            if not looking:
                self.directory.router.open_calls.close(agent, histories[_KEPT_HISTORIES:])
            agent.histories = histories[:_KEPT_HISTORIES]
        return best, most


def _end_earlier(agent: Agent) -> None:
    """A stream that was dropped half-read is paid for when the next request comes."""
    for history in agent.histories if agent.runtime.settings.budget else ():
        if history.unfinished:
            history.unfinished.end()


def _unanswered(agent: Agent, history: History) -> list[tuple[Any, Any]]:
    """The calls that end a history, as when they wait for a person's approval."""
    transcript = history.transcript
    items = transcript.items[transcript.turns[-1].end + 1 if transcript.turns else 0 :]
    return [(agent.runtime.rules.summarize(*call), call.arguments) for item in items for call in item.calls]
