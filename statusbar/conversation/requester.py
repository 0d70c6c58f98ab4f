"""A request's way in: find its conversation, take in what is new, and add the bars."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from statusbar.apis.base import Api
from statusbar.conversation.agent import Agent, History
from statusbar.conversation.directory import Directory
from statusbar.conversation.exchange import Exchange
from statusbar.conversation.gate import note_request
from statusbar.conversation.trail import current_requester
from statusbar.history.held import Held, earlier_messages
from statusbar.history.misplaced import drop_strangers
from statusbar.history.origin import callers_messages
from statusbar.history.sync import Sync
from statusbar.history.transcript import Unseen
from statusbar.history.unnamed import UnnamedRequest, new_transcript, new_unnamed
from statusbar.tracker.matching import is_same_batch

if TYPE_CHECKING:
    from statusbar.state import State

_KEPT_HISTORIES = 5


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
        note_request()
        exchange, carried = self._begin(request, api, objects, current_requester(), sees_replies)
        self.directory.router.follow(exchange.agent, carried=carried)
        return exchange

    async def abegin(self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None = None) -> Exchange:
        note_request()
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
                if answered := _answered_by(agent, history):
                    router.open_calls.close(agent, answered)
                history.open_calls, history.end = [], agent.tally.end
                history.offers_tools, history.sees_replies = bool(found.offered) or not agent.offered, sees_replies
                if transcript.items and transcript.items[-1].role not in ("user", "result"):
                    router.open_calls.open(agent, history, _unanswered(agent, history))
                router.asked(agent, requester, sees_replies=sees_replies)
            agent.requests.tools.update(agent.offered)
            if history.offers_tools:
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
            if agent.requests.guessed and not looking:
                drop_strangers(agent, history.transcript.items[common:])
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
            if common > most and any(item.role in ("user", "result") for item in islice(transcript.items, common)):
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
            if len(histories) > _KEPT_HISTORIES:  # a side request is the likeliest never to come back
                dropped = next((one for one in histories[:0:-1] if not one.offers_tools), histories[-1])
                histories.remove(dropped)
                self.directory.router.open_calls.close(agent, [] if looking else [dropped])
            agent.histories = histories
        return best, most


def _end_earlier(agent: Agent) -> None:
    """A stream that was dropped half-read is paid for when the next request comes."""
    for history in agent.histories if agent.runtime.settings.budget else ():
        if history.unfinished:
            history.unfinished.end()


def _answered_by(agent: Agent, history: History) -> list[History]:
    """The histories whose open calls this one's latest request ends: itself, or the one that it was cut from."""
    if history.open_calls or len(agent.histories) == 1:
        return [history] if history.open_calls else []
    shown = next((turn.calls for turn in reversed(history.transcript.turns) if turn.calls), ())
    return [other for other in agent.histories if shown and is_same_batch(other.asked, shown)][:1]


def _unanswered(agent: Agent, history: History) -> list[tuple[Any, Any]]:
    """The calls that end a history, as when they wait for a person's approval."""
    transcript = history.transcript
    items = transcript.items[transcript.turns[-1].end + 1 if transcript.turns else 0 :]
    return [(agent.runtime.rules.summarize(*call), call.arguments) for item in items for call in item.calls]
