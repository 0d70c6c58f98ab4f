"""The guard round a tool of the OpenAI Agents SDK, given the arguments as the SDK validates them."""

import inspect
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import copy
from functools import wraps
from typing import Any, Protocol

from agents import CustomTool, FunctionTool, ModelBehaviorError, ToolGuardrailFunctionOutput, ToolOutputGuardrail

from statusbar import Conversation, Refusal, StatusBar
from statusbar.integrations.guards import Guard, Schema, by_alias, properties_of
from statusbar.integrations.recast import mixed


class Run(Protocol):
    @property
    def chat(self) -> StatusBar | Conversation: ...

    def running_tool(self) -> AbstractContextManager[None]: ...


def schema_of(tool: FunctionTool | CustomTool) -> Schema:
    return tool.params_json_schema if isinstance(tool, FunctionTool) else None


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

    async def invoke(ctx: Any, input: str) -> Any:
        async def execute() -> object:
            with run.running_tool():
                result = invoker(ctx, input)
                return await result if inspect.isawaitable(result) else result

        try:
            arguments = _validated(twin, invoker, ctx, input) if is_the_sdks else input
        except Exception as error:
            return await _failing(invoker, error)(ctx, input)
        guard = Guard(run.chat, tool.name, schema)
        call_id = getattr(ctx, "tool_call_id", None)
        result = await guard.acall({"input": input} if is_custom else arguments, call_id, execute)
        # A saved `RunState` may hold only plain strings. `_past_the_schema` makes one of a refusal too.
        return str(result) if isinstance(result, Refusal) and not has_output_schema else result

    twin.on_invoke_tool = (
        mixed(invoker, _GuardedInvoker, _invoke=invoke) if is_the_sdks else wraps(invoker, updated=())(invoke)
    )
    if has_output_schema:
        twin.tool_output_guardrails = [ToolOutputGuardrail(_past_the_schema), *(tool.tool_output_guardrails or ())]
    return twin


def _validated(tool: Any, invoker: Any, ctx: Any, input: str) -> Any:
    """The arguments that the tool will receive. It raises where the SDK would not run the tool."""
    # This runs none of the user's validators. It gives the function that does, whose outcome the SDK takes from `ctx`.
    if trial := ctx._function_tool_arguments or invoker.prepare_arguments("{}", ctx.tool_name):
        prepared = ctx._function_tool_arguments = ctx._function_tool_arguments or trial.owner(input, ctx.tool_name)
        return _by_name(tool, prepared.args, prepared.kwargs)
    # What is left is an MCP server's tool, which the server validates, or an agent that is used as a tool.
    function = inspect.unwrap(invoker._invoke_tool_impl)
    adapter = inspect.getclosurevars(function).nonlocals.get("params_adapter") if inspect.isfunction(function) else None
    try:
        arguments = json.loads(input or "{}")
        if not isinstance(arguments, dict):
            raise ValueError("expected a JSON object")
        return adapter.validate_python(arguments) if adapter else arguments
    except ValueError:
        raise ModelBehaviorError(f"Invalid JSON input for tool {ctx.tool_name}") from None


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
