"""LangChain and LangGraph agents: `create_agent(..., middleware=[StatusBarMiddleware(bar)])`."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Annotated, Any, NotRequired

from statusbar.bar import StatusBar
from statusbar.dialects.base import Json
from statusbar.dialects.framework import DIALECT, OTHER, changes, model_view, result_view, user_view
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.pauses import PausingGate
from statusbar.integrations.recast import recast
from statusbar.integrations.threads import TODO_TOOL, Thread, lacks_todo_tool, ledger_of
from statusbar.ledger.conversation import Conversation
from statusbar.ledger.gate import Gate
from statusbar.tracker import todos
from statusbar.tracker.refusals import Refusal
from statusbar.tracker.rules import signature_of

with needing_extra("langchain"):
    from langchain.agents.middleware.types import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        PrivateStateAttr,
        ToolCallRequest,
    )
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool
    from langgraph.channels.untracked_value import UntrackedValue
    from langgraph.errors import GraphInterrupt
    from langgraph.types import Command

__all__ = ["StatusBarMiddleware"]


class _Handle(str):
    """Takes a run with no thread from node to node. It is a string so that streamed updates can be serialised."""

    conversation: Conversation


class _State(AgentState[Any]):
    statusbar_run: NotRequired[Annotated[str, UntrackedValue, PrivateStateAttr]]


class StatusBarMiddleware(AgentMiddleware[_State, Any, Any]):
    """Adds the bar, the guard and the TODO tool to an agent. The conversation is the `thread_id`."""

    state_schema = _State

    def __init__(self, bar: StatusBar) -> None:
        self._ledger = ledger_of(bar)
        self._gate = PausingGate(Gate(self._ledger, exact=True), (GraphInterrupt,))
        self._guarded_classes: dict[type, type[BaseTool]] = {}
        self._todo_tool = StructuredTool(
            name=TODO_TOOL, description=todos.DESCRIPTION, args_schema=todos.PARAMETERS, func=todos.write_todos
        )

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        thread, views = self._thread(request), list(map(_view, request.messages))
        exchange = thread.begin({"messages": views})
        response = handler(self._with_bars(request, views, exchange.request["messages"]))
        exchange.finish({"messages": list(map(_view, response.result))})
        return _handed_on(response, thread)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        thread, views = self._thread(request), list(map(_view, request.messages))
        exchange = await thread.abegin({"messages": views})
        response = await handler(self._with_bars(request, views, exchange.request["messages"]))
        await exchange.afinish({"messages": list(map(_view, response.result))})
        return _handed_on(response, thread)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._guarding(request) as guarded:
            if guarded.tool is not None:
                return handler(guarded)
            # A tool that a later middleware supplies can only be guarded from out here.
            return self._call(request.tool_call, request.tool_call["args"], partial(handler, guarded))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        with self._guarding(request) as guarded:
            if guarded.tool is not None:
                return await handler(guarded)
            return await self._acall(request.tool_call, request.tool_call["args"], partial(handler, guarded))

    def _thread(self, request: ModelRequest[Any] | ToolCallRequest) -> Thread:
        info = getattr(request.runtime, "execution_info", None)
        conversation = getattr(_field(request.state, "statusbar_run"), "conversation", None)
        return Thread(self._ledger, DIALECT, info.thread_id if info else None, conversation)

    def _with_bars(self, request: ModelRequest[Any], views: list[Json], sent: list[Json]) -> ModelRequest[Any]:
        messages = []
        for message, (content, own_message) in zip(request.messages, changes(views, sent), strict=True):
            messages.append(message if content is None else message.model_copy(update={"content": content}))
            if own_message:
                messages.append(HumanMessage(own_message))
        # Offered here and not in `self.tools`, where it would displace another middleware's tool of that name.
        offered = lacks_todo_tool(self._ledger, [tool.name for tool in request.tools if isinstance(tool, BaseTool)])
        return request.override(
            messages=messages, tools=[*request.tools, self._todo_tool] if offered else request.tools
        )

    @contextmanager
    def _guarding(self, request: ToolCallRequest) -> Iterator[ToolCallRequest]:
        """The gate goes into the tool itself, so each real execution is charged wherever we stand in the list."""
        thread, runtime, tool = self._thread(request), request.runtime, request.tool
        if tool is None and request.tool_call["name"] == TODO_TOOL and lacks_todo_tool(self._ledger, ()):
            tool = self._todo_tool
        thread.release(None if _is_resumed(request) else _answered(request))
        # A reviewer's edit may swap the tool for any other of the runtime's.
        runtime = replace(runtime, tools=list(map(self._guarded, runtime.tools)))
        with thread.running():
            yield replace(request, tool=tool and self._guarded(tool), runtime=runtime)

    def _guarded(self, tool: BaseTool) -> BaseTool:
        base = type(tool)
        if base not in self._guarded_classes:
            guarded = self._guarded_class(base)
            self._guarded_classes.update({base: guarded, guarded: guarded})
        return recast(tool, self._guarded_classes[base])

    def _guarded_class(self, base: type[BaseTool]) -> type[BaseTool]:
        def invoke(tool: BaseTool, input: Any, config: Any = None, **kwargs: Any) -> Any:
            run = partial(recast(tool, base).invoke, input, config, **kwargs)
            return self._call(*_describe(tool, input), run)

        async def ainvoke(tool: BaseTool, input: Any, config: Any = None, **kwargs: Any) -> Any:
            run = partial(recast(tool, base).ainvoke, input, config, **kwargs)
            return await self._acall(*_describe(tool, input), run)

        return type(base.__name__, (base,), {"invoke": invoke, "ainvoke": ainvoke, "__module__": __name__})

    def _call(self, call: Any, arguments: Any, run: Callable[[], Any]) -> Any:
        return _as_result(call, self._gate.call(self._key(call, arguments), call["name"], arguments, run))

    async def _acall(self, call: Any, arguments: Any, run: Callable[[], Awaitable[Any]]) -> Any:
        return _as_result(call, await self._gate.acall(self._key(call, arguments), call["name"], arguments, run))

    def _key(self, call: Any, arguments: Any) -> tuple[Any, ...]:
        conversation = self._ledger.latest.get()
        return conversation and conversation.owner, call["id"], signature_of(call["name"], arguments)


def _view(message: BaseMessage) -> Json:
    content = message.content
    if isinstance(message, AIMessage):
        calls = [[call["id"] or "", call["name"], call["args"]] for call in message.tool_calls]
        return model_view(content if type(content) is str else str(message.text), calls)
    if not isinstance(content, str):
        content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    if isinstance(message, ToolMessage):
        skipped = message.additional_kwargs.get("lc_source") == "hitl_interrupt_decision"
        failed = message.status == "error"
        return result_view(message.tool_call_id, message.name or "", content, failed=failed, skipped=skipped)
    return user_view(content) if isinstance(message, HumanMessage) else OTHER


def _handed_on(response: ModelResponse[Any], thread: Thread) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
    if thread.name is not None:
        return response
    handle = _Handle(thread.conversation.owner)
    handle.conversation = thread.conversation
    return ExtendedModelResponse(model_response=response, command=Command(update={"statusbar_run": handle}))


def _field(state: Any, name: str) -> Any:
    return state.get(name) if isinstance(state, dict) else getattr(state, name, None)


def _answered(request: ToolCallRequest) -> set[str]:
    """The calls of this batch that were answered before any tool ran, as a reviewer's rejections are."""
    messages = reversed(_field(request.state, "messages") or ())
    return {result.tool_call_id for result in takewhile(lambda message: isinstance(message, ToolMessage), messages)}


def _is_resumed(request: ToolCallRequest) -> bool:
    """Whether this call waited for a person of its own, who may have turned its siblings down."""
    scratchpad = request.runtime.config.get("configurable", {}).get("__pregel_scratchpad")
    return bool(getattr(scratchpad, "resume", None))


def _describe(tool: BaseTool, given: Any) -> tuple[Json, Any]:
    """The call, and its arguments without those that LangGraph injects."""
    is_call = isinstance(given, dict) and given.get("type") == "tool_call"
    arguments = given["args"] if is_call else given
    call = {"name": tool.name, "id": given.get("id") if is_call else None}
    return call, tool._filter_injected_args(arguments) if isinstance(arguments, dict) else arguments


def _as_result(call: Any, outcome: Any) -> Any:
    if isinstance(outcome, Refusal) and call["id"] is not None:
        return ToolMessage(str(outcome), tool_call_id=call["id"], name=call["name"], status="error")
    return outcome
