"""The one way in for tool calls, whether from `guard`, `admit`, a framework, MCP or the proxy.

A gate finds the call's conversation, reads its arguments, and asks for an admission unless an outer guard has charged
the call already. It gives back a refusal, or an `Execution` inside which the tool runs.
"""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from statusbar.apis.base import parse_arguments
from statusbar.conversation.admission import Admission
from statusbar.conversation.agent import Agent
from statusbar.conversation.context import BLOCKS, innermost_block
from statusbar.conversation.execution import RUNNING, Execution, Exits, awaited, enclosing
from statusbar.conversation.halves import check_for_a_bar
from statusbar.conversation.obstacles import Decision
from statusbar.conversation.unguarded import answer_uncounted
from statusbar.journal.journal import Journal
from statusbar.plain import plain_arguments
from statusbar.runtime import Runtime
from statusbar.threads import is_large
from statusbar.tracker.events import CallSummary
from statusbar.tracker.refusals import Refusal
from statusbar.tracker.rules import with_defaults

_Result = TypeVar("_Result")
# A call as it reaches a gate: the tool, its arguments, the call's id or "", and the tool's defaults.
Arrival = tuple[str, Any, str, Mapping[str, Any] | None]


class NoConversation(Exception):
    """Raised before a guarded tool runs, if a limit on it is kept for each conversation and the call has none.

    Make the guard from a conversation, as in `bar.conversation(id).guard(tool)`, or call the tool inside
    `with bar.conversation(id):`.
    """


class Gate:
    """Each guarded function or integration has one gate. With no `agent`, each call's agent comes from its context."""

    def __init__(self, runtime: Runtime, agent: Agent | None) -> None:
        self.runtime, self._agent = runtime, agent
        # Identifies the guarded function, because entering that twice is two runs even through two guards.
        self.tool: object = self
        # Whether its function only passes calls on, as a dispatcher or a wrapper of another guard does.
        self.hands_on = False
        self.pauses: Exits = ()  # the exceptions by which a call waits for a person, to be entered again later
        self.defers: Exits = ()  # the exceptions by which a call is handed out to run elsewhere

    def claim(self, tools: Iterable[str]) -> None:
        """Say that every call of these tools will come through here, so that no history counts one."""
        runtime = self.runtime
        for tool in tools:
            if runtime.unmatched:  # a quota that names a guarded tool is not misspelt, whatever is offered
                runtime.saw_tools((tool,), self._agent.journal.whose if self._agent else {}, by_model=False)
            for limit in (limits := runtime.limits.for_tool(tool)):
                runtime.charged_limits.add(limit.id)
            if self._agent:
                self._agent.journal.guards.add(tool)
            elif runtime.rule_needing_a_conversation(tool, limits):
                runtime.unbound_guards.add(tool)

    def enter(self, arrival: Arrival) -> Execution | Refusal:
        agent = self._agent or self._agent_in_context()
        execution, admission = self._arrive(agent, *self._read(agent, *arrival), arrival[3])
        if admission is None:
            return execution
        if admission.place and admission.must_wait():
            while pause := admission.place.pause():
                time.sleep(pause)
        return self._decide(execution, admission)

    async def aenter(self, arrival: Arrival) -> Execution | Refusal:
        agent = self._agent or self._agent_in_context()
        execution, admission = self._arrive(agent, *await self._aread(agent, arrival), arrival[3])
        if admission is None:
            return execution
        return await admission.off_loop(partial(self._decide, execution, admission))

    async def acall(self, arrival: Arrival, run: Callable[[], Awaitable[_Result]]) -> _Result | Refusal:
        execution = await self.aenter(arrival)
        return execution if isinstance(execution, Refusal) else await awaited(execution, run)

    def admit(self, tool: str, arguments: Any, call_id: str = "") -> Decision:
        """Charge a call that the caller will run by itself. The gate must have an agent."""
        admission = self._admission_of(*self._read(self._agent, tool, arguments, call_id, None))
        return admission.admit()[0] if admission else Decision(True)

    async def aadmit(self, tool: str, arguments: Any, call_id: str = "") -> Decision:
        admission = self._admission_of(*await self._aread(self._agent, (tool, arguments, call_id, None)))
        return (await admission.off_loop(admission.admit))[0] if admission else Decision(True)

    async def aprepare(self, tool: str, arguments: Any, call_id: str) -> Admission:
        """Ask the call's conditions, and give its admission to be decided later.

        This lets the proxy wait for the slow checks of a whole turn before it charges any of its calls.
        """
        assert self._agent is not None
        arguments, call = await self._aread(self._agent, (tool, arguments, call_id, None))
        admission = Admission(self._agent, call, arguments)
        await admission.aask_conditions()
        return admission

    async def aask(self, tool: str, arguments: Any, call_id: str) -> str | None:
        assert self._agent is not None
        arguments, call = await self._aread(self._agent, (tool, arguments, call_id, None))
        admission = Admission(self._agent, call, arguments)
        admission.only_asks = True
        return (await admission.off_loop(admission.admit))[0].approval

    def _admission_of(self, arguments: Any, call: CallSummary) -> Admission | None:
        """The call's admission, or None if a guard round the caller has already charged this very call."""
        assert self._agent is not None
        self.runtime.charged_limits.update(call.uses)
        outer = RUNNING.get()
        # The guard has filled in its tool's defaults, so the same call may have another target here. Either test
        # therefore suffices.
        is_same = outer and (outer.call.signature == call.signature or outer.is_charged_as(call, self._agent))
        if outer and outer.agent and is_same and outer.lets_through("admit", call, self._agent):
            return None
        return Admission(self._agent, call, arguments)

    def turn_down(self, arrival: Arrival, error: object) -> None:
        """Record the error of a call whose arguments do not fit its tool. It costs nothing, but gets a hint."""
        if agent := self._agent or self._agent_in_context():
            arguments, call = self._read(agent, *arrival)
            answer = partial(agent.write, partial(answer_uncounted, agent, call, arguments, error, None))
            self.runtime.threads.leave(answer) if agent.is_busy else answer()

    def _read(
        self, agent: Agent | None, tool: str, arguments: Any, call_id: str, defaults: Any
    ) -> tuple[Any, CallSummary]:
        runtime, whose = self.runtime, agent.journal.whose if agent else {}
        arguments = plain_arguments(arguments if type(arguments) is dict else parse_arguments(arguments))
        if runtime.unmatched:
            runtime.saw_tools((tool,), whose, by_model=False)
        return arguments, runtime.rules.summarize(call_id, tool, arguments, partial(runtime.warn_of, whose), defaults)

    async def _aread(self, agent: Agent | None, arrival: Arrival) -> tuple[Any, CallSummary]:
        read = partial(self._read, agent, *arrival)
        return await self.runtime.threads.run(read) if is_large(arrival[1]) else read()

    def _arrive(
        self, agent: Agent | None, arguments: Any, call: CallSummary, defaults: Any
    ) -> tuple[Execution, Admission | None]:
        """The call's execution, and its admission unless an outer guard has admitted it already.

        This reads context variables, so it must run in the caller's own thread or task.
        """
        replaces = None
        execution = Execution(self.tool, self.runtime, agent, call, arguments, self.hands_on, self.pauses, self.defers)
        execution.received = with_defaults(arguments, defaults)
        if outer := enclosing(execution):
            execution.pauses, execution.defers = self.pauses + outer.pauses, self.defers + outer.defers
            if outer.is_charged_as(call, agent) and not execution.needs_checking_after(outer):
                return execution.inside(outer), None
            # The tool receives other arguments than were handed on, and what it receives is what counts.
            replaces = outer.give_up_ticket()
        if agent is None:
            agent, call = self._stand_in(call)
        if call.tool not in agent.journal.guards:
            agent.journal.guards.add(call.tool)
            self.runtime.charged_limits.update(call.uses)
        return execution, Admission(agent, call, arguments, execution.received, replaces=replaces, by_guard=True)

    def _agent_in_context(self) -> Agent | None:
        """The agent of the guarded call that this one runs inside, or that of a `with` block opened since."""
        outer = RUNNING.get()
        if outer and outer.runtime is self.runtime and outer.agent and outer.block is BLOCKS.get():
            return outer.agent
        block = innermost_block(self.runtime)
        return block.agent if block else None

    def _stand_in(self, call: CallSummary) -> tuple[Agent, CallSummary]:
        """A throwaway agent for a call that has no conversation, which is charged to shared limits alone."""
        limits = [self.runtime.limits[id] for id in call.uses]
        if rule := self.runtime.rule_needing_a_conversation(call.tool, limits):
            raise NoConversation(
                f"{call.tool!r} did not run, because {rule} must know whose call it is, and this guard was not told. "
                "Guard the tool through a conversation: chat = bar.conversation(id), then chat.guard(tool). "
                "Or call it inside `with chat:`, which does not reach the threads of a pool."
            )
        shared = {limit.id: call.uses[limit.id] for limit in limits if limit.scope == "shared"}
        agent = Agent(Journal(self.runtime))
        agent.tally.meter.sends = True  # so that the call is not taken for a step of a budget
        return agent, call._replace(uses=shared)

    @staticmethod
    def _decide(execution: Execution, admission: Admission) -> Execution | Refusal:
        decision, ticket = admission.admit()
        if execution.agent and not execution.agent.histories:
            check_for_a_bar(execution.agent, execution.call.tool, refused=ticket is None)
        execution.ticket = ticket
        return decision.refusal or execution
