"""The one way in for calls that we run or pass on: from `guard`, a framework, MCP or the proxy."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from statusbar.apis.base import parse_arguments
from statusbar.conversation.admission import Admission, Decision, Ticket, finish, refundable
from statusbar.conversation.agent import Agent, OpenCall
from statusbar.conversation.context import Block, innermost_block
from statusbar.conversation.directory import Directory
from statusbar.conversation.halves import check_for_a_bar
from statusbar.conversation.open_calls import extends
from statusbar.conversation.routing import Route
from statusbar.conversation.trail import Trail, current_requester
from statusbar.plain import plain_arguments
from statusbar.reporting import BIND
from statusbar.tracker import refusals
from statusbar.tracker.events import CallSummary, Key
from statusbar.tracker.matching import looks_unique
from statusbar.tracker.refusals import Refusal

_Result = TypeVar("_Result")
_Defaults = Mapping[str, Any] | None  # those of a guarded function

_LONGEST_WAIT = 0.5  # seconds for which a call lets the earlier ones of its batch go first
_POLL = 0.002
_MOST_PAUSED = 10_000


@dataclass(slots=True, eq=False)
class Execution:
    """An admitted call, while it runs."""

    gate: "Gate"
    ticket: Ticket
    call: CallSummary  # as the gate saw it
    arguments: Any
    may_wait: Callable[[], bool]  # whether its outcome may be written with a later entry
    block: Block | None  # the `with` block that it began in
    is_guess: bool  # it may be another agent's call
    has_asked: bool = False  # a model was sent a request inside it
    passed: list["Gate"] = field(default_factory=list)  # the gates inside it that have let this call through once

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _RUNNING.set(self)
        elsewhere = self.gate.directory.runtime.dispatching if self.gate.wraps_guards else None
        if elsewhere is not None:
            elsewhere[self] = None
        # The unbound guards inside a bound dispatcher have no other way to know whose their calls are.
        is_bound = self.gate.dispatches and self.gate._agent
        trail = self.gate.directory.router.trail
        try:
            with trail.bound(Trail((self.ticket.agent,), certain=True)) if is_bound else nullcontext():
                yield
        finally:
            _RUNNING.reset(token)
            if elsewhere is not None:
                elsewhere.pop(self, None)

    @property
    def matters(self) -> bool:
        agent = self.ticket.agent
        return (
            agent.keeps_outcomes or bool(refundable(self.ticket)) or agent.runtime.rules.loop_rule(self.call.tool).block
        )

    def finish(self, outcome: Any) -> None:
        """`outcome` is the tool's result or its exception."""
        if isinstance(outcome, self.gate.pauses):
            paused = self.gate.directory.runtime.paused
            paused[self.ticket.agent.journal.owner, self.call.id, self.call.signature] = self.ticket
            if len(paused) > _MOST_PAUSED:
                paused.pop(next(iter(paused)), None)
        elif self.matters:
            finish(self.ticket, self.arguments, outcome, may_wait=self.may_wait(), is_guess=self.is_guess)

    async def afinish(self, outcome: Any) -> None:
        agent = self.ticket.agent
        if agent.journal.name is None and not refundable(self.ticket):
            self.finish(outcome)
        else:
            await agent.runtime.off_loop(partial(self.finish, outcome))


_RUNNING: ContextVar[Execution | None] = ContextVar("statusbar_running", default=None)


def running_call() -> Execution | None:
    return _RUNNING.get()


def note_request() -> None:
    if execution := _RUNNING.get():
        execution.has_asked = True


class Gate:
    """Make one for each guarded function or integration.

    A call that passes several gates on its way in, such as a dispatcher's and then the tool's own, is charged once.
    A second entry through the same gate is a retry, and is charged again.
    """

    def __init__(self, directory: Directory, agent: Agent | None = None, tool: str | None = None) -> None:
        """With no `tool`, it is for every tool."""
        self.directory, self._agent = directory, agent
        if agent:
            agent.has_guard = True
        self.dispatches = tool is None
        self.inner: list[Gate] = []  # those of the functions that its own function wraps
        self.pauses: tuple[type[Exception], ...] = ()  # a call that raises one will be entered again, and is one call
        self.cover(tool)

    @property
    def wraps_guards(self) -> bool:
        return self.dispatches or bool(self.inner)

    def cover(self, tool: str | None) -> None:
        limits = self.directory.runtime.limits
        self.directory.runtime.guarded.update(limits if tool is None else [limit.id for limit in limits.for_tool(tool)])

    async def acall(
        self,
        tool: str,
        arguments: Any,
        run: Callable[[], Awaitable[_Result]],
        call_id: str = "",
        defaults: _Defaults = None,
    ) -> _Result | Refusal:
        execution = await self.aenter(tool, arguments, call_id, defaults)
        if not isinstance(execution, Execution):
            return await run() if execution is None else execution
        return await awaited(execution, run)

    def enter(
        self, tool: str, arguments: Any, call_id: str = "", defaults: _Defaults = None
    ) -> Execution | Refusal | None:
        """None if a gate further out has charged this call."""
        arguments, call = self._read(tool, arguments, call_id, defaults)
        if self._already_charged(call):
            return None
        entry = self._entry(call, arguments)
        return self._execution(entry, entry.resumed() or entry.decide(may_block=entry.is_on_another_thread), arguments)

    async def aenter(
        self, tool: str, arguments: Any, call_id: str = "", defaults: _Defaults = None
    ) -> Execution | Refusal | None:
        arguments, call = self._read(tool, arguments, call_id, defaults)
        if self._already_charged(call):
            return None
        entry = self._entry(call, arguments)
        return self._execution(entry, entry.resumed() or await entry.adecide(), arguments)

    def admit(self, tool: str, arguments: Any, call_id: str = "") -> Decision:
        """Charge a call that someone else will run."""
        arguments, call = self._read(tool, arguments, call_id)
        return self._entry(call, arguments).decide(may_block=False)[0]

    async def aadmit(self, tool: str, arguments: Any, call_id: str = "") -> Refusal | None:
        return (await self.directory.runtime.off_loop(partial(self.admit, tool, arguments, call_id))).refusal

    def _read(self, tool: str, arguments: Any, call_id: str, defaults: _Defaults = None) -> tuple[Any, CallSummary]:
        runtime = self.directory.runtime
        arguments = plain_arguments(parse_arguments(arguments))
        runtime.saw_tools((tool,), by_model=False)
        return arguments, runtime.rules.summarize(call_id, tool, arguments, defaults)

    def _entry(self, call: CallSummary, arguments: Any) -> "_Entry":
        agent, router = self._agent or self.directory.in_context(), self.directory.router
        return _Entry(router.within(agent, call) if agent else router.route(call, arguments), call, arguments)

    def _execution(
        self, entry: "_Entry", verdict: tuple[Decision, Ticket | None], arguments: Any
    ) -> Execution | Refusal:
        decision, ticket = verdict
        check_for_a_bar(entry.route.agent, entry.call.tool, refused=ticket is None)
        if ticket is None:
            assert decision.refusal is not None
            return decision.refusal
        agent, block = ticket.agent, innermost_block(self.directory.runtime)

        def may_wait() -> bool:
            # A history will show it, or else the end of the `with` block will write it.
            return bool(entry.route.open_call) or (block is not None and block.agent is agent and not block.left)

        return Execution(self, ticket, entry.call, arguments, may_wait, block, entry.route.guessed or entry.route.lent)

    def _already_charged(self, call: CallSummary) -> bool:
        outer = _RUNNING.get()
        if outer is not None:
            return self._passes(outer, call)
        # A dispatcher may hand its call to a pool, as for a timeout, where the context does not follow.
        if self.dispatches or not (dispatching := self.directory.runtime.dispatching):
            return False
        own = self._agent or self.directory.in_context()
        if own is None and (trail := self.directory.router.trail.get()):
            own = next(
                (
                    one
                    for one in trail.agents
                    if any(not slot.taken and slot.call.signature == call.signature for slot in one.open_calls())
                ),
                None,
            )
        with self.directory.router.open_calls.lock:
            fitting = [
                one
                for one in list(dispatching)
                if own in (None, one.ticket.agent) and (one.gate.dispatches or self in one.gate.inner)
            ]
            fitting.sort(key=lambda one: one.call.signature != call.signature)
            return any(self._passes(one, call) for one in fitting)

    def _passes(self, outer: Execution, call: CallSummary) -> bool:
        if outer.gate is self or outer.gate.directory is not self.directory or self in outer.passed:
            return False
        if call.id and outer.call.id and call.id != outer.call.id:  # a subagent's call to the same tool
            return False
        if outer.call.tool != call.tool:
            return False
        # A dispatcher may do any one of these on its way to the tool. Two of them show a subagent.
        own = self._agent or self.directory.in_context()
        is_relative = own is not None and own is not outer.ticket.agent and own.journal is outer.ticket.agent.journal
        if is_relative + outer.has_asked + (call.signature != outer.call.signature) > 1:
            return False
        # A bound guard keeps its own conversation's counts, wherever an unbound one further out has put the call.
        if self._agent and self._agent.journal is not outer.ticket.agent.journal:
            scopes = {self.directory.runtime.limits[id].scope for id in call.uses}
            if outer.gate._agent or scopes != {"shared"}:
                return False
        # The inner function's defaults may fill in a target that the outer gate saw as missing.
        for id, use in call.uses.items():
            seen = outer.call.uses.get(id)
            if seen is None or seen.key not in ("", use.key) or seen.amount < use.amount:
                return False
        outer.passed.append(self)
        return True


async def awaited(execution: Execution, run: Callable[[], Awaitable[_Result]]) -> _Result:
    try:
        with execution.running():
            result = await run()
    except Exception as error:
        await execution.afinish(error)
        raise
    await execution.afinish(result)
    return result


class _Entry:
    """A call whose conversation has been found, in the caller's own thread or task. What is left may wait."""

    def __init__(self, route: Route, call: CallSummary, arguments: Any) -> None:
        self.route, self.call = route, call
        agent, slot = route.agent, route.open_call
        # It takes the identity that the history will show, whatever the loop has added to its arguments.
        if slot and (slot.call.signature == call.signature or extends(arguments, slot.arguments)):
            call = call._replace(id=slot.call.id, signature=slot.call.signature, likeness=slot.call.likeness)
        # Another worker's request may have shown this very call as queued, and so counted it.
        self._admission = Admission(agent, call, given=self.call if slot is None or looks_unique(call.id) else None)
        self._error_before = agent.runtime.latest_store_error

    @property
    def is_on_another_thread(self) -> bool:
        """A loop that runs its calls itself runs them in the order that it wants, and skips those that it wants to."""
        return self.route.open_call is not None and self.route.agent.requests.requester != current_requester()

    def resumed(self) -> tuple[Decision, Ticket] | None:
        """The admission of a call that paused in this process, if it has come back unchanged."""
        agent = self.route.agent
        ticket = agent.runtime.paused.pop((agent.journal.owner, self.call.id, self.call.signature), None)
        return ticket and (Decision(True), ticket._replace(agent=agent))

    def _earlier(self) -> list[OpenCall]:
        slot = self.route.open_call
        if slot is None or slot.decided or slot is slot.batch[0]:
            return []
        return [one for one in slot.batch[: slot.batch.index(slot)] if not one.decided and self._contested(one)]

    def _contested(self, other: OpenCall) -> dict[Key, int]:
        """What it asks of this call's counts. With no target, its tool's default may turn out to be this one."""
        own = self.call.uses
        uses = other.call.uses.items()
        return {(id, own[id].key): use.amount for id, use in uses if id in own and use.key in ("", own[id].key)}

    def _would_displace(self, earlier: list[OpenCall]) -> bool:
        """Whether there may be no room for this call after the earlier ones of its batch."""
        extra: Counter[Key] = Counter()
        for one in earlier:
            extra.update(self._contested(one))
        return any(one.refuses for one in self._admission.would_meet(extra))

    def decide(self, *, may_block: bool) -> tuple[Decision, Ticket | None]:
        if may_block and (earlier := self._earlier()) and self._would_displace(earlier):
            deadline = time.monotonic() + _LONGEST_WAIT
            while self._keeps_waiting(earlier, deadline):
                time.sleep(_POLL)
        return self._decide()

    async def adecide(self) -> tuple[Decision, Ticket | None]:
        runtime = self.route.agent.runtime
        earlier = self._earlier()
        if earlier and self.is_on_another_thread and await runtime.off_loop(partial(self._would_displace, earlier)):
            import asyncio

            deadline = time.monotonic() + _LONGEST_WAIT
            while self._keeps_waiting(earlier, deadline):
                await asyncio.sleep(_POLL)
        return await runtime.off_loop(self._decide)

    @staticmethod
    def _keeps_waiting(earlier: list[OpenCall], deadline: float) -> bool:
        if (late := time.monotonic() - deadline) >= 0:
            for one in earlier:  # those not yet at a gate have been skipped, so no other call waits for them
                one.decided |= not one.taken or late >= _LONGEST_WAIT
        return not all(one.decided for one in earlier)

    def _decide(self) -> tuple[Decision, Ticket | None]:
        route, slot = self.route, self.route.open_call
        ticket = None
        try:
            decision, ticket = self._admission.admit(self._error_before, refusals.AMBIGUOUS if route.refuse else "")
        finally:
            if slot:
                slot.decided, slot.refused = True, ticket is None
            if route.unplaced and ticket is None:
                route.unplaced.agents.clear()
            if route.guessed:
                route.agent.requests.guessed.add(self._admission.ticket)
            if route.lent:
                with route.agent.journal.lock:
                    requests = route.agent.requests
                    requests.lent = {*requests.lent, self._admission.ticket} & route.agent.tally.attempts.keys()
        if ticket and route.unshown is not None:
            _note_unshown(route.agent, self.call, route.unshown)
        return decision, ticket


def _note_unshown(agent: Agent, call: CallSummary, unshown: Counter[Key]) -> None:
    """A loop that builds each request afresh starts a new conversation each time, and none reaches its limit."""
    for id, use in call.uses.items():
        limit = agent.runtime.limits[id]
        if limit.cap is not None and limit.scope == "conversation" and not limit.refunds:
            unshown[id, use.key] += use.amount
            if unshown[id, use.key] > max(limit.cap, agent.tally.count((id, use.key)).used):
                agent.warn(
                    "bind",
                    f"Calls to {call.tool!r} have passed the quota {id!r} over requests that could not be told to "
                    f"be one conversation, since none showed the calls before it. {BIND}",
                )
    if len(unshown) > 1000:
        unshown.clear()
