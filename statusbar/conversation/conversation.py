"""The object that is told what happens in one conversation."""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import timedelta
from decimal import Decimal
from functools import cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar, overload

from statusbar.apis import api_for_request, api_named
from statusbar.conversation import budgeting, metering, recording, sending_back
from statusbar.conversation.agent import Agent
from statusbar.conversation.context import BLOCKS, Block, enter_block, innermost_block
from statusbar.conversation.directory import Directory
from statusbar.conversation.execution import RUNNING, Exits
from statusbar.conversation.failures import without_waiting
from statusbar.conversation.gate import Gate
from statusbar.conversation.grants import grant
from statusbar.conversation.obstacles import Decision
from statusbar.threads import is_large
from statusbar.tracker.matching import looks_unique
from statusbar.tracker.refusals import Refusal

if TYPE_CHECKING:
    from uuid import UUID

    from statusbar.conversation.approvals import ApprovalRequest
    from statusbar.conversation.aside import Aside
    from statusbar.conversation.exchange import Exchange
    from statusbar.conversation.requester import Requester
    from statusbar.state import State, TurnState

_Client = TypeVar("_Client")
_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")
_Schemas = Mapping[str, Mapping[str, Any] | None] | None

# The package that a client's class comes from, and the module in `integrations/` that wraps it. It is loaded by name,
# so that no SDK is imported which the caller has not imported.
_INTEGRATIONS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "google.genai": "gemini",
    "mcp": "mcp",
    "litellm": "litellm",
    "statusbar.integrations.litellm": "litellm",
}


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[_Arguments, Awaitable[_Result]], /
    ) -> Callable[_Arguments, Coroutine[Any, Any, _Result | Refusal]]: ...
    @overload
    def __call__(self, function: Callable[_Arguments, _Result], /) -> Callable[_Arguments, _Result | Refusal]: ...


class ModelCall:
    """One request to the model. Send `request`, and hand the response's body to `complete`, or the error to `fail`.

    A `with` or `async with` block on it tells the budget of an exception, or that the block ended with no reply.
    """

    def __init__(self, directory: Directory, exchange: "Exchange | Aside") -> None:
        self._exchange, self._is_open = exchange, exchange.bill is not None
        self.request: dict[str, Any] = exchange.request
        self.conversation = Conversation(directory, exchange.agent)
        self.needs_usage = directory.runtime.needs_usage  # so a stream must be asked for it
        self.output_cap = exchange.bill.cap if exchange.bill else None  # where the budget has put one in `request`

    def complete(self, response: Mapping[str, Any]) -> None:
        """Take in the calls that the model asks for, and its usage. Do not report that usage with `spend` too."""
        self._exchange.complete(dict(response))
        self._is_open = False

    async def acomplete(self, response: Mapping[str, Any]) -> None:
        await self._exchange.acomplete(dict(response))
        self._is_open = False

    def fail(self, error: BaseException | int) -> None:
        """Tell the budget of the exception or the HTTP status that came in place of a reply.

        A request that the provider rejected costs nothing. Any other stays counted at its estimate.
        """
        self._exchange.fail(error)

    async def afail(self, error: BaseException | int) -> None:
        await self._exchange.afail(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._is_open and kind is GeneratorExit:  # the garbage collector may close a generator inside any lock
            self._exchange.agent.runtime.threads.leave(partial(self._exchange.fail, None))
        elif self._is_open:
            self._exchange.fail(error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._is_open and isinstance(error, Exception | None):
            await self._exchange.afail(error)
        elif self._is_open:
            without_waiting(self._exchange.agent, partial(self._exchange.fail, None))


class Middleware:
    """What a bar and a conversation both offer. A conversation is bound; a bar finds one for each request and call."""

    _directory: Directory
    _agent: Any = None

    @cached_property
    def _requester(self) -> "Requester":
        from statusbar.conversation.requester import Requester

        return Requester(self._directory, self._agent)

    def project(self, request: Mapping[str, Any], api: str = "openai_chat", *, provider: str = "") -> dict[str, Any]:
        """The request body with its bars. The input is not changed, and no quota is spent.

        A budget reserves the request's cost and may cap its output. `provider` is the URL that the request goes to, or
        the provider's name, for a model whose price depends on who hosts it.
        """
        return self._requester.project(request, api_for_request(request, api), provider)

    async def aproject(
        self, request: Mapping[str, Any], api: str = "openai_chat", *, provider: str = ""
    ) -> dict[str, Any]:
        """As `project`, without blocking the event loop."""
        return await self._requester.aproject(request, api_for_request(request, api), provider)

    def begin(
        self, request: Mapping[str, Any], api: str = "openai_chat", *, provider: str = "", aside: bool = False
    ) -> ModelCall:
        """As `project`, for a caller that will also see the response.

        A request that is an `aside`, such as one for a summary, gets no bar and takes no step. The budget pays for it.
        """
        if aside:
            return ModelCall(self._directory, self._requester.aside(request, api_named(api).billing, provider))
        return ModelCall(self._directory, self._requester.begin(request, api_for_request(request, api), None, provider))

    async def abegin(
        self, request: Mapping[str, Any], api: str = "openai_chat", *, provider: str = "", aside: bool = False
    ) -> ModelCall:
        """As `begin`, without blocking the event loop."""
        if aside:
            return await self._directory.runtime.off_loop(
                partial(self.begin, request, api, provider=provider, aside=True),
                is_slow=is_large(request) or bool(self._agent and self._agent.is_busy),
                undo=lambda call: call._exchange.bill.withdraw() if call._exchange.bill else None,
            )
        exchange = await self._requester.abegin(request, api_for_request(request, api), None, provider)
        return ModelCall(self._directory, exchange)

    async def afind(self, request: Mapping[str, Any], api: str = "openai_chat") -> "Conversation":
        """The conversation of a history that is not being sent, as when a run resumes. It takes no step."""
        return Conversation(self._directory, await self._requester.afind(request, api_for_request(request, api)))

    @property
    def has_budget(self) -> bool:
        """With none, an adapter need not say what a request costs."""
        return self._directory.runtime.settings.budget is not None

    def current(
        self, id: "str | int | UUID | None" = None, *, tenant: "str | int | UUID | None" = None
    ) -> "Conversation | None":
        """The conversation of an agent that runs here, where `id` is its framework's name for it, if any.

        That is this conversation, else the `with` block's, else the one with this id, else None. An agent that runs
        inside a guarded call is a subagent, and gets a child, unless it has a conversation of its own.
        """
        directory = self._directory
        tenant = None if tenant is None else checked_name(tenant, "a tenant")
        id = None if id is None or id == "" else checked_name(id, "a conversation's id")
        block, outer = innermost_block(directory.runtime), RUNNING.get()
        agent = self._agent or (block.agent if block else None)
        if outer and outer.runtime is directory.runtime and (parent := outer.agent):
            if agent:  # a block that the tool has opened, or a child that it has picked, stands
                is_inside = parent.descends_from(agent) and (agent is self._agent or BLOCKS.get() is outer.block)
            else:
                is_inside = id in (None, parent.journal.id) and tenant in (None, parent.journal.tenant)
            if is_inside:
                agent = parent.child(outer.call.id if looks_unique(outer.call.id) else outer.name)
        if agent is None and (id or tenant):
            agent = directory.named(id, tenant) if id else directory.private(tenant)
        return Conversation(directory, agent) if agent else None

    def may_ask(self, tool: str) -> bool:
        """Whether a call to this tool may have to wait for a person, under an `Approval` or a quota that asks."""
        runtime = self._directory.runtime
        return any(one.id in runtime.asking for one in runtime.limits.for_tool(tool))

    def check_unguarded(self, tools: Iterable[str | None], guarded: Iterable[str] = ()) -> None:
        """Raise ValueError if a rule must be able to refuse one of these tools, which no guard will see.

        None stands for the unlisted tools of a server, which may be any but those that are `guarded`.
        """
        if self._directory.runtime.ruled:
            from statusbar.conversation.hosted import check_unguarded

            check_unguarded(self._directory.runtime, list(tools), list(guarded))

    def needs_todo_tool(self, tools: Iterable[str] = ()) -> bool:
        """Whether to offer `write_todos` beside these tools: not when observing, or if one of them keeps the list."""
        settings = self._directory.runtime.settings
        names = settings.todo_tools
        return settings.mode != "observe" and "write_todos" in names and set(names).isdisjoint(tools)

    def todo_schema(self, api: str = "openai_chat") -> dict[str, Any]:
        """The `write_todos` tool, in the form that the API's `tools` list takes."""
        from statusbar import todo_tool
        from statusbar.apis import api_named

        return api_named(api).tool_schema(todo_tool.NAME, todo_tool.DESCRIPTION, deepcopy(todo_tool.PARAMETERS))

    def wrap(self, client: _Client) -> _Client:
        """A client of the same type whose requests carry the bar. It shares the original's connections."""
        module = client.__name__ if isinstance(client, ModuleType) else type(client).__module__
        origins = [f"{name}." for name in (module, *[cls.__module__ for cls in type(client).__mro__])]
        found = next(
            (ours for name in origins for sdk, ours in _INTEGRATIONS.items() if name.startswith(f"{sdk}.")), None
        )
        if found is None:
            raise TypeError(
                f"cannot wrap {type(client).__name__}; expected a client from openai, anthropic, google.genai, mcp or "
                "litellm. For anything else, pass each request body through bar.project."
            )
        wrapped: _Client = import_module(f"statusbar.integrations.{found}").wrap(
            client, self if found == "litellm" else self._requester
        )
        return wrapped

    @overload
    def guard(
        self,
        fn: Callable[_Arguments, Awaitable[_Result]],
        name: str | None = None,
        *,
        dispatcher: bool | None = None,
        tools: _Schemas = None,
        pauses: Exits = (),
        defers: Exits = (),
    ) -> Callable[_Arguments, Coroutine[Any, Any, _Result | Refusal]]: ...
    @overload
    def guard(
        self,
        fn: Callable[_Arguments, _Result],
        name: str | None = None,
        *,
        dispatcher: bool | None = None,
        tools: _Schemas = None,
        pauses: Exits = (),
        defers: Exits = (),
    ) -> Callable[_Arguments, _Result | Refusal]: ...
    @overload
    def guard(
        self,
        *,
        name: str | None = None,
        dispatcher: bool | None = None,
        tools: _Schemas = None,
        pauses: Exits = (),
        defers: Exits = (),
    ) -> _Decorator: ...
    def guard(
        self,
        fn: Any = None,
        name: str | None = None,
        *,
        dispatcher: bool | None = None,
        tools: _Schemas = None,
        pauses: Exits = (),
        defers: Exits = (),
    ) -> Any:
        """The function, made to return a `Refusal` instead of running when a limit is reached.

        `dispatcher` says whether it is a function like `execute_tool(name, args)`, which runs any tool. With
        True, a further parameter named `call_id` is read as the call's id, and `tools` may map the name of each tool
        that it runs to the JSON Schema of its parameters, or to None. `pauses` are the exceptions by which a call
        stops to ask a person: it is given back, and judged afresh when it is entered again. `defers` are those by which
        it is handed out to run elsewhere, and stays charged.
        """
        from statusbar.conversation.guard import guarded

        for given in (pauses, defers):
            if not isinstance(given, tuple) or (given and not all(isinstance(one, type) for one in given)):
                raise TypeError(f"pauses= and defers= are tuples of exception classes, not {given!r}")

        def decorate(function: Any) -> Any:
            gate = Gate(self._directory.runtime, self._agent)
            gate.pauses, gate.defers = pauses, defers
            return guarded(gate, function, name, dispatcher, tools)

        return decorate if fn is None else decorate(fn)

    def approvals(self) -> "list[ApprovalRequest]":
        """The calls that wait for a person, oldest first: this conversation's, or for a bar those of all."""
        from statusbar.conversation import approvals

        return approvals.waiting(self._directory.runtime, self._directory.named, self._agent)

    def approve(self, id: str, *, by: str = "") -> None:
        """Let the call with this approval id run once, when the model makes it again with the same arguments.

        Raises ValueError if there is no such call, or it has run, was rejected or has expired.
        """
        self._answer(id, "approved", by)

    def reject(self, id: str, reason: str = "", *, by: str = "") -> None:
        """Refuse the call with this approval id, even one that is approved but has not run. The model reads why."""
        self._answer(id, "rejected", by, reason)

    def _answer(self, id: str, state: str, by: str, reason: str = "") -> None:
        from statusbar.conversation import approvals

        approvals.answer(self._directory.runtime, self._directory.named, self._agent, id, state, by, reason)

    async def aapprovals(self) -> "list[ApprovalRequest]":
        """As `approvals`, without blocking the event loop."""
        return await self._directory.runtime.threads.run(self.approvals)

    async def aapprove(self, id: str, *, by: str = "") -> None:
        """As `approve`, without blocking the event loop."""
        await self._directory.runtime.threads.run(partial(self.approve, id, by=by))

    async def areject(self, id: str, reason: str = "", *, by: str = "") -> None:
        """As `reject`, without blocking the event loop."""
        await self._directory.runtime.threads.run(partial(self.reject, id, reason, by=by))


class Conversation(Middleware):
    """One user's conversation, from `bar.conversation(id)`. Any thread, task or generator may use it."""

    _agent: Agent

    def __init__(self, directory: Directory, agent: Agent) -> None:
        self._directory, self._agent = directory, agent
        self._blocks: list[Block] = []

    def __repr__(self) -> str:
        return f"<Conversation {self._agent.journal.id!r}{self._agent.path.replace(chr(31), ' / ')}>"

    def child(self, name: str | int) -> "Conversation":
        """A subagent: this conversation's quotas and budget, with its own history, TODO list, errors and loops."""
        return Conversation(self._directory, self._agent.child(checked_name(name, "a child's name")))

    def make_temporary(self) -> bool:
        """For an id that was made up. True if the store is in memory, which then keeps the conversation only while
        an object for it is held or it is among those that were used last.
        """
        return self._directory.make_temporary(self._agent)

    def admit(self, tool: str, arguments: Any = None, *, call_id: str | None = None) -> Decision:
        """Decide whether a call may run, and charge it if so."""
        return Gate(self._directory.runtime, self._agent).admit(_checked_tool(tool), arguments, str(call_id or ""))

    def record(
        self, tool: str, arguments: Any, result: Any, *, call_id: str | None = None, failed: bool | None = None
    ) -> None:
        """Take in a call's result or exception.

        A call that was not admitted is counted now, unless its tool has a guard. Give `failed` only where it is known,
        as from an exit code. Otherwise the result decides.
        """
        recording.record(self._agent, _checked_tool(tool), arguments, result, str(call_id or ""), failed)

    def next_bar(self, *, full: bool = False, excerpts: bool = True) -> str:
        """End the model's turn, and give the bar for its next one, or "" if there is nothing to say.

        With `excerpts=False` the bar holds no text from a tool's result.
        """
        return recording.next_bar(self._agent, full=full, excerpts=excerpts)

    def add_turn(self, request: Mapping[str, Any], api: str = "openai_chat") -> "TurnState":
        """Take in one whole turn that has already happened, from a request that holds only that turn's messages.

        It counts as it would at the end of the history, but nothing is being sent, so a budget never stops it.
        """
        return self._requester.add_turn(self._agent, request, api_named(api))

    def user_spoke(self) -> None:
        """Mark a user's turn where no history does. It ends a loop, and makes the next bar a full one."""
        recording.user_spoke(self._agent)

    def spend(
        self,
        model: str = "",
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cached_tokens: int = 0,
        cache_write_tokens: int = 0,
        usd: float | Decimal | str | None = None,
    ) -> None:
        """Report one response's usage to the budget. `input_tokens` includes those read from or written to the cache.

        `usd` takes the place of the model's list price. Given alone, it is some other cost, and takes no step.
        """
        metering.spend(self._agent, model, (input_tokens, output_tokens, cached_tokens, cache_write_tokens), usd)

    def add_budget(
        self,
        *,
        steps: int | None = None,
        tokens: int | None = None,
        usd: float | Decimal | str | None = None,
        seconds: float | timedelta | None = None,
    ) -> None:
        """Add to this conversation's budget, on every worker, so that a run which was stopped can go on."""
        budgeting.add_budget(self._agent, steps=steps, tokens=tokens, usd=usd, seconds=seconds)

    def grant(
        self, quota_name: str, target: Any = None, amount: int | float | Decimal | str = 1, *, by: str = ""
    ) -> None:
        """Raise one limit for one target, wherever that limit is counted."""
        grant(self._agent, quota_name, target, amount, by)

    def settle(self, name: str, target: Any = None, *, done: bool, by: str = "") -> None:
        """Say how the call for this target came out, where a `Once` rule has its outcome as unknown.

        With `done=False` the call may be made again. Raises ValueError if the outcome is not unknown.
        """
        from statusbar.conversation.settling import settle

        settle(self._agent, name, target, done, by)

    def unfinished(self, answer: str | None = None) -> str | None:
        """The message that sends a model back to its open TODO items or to a rule on finishing, or None.

        An answer that asks the user a question is left alone. Give its text, unless a wrapped client has seen it.
        """
        return sending_back.unfinished(self._agent, answer)

    def state(self, request: Mapping[str, Any] | None = None, api: str = "openai_chat") -> "State":
        """Where the conversation stands, with what a `request` would add. Looking changes nothing."""
        if request is not None:
            return self._requester.state(request, api_for_request(request, api))
        from statusbar.conversation.snapshot import state_of

        with self._agent.journal.lock:
            self._agent.journal.catch_up()
            scratch = self._agent.scratch()
        return state_of(scratch, scratch.tally.news.bar or "")

    async def aadmit(self, tool: str, arguments: Any = None, *, call_id: str | None = None) -> Decision:
        """As `admit`, without blocking the event loop. If it is cancelled, the call costs nothing."""
        gate = Gate(self._directory.runtime, self._agent)
        return await gate.aadmit(_checked_tool(tool), arguments, str(call_id or ""))

    async def aask(self, tool: str, arguments: Any = None, *, call_id: str | None = None) -> str | None:
        """If this call would wait for a person, ask for their approval and give its id. It never charges anything.

        It is for a framework that can pause only before a tool is entered. The guard still decides when the call runs.
        """
        return await Gate(self._directory.runtime, self._agent).aask(_checked_tool(tool), arguments, str(call_id or ""))

    async def arecord(
        self, tool: str, arguments: Any, result: Any, *, call_id: str | None = None, failed: bool | None = None
    ) -> None:
        """As `record`, without blocking the event loop."""
        await self._agent.off_loop(
            partial(self.record, tool, arguments, result, call_id=call_id, failed=failed), (arguments, result)
        )

    async def anext_bar(self, *, full: bool = False, excerpts: bool = True) -> str:
        """As `next_bar`, without blocking the event loop."""
        return await self._agent.off_loop(partial(self.next_bar, full=full, excerpts=excerpts))

    async def aunfinished(self, answer: str | None = None) -> str | None:
        """As `unfinished`, without blocking the event loop."""
        return await self._agent.off_loop(partial(self.unfinished, answer))

    async def aspend(self, model: str = "", **usage: Any) -> None:
        """As `spend`, without blocking the event loop."""
        await self._agent.off_loop(partial(self.spend, model, **usage))

    def __enter__(self) -> Self:
        """Inside the block, the bar's own clients and guards use this conversation."""
        self._blocks.append(enter_block(self._agent, sys._getframe(1)))
        return self

    def __exit__(self, *exception: object) -> None:
        self._leave()
        self._save()

    async def __aenter__(self) -> Self:
        self._blocks.append(enter_block(self._agent, sys._getframe(1)))
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._leave()
        if self._agent.journal.unsaved:
            await self._agent.off_loop(self._save)

    def _leave(self) -> None:
        block = BLOCKS.get()
        while block and block.void:
            block = block.outer
        if block in self._blocks and block:
            BLOCKS.set(block.outer)
        else:
            block = self._blocks[0]
            block.void = True
            # With warnings made errors, this must still not raise.
            with suppress(Warning):
                self._agent.warn(
                    "with",
                    "A `with bar.conversation(...)` block was entered in one context and left in another, as in a "
                    "generator, so calls inside it may have missed its limits. Bind instead: "
                    "chat = bar.conversation(id), then chat.wrap(client) and chat.guard(tool).",
                )
        block.left, block.frame = True, None
        self._blocks.remove(block)

    def _save(self) -> None:
        journal = self._agent.journal
        if journal.unsaved and not journal.failing:
            self._agent.write(journal.save)


def checked_name(name: object, what: str) -> str:
    if isinstance(name, bool) or not (isinstance(name, str | int) or type(name).__name__ == "UUID"):
        raise TypeError(f"{what} is a string, an integer or a UUID, not {type(name).__name__}")
    if name == "":
        raise ValueError(f"{what} cannot be empty")
    return str(name)


def _checked_tool(tool: object) -> str:
    if not isinstance(tool, str):
        raise TypeError(f"a tool's name is a string, not {type(tool).__name__}")
    return tool
