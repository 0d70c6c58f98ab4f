"""Pydantic AI agents: `Agent(..., capabilities=[StatusBarCapability(bar)])`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from statusbar import todo_tool
from statusbar.apis.base import Json, parse_arguments
from statusbar.apis.framework import API, OTHER, changes, model_view, result_view, user_view
from statusbar.bar import StatusBar
from statusbar.conversation.exchange import Exchange
from statusbar.conversation.gate import Gate
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.pauses import PausingGate
from statusbar.integrations.threads import TODO_TOOL, Thread, directory_of, lacks_todo_tool
from statusbar.tracker.refusals import Refusal

with needing_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import (
        CachePoint,
        ModelMessage,
        ModelResponse,
        TextContent,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

__all__ = ["StatusBarCapability"]


class StatusBarCapability(AbstractCapability[Any]):
    """Adds the bar, the guard and the TODO tool to an agent. The conversation is the run's `conversation_id`."""

    def __init__(self, bar: StatusBar) -> None:
        self._directory = directory_of(bar)
        self._gate = PausingGate(Gate(self._directory), (ApprovalRequired,))
        self._thread: Thread | None = None  # set on each run's own copy
        tool = Tool.from_schema(todo_tool.write_todos, TODO_TOOL, todo_tool.DESCRIPTION, todo_tool.PARAMETERS)
        self._todo_toolset: FunctionToolset[Any] = FunctionToolset([tool])

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a bar cannot be written in an agent spec

    def get_ordering(self) -> CapabilityOrdering:
        """Nearest the model and the tools, so that no other capability sees a bar or retries behind the guard."""
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy(self)
        own._thread = Thread(self._directory, API, ctx.conversation_id)
        own._thread.release()  # calls left open by the last run were waiting for a person
        return own

    def get_wrapper_model(self, model: Model) -> Model | None:
        return _BarModel(model, self._thread) if self._thread else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return _GuardedToolset(toolset, self._thread, self._gate, self._todo_toolset) if self._thread else None


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    thread: Thread
    gate: PausingGate
    todo_toolset: FunctionToolset[Any]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        return (
            tools | await self.todo_toolset.get_tools(ctx) if lacks_todo_tool(self.thread.directory, tools) else tools
        )

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        toolset = self.todo_toolset if tool.toolset is self.todo_toolset else self.wrapped
        arguments: Any = tool_args
        if len(tool_args) == 1 and not tool_args.keys() & tool.tool_def.parameters_json_schema.get("properties", {}):
            # A function that takes one model shows the model's fields as its arguments.
            [only] = tool_args.values()
            arguments = tool_args if isinstance(only, str | int | float | list) else only
        key = self.thread.name, ctx.tool_call_id
        with self.thread.running():
            result = await self.gate.acall(key, name, arguments, partial(toolset.call_tool, name, tool_args, ctx, tool))
        return str(result) if isinstance(result, Refusal) else result


class _BarModel(WrapperModel):
    def __init__(self, wrapped: Model, thread: Thread) -> None:
        super().__init__(wrapped)
        self._thread = thread

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        exchange, sent = await self._begin(messages)
        response = await self.wrapped.request(sent, model_settings, model_request_parameters)
        await exchange.acomplete({"messages": _views(response)})
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        exchange, sent = await self._begin(messages)
        async with self.wrapped.request_stream(sent, model_settings, model_request_parameters, run_context) as stream:
            yield stream
        await exchange.acomplete({"messages": _views(stream.get())})

    async def _begin(self, messages: list[ModelMessage]) -> tuple[Exchange, list[ModelMessage]]:
        views = [view for message in messages for view in _views(message)]
        exchange = await self._thread.abegin({"messages": views})
        edits = changes(views, exchange.request["messages"])
        sent: list[ModelMessage] = []
        for message in messages:
            if isinstance(message, ModelResponse):
                next(edits)
                sent.append(message)
                continue
            parts: list[Any] = []
            for part, (content, own_message) in zip(message.parts, edits, strict=False):
                parts.append(part if content is None else _with_content(part, content))
                if own_message:
                    parts.append(UserPromptPart(own_message))
            sent.append(replace(message, parts=parts))
        return exchange, sent


def _views(message: ModelMessage) -> list[Json]:
    """One for a response, and one for each part of a request."""
    if isinstance(message, ModelResponse):
        calls = [[call.tool_call_id, call.tool_name, parse_arguments(call.args)] for call in message.tool_calls]
        return [model_view(message.text or "", calls)]
    return [_view(part) for part in message.parts]


def _view(part: Any) -> Json:
    if isinstance(part, UserPromptPart):
        return user_view(part.content if isinstance(part.content, str) else _as_parts(part.content))
    if not isinstance(part, ToolReturnPart):
        return OTHER
    content: Any = _as_parts(_items(part)) if part.files else part.model_response_str(wrap_if_error=False)
    if part.tool_kind:  # the framework reads a typed result again, so it must keep its shape
        content = {"typed": content}
    failed, skipped = part.outcome in ("failed", "retried"), part.outcome in ("denied", "skipped")
    return result_view(part.tool_call_id, part.tool_name, content, failed=failed, skipped=skipped)


def _items(part: UserPromptPart | ToolReturnPart) -> list[Any]:
    if isinstance(part, UserPromptPart):
        return list(part.content)
    return part.content_items(mode="str", wrap_if_error=False)


def _as_parts(items: Sequence[Any]) -> list[Json]:
    return [
        {"type": "text", "text": item if isinstance(item, str) else item.content}
        if isinstance(item, str | TextContent)
        else {"type": "media", "id": getattr(item, "identifier", "")}
        for item in items
        if not isinstance(item, CachePoint)  # callers move these, which must not move a bar
    ]


def _with_content(part: Any, content: str | list[Json]) -> Any:
    if isinstance(content, str):
        return replace(part, content=content)
    items = _items(part)
    places = [index for index, item in enumerate(items) if not isinstance(item, CachePoint)]
    for index, edited in zip(places, content, strict=False):
        if edited["type"] == "text":
            item = items[index]
            items[index] = edited["text"] if isinstance(item, str) else replace(item, content=edited["text"])
    if len(content) > len(places):
        items.insert(places[-1] + 1 if places else 0, content[-1]["text"])
    return replace(part, content=items)
