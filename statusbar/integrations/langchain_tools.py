"""The guard inside a LangChain tool, so that each real execution is charged wherever a middleware stands."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from inspect import signature
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt

from statusbar import Conversation, Refusal, StatusBar
from statusbar.integrations.langchain_messages import CUSTOM_OUTPUT
from statusbar.integrations.recast import recast


def _execute(name: str, arguments: Any, call_id: str | None, run: Callable[[], Any], kept: list[Any]) -> Any:
    kept.append(run())
    return _as_read(kept[0])


async def _aexecute(name: str, arguments: Any, call_id: str | None, run: Callable[[], Any], kept: list[Any]) -> Any:
    kept.append(await run())
    return _as_read(kept[0])


def _as_read(outcome: Any) -> Any:
    """The guard judges what the model will read, and not the fields around it."""
    return outcome.content if isinstance(outcome, ToolMessage) and outcome.status != "error" else outcome


# A guard is made for each call, and reading a signature would be most of that work.
for _function in (_execute, _aexecute):
    vars(_function)["__signature__"] = signature(_function)


@dataclass(slots=True)
class Guard:
    """For one call that the model asked for."""

    chat: StatusBar | Conversation
    asked: ToolCall

    def call(self, call: ToolCall, run: Callable[[], Any], tool: BaseTool | None = None) -> Any:
        execute: Any = self.chat.guard(_execute, dispatcher=True, pauses=(GraphInterrupt,))
        kept: list[Any] = []
        refusal = execute(call["name"], call["args"], call["id"], run, kept)
        return kept[0] if kept else _as_result(call, tool, refusal)

    async def acall(self, call: ToolCall, run: Callable[[], Awaitable[Any]], tool: BaseTool | None = None) -> Any:
        execute: Any = self.chat.guard(_aexecute, dispatcher=True, pauses=(GraphInterrupt,))
        kept: list[Any] = []
        refusal = await execute(call["name"], call["args"], call["id"], run, kept)
        return kept[0] if kept else _as_result(call, tool, refusal)

    def describe(self, tool: BaseTool, given: Any) -> ToolCall:
        """The call that a tool is really given, without the arguments that LangGraph injects."""
        is_call = isinstance(given, dict) and given.get("type") == "tool_call"
        arguments = given["args"] if is_call else given
        if isinstance(arguments, dict) and arguments.keys() != self.asked["args"].keys():
            arguments = tool._filter_injected_args(arguments)
        return {"name": tool.name, "args": arguments, "id": given.get("id") if is_call else None}

    @contextmanager
    def inside(self, request: ToolCallRequest, tool: BaseTool | None) -> Iterator[ToolCallRequest]:
        # A reviewer's edit may swap the tool for any other of the runtime's.
        runtime = replace(request.runtime, tools=list(map(_guarded, request.runtime.tools)))
        token = _GUARD.set(self)
        try:
            yield replace(request, tool=tool and _guarded(tool), runtime=runtime)
        finally:
            _GUARD.reset(token)


_GUARD: ContextVar[Guard] = ContextVar("statusbar_langchain")


def _current_guard() -> Guard:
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
        return guard.call(guard.describe(tool, input), run, tool)

    async def ainvoke(tool: BaseTool, input: Any, config: Any = None, **kwargs: Any) -> Any:
        run = partial(recast(tool, base).ainvoke, input, config, **kwargs)
        guard = _current_guard()
        return await guard.acall(guard.describe(tool, input), run, tool)

    return type(base.__name__, (base,), {"invoke": invoke, "ainvoke": ainvoke, "__module__": __name__})


def _as_result(call: ToolCall, tool: BaseTool | None, refusal: Refusal) -> Any:
    content: Any = str(refusal)
    if tool and (tool.metadata or {}).get("type") == "custom_tool":  # OpenAI takes only this in answer to its call
        content = [{"type": CUSTOM_OUTPUT, "output": content}]
    if call["id"] is None:
        return refusal
    return ToolMessage(content, tool_call_id=call["id"], name=call["name"], status="error")
