"""Finding the conversation of a guarded call that is bound to none.

It is the one named in the context; else the one in which this call is open; else this thread's latest that has to do
with this tool. Where several fit, the call runs if all of them would allow it, and none is charged until a history
shows it.
"""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet, ref

from statusbar.conversation.admission import Admission
from statusbar.conversation.agent import Agent, History, OpenCall
from statusbar.conversation.context import TRAILS, Local
from statusbar.journal.journal import Journal, new_id
from statusbar.runtime import Runtime
from statusbar.tracker.events import CallSummary, Key, Ran
from statusbar.tracker.matching import BY_TARGET, EXACTLY, LOOSELY, match

BIND = "Give each conversation an object of its own: chat = bar.conversation(id), then chat.wrap and chat.guard."

_RECENT = 4
_OPEN_FOR = 60.0  # seconds, after which an open call gives way to a newer one


class Trail:
    """The latest conversations of a thread or task, newest first."""

    def __init__(self, agents: Sequence[Agent], unshown: Counter[Key] | None = None, *, certain: bool = False) -> None:
        self._agents = tuple(map(_handle, agents))
        self.unshown = Counter() if unshown is None else unshown  # used since a request last carried its calls forward
        self.certain = certain  # an adapter has said whose the calls are

    @property
    def agents(self) -> list[Agent]:
        return [agent for handle in self._agents if (agent := handle())]


def _handle(agent: Agent) -> Callable[[], Agent | None]:
    """A private conversation goes when its user drops it. Any other must outlast the cache until its calls have run."""
    return ref(agent) if agent.journal.name is None and not agent.follows_history else lambda: agent


@dataclass(slots=True, eq=False)
class Unplaced:
    """An execution that several conversations may have asked for."""

    call: CallSummary
    agents: list[Agent]
    retry_of: Agent | None = None  # whose it is if no other's history shows it


@dataclass(slots=True)
class Route:
    agent: Agent
    open_call: OpenCall | None = None
    refuse: bool = False
    unplaced: Unplaced | None = None
    guessed: bool = False
    unshown: Counter[Key] | None = field(default=None)


def current_requester() -> object:
    asyncio = sys.modules.get("asyncio")
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    requester = ref(task or threading.current_thread())
    hash(requester)  # which it can only work out while the task is alive
    return requester


def find_open(agent: Agent, call: CallSummary, how: Any = LOOSELY) -> OpenCall | None:
    """The call that the model asked for. One that has been taken already is being tried again."""
    candidates = [one for one in agent.open_calls() if one.call.tool == call.tool and call.id in ("", one.call.id)]
    for likenesses in (EXACTLY, how) if candidates else ():
        for taken in (False, True):
            if found := match({0: call}, {one: one.call for one in candidates if one.taken == taken}, likenesses):
                return found[0]
    return None


class Router:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.lock = threading.RLock()
        self.trail: Local[Trail] = Local(TRAILS)
        self.default = self._stand_in()  # for calls that belong to no known request; it never resets
        self._open: dict[str, WeakSet[Agent]] = {}  # by the signature, and by the tool, of their open calls
        self._projecting: dict[
            object, Callable[[], Agent | None]
        ] = {}  # each requester's latest, where replies are not seen
        self._takers: dict[object, OpenCall] = {}

    def current_trail(self) -> Trail | None:
        trail = self.trail.get()
        return trail if trail and trail.agents else None

    def _stand_in(self) -> Agent:
        agent = Agent(Journal(self._runtime))
        agent.keeps_outcomes = False
        return agent

    def asked(self, agent: Agent, requester: object, *, sees_replies: bool) -> None:
        requests = agent.requests
        requests.requester, requests.sees_replies, requests.awaits_reply = requester, sees_replies, sees_replies
        requests.previous_at, requests.at = requests.at, time.monotonic()
        requests.overtaken = requests.passed_over = False
        if not sees_replies and (requester not in self._projecting or self._projecting[requester]() is not agent):
            with self.lock:
                self._projecting = {
                    who: one for who, one in self._projecting.items() if one() is not agent and _alive(who)
                }
                self._projecting[requester] = _handle(agent)

    def follow(self, agent: Agent, *, carried: bool) -> None:
        """Call it in the requester's own context. `carried` says that the request accounts for the calls before it."""
        trail = self.current_trail()
        if trail and trail.agents[0] is agent and not trail.certain:
            if carried:
                trail.unshown.clear()
            return
        others = [one for one in trail.agents if one.journal.owner != agent.journal.owner] if trail else []
        own = trail and trail.agents[0].requests.requester == agent.requests.requester
        self.trail.set(
            Trail((agent, *others[: _RECENT - 1]), trail.unshown if trail and own and not carried else Counter())
        )

    def open(self, agent: Agent, history: History, calls: Sequence[tuple[CallSummary, Any]]) -> None:
        with self.lock:
            for call, arguments in calls:
                history.open_calls.append(OpenCall(call, arguments, history.open_calls))
                agent.requests.tools.add(call.tool)
                for key in (call.signature, call.tool):
                    self._open.setdefault(key, WeakSet()).add(agent)

    def close(self, agent: Agent, histories: Sequence[History]) -> None:
        with self.lock:
            keys = {
                key
                for history in histories
                for one in history.open_calls
                for key in (one.call.signature, one.call.tool)
            }
            for history in histories:
                history.open_calls = []
            keys -= {key for one in agent.open_calls() for key in (one.call.signature, one.call.tool)}
            for key in keys & self._open.keys():
                self._open[key].discard(agent)
                if not self._open[key]:
                    del self._open[key]

    def settle(self, agent: Agent) -> None:
        """Its next request has come, so its history will count the executions that it may have had."""
        requests = agent.requests
        if requests.passed_over:
            agent.warn(
                "bind", f"One call was open in several conversations, and may be counted in the wrong one. {BIND}"
            )
        with self.lock:
            for unplaced in requests.unplaced:
                if agent not in unplaced.agents:
                    continue
                unplaced.agents.remove(agent)
                if (slot := find_open(agent, unplaced.call)) and not slot.taken:
                    slot.taken = True
                    unplaced.agents.clear()
                elif unplaced.retry_of is agent:
                    agent.add(Ran(new_id(), unplaced.call._replace(id=slot.call.id if slot else "")))
                    agent.journal.owes = agent.journal.name is not None
                    unplaced.agents.clear()
            requests.unplaced = []

    def within(self, agent: Agent, call: CallSummary) -> Route:
        with self.lock:
            slot = find_open(agent, call)
            # With no reply in hand for the latest request, a call that looks like a retry may be that one's own.
            return _taking(agent, None if slot and slot.taken and not agent.requests.sees_replies else slot)

    def route(self, call: CallSummary, arguments: Any) -> Route:
        trail, me = self.current_trail(), current_requester()
        if trail and trail.certain:
            return self.within(trail.agents[0], call)
        with self.lock:
            route = self._by_open_call(call, arguments, trail, me) or self._by_thread(call, trail)
            if route.open_call:
                if len(self._takers) > 1000:
                    self._takers.clear()
                self._takers[me] = route.open_call
        route.guessed |= bool(
            route.open_call and route.open_call.call.uses != call.uses and len(trail.agents if trail else ()) != 1
        )
        if trail and route.agent.follows_history and route.agent in trail.agents:
            route.unshown = trail.unshown
        return self._judge(route, call) if route.unplaced else route

    def _by_open_call(self, call: CallSummary, arguments: Any, trail: Trail | None, me: object) -> Route | None:
        if call.tool not in self._open:
            return None
        latest = trail.agents[0] if trail else None
        mine = {me, latest.requests.requester} if latest else {me}
        for only_mine in (True, False):
            # With no reply in hand, this thread's own call cannot be known to be open.
            if not only_mine and latest and latest.requests.may_ask_unseen(call.tool):
                return None
            for key, how in ((call.signature, EXACTLY), (call.tool, BY_TARGET), (call.tool, LOOSELY)):
                agents = [one for one in self._open.get(key, ()) if not only_mine or one.requests.requester in mine]
                fits = {agent: slot for agent in agents if (slot := find_open(agent, call, how))}
                if how is not EXACTLY:
                    if narrowed := {agent: slot for agent, slot in fits.items() if extends(arguments, slot.arguments)}:
                        fits = narrowed
                    # A call with other arguments is no evidence against another conversation that may have asked.
                    elif latest and call.tool in latest.requests.tools:
                        fits = {agent: slot for agent, slot in fits.items() if agent is latest}
                    elif fits and not only_mine and (others := self._projectors(call.tool)):
                        return Route(self._stand_in(), unplaced=Unplaced(call, [*fits, *others]))
                if fits:
                    return self._choose(call, fits, me, only_mine)
        return None

    def _choose(self, call: CallSummary, fits: dict[Agent, OpenCall], me: object, own: bool) -> Route:
        if len(fits) == 1:
            return _taking(*next(iter(fits.items())))
        newest_first = sorted(fits, key=lambda agent: -agent.requests.at)
        newest = newest_first[0].requests
        for agent in newest_first[1:]:
            requests = agent.requests
            requests.overtaken |= requests.at < newest.at - _OPEN_FOR or (
                requests.requester == newest.requester and requests.at < newest.previous_at
            )
            requests.passed_over |= requests.overtaken and self._is_limited(call) and not fits[agent].taken
        agents = [agent for agent in newest_first if not agent.requests.overtaken] or newest_first
        free = [agent for agent in agents if not fits[agent].taken]
        if not free:
            retried = next(
                (agent for agent in agents if fits[agent] is self._takers.get(me)), agents[0] if own else None
            )
            if retried or len(agents) == 1:
                return _taking(retried or agents[0], fits[retried or agents[0]])
            free = agents
        first = agents[0]
        if free == [first] or (len(free) == 1 and not own):
            return _taking(free[0], fits[free[0]])
        if own and first in free and fits[first].call.uses == call.uses:
            # One thread has the call open twice: it serves its users in turn, or has dropped one. The latest takes it.
            route = _taking(first, fits[first])
            route.unplaced = Unplaced(call, free)
            return route
        doubted = [first] if own and first not in free and fits[first].refused else []
        return Route(self._stand_in(), unplaced=Unplaced(call, doubted + free, first if own else None))

    def _projectors(self, tool: str) -> list[Agent]:
        """The conversations that may be waiting for this call although no reply of theirs is seen."""
        since = time.monotonic() - _OPEN_FOR
        agents = [agent for handle in self._projecting.values() if (agent := handle()) and agent.requests.at > since]
        return [one for one in agents if not one.requests.sees_replies and (tool in one.offered or not one.offered)]

    def _by_thread(self, call: CallSummary, trail: Trail | None) -> Route:
        if trail is None:
            # A loop that posts its own JSON may run its calls on other threads.
            latest_of = {who: agent for who, handle in self._projecting.items() if (agent := handle())}
            waiting = [agent for who, agent in latest_of.items() if _alive(who)] or list(latest_of.values())[-1:]
            if len(waiting) > 1:
                return Route(self._stand_in(), unplaced=Unplaced(call, waiting))
            return Route(waiting[0], guessed=True) if waiting else Route(self.default)
        latest = trail.agents[0]
        requests = latest.requests
        agent = latest
        if call.tool not in requests.tools:
            # A side request offers other tools, or none. An opening that names no tools may be a new user's.
            is_known = bool(requests.tools) or (requests.sees_replies and not requests.awaits_reply)
            fitting = (one for one in trail.agents if call.tool in (one.requests.tools if is_known else one.offered))
            agent = next(fitting, latest)
        rivals = [one for one in trail.agents if one is not agent and one.requests.may_ask_unseen(call.tool)]
        return Route(agent, guessed=bool(rivals))

    def _is_limited(self, call: CallSummary) -> bool:
        """Whether it matters which conversation a call is charged to."""
        runtime = self._runtime
        own = (runtime.limits[id] for id in call.uses)
        is_watched = runtime.settings.budget is not None or runtime.rules.loop_rule(call.tool).block
        return is_watched or any(limit.refuses and limit.scope != "shared" for limit in own)

    def _judge(self, route: Route, call: CallSummary) -> Route:
        """Several conversations fit."""
        unplaced = route.unplaced
        assert unplaced
        if not self._is_limited(call):
            route.unplaced = None
            return route
        with self.lock:
            extras = {agent: _worst_case(agent, call) for agent in unplaced.agents}
            if not route.open_call:  # before the verdicts, so that calls on other threads count this one
                for agent in {*unplaced.agents, *filter(None, [unplaced.retry_of])}:
                    agent.requests.unplaced.append(unplaced)
        verdicts = [Admission(agent, call).would_allow(extra, with_store=True) for agent, extra in extras.items()]
        if not route.open_call or len(set(verdicts)) > 1:
            self._runtime.reporter.warn(
                "bind",
                f"A call to {call.tool!r} could belong to several conversations, so it runs only if all would allow "
                f"it, and its retries cannot be counted. {BIND}",
                tool=call.tool,
            )
        if route.open_call:
            # A conversation that has only just begun is not made to pay for one that may have been dropped.
            route.refuse, route.unplaced = (
                verdicts[0] and not all(verdicts) and route.agent.requests.previous_at > 0,
                None,
            )
        else:
            route.refuse = not all(verdicts)
            if route.refuse:
                unplaced.agents.clear()
            elif unplaced.retry_of and unplaced.retry_of not in unplaced.agents:
                unplaced.agents.append(unplaced.retry_of)
        return route


def _taking(agent: Agent, slot: OpenCall | None) -> Route:
    if slot:
        slot.taken = True
    return Route(agent, slot)


def _worst_case(agent: Agent, call: CallSummary) -> dict[Key, int]:
    """What this conversation has used beyond its counts, if the calls that nobody could place were its own."""
    unplaced = [one.call for one in agent.requests.unplaced if agent in one.agents]
    if agent.requests.sees_replies:  # it cannot have had more calls than it asked for, this one included
        asked = [one for one in agent.open_calls() if not one.taken]
        this = find_open(agent, call)
        slots = {index: one.call for index, one in enumerate(asked) if one is not this}
        unplaced = [unplaced[index] for index in match(dict(enumerate(unplaced)), slots, LOOSELY)]
    extra: Counter[Key] = Counter()
    for other in unplaced:
        extra.update({(id, use.key): use.amount for id, use in other.uses.items() if not agent.runtime.limits[id].live})
    return extra


def extends(given: Any, asked: Any) -> bool:
    """Whether a loop has only added arguments of its own."""
    return (
        isinstance(given, Mapping) and isinstance(asked, Mapping) and all(given.get(key) == asked[key] for key in asked)
    )


def _alive(requester: Any) -> bool:
    who = requester()
    return who is not None and (who.is_alive() if isinstance(who, threading.Thread) else not who.done())
