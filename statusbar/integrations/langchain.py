"""LangChain and LangGraph: `create_agent(..., middleware=[StatusBarMiddleware(bar)])`, or a graph's own two nodes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, Any, NotRequired, Self

from statusbar import Conversation, ModelCall, StatusBar, write_todos
from statusbar.integrations.extras import needing_extra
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
    from langgraph.prebuilt import ToolNode
    from langgraph.runtime import get_runtime
    from langgraph.types import Command

    from statusbar.integrations.langchain_messages import Translations, response_of
    from statusbar.integrations.langchain_tools import Guard

__all__ = ["StatusBarMiddleware"]


class _Handle(str):
    """Takes a run with no thread from node to node. It is a string so that streamed updates can be serialised."""

    chat: Conversation


class _State(AgentState[Any]):
    statusbar_run: NotRequired[Annotated[str, UntrackedValue, PrivateStateAttr]]


class StatusBarMiddleware(AgentMiddleware[_State, Any, Any]):
    """Adds the bar, the guard and the TODO tool to an agent. The conversation is the `thread_id`.

    `tenant` may be a function of the run's `context`. `finish_todos` sends the model back to its open TODO items.
    """

    state_schema = _State

    def __new__(cls, bar: Any = None, *args: Any, finish_todos: bool = False, **kwargs: Any) -> Self:
        # LangChain adds a node for each hook that a class has, so only those who ask for this one get it.
        made: Any = type(cls.__name__, (_FinishesTodos, cls), {}) if finish_todos else cls
        middleware: Self = super().__new__(made)
        return middleware

    def __init__(self, bar: StatusBar | Conversation, *, tenant: Tenant = None, finish_todos: bool = False) -> None:
        self._source, self._finish_todos = Source(bar, tenant), finish_todos
        self._translations = Translations()
        self._todo_schema = bar.todo_schema()  # every chat model takes this form, with no conversion on each step
        todo = self._todo_schema["function"]
        self._todo_tool = StructuredTool(
            name=todo["name"], description=todo["description"], args_schema=todo["parameters"], func=write_todos
        )

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        translation, tools = self._translations.of(request.messages), self._tools(request.tools)
        call = self._chat(request.state, request.runtime).begin(request_view(translation.views, map(_name, tools)))
        response = handler(_override(request, translation.with_bars(call.request["messages"]), tools, call))
        call.complete(response_of(response.result))
        return self._handed_on(request, response, call.conversation)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        translation, tools = self._translations.of(request.messages), self._tools(request.tools)
        call = await self._chat(request.state, request.runtime).abegin(
            request_view(translation.views, map(_name, tools))
        )
        messages = translation.with_bars(call.request["messages"])
        response = await handler(_override(request, messages, tools, call))
        await call.acomplete(response_of(response.result))
        return self._handed_on(request, response, call.conversation)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        guard = Guard(self._chat(request.state, request.runtime), request.tool_call)
        with guard.inside(request, self._tool(request)) as guarded:
            if guarded.tool is not None:
                return handler(guarded)
            # A tool that a later middleware supplies can only be guarded from out here.
            return guard.call(request.tool_call, partial(handler, guarded))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        guard = Guard(self._chat(request.state, request.runtime), request.tool_call)
        with guard.inside(request, self._tool(request)) as guarded:
            if guarded.tool is not None:
                return await handler(guarded)
            return await guard.acall(request.tool_call, partial(handler, guarded))

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """For a `StateGraph`: a `ToolNode` that guards its tools and answers the TODO tool."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def bind_tools(
        self, model: BaseChatModel, tools: Sequence[Any], **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """For a `StateGraph`: as `model.bind_tools`, with the TODO tool, and with the bar on each request."""
        if self._finish_todos:
            raise ValueError("a graph decides itself when to end; in place of finish_todos, ask chat.unfinished()")
        offered = self._tools(tools)
        plain, metered = (one.bind_tools(offered, **options) for one in (model, _streaming_usage(model)))

        def invoke(input: LanguageModelInput, config: RunnableConfig, **kwargs: Any) -> AIMessage:
            translation = self._translations.of(_messages(input))
            call = self._graph_chat(config).begin(request_view(translation.views, map(_name, offered)))
            bound = metered if call.needs_usage else plain
            answer = bound.invoke(translation.with_bars(call.request["messages"]), config, **kwargs)
            call.complete(response_of([answer]))
            return answer

        async def ainvoke(input: LanguageModelInput, config: RunnableConfig, **kwargs: Any) -> AIMessage:
            translation = self._translations.of(_messages(input))
            call = await self._graph_chat(config).abegin(request_view(translation.views, map(_name, offered)))
            bound = metered if call.needs_usage else plain
            answer = await bound.ainvoke(translation.with_bars(call.request["messages"]), config, **kwargs)
            await call.acomplete(response_of([answer]))
            return answer

        return RunnableLambda(invoke, ainvoke, name="statusbar")

    def _chat(self, state: Any, runtime: Any) -> StatusBar | Conversation:
        """Where nothing names a conversation, the bar finds one by the history or the call's id."""
        if handle := _handle(state):
            return handle.chat
        return self._source.current(_thread_id(runtime), getattr(runtime, "context", None)) or self._source.bar

    def _graph_chat(self, config: RunnableConfig) -> StatusBar | Conversation:
        source, options = self._source, config.get("configurable", {})
        context = getattr(get_runtime(), "context", None) if options.get("checkpoint_ns") else None
        id = options.get("thread_id")
        if id is None and source.tenant(context) is not None and source.bar.current() is None:
            raise ValueError("with a tenant, a graph's run needs a thread_id in its config")
        return source.current(id, context) or source.bar

    def _handed_on(
        self, request: ModelRequest[Any], response: ModelResponse[Any], chat: Conversation
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        if handle := _handle(request.state):
            handle.chat = chat
        if handle or _thread_id(request.runtime) or self._source.bar.current():
            return response
        handle = _Handle("run")
        handle.chat = chat
        return ExtendedModelResponse(model_response=response, command=Command(update={"statusbar_run": handle}))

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
        chat, last = self._chat(state, runtime), state["messages"][-1]
        answered = isinstance(last, AIMessage) and not last.tool_calls
        reminder = answered and isinstance(chat, Conversation) and chat.unfinished(last.text)
        return {"messages": [HumanMessage(reminder)], "jump_to": "model"} if reminder else None

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> Json | None:
        return await asyncio.to_thread(self.after_agent, state, runtime)


def _streaming_usage(model: BaseChatModel) -> BaseChatModel:
    """With a server other than OpenAI's, `ChatOpenAI` does not ask for a stream's usage unless it is told to."""
    return model.model_copy(update={"stream_usage": True}) if getattr(model, "stream_usage", True) is None else model


def _override(request: ModelRequest[Any], messages: list[Any], tools: list[Any], call: ModelCall) -> ModelRequest[Any]:
    model = _streaming_usage(request.model) if call.needs_usage else request.model
    return request.override(model=model, messages=messages, tools=tools)


def _name(tool: Any) -> str:
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name") or "")
    return tool.name if isinstance(tool, BaseTool) else getattr(tool, "__name__", "")


def _messages(input: LanguageModelInput) -> list[Any]:
    return convert_to_messages([input] if isinstance(input, str) else input)


def _thread_id(runtime: Any) -> Any:
    return getattr(getattr(runtime, "execution_info", None), "thread_id", None)


def _handle(state: Any) -> _Handle | None:
    handle = state.get("statusbar_run") if isinstance(state, dict) else getattr(state, "statusbar_run", None)
    return handle if isinstance(handle, _Handle) else None
