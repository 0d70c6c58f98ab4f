"""A guarded call while its tool runs, and charging it only once when guards are nested.

A call may pass several guards on its way to the tool, such as a dispatcher's and then the tool's own. The outermost
guard charges it and holds its ticket. Each running guard then lets one call of its own tool through an inner guard for
free. A second such call is a retry, and is charged again.

A guard that only passes calls on to another function is said to "hand on". If the inner guard sees other arguments, or
sees the tool's real outcome, it takes the ticket over from such a guard.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar, Token
from functools import partial
from typing import Any, Self, TypeVar

from statusbar.conversation.admission import Ticket, withdraw
from statusbar.conversation.agent import Agent
from statusbar.conversation.context import BLOCKS
from statusbar.conversation.results import finish, hand_out, is_cancellation, is_ruled, refundable, store_outcome
from statusbar.runtime import Runtime
from statusbar.threads import postpone_cancellation
from statusbar.tracker.events import CallSummary

_Result = TypeVar("_Result")
Exits = tuple[type[Exception], ...]
_PROMISES = ("__await__", "__anext__", "add_done_callback")

RUNNING: "ContextVar[Execution | None]" = ContextVar("statusbar_running", default=None)


class Execution:
    """Run the tool inside `with execution:`, and give its result or exception to `finish`."""

    _token: "Token[Execution | None]"

    def __init__(
        self,
        gate: object,
        runtime: Runtime,
        agent: Agent | None,
        call: CallSummary,
        arguments: Any,
        hands_on: bool,
        pauses: Exits,
        defers: Exits,
    ) -> None:
        """`agent` is None for a call that belongs to no conversation."""
        self.runtime, self.agent, self.call, self.block = runtime, agent, call, BLOCKS.get()
        self.hands_on, self._arguments, self.pauses, self.defers = hands_on, arguments, pauses, defers
        self.received = arguments  # with the tool's defaults, where its guard knows them
        self.ticket: Ticket | None = None  # None if another guard holds this call's ticket
        self.outermost: Execution | None = None  # the first guard's execution, if this call has passed an earlier guard
        self.gates: tuple[object, ...] = (gate,)  # all the guards that this call has passed
        # Set once the tool has asked a model, since later calls inside it are that model's own.
        self.has_subagent = False
        self._passed: dict[str, object] = {}

    @property
    def name(self) -> str:
        """An id that is the same in all the guards that one call has passed."""
        ticket = (self.outermost or self).ticket
        return ticket.id if ticket else str(id(self))

    @property
    def is_ruled(self) -> bool:
        return not self.runtime.ruled.isdisjoint(self.call.uses)

    def __enter__(self) -> None:
        self._token = RUNNING.set(self)
        if self.hands_on:
            self.runtime.handing_on[self] = None

    def __exit__(self, *exception: object) -> None:
        RUNNING.reset(self._token)
        self.runtime.handing_on.pop(self, None)

    def lets_through(self, way: str, call: CallSummary, agent: Agent | None) -> bool:
        """Whether `call`, which is made while this tool runs, is the same call reaching an inner guard.

        The answer is yes only once for each `way`, which is "guard" or "admit", so that a retry is charged.
        """
        own = self.call
        if self.has_subagent or call.tool != own.tool or (call.id and own.id and call.id != own.id):
            return False
        # A dispatcher may hand its call to the guard of another agent of the conversation.
        if (
            agent
            and self.agent
            and (agent.journal is not self.agent.journal if self.hands_on else agent is not self.agent)
        ):
            return False
        return self._passed.setdefault(way, first := object()) is first

    def is_charged_as(self, call: CallSummary, agent: Agent | None) -> bool:
        return (self.agent is not None or agent is None) and self.call.each_use() == call.each_use()

    def needs_checking_after(self, outer: "Execution") -> bool:
        """Whether a `Condition` must be asked again, because the outer guard saw other arguments than the tool gets.

        It is not asked again if that would make a person approve the same call a second time.
        """
        book, uses = self.runtime.rulebook, self.call.uses
        if not book or book.conditions.keys().isdisjoint(uses) or not (outer.outermost or outer).hands_on:
            return False
        keeps_approval = self.call.signature == outer.call.signature or self.runtime.asking.isdisjoint(uses)
        return keeps_approval and self.received != outer.received

    def inside(self, outer: "Execution") -> Self:
        self.outermost, self.gates = outer.outermost or outer, (*outer.gates, *self.gates)
        self.agent = self.agent or outer.agent
        return self

    def give_up_ticket(self) -> Ticket | None:
        """Hand the ticket to an inner guard, which knows better what the tool received and how it came out.

        Only a guard that hands calls on gives up its ticket.
        """
        owner = self.outermost or self
        if not owner.hands_on:
            return None
        ticket, owner.ticket = owner.ticket, None
        return ticket

    def finish(self, outcome: Any, *, may_block: bool = True) -> None:
        if not self.hands_on:  # the tool has run, so any call from a task that it left behind is a new call
            self._passed = {"guard": None, "admit": None}
        if self.outermost:
            self._take_over()
        if (ticket := self.ticket) is None:
            return
        # A paused call may wait for days or never resume, so its charge is given back.
        if issubclass(type(outcome), self.pauses):
            ticket.agent.write(partial(withdraw, ticket), self.call.tool)
        elif issubclass(type(outcome), self.defers) or (self.is_ruled and _is_still_to_come(outcome)):
            hand_out(ticket)
        elif self.agent or ticket.is_heard or refundable(ticket) or is_ruled(ticket):
            # Inside a `with` block the outcome need not be written now, because the block's end writes it.
            in_block = self.block is not None and self.block.agent is self.agent and not self.block.left
            finish(ticket, self._arguments, outcome, may_wait=in_block)
            if self.runtime.rulebook and may_block and is_cancellation(outcome):
                store_outcome(ticket)

    def _take_over(self) -> None:
        """Take the ticket from the outer guard, if a rule or a refund depends on the outcome.

        A dispatcher may turn an exception into a result, or retry, so only the inner guard sees what the tool really
        did.
        """
        outer = self.outermost
        if self.ticket is None and outer and outer.ticket and (is_ruled(outer.ticket) or refundable(outer.ticket)):
            self.ticket = self.give_up_ticket()

    async def afinish(self, outcome: Any) -> None:
        self._take_over()
        if (ticket := self.ticket) is None:
            return
        agent, finish = ticket.agent, partial(self.finish, outcome, may_block=False)
        if is_cancellation(outcome):  # a cancelled task must not wait again, so another thread writes its outcome
            save = partial(store_outcome, ticket) if self.runtime.rulebook else partial(agent.write, agent.journal.save)
            if agent.is_busy:
                self.runtime.threads.leave(lambda: (finish(), save()))
                return
            finish()
            self.runtime.threads.leave(save) if self.runtime.store.blocking else save()
            return
        try:
            await agent.off_loop(finish, outcome)
        except BaseException as error:
            if type(error).__name__ != "CancelledError":
                raise
            postpone_cancellation(error)  # the tool has done its work, so its caller gets the outcome first


def _is_still_to_come(result: Any) -> bool:
    """Whether the result is a task, a future or a stream, whose real outcome no guard will see."""
    kind = type(result)
    return not issubclass(kind, str) and any(hasattr(kind, name) for name in _PROMISES)


def enclosing(inner: Execution) -> Execution | None:
    """The outer guard's execution of this same call, if there is one."""
    if outer := RUNNING.get():
        candidates = [outer] if outer.runtime is inner.runtime else []
    elif inner.runtime.handing_on and not inner.hands_on:
        # A dispatcher may hand its call to a pool, as for a timeout, and the context does not follow it there.
        # An equal call proves nothing by itself, so both guards must have the same conversation, or have none.
        candidates = [
            one
            for one in list(inner.runtime.handing_on)
            if one.call.signature == inner.call.signature and (one.agent is None) == (inner.agent is None)
        ]
    else:
        return None
    for outer in candidates:
        if inner.gates[0] not in outer.gates and outer.lets_through("guard", inner.call, inner.agent):
            return outer
    return None


async def awaited(execution: Execution, run: Callable[[], Awaitable[_Result]]) -> _Result:
    try:
        with execution:
            result = await run()
    except BaseException as error:
        await execution.afinish(error)
        raise
    await execution.afinish(result)
    return result
