"""Finding the conversation of a guarded call that is neither bound nor in a `with` block.

It is the one in which this call is open; else this thread's latest that has to do with this tool; else a default one.
"""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from statusbar.conversation import ambiguity
from statusbar.conversation.admission import Admission
from statusbar.conversation.agent import Agent, OpenCall
from statusbar.conversation.ambiguity import Unplaced
from statusbar.conversation.context import TRAILS, Local
from statusbar.conversation.open_calls import OpenCalls, extends, find_open
from statusbar.conversation.trail import Handle, Trail, current_requester, handle_of, is_alive
from statusbar.journal.journal import Journal
from statusbar.reporting import BIND
from statusbar.runtime import Runtime
from statusbar.tracker.events import CallSummary, Key
from statusbar.tracker.matching import BY_TARGET, EXACTLY, LOOSELY

_RECENT = 4
_MOST_TAKERS = 1000


@dataclass(slots=True)
class Route:
    agent: Agent
    open_call: OpenCall | None = None
    unplaced: Unplaced | None = None  # others may have asked for it too
    refuse: bool = False  # and one of them would not allow it
    guessed: bool = False  # the conversation's next history has to bear it out
    lent: bool = False  # a child that has no guard of its own may have asked for it
    unshown: Counter[Key] | None = None  # the thread's, to which this call adds


class Router:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.open_calls = OpenCalls()
        self.trail: Local[Trail] = Local(TRAILS)
        self.default = self._stand_in()  # for calls that belong to no known request; it never resets
        self._projecting: dict[object, Handle] = {}  # each requester's latest, where replies are not seen
        self._takers: dict[object, OpenCall] = {}  # what each thread or task last ran, which it may try again

    def current_trail(self) -> Trail | None:
        trail = self.trail.get()
        return trail if trail and trail.agents else None

    def asked(self, agent: Agent, requester: object, *, sees_replies: bool) -> None:
        requests = agent.requests
        requests.requester, requests.sees_replies, requests.awaits_reply = requester, sees_replies, sees_replies
        requests.previous_at, requests.at = requests.at, time.monotonic()
        requests.overtaken = requests.outgrown = False
        before = handle() if (handle := self._projecting.get(requester)) else None
        is_aside = before is not None and bool(before.offered) and not agent.offered
        if not sees_replies and before is not agent and not is_aside:
            with self.open_calls.lock:
                others = {who: one for who, one in self._projecting.items() if one() is not agent and is_alive(who)}
                self._projecting = others | {requester: handle_of(agent)}

    def follow(self, agent: Agent, *, carried: bool) -> None:
        """Call it in the requester's own context. `carried` says that the request accounts for the calls before it."""
        trail = self.trail.get()
        recent = trail.agents if trail else []
        if trail and not trail.certain and agent in recent:
            if recent[0] is agent and carried:
                trail.unshown.clear()
            # A side request runs no tool, so it does not put its conversation before one that has asked since.
            if recent[0] is agent or not agent.histories[0].offers_tools:
                return
        others = [one for one in recent if one.journal.owner != agent.journal.owner]
        if len(others) >= _RECENT:
            others.remove(next((one for one in reversed(others) if one.requests.outgrown), others[-1]))
        goes_on = bool(recent) and recent[0].requests.requester == agent.requests.requester and not carried
        self.trail.set(Trail((agent, *others), trail.unshown if trail and goes_on else None))

    def settle(self, agent: Agent) -> None:
        """Its next request has come."""
        if any(one.passed_over and not one.taken for one in agent.open_calls()):
            agent.warn("bind", f"A call was open in several conversations, and may count in the wrong one. {BIND}")
        if agent.requests.unplaced:
            with self.open_calls.lock:
                ambiguity.settle(agent)

    def within(self, agent: Agent, call: CallSummary) -> Route:
        """For a call whose conversation is known."""
        with self.open_calls.lock:
            asked = find_open(agent, call)
            # With no reply in hand for one of its histories, a call that looks like a retry may be that one's own.
            may_be_new = (
                asked and asked.taken and any(one.offers_tools and not one.sees_replies for one in agent.histories)
            )
            route = _taking(agent, None if may_be_new else asked)
            if agent.children and not (route.open_call and route.open_call.call.signature == call.signature):
                unseen = [one for one in self._projectors(call.tool) if one.requests.at > agent.requests.at]
                askers = [*self.open_calls.agents_with(call.signature), *unseen]
                route.lent = any(one.descends_from(agent) and not one.has_guard for one in askers)
            return route

    def route(self, call: CallSummary, arguments: Any) -> Route:
        trail, me = self.current_trail(), current_requester()
        recent = trail.agents if trail else []
        if trail and trail.certain:
            return self.within(recent[0], call)
        with self.open_calls.lock:
            route = self._by_open_call(call, arguments, recent, me) or self._by_thread(call, recent)
            if route.open_call:
                self._note_rivals(route.agent, call, recent)
                if len(self._takers) > _MOST_TAKERS:
                    self._takers.clear()
                self._takers[me] = route.open_call
                route.guessed = route.open_call.call.uses != call.uses and len(recent) != 1
        if trail and route.agent.follows_history and route.agent in recent:
            route.unshown = trail.unshown
        if route.unplaced and ambiguity.matters(self._runtime, call):
            self._judge(route, route.unplaced)
        return route

    def _by_open_call(self, call: CallSummary, arguments: Any, recent: list[Agent], me: object) -> Route | None:
        """This thread's own conversations come before any other's."""
        latest = recent[0] if recent else None
        mine = {me, latest.requests.requester} if latest else {me}
        for only_mine in (True, False):
            if not only_mine and latest and latest.requests.may_ask_unseen(call.tool):
                return None
            for key, how in ((call.signature, EXACTLY), (call.tool, BY_TARGET), (call.tool, LOOSELY)):
                agents = self.open_calls.agents_with(key)
                agents = [agent for agent in agents if agent.requests.requester in mine] if only_mine else agents
                fits = {agent: asked for agent in agents if (asked := find_open(agent, call, how))}
                if how is not EXACTLY:
                    if narrowed := {agent: one for agent, one in fits.items() if extends(arguments, one.arguments)}:
                        fits = narrowed
                    # A call with other arguments is no evidence against another conversation that may have asked.
                    elif asker := next((one for one in recent if call.tool in one.requests.tools), None):
                        fits = {agent: one for agent, one in fits.items() if agent in (latest, asker)}
                    elif fits and not only_mine and (others := self._projectors(call.tool)):
                        return self._unplaced(call, [*fits, *others])
                if fits and latest and latest not in fits and latest.requests.may_ask_unseen(call.tool):
                    # The thread has moved on, so this is no retry of an earlier conversation's call.
                    fits = {agent: one for agent, one in fits.items() if not one.taken}
                if fits:
                    return self._choose(call, fits, me, only_mine)
        return None

    def _choose(self, call: CallSummary, fits: dict[Agent, OpenCall], me: object, are_mine: bool) -> Route:
        agents = ambiguity.not_abandoned(fits, call)
        newest, free = agents[0], [agent for agent in agents if not fits[agent].taken]
        if not free:
            # What looks like a retry may be the first try of a conversation whose replies are not seen.
            if others := [one for one in self._projectors(call.tool) if not are_mine and one not in fits]:
                return self._unplaced(call, [*agents, *others])
            retried = next((agent for agent in agents if fits[agent] is self._takers.get(me)), None)
            if retried or are_mine or len(agents) == 1:
                return _taking(retried or newest, fits[retried or newest])
            return self._unplaced(call, agents)
        if free == [newest] or (len(free) == 1 and not are_mine):
            return _taking(free[0], fits[free[0]])
        if not are_mine:
            return self._unplaced(call, free)
        # One thread has the call open twice: it serves its users in turn, or has dropped one.
        if newest in free and fits[newest].call.uses == call.uses:
            for agent in free if ambiguity.matters(self._runtime, call) else ():
                fits[agent].passed_over = True
            route = _taking(newest, fits[newest])
            route.unplaced = Unplaced(call, free)
            return route
        return self._unplaced(call, [newest, *free] if fits[newest].refused else free, retry_of=newest)

    def _by_thread(self, call: CallSummary, recent: list[Agent]) -> Route:
        if not recent:
            # A loop that posts its own JSON may run its calls on other threads.
            latest_of = {who: agent for who, handle in self._projecting.items() if (agent := handle())}
            waiting = [agent for who, agent in latest_of.items() if is_alive(who)] or list(latest_of.values())[-1:]
            if len(waiting) > 1:
                return self._unplaced(call, waiting)
            return Route(waiting[0], guessed=True) if waiting else Route(self.default)
        agent, requests = recent[0], recent[0].requests
        if call.tool not in requests.tools:
            # A side request offers other tools, or none. An opening that names no tools may be a new user's.
            is_known = bool(requests.tools) or (requests.sees_replies and not requests.awaits_reply)
            agent = next(
                (one for one in recent if call.tool in (one.requests.tools if is_known else one.offered)), agent
            )
        return Route(agent, guessed=self._note_rivals(agent, call, recent))

    def _note_rivals(self, agent: Agent, call: CallSummary, recent: list[Agent]) -> bool:
        """Other conversations may have asked unseen. They keep the call, to check their next history."""
        others = recent or self._projectors(call.tool)
        rivals = [one for one in others if one is not agent and one.requests.may_ask_unseen(call.tool)]
        for rival in rivals if ambiguity.matters(self._runtime, call) else ():
            rival.requests.given_away = [*rival.requests.given_away[-_RECENT:], call]
        return bool(rivals)

    def _projectors(self, tool: str) -> list[Agent]:
        """The conversations that may be waiting for this call although no reply of theirs is seen."""
        since = time.monotonic() - ambiguity.OPEN_FOR
        agents = [agent for handle in self._projecting.values() if (agent := handle()) and agent.requests.at > since]
        return [one for one in agents if not one.requests.sees_replies and (tool in one.offered or not one.offered)]

    def _judge(self, route: Route, unplaced: Unplaced) -> None:
        call, retry_of = unplaced.call, unplaced.retry_of
        with self.open_calls.lock:
            extras = {agent: ambiguity.worst_case(agent, call) for agent in unplaced.agents}
            if not route.open_call:  # before the verdicts, so that calls on other threads count this one
                unplaced.agents += [retry_of] if retry_of and retry_of not in extras else []
                for agent in unplaced.agents:
                    agent.requests.unplaced.append(unplaced)
        obstacles = [Admission(agent, call).would_meet(extra) for agent, extra in extras.items()]
        if not route.open_call or len({frozenset(one.passed.name for one in met) for met in obstacles}) > 1:
            ambiguity.warn(self._runtime, call)
        verdicts = [not any(one.refuses for one in met) for met in obstacles]
        route.refuse = not all(verdicts)
        if route.open_call:
            # It has its own reasons to refuse. One that has only just begun does not pay for another that was dropped.
            route.refuse &= verdicts[0] and route.agent.requests.previous_at > 0

    def _unplaced(self, call: CallSummary, agents: list[Agent], retry_of: Agent | None = None) -> Route:
        return Route(self._stand_in(), unplaced=Unplaced(call, agents, retry_of))

    def _stand_in(self) -> Agent:
        agent = Agent(Journal(self._runtime))
        agent.keeps_outcomes = False
        return agent


def _taking(agent: Agent, asked: OpenCall | None) -> Route:
    if asked:
        asked.taken = True
    return Route(agent, asked)
