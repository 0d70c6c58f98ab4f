"""LangChain and LangGraph: `create_agent(..., middleware=[StatusBarMiddleware(bar)])`, or a graph's own two nodes."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Any, NotRequired, Self

from statusbar import Conversation, ModelCall, StatusBar, write_todos
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Schema, abegin, begin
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
    from statusbar.integrations.langchain_tools import Call, guarding, schema_of

__all__ = ["StatusBarMiddleware"]


class _Handle(str):
    """Takes the conversation of a run with no thread from node to node. Wherever it is saved, it is a plain string."""

    chat: Conversation

    @classmethod
    def of(cls, text: str, chat: Conversation) -> Self:
        handle = cls(text)
        handle.chat = chat
        return handle

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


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
        call, messages = self._begin(chat, request.messages, tools, _runnable(tools))
        response = handler(_override(request, messages, tools, call))
        call.complete(response_of(response.result))
        return self._handed_on(request, response, call.conversation)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        chat, tools = self._chat(request.state, request.runtime), self._tools(request.tools)
        call, messages = await self._abegin(chat, request.messages, tools, _runnable(tools))
        response = await handler(_override(request, messages, tools, call))
        await call.acomplete(response_of(response.result))
        return self._handed_on(request, response, call.conversation)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        chat, asked = self._tool_chat(request), request.tool_call
        with guarding(chat, request, self._tool(request)) as guarded:
            if guarded.tool is not None:
                return handler(guarded)
            # A tool that a later middleware supplies can only be guarded from out here.
            return Call(asked["name"], asked["args"], asked["id"]).run(chat, partial(handler, guarded))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        chat, asked = self._tool_chat(request), request.tool_call
        with guarding(chat, request, self._tool(request)) as guarded:
            if guarded.tool is not None:
                return await handler(guarded)
            return await Call(asked["name"], asked["args"], asked["id"]).arun(chat, partial(handler, guarded))

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """For a `StateGraph`: a `ToolNode` that guards its tools and answers the TODO tool."""
        node = ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)
        self._node_tools.update(node.tools_by_name)
        return node

    def bind_tools(
        self, model: BaseChatModel, tools: Sequence[Any], **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """For a `StateGraph`: as `model.bind_tools`, with the TODO tool, and with the bar on each request."""
        if self._finish_todos:
            raise ValueError("a graph decides itself when to end; in place of finish_todos, ask chat.unfinished()")
        offered = self._tools(tools)
        plain, metered = (one.bind_tools(offered, **options) for one in (model, _streaming_usage(model)))

        def invoke(input: LanguageModelInput, config: RunnableConfig, **kwargs: Any) -> AIMessage:
            chat = self._graph_chat(config)
            call, messages = self._begin(chat, _messages(input), offered, self._node_tools.values())
            answer = (metered if call.needs_usage else plain).invoke(messages, config, **kwargs)
            call.complete(response_of([answer]))
            return _with_handles(answer, call.conversation) if isinstance(chat, StatusBar) else answer

        async def ainvoke(input: LanguageModelInput, config: RunnableConfig, **kwargs: Any) -> AIMessage:
            chat = self._graph_chat(config)
            call, messages = await self._abegin(chat, _messages(input), offered, self._node_tools.values())
            answer = await (metered if call.needs_usage else plain).ainvoke(messages, config, **kwargs)
            await call.acomplete(response_of([answer]))
            return _with_handles(answer, call.conversation) if isinstance(chat, StatusBar) else answer

        return RunnableLambda(invoke, ainvoke, name="statusbar")

    def _begin(
        self, chat: StatusBar | Conversation, messages: list[Any], offered: list[Any], run: Iterable[BaseTool]
    ) -> tuple[ModelCall, list[Any]]:
        """The call, and the messages with their bars. `run` are the tools that will come through the guard."""
        translation = self._translations.of(messages)
        call = begin(chat, request_view(translation.views, map(_name, offered)), _schemas(run))
        return call, translation.with_bars(call.request["messages"])

    async def _abegin(
        self, chat: StatusBar | Conversation, messages: list[Any], offered: list[Any], run: Iterable[BaseTool]
    ) -> tuple[ModelCall, list[Any]]:
        translation = self._translations.of(messages)
        call = await abegin(chat, request_view(translation.views, map(_name, offered)), _schemas(run))
        return call, translation.with_bars(call.request["messages"])

    def _tool_chat(self, request: ToolCallRequest) -> StatusBar | Conversation:
        id = request.tool_call["id"]
        named = self._chat(request.state, request.runtime)
        return id.chat if isinstance(named, StatusBar) and isinstance(id, _Handle) else named

    def _chat(self, state: Any, runtime: Any) -> StatusBar | Conversation:
        """Where nothing names a conversation, the bar finds one for the request."""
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
        update = {"statusbar_run": _Handle.of("run", chat)}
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
        return _sending_back(chat and chat.unfinished(state["messages"][-1].text))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> Json | None:
        chat = self._answered(state, runtime)
        return _sending_back(chat and await chat.aunfinished(state["messages"][-1].text))

    def _answered(self, state: Any, runtime: Any) -> Conversation | None:
        chat, last = self._chat(state, runtime), state["messages"][-1]
        return chat if isinstance(last, AIMessage) and not last.tool_calls and isinstance(chat, Conversation) else None


def _sending_back(reminder: str | None) -> Json | None:
    return {"messages": [HumanMessage(reminder)], "jump_to": "model"} if reminder else None


def _streaming_usage(model: BaseChatModel) -> BaseChatModel:
    """With a server other than OpenAI's, `ChatOpenAI` does not ask for a stream's usage unless it is told to."""
    return model.model_copy(update={"stream_usage": True}) if getattr(model, "stream_usage", True) is None else model


def _override(request: ModelRequest[Any], messages: list[Any], tools: list[Any], call: ModelCall) -> ModelRequest[Any]:
    model = _streaming_usage(request.model) if call.needs_usage else request.model
    return request.override(model=model, messages=messages, tools=tools)


def _with_handles(answer: AIMessage, chat: Conversation) -> AIMessage:
    """A graph's state has no place of ours, so the conversation goes to the tool node on the ids of the calls."""
    for call in answer.tool_calls:
        call["id"] = _Handle.of(call["id"] or "", chat)
    return answer


def _runnable(tools: list[Any]) -> list[BaseTool]:
    """An agent's other tools are dictionaries, and the provider runs them."""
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


def _handle(state: Any) -> _Handle | None:
    handle = state.get("statusbar_run") if isinstance(state, dict) else getattr(state, "statusbar_run", None)
    return handle if isinstance(handle, _Handle) else None
