"""The guard round a tool of the OpenAI Agents SDK, given the arguments as the SDK validates them."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from copy import copy
from functools import wraps
from typing import Any, NamedTuple, Protocol

from agents import (
    CustomTool,
    FunctionTool,
    Handoff,
    HostedMCPTool,
    ModelBehaviorError,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrail,
    ToolOutputText,
)
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result

from statusbar import Conversation, Refusal, StatusBar
from statusbar.integrations.guards import Guard, Schema, by_alias, properties_of
from statusbar.integrations.openai_agents_pauses import Asker
from statusbar.integrations.recast import mixed


class Run(Protocol):
    @property
    def chat(self) -> StatusBar | Conversation: ...

    def running_tool(self) -> AbstractContextManager[None]: ...


def schema_of(tool: FunctionTool | CustomTool) -> Schema:
    return tool.params_json_schema if isinstance(tool, FunctionTool) else None


def unguarded_in(agent: Any, tools: list[Any]) -> Iterator[str | None]:
    """The names of the calls that no guard sees. None stands for a hosted server's tools, where it lists none."""
    for handoff in agent.handoffs:
        yield handoff.tool_name if isinstance(handoff, Handoff) else Handoff.default_tool_name(handoff)
    for tool in tools:
        if isinstance(tool, HostedMCPTool):
            allowed: Any = tool.tool_config.get("allowed_tools")
            allowed = allowed.get("tool_names") if isinstance(allowed, dict) else allowed
            yield from [None] if allowed is None else allowed
        elif not isinstance(tool, FunctionTool | CustomTool):
            yield from {tool.name, tool.name.removesuffix("_use_preview")}  # a computer's calls have the short name


class _Validated(NamedTuple):
    arguments: Any  # as the tool will receive them
    prepared: Any = None  # the same in the SDK's form, so that no validator runs twice
    error: Exception | None = None  # where the SDK would not run the tool


class _Paused(Exception):
    """Tells the guard that the call waits for a person."""


class _GuardedInvoker:
    """Keeps the class of the SDK's invoker, by which approval knows to check the arguments first."""

    _invoke: Callable[..., Any]

    async def __call__(self, ctx: Any, input: str) -> Any:
        return await self._invoke(ctx, input)


def guarded(tool: Any, schema: Schema, run: Run) -> Any:
    twin = copy(tool)
    invoker, is_custom = twin.on_invoke_tool, isinstance(tool, CustomTool)
    is_the_sdks = hasattr(invoker, "prepare_arguments")  # otherwise the user wrote it, and it takes the model's text
    has_output_schema = not is_custom and tool.output_json_schema is not None

    validated: dict[tuple[str | None, str], _Validated] = {}  # for calls that were asked about and have yet to run

    async def ask(input: str, call_id: str) -> str | None:
        chat = run.chat
        found = _validated(twin, invoker, input) if is_the_sdks else _Validated(input)
        validated[call_id, input] = found
        if found.error or not isinstance(chat, Conversation):
            return None
        return await chat.aask(tool.name, found.arguments, call_id=call_id)

    async def invoke(ctx: Any, input: str) -> Any:
        call_id, kept, raised = getattr(ctx, "tool_call_id", None), [], []

        async def execute() -> object:
            try:
                with run.running_tool():
                    # The SDK's invoker would hide an exception from the guard, and make a result of it.
                    result = (invoker._invoke_tool_impl if is_the_sdks else invoker)(ctx, input)
                    kept.append(await result if inspect.isawaitable(result) else result)
            except Exception as error:
                raised.append(error)
                raise
            if _has_paused(ctx):
                raise _Paused
            return _as_read(kept[0])

        found = _Validated({"input": input} if is_custom else input)
        if is_the_sdks:
            prepared = ctx._function_tool_arguments
            earlier = validated.pop((call_id, input), None)
            found = earlier or _validated(twin, invoker, input, prepared)
            ctx._function_tool_arguments = found.prepared
        if found.error:
            return await _failing(invoker, found.error)(ctx, input)
        try:
            refusal = await Guard(run.chat, tool.name, schema, (_Paused,)).acall(found.arguments, call_id, execute)
        except _Paused:
            return kept[0]
        except Exception as error:
            if not (is_the_sdks and raised):
                raise
            return await _failing(invoker, error)(ctx, input)
        result = kept[0] if kept else refusal
        # A saved `RunState` may hold only plain strings. `_past_the_schema` makes one of a refusal too.
        return str(result) if isinstance(result, Refusal) and not has_output_schema else result

    twin._statusbar_asker = Asker(run.chat, ask) if run.chat.may_ask(tool.name) else None
    twin.on_invoke_tool = (
        mixed(invoker, _GuardedInvoker, _invoke=invoke) if is_the_sdks else wraps(invoker, updated=())(invoke)
    )
    if has_output_schema:
        twin.tool_output_guardrails = [ToolOutputGuardrail(_past_the_schema), *(tool.tool_output_guardrails or ())]
    return twin


def _has_paused(ctx: Any) -> bool:
    """Whether the tool is an agent whose own run waits for a person. The SDK will then invoke it again."""
    call = getattr(ctx, "tool_call", None)
    nested = call and peek_agent_tool_run_result(call, scope_id=get_agent_tool_state_scope(ctx))
    return bool(nested and nested.interruptions)


def _as_read(result: Any) -> Any:
    """The guard judges the text that the model will read, and not the block round it."""
    if isinstance(result, dict) and result.keys() == {"type", "text"} and result["type"] == "text":
        return result["text"]
    return result.text if isinstance(result, ToolOutputText) else result


def _validated(tool: Any, invoker: Any, input: str, prepared: Any = None) -> _Validated:
    try:
        # This runs none of the user's validators. It gives the function that does.
        if trial := prepared or invoker.prepare_arguments("{}", tool.name):
            prepared = prepared or trial.owner(input, tool.name)
            return _Validated(_by_name(tool, prepared.args, prepared.kwargs), prepared)
        return _Validated(_parsed(tool, invoker, input))
    except Exception as error:
        return _Validated(None, error=error)


def _parsed(tool: Any, invoker: Any, input: str) -> Any:
    """For an MCP server's tool, which the server validates, or an agent that is used as a tool."""
    function = inspect.unwrap(invoker._invoke_tool_impl)
    adapter = inspect.getclosurevars(function).nonlocals.get("params_adapter") if inspect.isfunction(function) else None
    try:
        arguments = json.loads(input or "{}")
        if not isinstance(arguments, dict):
            raise ValueError("expected a JSON object")
        return adapter.validate_python(arguments) if adapter else arguments
    except ValueError:
        raise ModelBehaviorError(f"Invalid JSON input for tool {tool.name}") from None


def _by_name(tool: Any, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    known = properties_of(tool.params_json_schema)
    parameters = list(inspect.signature(tool.__wrapped__).parameters.values())
    takes_context = len(parameters) > len(known) and parameters[0].name not in known
    bound = inspect.Signature(parameters[takes_context:]).bind(*args, **kwargs)
    bound.apply_defaults()
    return by_alias(bound.arguments, tool.params_json_schema)


def _failing(invoker: Any, error: Exception) -> Any:
    """An invoker that answers the error in the way that the tool is set up to."""

    async def fail(ctx: Any, input: str) -> None:
        raise error

    failing = copy(invoker)
    failing._invoke_tool_impl = fail
    return failing


def _past_the_schema(data: Any) -> ToolGuardrailFunctionOutput:
    """A refusal does not fit a tool's output schema, and only a guardrail's message is excused from it."""
    if isinstance(data.output, Refusal):
        return ToolGuardrailFunctionOutput.reject_content(str(data.output))
    return ToolGuardrailFunctionOutput.allow()
