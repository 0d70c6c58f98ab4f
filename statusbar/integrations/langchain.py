"""LangChain and LangGraph agents: `create_agent(..., middleware=[StatusBarMiddleware(bar)])`."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import takewhile
from typing import Annotated, Any, NotRequired
from weakref import WeakKeyDictionary

from statusbar import todo_tool
from statusbar.apis.framework import API
from statusbar.bar import StatusBar
from statusbar.conversation.agent import Agent
from statusbar.conversation.exchange import Exchange
from statusbar.conversation.gate import Gate
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.pauses import PausingGate
from statusbar.integrations.recast import recast
from statusbar.integrations.threads import TODO_TOOL, Thread, directory_of, lacks_todo_tool
from statusbar.tracker.refusals import Refusal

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
    from langchain_core.messages import ToolCall, ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool
    from langgraph.channels.untracked_value import UntrackedValue
    from langgraph.errors import GraphInterrupt
    from langgraph.types import Command

    from statusbar.integrations.langchain_messages import Translation, view_of

__all__ = ["StatusBarMiddleware"]


class _Handle(str):
    """Takes a run with no thread from node to node. It is a string so that streamed updates can be serialised."""

    conversation: Agent


class _State(AgentState[Any]):
    statusbar_run: NotRequired[Annotated[str, UntrackedValue, PrivateStateAttr]]


class StatusBarMiddleware(AgentMiddleware[_State, Any, Any]):
    """Adds the bar, the guard and the TODO tool to an agent. The conversation is the `thread_id`."""

    state_schema = _State

    def __init__(self, bar: StatusBar) -> None:
        self._directory = directory_of(bar)
        self._gate = PausingGate(Gate(self._directory), (GraphInterrupt,))
        self._translations: WeakKeyDictionary[Agent, Translation] = WeakKeyDictionary()
        self._todo_schema = bar.todo_schema()  # every chat model takes this form, with no conversion on each step
        self._todo_tool = StructuredTool(
            name=TODO_TOOL,
            description=todo_tool.DESCRIPTION,
            args_schema=todo_tool.PARAMETERS,
            func=todo_tool.write_todos,
        )

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        thread, translation = self._read(request)
        exchange = thread.begin({"messages": translation.views})
        response = handler(self._with_bars(request, translation, exchange))
        exchange.complete({"messages": list(map(view_of, response.result))})
        return _handed_on(request, response, thread)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        thread, translation = self._read(request)
        exchange = await thread.abegin({"messages": translation.views})
        response = await handler(self._with_bars(request, translation, exchange))
        await exchange.acomplete({"messages": list(map(view_of, response.result))})
        return _handed_on(request, response, thread)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._guarding(request) as guarded:
            if guarded.tool is not None:
                return handler(guarded)
            # A tool that a later middleware supplies can only be guarded from out here.
            return _current_guard().call(request.tool_call, partial(handler, guarded))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        with self._guarding(request) as guarded:
            if guarded.tool is not None:
                return await handler(guarded)
            return await _current_guard().acall(request.tool_call, partial(handler, guarded))

    def _thread(self, request: ModelRequest[Any] | ToolCallRequest) -> Thread:
        info = getattr(request.runtime, "execution_info", None)
        return Thread(self._directory, API, info.thread_id if info else None, _handed(request))

    def _read(self, request: ModelRequest[Any]) -> tuple[Thread, Translation]:
        thread = self._thread(request)
        return thread, Translation(
            request.messages, self._translations.get(thread.conversation) if thread.known else None
        )

    def _with_bars(self, request: ModelRequest[Any], translation: Translation, exchange: Exchange) -> ModelRequest[Any]:
        messages = translation.with_bars(exchange.request["messages"])
        self._translations[exchange.agent] = translation
        # Offered here and not in `self.tools`, where it would displace another middleware's tool of that name.
        offered = lacks_todo_tool(self._directory, [tool.name for tool in request.tools if isinstance(tool, BaseTool)])
        return request.override(
            messages=messages, tools=[*request.tools, self._todo_schema] if offered else request.tools
        )

    @contextmanager
    def _guarding(self, request: ToolCallRequest) -> Iterator[ToolCallRequest]:
        """The gate goes into the tool itself, so each real execution is charged wherever we stand in the list."""
        thread, runtime, tool = self._thread(request), request.runtime, request.tool
        if tool is None and request.tool_call["name"] == TODO_TOOL and lacks_todo_tool(self._directory, ()):
            tool = self._todo_tool
        thread.release(None if _is_resumed(request) else _answered(request))
        # A reviewer's edit may swap the tool for any other of the runtime's.
        runtime = replace(runtime, tools=list(map(_guarded, runtime.tools)))
        token = _GUARD.set(_Guard(self._gate, thread.conversation.journal.owner, request.tool_call))
        try:
            with thread.running():
                yield replace(request, tool=tool and _guarded(tool), runtime=runtime)
        finally:
            _GUARD.reset(token)


@dataclass(slots=True)
class _Guard:
    """The gate, for one call of one conversation."""

    gate: PausingGate
    owner: str
    asked: ToolCall

    def call(self, call: ToolCall, run: Callable[[], Any]) -> Any:
        return _as_result(call, self.gate.call((self.owner, call["id"]), call["name"], call["args"], run))

    async def acall(self, call: ToolCall, run: Callable[[], Awaitable[Any]]) -> Any:
        return _as_result(call, await self.gate.acall((self.owner, call["id"]), call["name"], call["args"], run))

    def describe(self, tool: BaseTool, given: Any) -> ToolCall:
        """The call that a tool is really given, without the arguments that LangGraph injects."""
        is_call = isinstance(given, dict) and given.get("type") == "tool_call"
        arguments = given["args"] if is_call else given
        if isinstance(arguments, dict) and arguments.keys() != self.asked["args"].keys():
            arguments = tool._filter_injected_args(arguments)
        return {"name": tool.name, "args": arguments, "id": given.get("id") if is_call else None}


_GUARD: ContextVar[_Guard] = ContextVar("statusbar_langchain")


def _current_guard() -> _Guard:
    if (guard := _GUARD.get(None)) is None:
        raise RuntimeError("a guarded tool was run outside its call's context; use contextvars.copy_context().run")
    return guard


def _guarded(tool: BaseTool) -> BaseTool:
    return tool if type(tool).__module__ == __name__ else recast(tool, _guarded_class(type(tool)))


@cache
def _guarded_class(base: type[BaseTool]) -> type[BaseTool]:
    def invoke(tool: BaseTool, input: Any, config: Any = None, **kwargs: Any) -> Any:
        run = partial(recast(tool, base).invoke, input, config, **kwargs)
        guard = _current_guard()
        return guard.call(guard.describe(tool, input), run)

    async def ainvoke(tool: BaseTool, input: Any, config: Any = None, **kwargs: Any) -> Any:
        run = partial(recast(tool, base).ainvoke, input, config, **kwargs)
        guard = _current_guard()
        return await guard.acall(guard.describe(tool, input), run)

    return type(base.__name__, (base,), {"invoke": invoke, "ainvoke": ainvoke, "__module__": __name__})


def _handed_on(
    request: ModelRequest[Any], response: ModelResponse[Any], thread: Thread
) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
    if thread.name is not None or thread.conversation is _handed(request):
        return response
    handle = _Handle(thread.conversation.journal.owner)
    handle.conversation = thread.conversation
    return ExtendedModelResponse(model_response=response, command=Command(update={"statusbar_run": handle}))


def _handed(request: ModelRequest[Any] | ToolCallRequest) -> Agent | None:
    return getattr(_field(request.state, "statusbar_run"), "conversation", None)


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


def _as_result(call: ToolCall, outcome: Any) -> Any:
    if isinstance(outcome, Refusal) and call["id"] is not None:
        return ToolMessage(str(outcome), tool_call_id=call["id"], name=call["name"], status="error")
    return outcome
