"""A request's way in: take in what is new in its history, add the bars, and give its `Exchange`."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from statusbar.apis.base import Api
from statusbar.conversation.agent import Agent
from statusbar.conversation.batch import Batch, current_worker
from statusbar.conversation.context import innermost_block
from statusbar.conversation.directory import Directory
from statusbar.conversation.exchange import Exchange, Sent
from statusbar.conversation.execution import RUNNING
from statusbar.conversation.sync import Sync
from statusbar.history.held import Held, earlier_messages
from statusbar.history.transcript import Transcript
from statusbar.threads import is_large

if TYPE_CHECKING:
    from statusbar.apis.billing import Billing
    from statusbar.conversation.aside import Aside
    from statusbar.conversation.reservation import Reservation
    from statusbar.state import State, TurnState

_KEPT_HISTORIES = 5
_KEPT_HELD = 8
_LONG_HISTORY = 200  # messages; after an edit all are read again, which would block the event loop


class Route(NamedTuple):
    """How a request is sent."""

    provider: str  # its URL or its provider's name, for its price
    awaits_reply: bool
    is_sent: bool = True


class Requester:
    """Prepares the requests of one agent. `identify/` has a subclass that first finds the agent of each request."""

    def __init__(self, directory: Directory, agent: Agent | None, caller: str = "") -> None:
        """`caller` separates the clients of a proxy. An id that one caller has seen is never found for another."""
        self.directory, self.runtime, self.agent, self.caller = directory, directory.runtime, agent, caller

    def project(self, request: Mapping[str, Any], api: Api, provider: str = "") -> dict[str, Any]:
        return self._send(request, api, None, Route(provider, False)).request

    async def aproject(self, request: Mapping[str, Any], api: Api, provider: str = "") -> dict[str, Any]:
        return (await self._asend(request, api, None, Route(provider, False))).request

    def begin(
        self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None = None, provider: str = ""
    ) -> Exchange:
        """For a caller that will see the reply. `objects` are its own messages, where the request holds copies."""
        sent = self._begin(request, api, objects, Route(provider, True))
        return Exchange(self.directory, self.caller, api, request, sent, current_worker())

    async def abegin(
        self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None = None, provider: str = ""
    ) -> Exchange:
        sent = await self._asend(request, api, objects, Route(provider, True))
        return Exchange(self.directory, self.caller, api, request, sent, current_worker())

    def is_counted(self, request: object) -> bool:
        """Whether the request is that of a `with call:` block around us. A wrapped client then sends it as it is."""
        if self.runtime.settings.budget is None:
            return False
        from statusbar.conversation.retries import is_counted

        return is_counted(self.runtime, self.agent, request)

    async def afind(self, request: Mapping[str, Any], api: Api) -> Agent:
        return (await self._asend(request, api, None, Route("", True, is_sent=False))).agent

    def aside(self, request: Mapping[str, Any], billing: "Billing", provider: str = "", *, steps: int = 0) -> "Aside":
        """Reserve a request that is no turn of an agent. If no conversation is at hand, it gets a new private one."""
        from statusbar.conversation.aside import Aside

        block, running = innermost_block(self.runtime), RUNNING.get()
        inside = running.agent if running and running.runtime is self.runtime else None
        agent = self.agent or (block.agent if block else inside) or self.directory.private()
        return Aside(agent, billing, request, provider, steps=steps)

    def state(self, request: Mapping[str, Any], api: Api) -> "State":
        assert self.agent is not None
        return self._look(self.agent, request, api)

    def add_turn(self, agent: Agent, request: Mapping[str, Any], api: Api) -> "TurnState":
        from statusbar.conversation.snapshot import turn_state_of

        with agent.journal.lock:
            if agent.histories and agent.histories[0].api is api:
                agent.histories[0].follow(api.messages(request), None)
            else:
                self._follow(agent, api, self._with_held(agent, request, api, api.messages(request)))
            transcript, todos = agent.histories[0], agent.tally.plan.todos
            Sync(agent, transcript, api.offered_tools(request), looking=True).run()
            state, news = (
                turn_state_of(agent, transcript.bars.get(len(transcript.items) - 1, ""), todos),
                agent.take_news(),
            )
        agent.conclude(news)
        return state

    def objects(self, package: str) -> Sequence[Any]:
        """The message objects that the caller gave this SDK. Only a request with no name needs them, as proof."""
        return ()

    def unfinished(self, response_id: str) -> Exchange | None:
        """The exchange of a response that is made in the background, and is now being fetched."""
        return self.directory.unfinished.get(response_id)

    def hold(self, parent: str, messages: list[Any], *, new: bool) -> None:
        """The caller has started or added to a provider's history, without asking the model."""
        by_parent = self.directory.by_parent
        if new:
            by_parent[self.caller + parent] = holder = self.directory.private()
            holder.is_unnamed, holder.held[parent] = True, Held([], 0, "", messages)
            self.directory.used(holder)
        elif (found := by_parent.get(self.caller + parent)) and (held := found.held.get(parent)):
            found.held[parent] = held._replace(reply=held.reply + messages)

    def held(self, parent: str, agent: Agent | None = None) -> Held | None:
        """What this process knows of a provider's history. An agent may not read that of another conversation."""
        holder = self.directory.by_parent.get(self.caller + parent)
        return holder.held.get(parent) if holder and (agent in (None, holder) or holder.is_unnamed) else None

    async def _asend(self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None, route: Route) -> Sent:
        agent, messages = self._given(), api.messages(request)
        # A short history is read on the event loop, unless its new messages are large or another thread holds the lock.
        known = len(latest[0].seen) if agent and (latest := agent.histories) else 0
        is_slow = (
            len(messages) > _LONG_HISTORY or is_large(messages[known:] or messages) or bool(agent and agent.is_busy)
        )
        work = partial(self._begin if route.awaits_reply else self._send, request, api, objects, route)
        return await self.runtime.off_loop(
            work, is_slow=is_slow, undo=lambda sent: sent.bill.withdraw() if sent.bill else None
        )

    def _given(self) -> Agent | None:
        return self.agent

    def _begin(self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None, route: Route) -> Sent:
        """Like `_send`, but a request may also resume one that the provider paused.

        Such a request belongs to the paused request's conversation, and gets the same output cap.
        """
        token = api.billing.resume_token(request) if self.runtime.settings.budget else ""
        if not token or (paused := self.unfinished(self.caller + token)) is None:
            return self._send(request, api, objects, route)
        if (cap := api.billing.terms(paused.request).cap) and self.runtime.settings.mode == "enforce":
            request = api.billing.capped(request, cap, route.provider)
        bound = copy(self)
        bound.agent = self.agent or paused.agent
        return bound._send(request, api, objects, route)

    def _send(self, request: Mapping[str, Any], api: Api, objects: Sequence[Any] | None, route: Route) -> Sent:
        assert self.agent is not None
        return self._serve(self.agent, request, api, route)

    def _serve(self, agent: Agent, request: Mapping[str, Any], api: Api, route: Route) -> Sent:
        runtime, settings, journal = self.runtime, self.runtime.settings, agent.journal
        own, offered = api.messages(request), api.offered_tools(request)
        if offered:
            runtime.saw_tools(offered, journal.whose, offered=True)
        if runtime.ruled and route.is_sent:
            from statusbar.conversation.hosted import check_hosted_tools

            check_hosted_tools(runtime, request, api)
        if running := RUNNING.get():
            # A request from inside a guarded call shows that the call runs a subagent. The exception is a dispatcher
            # that asks a model about the call which it is handing on, with no tools and as the same agent.
            running.has_subagent |= bool(offered) or agent is not running.agent or not running.hands_on
        if runtime.unbound_guards and (block := innermost_block(runtime)) and block.agent.journal is journal:
            journal.guards.update(runtime.unbound_guards)
        with journal.lock:
            messages = self._with_held(agent, request, api, own)
            transcript = self._follow(agent, api, messages)
            reservation = _reservation(agent, request, api, route) if settings.budget and route.is_sent else None
            sync = Sync(agent, transcript, offered, compacts=api.compacts(request), reservation=reservation)
            agent.unheld = "" if route.is_sent else None
            sync.run()
            unheld, agent.unheld = agent.unheld, None
            if not sync.is_aside:
                journal.latest_asker, agent.batch, agent.answer_text = agent.path, None, ""
                if transcript.items and transcript.items[-1].role == "model":
                    _take_last_reply(agent, transcript)
            if settings.mode == "observe":
                sent = dict(request)
            else:
                sent = api.with_messages(request, transcript.with_bars(messages, len(messages) - len(own)))
                if route.awaits_reply and runtime.needs_usage:
                    sent = api.with_usage(sent)
            history = Held(transcript.seen, len(transcript.seen), "".join(transcript.places[-1:]), [])
            news, end = agent.take_news(), transcript.end
        self.directory.used(agent)
        if news or reservation:
            agent.conclude(news, reservation.refusal if reservation else None)
        if unheld:
            if reservation and (bill := reservation.bill()):
                bill.withdraw()
            raise ValueError(unheld)
        if reservation:
            return Sent(reservation.capped(sent), agent, history, end, sync.is_aside, reservation.bill())
        return Sent(sent, agent, history, end, sync.is_aside, None)

    def _look(self, agent: Agent, request: Mapping[str, Any], api: Api) -> "State":
        """The state as it would be after this request. It works on a copy, so nothing is changed or stored."""
        from statusbar.conversation.snapshot import state_of

        with agent.journal.lock:
            messages = self._with_held(agent, request, api, api.messages(request))
            agent.journal.catch_up()
            agent.check_generation()
            agent = agent.scratch()
        transcript = self._follow(agent, api, messages)
        reservation = _reservation(agent, request, api, Route("", False)) if self.runtime.settings.budget else None
        offered = api.offered_tools(request)
        Sync(agent, transcript, offered, compacts=api.compacts(request), looking=True, reservation=reservation).run()
        return state_of(agent, transcript.newest_bar())

    def _with_held(self, agent: Agent, request: Mapping[str, Any], api: Api, messages: list[Any]) -> list[Any]:
        """The whole history, of which a request may carry only the part that the provider does not hold."""
        if not (parent := api.parent(request)):
            return messages
        held = self.held(parent, agent)
        held = held if held and held.leads_to(messages, api) else None
        return earlier_messages(agent.journal, agent.path, parent, held) + messages

    def _follow(self, agent: Agent, api: Api, messages: list[Any]) -> Transcript:
        """Picks the agent's transcript that has most in common with these messages, and makes it follow them."""
        best, most = None, 0
        for transcript in agent.histories:
            common = transcript.common(messages) if transcript.api is api else 0
            # A system prompt in common is not enough.
            if common > most and (transcript.turns and transcript.turns[0].end < common):
                best, most = transcript, common
        if best is None:
            settings = self.runtime.settings
            best = Transcript(api, own_message=settings.placement == "message", defused=settings.defuse)
        elif not agent.journal.writes:
            best = best.copy()
        elif most < len(best.seen):  # after an edit, each held history pins an old copy; the journal can replace it
            agent.held = dict(islice(agent.held.items(), max(len(agent.held) - _KEPT_HELD, 0), None))
        if not agent.histories or agent.histories[0] is not best:
            agent.histories = [best, *[one for one in agent.histories if one is not best]]
            if len(agent.histories) > _KEPT_HISTORIES:  # a side request is the likeliest never to come back
                agent.histories.remove(min(agent.histories[:0:-1], key=lambda one: len(one.turns) > 1))
        best.follow(messages, most)
        return best


def _reservation(agent: Agent, request: Mapping[str, Any], api: Api, route: Route) -> "Reservation":
    from statusbar.conversation.reservation import Reservation

    return Reservation(agent, api.billing, request, route.provider, awaits_reply=route.awaits_reply)


def _take_last_reply(agent: Agent, transcript: Transcript) -> None:
    """A history may end in the model's own turn, as when its calls have waited for a person's approval."""
    items = transcript.items[transcript.turns[-1].end + 1 if transcript.turns else 0 :]
    agent.answer_text, agent.batch = items[-1].text, Batch(current_worker())
    agent.batch.calls = [agent.summarize(*call) for item in items for call in item.calls]
