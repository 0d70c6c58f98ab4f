"""LangChain and LangGraph: `create_agent(..., middleware=[StatusBarMiddleware(bar)])`, or a graph's own two nodes."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Any, NotRequired, Self

from statusbar import Conversation, ModelCall, StatusBar, write_todos
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Schema, abegin, begin
from statusbar.integrations.handles import Handle
from statusbar.integrations.sources import Source, Tenant
from statusbar.integrations.views import Json, request_view

with needing_extra("langchain"):
    from langchain.agents.middleware.types import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        PrivateStateAttr,
        ToolCallRequest,
        hook_config,
    )
    from langchain_core.language_models import BaseChatModel, LanguageModelInput
    from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
    from langchain_core.tools import BaseTool, StructuredTool
    from langgraph.channels.untracked_value import UntrackedValue
    from langgraph.managed.base import ManagedValue
    from langgraph.prebuilt import ToolNode
    from langgraph.runtime import get_runtime
    from langgraph.types import Command

    from statusbar.integrations.langchain_asides import UNSAVED, install
    from statusbar.integrations.langchain_costs import terms_of, unseen_in, with_cap
    from statusbar.integrations.langchain_messages import Translations, response_of
    from statusbar.integrations.langchain_pauses import PausingToolNode, answer_given
    from statusbar.integrations.langchain_tools import Call, guarding, schema_of

__all__ = ["StatusBarMiddleware"]

_Terms = tuple[Json, str]  # the fields that a budget needs in a request's view, and its provider
_FREE: _Terms = {}, ""


class _State(AgentState[Any]):
    statusbar_run: NotRequired[Annotated[str, UntrackedValue, PrivateStateAttr]]


def _state_with(finder: Handle) -> Any:
    """A state through which LangChain's own middleware finds the conversation that pays for its requests."""

    class Finder(ManagedValue[str]):
        @staticmethod
        def get(scratchpad: Any) -> str:
            return finder

    class State(_State):
        statusbar_finder: NotRequired[Annotated[str, PrivateStateAttr, Finder]]

    return State


class StatusBarMiddleware(AgentMiddleware[_State, Any, Any]):
    """Gives a LangChain or LangGraph agent the bar, the guard, the budget and the TODO tool.

    Put it last in the agent's list of middleware.

    Args:
        bar: A bar, or one conversation. With a bar, the run's `thread_id` names the conversation.
        tenant: The tenant's name, or a function that finds it in the run's `context`.
        finish_todos: Whether a model that stops early is sent back to its open TODO items.
    """

    state_schema = _State

    def __new__(cls, bar: Any = None, *args: Any, finish_todos: bool = False, **kwargs: Any) -> Self:
        # LangChain adds a node for each hook that a class has, so only those who ask for this one get it.
        made: Any = type(cls.__name__, (_FinishesTodos, cls), {}) if finish_todos else cls
        middleware: Self = super().__new__(made)
        return middleware

    def __init__(self, bar: StatusBar | Conversation, *, tenant: Tenant = None, finish_todos: bool = False) -> None:
        self._source, self._finish_todos = Source(bar, tenant), finish_todos
        self._has_budget, self._translations = bar.has_budget, Translations(bar.has_budget)
        if bar.has_budget:
            install()
            self.state_schema = _state_with(Handle.of("finder", self._chat))
        self._node_tools: dict[str, BaseTool] = {}  # those that a graph runs through `tool_node`
        self._todo_schema = bar.todo_schema()  # every chat model takes this form, with no conversion on each step
        todo = self._todo_schema["function"]
        self._todo_tool = StructuredTool(
            name=todo["name"], description=todo["description"], args_schema=todo["parameters"], func=write_todos
        )

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        chat, tools = self._chat(request.state, request.runtime), self._tools(request.tools)
        call, messages = self._begin(chat, request.messages, tools, _runnable(tools), self._terms(request, tools))
        with call:
            response = handler(self._override(request, messages, tools, call))
            call.complete(response_of(response.result, self._has_budget))
        return self._handed_on(request, response, call.conversation)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        chat, tools = self._chat(request.state, request.runtime), self._tools(request.tools)
        terms = self._terms(request, tools)
        call, messages = await self._abegin(chat, request.messages, tools, _runnable(tools), terms)
        async with call:
            response = await handler(self._override(request, messages, tools, call))
            await call.acomplete(response_of(response.result, self._has_budget))
        return self._handed_on(request, response, call.conversation)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        chat, asked = self._tool_chat(request), request.tool_call
        if said := answer_given():
            said.give(chat)
        with guarding(chat, request, self._tool(request)) as guarded:
            if guarded.tool is not None:
                return handler(guarded)
            # Later middleware may answer this call with no tool. If it supplies one, that tool's guard takes over.
            return Call.from_outside(asked).run(chat, partial(handler, guarded))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        chat, asked = self._tool_chat(request), request.tool_call
        if said := answer_given():
            await said.agive(chat)
        with guarding(chat, request, self._tool(request)) as guarded:
            if guarded.tool is not None:
                return await handler(guarded)
            return await Call.from_outside(asked).arun(chat, partial(handler, guarded))

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """Return a `ToolNode` whose calls are guarded, for a graph of your own.

        Args:
            tools: The tools that the node runs. The TODO tool is added to them.
            **options: Further arguments of `ToolNode`.
        """
        hooks: Json = {"wrap_tool_call": self.wrap_tool_call, "awrap_tool_call": self.awrap_tool_call}
        node = PausingToolNode(tools, **hooks, **options)
        node.may_ask = self._source.bar.may_ask
        self._node_tools.update(node.tools_by_name)
        return node

    def bind_tools(
        self, model: BaseChatModel, tools: Sequence[Any], **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Return the model with its tools bound and with the bar on its requests, for a graph of your own.

        Args:
            model: The chat model.
            tools: The tools to offer. The TODO tool is added to them.
            **options: Further arguments of the model's own `bind_tools`.
        """
        if self._finish_todos:
            raise ValueError(
                "finish_todos does not work with bind_tools, because your graph decides when it ends. "
                "Leave it out, and call chat.unfinished() in the edge that ends the graph"
            )
        offered = self._tools(tools)
        plain, guarded = model.bind_tools(offered, **options), self._node_tools.values()

        def terms(messages: list[Any], given: Json) -> _Terms:
            return terms_of(model, {**options, **given}, unseen_in(messages, offered)) if self._has_budget else _FREE

        def sender(call: ModelCall, given: Json) -> tuple[Runnable[LanguageModelInput, AIMessage], Json]:
            if not call.needs_usage:
                return plain, given
            capped, changed = with_cap(model, {**options, **given}, call)
            bound = capped.bind_tools(offered, **{key: changed[key] for key in options})
            return bound, {key: value for key, value in changed.items() if key in given or key not in options}

        def invoke(input: LanguageModelInput, config: RunnableConfig, **kwargs: Any) -> AIMessage:
            chat, messages = self._graph_chat(config), _messages(input)
            call, messages = self._begin(chat, messages, offered, guarded, terms(messages, kwargs))
            with call:
                bound, kwargs = sender(call, kwargs)
                answer = bound.invoke(messages, config, **kwargs)
                call.complete(response_of([answer], self._has_budget))
            return self._with_handles(messages, answer, call.conversation) if isinstance(chat, StatusBar) else answer

        async def ainvoke(input: LanguageModelInput, config: RunnableConfig, **kwargs: Any) -> AIMessage:
            chat, messages = self._graph_chat(config), _messages(input)
            call, messages = await self._abegin(chat, messages, offered, guarded, terms(messages, kwargs))
            async with call:
                bound, kwargs = sender(call, kwargs)
                answer = await bound.ainvoke(messages, config, **kwargs)
                await call.acomplete(response_of([answer], self._has_budget))
            return self._with_handles(messages, answer, call.conversation) if isinstance(chat, StatusBar) else answer

        return RunnableLambda(invoke, ainvoke, name="statusbar")

    def _begin(
        self,
        chat: StatusBar | Conversation,
        messages: list[Any],
        offered: list[Any],
        run: Iterable[BaseTool],
        terms: _Terms,
    ) -> tuple[ModelCall, list[Any]]:
        """The call, and the messages with their bars. `run` are the tools that will come through the guard."""
        translation, (fields, provider) = self._translations.of(messages), terms
        schemas = _schemas(run)
        call = begin(chat, self._view(translation.views, offered, schemas) | fields, schemas, provider)
        return call, translation.with_bars(call.request["messages"])

    async def _abegin(
        self,
        chat: StatusBar | Conversation,
        messages: list[Any],
        offered: list[Any],
        run: Iterable[BaseTool],
        terms: _Terms,
    ) -> tuple[ModelCall, list[Any]]:
        translation, (fields, provider) = self._translations.of(messages), terms
        schemas = _schemas(run)
        call = await abegin(chat, self._view(translation.views, offered, schemas) | fields, schemas, provider)
        return call, translation.with_bars(call.request["messages"])

    def _view(self, views: list[Json], offered: list[Any], guarded: dict[str, Schema]) -> Json:
        """Raises if a rule is on a tool that will not come through the guard."""
        own = [tool for tool in offered if tool is not self._todo_schema]
        self._source.bar.check_unguarded(name for name in map(_name, own) if name and name not in guarded)
        view = request_view(views, map(_name, offered))
        # A provider's tool that has no name goes in its own form, from which the bar can tell what it would run.
        view["tools"] += [tool for tool in own if isinstance(tool, dict) and not _name(tool)]
        return view

    def _terms(self, request: ModelRequest[Any], tools: list[Any]) -> _Terms:
        if not self._has_budget:
            return _FREE
        unseen = unseen_in([request.system_message, *request.messages], tools, request.response_format)
        return terms_of(request.model, request.model_settings, unseen)

    def _override(
        self, request: ModelRequest[Any], messages: list[Any], tools: list[Any], call: ModelCall
    ) -> ModelRequest[Any]:
        if not call.needs_usage:
            return request.override(messages=messages, tools=tools)
        model, settings = with_cap(request.model, request.model_settings, call)
        return request.override(model=model, model_settings=settings, messages=messages, tools=tools)

    def _with_handles(self, messages: list[Any], answer: AIMessage, chat: Conversation) -> AIMessage:
        """A graph's state has no field of ours, so the ids of the calls carry the conversation to the tool node."""
        for call in answer.tool_calls:
            call["id"] = Handle.of(call["id"] or "", chat)
        if not answer.tool_calls:  # the run is over, and its earlier calls must not keep the conversation alive
            self._translations.drop(messages)
        return answer

    def _tool_chat(self, request: ToolCallRequest) -> StatusBar | Conversation:
        id = request.tool_call["id"]
        named = self._chat(request.state, request.runtime)
        return id.holds if isinstance(named, StatusBar) and isinstance(id, Handle) else named

    def _chat(self, state: Any, runtime: Any) -> StatusBar | Conversation:
        """Where nothing names a conversation, the bar finds one for the request."""
        if handle := _handle(state):
            chat: Conversation = handle.holds
            return chat
        return self._source.current(_thread_id(runtime), getattr(runtime, "context", None)) or self._source.bar

    def _graph_chat(self, config: RunnableConfig) -> StatusBar | Conversation:
        source, options = self._source, config.get("configurable", {})
        context = getattr(get_runtime(), "context", None) if options.get("checkpoint_ns") else None
        id = options.get("thread_id")
        if id is None and source.tenant(context) is not None and source.bar.current() is None:
            raise ValueError(
                "this middleware has a tenant, so each run of the graph needs a thread_id. "
                "Pass {'configurable': {'thread_id': ...}} as the run's config"
            )
        return source.current(id, context) or source.bar

    def _handed_on(
        self, request: ModelRequest[Any], response: ModelResponse[Any], chat: Conversation
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        if handle := _handle(request.state):
            handle.holds = chat
        if (handle and handle != UNSAVED) or _thread_id(request.runtime) or self._source.bar.current():
            return response
        update = {"statusbar_run": Handle.of("run", chat)}
        return ExtendedModelResponse(model_response=response, command=Command(update=update))

    def _tools(self, tools: Sequence[Any]) -> list[Any]:
        # Offered here and not in `self.tools`, where it would displace another middleware's tool of that name.
        return [*tools, self._todo_schema] if self._source.bar.needs_todo_tool(map(_name, tools)) else list(tools)

    def _tool(self, request: ToolCallRequest) -> BaseTool | None:
        is_ours = request.tool is None and request.tool_call["name"] == self._todo_tool.name
        return self._todo_tool if is_ours and self._source.bar.needs_todo_tool() else request.tool


class _FinishesTodos:
    _chat: Callable[[Any, Any], StatusBar | Conversation]

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> Json | None:
        chat = self._answered(state, runtime)
        return _sending_back(chat.unfinished(state["messages"][-1].text) if chat else None)

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> Json | None:
        chat = self._answered(state, runtime)
        return _sending_back(await chat.aunfinished(state["messages"][-1].text) if chat else None)

    def _answered(self, state: Any, runtime: Any) -> Conversation | None:
        chat, last = self._chat(state, runtime), state["messages"][-1]
        return chat if isinstance(last, AIMessage) and not last.tool_calls and isinstance(chat, Conversation) else None


def _sending_back(reminder: str | None) -> Json | None:
    return {"messages": [HumanMessage(reminder)], "jump_to": "model"} if reminder else None


def _runnable(tools: list[Any]) -> list[BaseTool]:
    """The tools that LangChain runs. An agent's other tools are dictionaries, and the provider runs those."""
    return [tool for tool in tools if isinstance(tool, BaseTool)]


def _schemas(tools: Iterable[BaseTool]) -> dict[str, Schema]:
    return {tool.name: schema_of(tool) for tool in tools}


def _name(tool: Any) -> str:
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name") or "")
    return tool.name if isinstance(tool, BaseTool) else getattr(tool, "__name__", "")


def _messages(input: LanguageModelInput) -> list[Any]:
    return convert_to_messages([input] if isinstance(input, str) else input)


def _thread_id(runtime: Any) -> Any:
    return getattr(getattr(runtime, "execution_info", None), "thread_id", None)


def _handle(state: Any) -> Handle | None:
    handle = state.get("statusbar_run") if isinstance(state, dict) else getattr(state, "statusbar_run", None)
    return handle if isinstance(handle, Handle) else None
