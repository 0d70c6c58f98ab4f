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
    from statusbar.conversation.retries import Retries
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
    """One request to the model, from `begin`, for code that sends the request and reads the reply itself.

    Send `request`, and then give the reply's body to `complete`, or the error to `fail`. Do this inside `with call:` or
    `async with call:`. The block reports an exception for you, and also reports that it ended with no reply.
    Under a budget, it also counts the retries that a provider's SDK makes inside it.

    Attributes:
        request: The request body to send, with its bars.
        conversation (Conversation): The conversation that the request belongs to.
        needs_usage (bool): Whether the reply's token usage is needed. If so, ask a stream to include it.
        output_cap (int | None): The cap on output tokens that the budget has put into `request`, or `None` if it has
            put none.
    """

    def __init__(self, directory: Directory, exchange: "Exchange | Aside") -> None:
        self._exchange, self._is_open = exchange, exchange.bill is not None
        self._retries: Retries | None = None
        self.request: dict[str, Any] = exchange.request
        self.conversation = Conversation(directory, exchange.agent)
        self.needs_usage = directory.runtime.needs_usage
        self.output_cap = exchange.bill.cap if exchange.bill else None

    def complete(self, response: Mapping[str, Any]) -> None:
        """Take in the model's reply, with the calls that it asks for and its usage.

        Do not also report that usage with `spend`, or it is counted twice.

        Args:
            response: The body of the reply, in the same API's format as the request.
        """
        self._exchange.complete(dict(response))
        self._close()

    async def acomplete(self, response: Mapping[str, Any]) -> None:
        """The async form of `complete`."""
        await self._exchange.acomplete(dict(response))
        self._close()

    def _close(self) -> None:
        self._is_open = False
        if self._retries:
            self._retries.stop(None)

    def fail(self, error: BaseException | int) -> None:
        """Tell the budget that the request got no reply.

        A request that the provider rejected, or for which no connection was made, costs nothing. Any other may have
        been billed, so it stays counted at what was reserved for it.

        Args:
            error: The exception or the HTTP status that came in place of a reply.
        """
        self._exchange.fail(error)

    async def afail(self, error: BaseException | int) -> None:
        """The async form of `fail`."""
        await self._exchange.afail(error)

    def __enter__(self) -> Self:
        if self._exchange.bill and not self._retries:
            from statusbar.conversation.retries import Retries
            from statusbar.conversation.senders import wrap_http_libraries

            agent = self._exchange.agent
            for cls in wrap_http_libraries() if self.needs_usage else ():
                agent.warn(cls, f"The budget cannot see retries in this version of {cls}. Turn the SDK's retries off.")
            self._retries = Retries(agent, self._exchange.bill, self.request)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._retries:
            self._retries.stop(error)
        if self._is_open and kind is GeneratorExit:  # the garbage collector may close a generator inside any lock
            self._exchange.agent.runtime.threads.leave(partial(self._exchange.fail, None))
        elif self._is_open:
            self._exchange.fail(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._retries:
            self._retries.stop(error)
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
        """Return a copy of a request body with the bars added. Use it where you send requests yourself.

        Your own request is not changed, so keep your history without bars. No quota is used. A budget reserves the
        request's cost and may cap its output, so report the reply's usage with `spend`.

        Args:
            request: The request body, with the whole history.
            api: The request's format, which is `"openai_chat"`, `"openai_responses"`, `"anthropic"` or `"gemini"`.
            provider: The provider's name, or the URL that the request goes to. A budget needs it for a model whose
                price depends on who hosts it.

        Raises:
            BudgetExceeded: The budget cannot pay for the request.
        """
        return self._requester.project(request, api_for_request(request, api), provider)

    async def aproject(
        self, request: Mapping[str, Any], api: str = "openai_chat", *, provider: str = ""
    ) -> dict[str, Any]:
        """The async form of `project`."""
        return await self._requester.aproject(request, api_for_request(request, api), provider)

    def begin(
        self, request: Mapping[str, Any], api: str = "openai_chat", *, provider: str = "", aside: bool = False
    ) -> ModelCall:
        """Add the bars as `project` does, for code that will also report the reply or the failure.

        Args:
            request: The request body, with the whole history.
            api: The request's format, as in `project`.
            provider: Who hosts the model, as in `project`.
            aside: Whether the request is outside the agent's turns, as a request for a summary is. It then gets no bar
                and takes no step, but the budget pays for it.

        Raises:
            BudgetExceeded: The budget cannot pay for the request.
        """
        if aside:
            return ModelCall(self._directory, self._requester.aside(request, api_named(api).billing, provider))
        return ModelCall(self._directory, self._requester.begin(request, api_for_request(request, api), None, provider))

    async def abegin(
        self, request: Mapping[str, Any], api: str = "openai_chat", *, provider: str = "", aside: bool = False
    ) -> ModelCall:
        """The async form of `begin`."""
        if aside:
            return await self._directory.runtime.off_loop(
                partial(self.begin, request, api, provider=provider, aside=True),
                is_slow=is_large(request) or bool(self._agent and self._agent.is_busy),
                undo=lambda call: call._exchange.bill.withdraw() if call._exchange.bill else None,
            )
        exchange = await self._requester.abegin(request, api_for_request(request, api), None, provider)
        return ModelCall(self._directory, exchange)

    async def afind(self, request: Mapping[str, Any], api: str = "openai_chat") -> "Conversation":
        """Return the conversation that a history belongs to, without sending anything or taking a step.

        An adapter calls it when a saved run resumes.

        Args:
            request: A request body with the saved history.
            api: The request's format, as in `project`.
        """
        return Conversation(self._directory, await self._requester.afind(request, api_for_request(request, api)))

    @property
    def has_budget(self) -> bool:
        """Whether a budget is set. With none, an adapter need not report what a request costs."""
        return self._directory.runtime.settings.budget is not None

    @property
    def needs_usage(self) -> bool:
        """Whether the budget has tokens or dollars, and so must see every billed request."""
        return self._directory.runtime.needs_usage

    def current(
        self, id: "str | int | UUID | None" = None, *, tenant: "str | int | UUID | None" = None
    ) -> "Conversation | None":
        """Return the conversation for an agent's run that begins here, or `None` if nothing names one.

        An adapter calls it at the start of a run. A conversation returns itself. A bar returns the conversation of the
        enclosing `with` block, or else the one that `id` names. An agent that runs inside a guarded call is a subagent,
        so it gets a child of that call's conversation, unless it has a conversation of its own.

        Args:
            id: The framework's own id for the conversation, if it has one.
            tenant: The tenant of that conversation.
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
        """Return whether a call to a tool may have to wait for a person, under an `Approval` or a quota that asks.

        Args:
            tool: The tool's name.
        """
        runtime = self._directory.runtime
        return any(one.id in runtime.asking for one in runtime.limits.for_tool(tool))

    def check_unguarded(self, tools: Iterable[str | None], guarded: Iterable[str] = ()) -> None:
        """Check that no rule has to stop a tool that no guard will see, such as one that the provider runs.

        Args:
            tools: The names of the tools that have no guard. `None` stands for the tools of a server that does not list
                them, which may have any name.
            guarded: The names of the tools that do have a guard, and which `None` therefore does not stand for.

        Raises:
            ValueError: A rule must be able to refuse one of the tools.
        """
        if self._directory.runtime.ruled:
            from statusbar.conversation.hosted import check_unguarded

            check_unguarded(self._directory.runtime, list(tools), list(guarded))

    def check_unseen(self, what: str, cure: str = "") -> None:
        """Check that the budget lets a request be sent whose cost an adapter cannot see.

        Args:
            what: The request, in words that complete "the cost of ... cannot be seen".
            cure: What the user should do instead. By default it is to use a client that is not wrapped.

        Raises:
            BudgetExceeded: A budget of tokens or dollars is enforced.
        """
        if self.needs_usage:
            from statusbar.apis.side import Unseen

            self._requester.aside({}, Unseen(what, cure))

    def needs_todo_tool(self, tools: Iterable[str] = ()) -> bool:
        """Return whether an adapter should offer `write_todos` to the model.

        It should not in `"observe"` mode, if `todo_tools` leaves that name out, or if the agent has a TODO tool
        already.

        Args:
            tools: The names of the tools that the agent has.
        """
        settings = self._directory.runtime.settings
        names = settings.todo_tools
        return settings.mode != "observe" and "write_todos" in names and set(names).isdisjoint(tools)

    def todo_schema(self, api: str = "openai_chat") -> dict[str, Any]:
        """Return the definition of the `write_todos` tool, to put in a request's list of tools.

        Args:
            api: The format of the definition, as in `project`.
        """
        from statusbar import todo_tool
        from statusbar.apis import api_named

        return api_named(api).tool_schema(todo_tool.NAME, todo_tool.DESCRIPTION, deepcopy(todo_tool.PARAMETERS))

    def wrap(self, client: _Client) -> _Client:
        """Return a client of the same type whose requests carry the bar and count towards the budget.

        The two clients share their connections, so closing either closes both. For an MCP client, it is the calls to
        tools that are guarded.

        Args:
            client: A client from `openai`, `anthropic`, `google.genai` or `mcp`, the `litellm` module, or a LiteLLM
                `Router`.

        Raises:
            TypeError: The client is of another kind. Pass each of its request bodies through `project` instead.
        """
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
        """Return a function that checks the limits before each call, and returns a `Refusal` if the call may not run.

        It also works as a decorator, with or without arguments. The guarded function keeps its signature and its
        exceptions. A guard that was made by a conversation counts for that conversation. One that was made by the bar
        takes the conversation of the enclosing `with` block, and raises `NoConversation` if a limit needs one and there
        is none.

        Args:
            fn (Callable): The tool. It may be a function or a generator, sync or async.
            name: The tool's name as the model and the limits know it. The default is the function's name.
            dispatcher: Whether the function runs any tool by name, as `execute_tool(name, arguments)` does. By default
                this is recognised from the function's name, or from a first argument that names a known tool. With
                `True`, a further parameter named `call_id` is read as the model's id for the call.
            tools: For a dispatcher, maps the name of each tool that it runs to the JSON Schema of its parameters, or to
                `None` if that is not known. The schema's defaults are filled in before a call is counted.
            pauses: The exception classes by which a call stops to ask a person. Such a call is given back to its
                limits, and is judged afresh when it is made again.
            defers: The exception classes by which a call is handed on to run elsewhere. Such a call stays counted.

        Raises:
            ValueError: A limit names an argument that the tool does not have.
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
        """Return the calls that wait for a person, oldest first.

        A bar lists those of all conversations, and a conversation lists only its own.
        """
        from statusbar.conversation import approvals

        return approvals.waiting(self._directory.runtime, self._directory.named, self._agent)

    def approve(self, id: str, *, by: str = "") -> None:
        """Let a waiting call run once. It runs when the model makes the call again with the same arguments.

        Args:
            id: The id of the `ApprovalRequest`.
            by: Who approved it, for the log.

        Raises:
            ValueError: There is no such request, or it was used, was rejected or has expired.
        """
        self._answer(id, "approved", by)

    def reject(self, id: str, reason: str = "", *, by: str = "") -> None:
        """Refuse a waiting call. This also takes back an approval that has not been used.

        Args:
            id: The id of the `ApprovalRequest`.
            reason: Why it is refused. The model reads this.
            by: Who rejected it, for the log.

        Raises:
            ValueError: There is no such request, or it was used or has expired.
        """
        self._answer(id, "rejected", by, reason)

    def _answer(self, id: str, state: str, by: str, reason: str = "") -> None:
        from statusbar.conversation import approvals

        approvals.answer(self._directory.runtime, self._directory.named, self._agent, id, state, by, reason)

    async def aapprovals(self) -> "list[ApprovalRequest]":
        """The async form of `approvals`."""
        return await self._directory.runtime.threads.run(self.approvals)

    async def aapprove(self, id: str, *, by: str = "") -> None:
        """The async form of `approve`."""
        await self._directory.runtime.threads.run(partial(self.approve, id, by=by))

    async def areject(self, id: str, reason: str = "", *, by: str = "") -> None:
        """The async form of `reject`."""
        await self._directory.runtime.threads.run(partial(self.reject, id, reason, by=by))


class Conversation(Middleware):
    """One user's conversation with an agent, with its own counts. Get one from `StatusBar.conversation`.

    Any thread, task or generator may use it. Clients that it wraps and tools that it guards always count for this
    conversation. Inside `with chat:` or `async with chat:`, so do the clients and guards that the bar itself made.
    """

    _agent: Agent

    def __init__(self, directory: Directory, agent: Agent) -> None:
        self._directory, self._agent = directory, agent
        self._blocks: list[Block] = []

    def __repr__(self) -> str:
        return f"<Conversation {self._agent.journal.id!r}{self._agent.path.replace(chr(31), ' / ')}>"

    def child(self, name: str | int) -> "Conversation":
        """Return the conversation of a subagent.

        A child shares its parent's quotas, rules, facts and budget. It has its own history, TODO list, errors and
        loops.

        Args:
            name: The subagent's name. The same name gives the same child again.
        """
        return Conversation(self._directory, self._agent.child(checked_name(name, "a child's name")))

    def make_temporary(self) -> bool:
        """Let a store in memory drop this conversation once it is out of use.

        An adapter calls it when the framework made up the conversation's id, so that nobody will ever `forget` it. The
        conversation is then kept while an object for it is held, or while it is among those that were used last.

        Returns:
            Whether the store is in memory. In any other store, nothing changes.
        """
        return self._directory.make_temporary(self._agent)

    def admit(self, tool: str, arguments: Any = None, *, call_id: str | None = None) -> Decision:
        """Decide whether a call may run, and count it against its limits if so.

        Use it with `record` where you cannot put a guard round the tool. Do not also run the call through a guard, or
        it is counted twice.

        Args:
            tool: The tool's name.
            arguments: The call's arguments, as a mapping or as JSON text.
            call_id: The model's id for the call, by which its result is matched to it.
        """
        return Gate(self._directory.runtime, self._agent).admit(_checked_tool(tool), arguments, str(call_id or ""))

    def record(
        self, tool: str, arguments: Any, result: Any, *, call_id: str | None = None, failed: bool | None = None
    ) -> None:
        """Take in the result of a call, or the exception that it raised.

        A call that was not admitted is counted now, unless its tool has a guard.

        Args:
            tool: The tool's name.
            arguments: The call's arguments, as they were given to `admit`.
            result: What the tool returned or raised, or the `Refusal` if the call did not run.
            call_id: The model's id for the call, as it was given to `admit`.
            failed: Whether the call failed. Give it only if you know, as from an exit code. By default the result is
                read for signs of failure.
        """
        recording.record(self._agent, _checked_tool(tool), arguments, result, str(call_id or ""), failed)

    def next_bar(self, *, full: bool = False, excerpts: bool = True) -> str:
        """End the model's turn, and return the bar for its next one, or `""` if there is nothing to say.

        Use it with `admit` and `record` where you cannot pass whole requests through `project`.

        Args:
            full: Whether to show everything, and not only what has changed since the last bar.
            excerpts: Whether the bar may quote text from the results of tools. Turn it off if you put the bar where the
                model trusts it more than a result, such as in a system message.

        Raises:
            BudgetExceeded: The budget cannot pay for another turn.
        """
        return recording.next_bar(self._agent, full=full, excerpts=excerpts)

    def add_turn(self, request: Mapping[str, Any], api: str = "openai_chat") -> "TurnState":
        """Take in one turn of a saved history, as replay does, and return what it changed.

        The turn counts as it would at the end of the whole history, but the time that this takes does not grow with the
        conversation. Nothing is being sent, so a budget never stops it.

        Args:
            request: A request body that holds only the next turn. That is a user's message, or the model's reply with
                all the results that answered it.
            api: The request's format, as in `project`.
        """
        return self._requester.add_turn(self._agent, request, api_named(api))

    def user_spoke(self) -> None:
        """Note that the user has sent a message, where no request's history shows that.

        It ends any loop, and makes the next bar a full one.
        """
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
        """Report the usage of one reply to the budget.

        Call it once for each reply if you use `project` or `next_bar`. Wrapped clients, adapters and the proxy report
        usage themselves.

        Args:
            model: The model's name, by which its price is looked up.
            input_tokens: All tokens of the prompt, including those that were read from or written to the cache.
            output_tokens: The tokens of the reply.
            cached_tokens: How many of the input tokens were read from the cache.
            cache_write_tokens: How many of the input tokens were written to the cache.
            usd: The cost in US dollars, in place of the model's list price. Given alone, it adds some other cost, such
                as that of a paid tool, and takes no step.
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
        """Add to this conversation's budget, so that a run which was stopped can go on. Every worker sees the addition.

        Args:
            steps: How many model turns to add.
            tokens: How many tokens to add.
            usd: How many US dollars to add.
            seconds: How much time to add. If the time has already run out, it counts from now.
        """
        budgeting.add_budget(self._agent, steps=steps, tokens=tokens, usd=usd, seconds=seconds)

    def grant(
        self, quota_name: str, target: Any = None, amount: int | float | Decimal | str = 1, *, by: str = ""
    ) -> None:
        """Raise one quota's limit for one target.

        The grant holds wherever the quota is counted, so a grant on a shared quota holds for all conversations. Under a
        quota with a `window`, it lasts for one window.

        Args:
            quota_name: The quota's `name`, or its tool's name if that tool has only one quota.
            target: The target, if the quota has a `per`. Give a list if `per` names several arguments.
            amount: How many more calls to allow, or how much more of the quota's `amount`.
            by: Who granted it, for the log.

        Raises:
            ValueError: The name fits no quota or several, or the target or the amount does not suit the quota.
            StoreError: The grant could not be stored.
        """
        grant(self._agent, quota_name, target, amount, by)

    def settle(self, name: str, target: Any = None, *, done: bool, by: str = "", override: bool = False) -> None:
        """Say how a call came out, after a `Once` rule was left with its outcome unknown.

        Args:
            name: The rule's `name`, which by default is its tool's name.
            target: The call's target, if the rule has a `per`.
            done: Whether the call took effect. With `False`, it may be made again.
            by: Who checked it, for the log.
            override: Whether to settle a target that counts as done, too. Use it with `done=False`, in the
                conversation that made the call, if a failure was taken for a success or a settlement was wrong.

        Raises:
            ValueError: There is no such rule, or the outcome for this target is not unknown.
        """
        from statusbar.conversation.settling import settle

        settle(self._agent, name, target, done, by, override=override)

    def unfinished(self, answer: str | None = None) -> str | None:
        """Return a message that sends the model back to work, or `None` if it may stop.

        Call it when the model answers. The model is sent back for open TODO items, or for a `Prerequisite` on
        `"(finish)"` that is not met. Send the message unchanged as a user message.

        Args:
            answer: The text of the model's answer. An answer that asks the user a question is never sent back. You
                can leave it out if a wrapped client has seen the answer.
        """
        return sending_back.unfinished(self._agent, answer)

    def state(self, request: Mapping[str, Any] | None = None, api: str = "openai_chat") -> "State":
        """Return the conversation's counts, limits, errors and TODO list. Looking changes nothing.

        Args:
            request: A request body whose new turns should be included, as if it had been sent.
            api: The request's format, as in `project`.
        """
        if request is not None:
            return self._requester.state(request, api_for_request(request, api))
        from statusbar.conversation.snapshot import state_of

        with self._agent.journal.lock:
            self._agent.journal.catch_up()
            scratch = self._agent.scratch()
        return state_of(scratch, scratch.tally.news.bar or "")

    async def aadmit(self, tool: str, arguments: Any = None, *, call_id: str | None = None) -> Decision:
        """The async form of `admit`. If it is cancelled, the call is not counted."""
        gate = Gate(self._directory.runtime, self._agent)
        return await gate.aadmit(_checked_tool(tool), arguments, str(call_id or ""))

    async def aask(self, tool: str, arguments: Any = None, *, call_id: str | None = None) -> str | None:
        """Ask for a person's approval if a call would need it, without counting the call.

        It is for a framework that can pause only before a tool is entered. The guard still decides when the call runs.

        Args:
            tool: The tool's name.
            arguments: The call's arguments.
            call_id: The model's id for the call.

        Returns:
            The id of the `ApprovalRequest`, or `None` if the call would not wait.
        """
        return await Gate(self._directory.runtime, self._agent).aask(_checked_tool(tool), arguments, str(call_id or ""))

    async def arecord(
        self, tool: str, arguments: Any, result: Any, *, call_id: str | None = None, failed: bool | None = None
    ) -> None:
        """The async form of `record`."""
        await self._agent.off_loop(
            partial(self.record, tool, arguments, result, call_id=call_id, failed=failed), (arguments, result)
        )

    async def anext_bar(self, *, full: bool = False, excerpts: bool = True) -> str:
        """The async form of `next_bar`."""
        return await self._agent.off_loop(partial(self.next_bar, full=full, excerpts=excerpts))

    async def aunfinished(self, answer: str | None = None) -> str | None:
        """The async form of `unfinished`."""
        return await self._agent.off_loop(partial(self.unfinished, answer))

    async def aspend(self, model: str = "", **usage: Any) -> None:
        """The async form of `spend`."""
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
