"""Pydantic AI agents: `Agent(..., capabilities=[StatusBarCapability(bar)])`."""

import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, Self
from uuid import uuid4

from pydantic import BaseModel

from statusbar import Conversation, ModelCall, Refusal, StatusBar, write_todos
from statusbar.integrations.costs import capped, terms_view
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Guard, Schema, by_alias, claim
from statusbar.integrations.handles import Handle
from statusbar.integrations.sources import Source, Tenant
from statusbar.integrations.views import Json, request_view

with needing_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, CallDeferred, ModelRequestNode, RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, FileUnderstanding
    from pydantic_ai.images import ImageGenerator
    from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolReturn, UserPromptPart
    from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
    from pydantic_graph import End

    from statusbar.integrations.pydantic_ai_messages import response_of, unseen_in, views_of, with_bars
    from statusbar.integrations.pydantic_ai_pauses import denials, pause, resumed

__all__ = ["StatusBarCapability"]

_MADE_UP = "statusbar-"  # begins the id of a run that was given none, and so does not name a conversation of its own
_THINKING = "anthropic_thinking"
_MARK = "57a705ba"  # ends the id of any other run that was given none, so that it is known in a saved history too

# Runs share a capability, so the context says who pays for its model.
_PAYER: ContextVar[Conversation | None] = ContextVar("statusbar_pydantic_ai_payer", default=None)


class StatusBarCapability(AbstractCapability[Any]):
    """Gives a Pydantic AI agent the bar, the guard, the budget and the TODO tool.

    Args:
        bar: A bar, or one conversation. With a bar, the run's `conversation_id` names the conversation.
        tenant: The tenant's name, or a function that finds it in the run's `deps`.
        finish_todos: Whether a model that stops early is sent back to its open TODO items.
    """

    def __init__(self, bar: StatusBar | Conversation, *, tenant: Tenant = None, finish_todos: bool = False) -> None:
        self._source, self._finish_todos = Source(bar, tenant), finish_todos
        self._chat: Conversation | None = None  # set on each run's own copy
        todo = bar.todo_schema()["function"]
        tool = Tool.from_schema(write_todos, todo["name"], todo["description"], todo["parameters"])
        self._todo_toolset: FunctionToolset[Any] = FunctionToolset([tool])

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a bar cannot be written in an agent spec

    def get_ordering(self) -> CapabilityOrdering:
        """Nearest the model and the tools, so that no other capability sees a bar or retries behind the guard."""
        return CapabilityOrdering(position="innermost")

    def get_default_conversation_id(self, run_id: str) -> str | None:
        if self._source.bar.current():
            return f"{_MADE_UP}{uuid4()}"
        # It is a UUID of version 7, as Pydantic AI's own would be.
        now, random = f"{time.time_ns() // 10**6:012x}", str(uuid4())
        return Handle.of(f"{now[:8]}-{now[8:]}-7{random[15:28]}{_MARK}")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own, source, id = copy(self), self._source, ctx.conversation_id or ""
        around = source.bar.current() if id.startswith(_MADE_UP) else None
        own._chat = chat = around or source.current(ctx.conversation_id, ctx.deps)
        if chat and id.endswith(_MARK) and not source.bar.current() and chat.make_temporary():
            if isinstance(id, Handle):  # the run's messages and result have this very object
                id.holds = chat
            elif chat.has_budget and (spent := chat.state().spent) and not (spent.steps or spent.tokens):
                await _spend_again(chat, ctx.messages)
        return own

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        if not (self._chat and self._chat.needs_usage and ctx.root_capability):
            return await handler()
        ctx.root_capability.apply(partial(_hold_to_budget, self._chat))
        token = _PAYER.set(self._chat)
        try:
            return await handler()
        finally:
            _PAYER.reset(token)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """A compaction is sent through this model, and not through `get_wrapper_model`'s."""
        with suppress(NotImplementedError):  # a FallbackModel has no profile, and cannot compact
            if self._chat and request_context.model.profile.get("supports_compaction_on_demand"):
                request_context.model = _CompactsWithBars(request_context.model, self._chat)
        return request_context

    def get_wrapper_model(self, model: Model) -> Model | None:
        model = model.wrapped if isinstance(model, _CompactsWithBars) else model
        return _BarModel(model, self._chat) if self._chat else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return _GuardedToolset(toolset, self._chat, self._todo_toolset) if self._chat else None

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        for answer in denials(ctx, node):
            await answer.agive(self._chat or self._source.bar)
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if not (self._finish_todos and self._chat and isinstance(result, End)):
            return result
        answer = ctx.messages[-1]
        if not isinstance(answer, ModelResponse) or answer.tool_calls:  # it waits for someone, or its output is typed
            return result
        reminder = await self._chat.aunfinished(answer.text)
        return ModelRequestNode(ModelRequest([UserPromptPart(reminder)])) if reminder else result


def _hold_to_budget(chat: Conversation, capability: Any) -> None:
    """Some capabilities fall back on a model of their own, which they run without ours."""
    if isinstance(capability, FileUnderstanding):
        if not isinstance(capability.fallback_subagent_model, _Describer):
            capability.fallback_subagent_model = _Describer(capability.fallback_subagent_model)
    elif isinstance(getattr(capability, "local", None), ImageGenerator) or any(
        getattr(capability, name, None) for name in ("fallback_subagent_model", "fallback_image_model")
    ):
        what = f"the fallback model of {type(capability).__name__}"
        chat.check_unseen(what, "remove that fallback, or call the model in a tool of your own")


async def _spend_again(chat: Conversation, messages: list[ModelMessage]) -> None:
    """A saved history has come back after its conversation was released. It shows its calls, and its usage too."""
    for reply in messages:
        if isinstance(reply, ModelResponse) and reply.usage.total_tokens:
            request, provider = {"model": reply.model_name, "max_tokens": 1}, reply.provider_url or ""
            call = await chat.abegin(request, provider=provider, aside=True)  # the history itself counts its steps
            await call.acomplete(response_of(reply, has_budget=True))


@dataclass(kw_only=True)
class _External(ToolsetTool[Any]):
    """A tool that the caller runs. It is passed off as a function that defers, so that its calls reach the guard."""


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    chat: Conversation
    todo_toolset: FunctionToolset[Any]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = {name: _reachable(tool) for name, tool in (await self.wrapped.get_tools(ctx)).items()}
        claim(self.chat, {name: tool.tool_def.parameters_json_schema for name, tool in tools.items()})
        return tools | await self.todo_toolset.get_tools(ctx) if self.chat.needs_todo_tool(tools) else tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Only a call that has passed validation comes here."""
        is_ours = tool.toolset is self.todo_toolset
        toolset, schema = (self.todo_toolset, None) if is_ours else (self.wrapped, tool.tool_def.parameters_json_schema)

        is_resumed, (answer, ctx), kept = ctx.tool_call_approved, resumed(ctx), []
        if answer:
            await answer.agive(self.chat)

        async def execute() -> object:
            if isinstance(tool, _External):
                raise CallDeferred
            kept.append(result := await toolset.call_tool(name, tool_args, ctx, tool))
            return result.return_value if isinstance(result, ToolReturn) else result

        guard = Guard(self.chat, name, schema, pauses=(ApprovalRequired,), defers=(CallDeferred,))
        refusal = await guard.acall(_as_shown(tool_args, schema, ctx), ctx.tool_call_id, execute)
        if not kept and refusal.approval:
            pause(ctx, refusal.approval, is_resumed=is_resumed)
        result = kept[0] if kept else refusal
        return str(result) if isinstance(result, Refusal) else result


def _as_shown(validated: dict[str, Any], schema: Schema, ctx: RunContext[Any]) -> Any:
    """The arguments in the shape that the tool's schema gives them."""
    calls = (call for reply in reversed(ctx.messages) if isinstance(reply, ModelResponse) for call in reply.tool_calls)
    sent = next((call.args_as_dict() for call in calls if call.tool_call_id == ctx.tool_call_id), validated)
    if len(validated) == 1:  # a function that takes one model, dataclass or TypedDict shows its fields as the arguments
        [(name, only)] = validated.items()
        is_typed_dict = isinstance(only, dict) and not isinstance(sent.get(name), dict)
        if isinstance(only, BaseModel) or is_dataclass(only) or is_typed_dict:
            return only
    return by_alias(validated, schema, sent)


def _reachable(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    if tool.tool_def.kind != "external":
        return tool
    shared: dict[str, Any] = {field.name: getattr(tool, field.name) for field in fields(ToolsetTool) if field.init}
    return replace(_External(**shared), tool_def=replace(tool.tool_def, kind="function"))


class _BarModel(WrapperModel):
    def __init__(self, wrapped: Model, chat: Conversation) -> None:
        super().__init__(wrapped)
        self._chat = chat

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        call, sent, settings = await _begin(
            self._chat, self.wrapped, messages, model_settings, model_request_parameters
        )
        async with call:
            response = await self.wrapped.request(sent, settings, model_request_parameters)
            await call.acomplete(response_of(response, self._chat.has_budget))
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        call, sent, settings = await _begin(
            self._chat, self.wrapped, messages, model_settings, model_request_parameters
        )
        async with call:
            stream = None
            try:
                async with self.wrapped.request_stream(sent, settings, model_request_parameters, run_context) as stream:
                    yield stream
            finally:
                # The usage of a stream that was left half read is only that of its beginning.
                if stream and ((reply := stream.get()).state in ("complete", "suspended") or not call.needs_usage):
                    await call.acomplete(response_of(reply, self._chat.has_budget))


class _Describer(WrapperModel):
    """The model that describes files. Outside a run that has a budget, it changes nothing."""

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        if (chat := _PAYER.get()) is None:
            return await self.wrapped.request(messages, model_settings, model_request_parameters)
        call, _, settings = await _begin(
            chat, self.wrapped, messages, model_settings, model_request_parameters, aside=True
        )
        async with call:
            response = await self.wrapped.request(messages, settings, model_request_parameters)
            await call.acomplete(response_of(response, has_budget=True))
        return response


class _CompactsWithBars(WrapperModel):
    """Sends a compaction with its earlier bars. Without them the cache would miss, and signed thinking be invalid."""

    def __init__(self, wrapped: Model, chat: Conversation) -> None:
        super().__init__(wrapped)
        self._chat = chat

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        given = request_context.messages, request_context.model_settings, request_context.model_request_parameters
        call, sent, settings = await _begin(self._chat, self.wrapped, *given, compaction=True)
        request_context = replace(request_context, model=self.wrapped, messages=sent, model_settings=settings)
        async with call:
            response = await self.wrapped.compact_messages(request_context, instructions=instructions)
            await call.acomplete(response_of(response, self._chat.has_budget))
        return response


async def _begin(
    chat: Conversation,
    model: Model,
    messages: list[ModelMessage],
    settings: Any,
    parameters: ModelRequestParameters,
    *,
    compaction: bool = False,
    aside: bool = False,
) -> tuple[ModelCall, list[ModelMessage], Any]:
    """The call, and the messages and settings to send."""
    views, tools = views_of(messages), (*parameters.function_tools, *parameters.output_tools)
    hosted = (name for tool in parameters.native_tools for name in _names_of(tool))
    chat.check_unguarded(hosted, guarded=(tool.name for tool in tools))
    request = {**request_view(views, [tool.name for tool in tools]), "compaction": compaction}
    if not chat.has_budget:
        call = await chat.abegin(request)
        return call, with_bars(messages, views, call.request["messages"]), settings
    model = model.models[0] if isinstance(model, FallbackModel) else model
    own = _plain_settings({**(model.settings or {}), **(settings or {})})
    instructions = [part.content for part in parameters.instruction_parts or ()]
    schemas = [(tool.description, tool.parameters_json_schema) for tool in tools]
    output = parameters.output_object and parameters.output_object.json_schema
    request |= terms_view(model.model_name, own, instructions, schemas, output, unseen_in(messages))
    request["resumes"] = compaction or (isinstance(last := messages[-1], ModelResponse) and last.state == "suspended")
    call = await chat.abegin(request, provider=model.base_url or model.system, aside=aside)
    if changed := capped(own, call, "max_tokens"):
        settings = {**(settings or {}), **{_THINKING if key == "thinking" else key: changed[key] for key in changed}}
    return call, with_bars(messages, views, call.request["messages"]), settings


def _names_of(native: Any) -> list[str | None]:
    """The names of the calls that the provider runs. The agent's own tools answer memory and computer calls."""
    if native.kind == "mcp_server":
        return [None] if native.allowed_tools is None else list(native.allowed_tools)
    return [] if native.kind in ("memory", "computer") else [native.kind]


def _plain_settings(settings: Json) -> Json:
    """Pydantic AI puts a provider's name in front of the settings that are its own."""
    own = {
        name: value for key, value in settings.items() for name in ("service_tier", "speed") if key.endswith(f"_{name}")
    }
    return {**settings, **own, "thinking": settings.get(_THINKING)}
