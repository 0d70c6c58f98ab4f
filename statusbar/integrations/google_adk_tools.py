"""The guard inside an ADK tool, behind its validation, its confirmation and its sign-in.

A plugin's callbacks come before and after a call, and cannot hand ADK another tool. The guard has to go round the call
to notice a subagent, so the tool itself gets a subclass. That changes nothing for a call that no plugin has marked.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial
from inspect import Parameter
from typing import Any
from weakref import WeakKeyDictionary

from google.adk.tools import AgentTool, FunctionTool
from google.adk.tools._node_tool import arg_validation_error
from google.adk.tools.agent_tool import _get_input_schema
from google.adk.tools.base_authenticated_tool import BaseAuthenticatedTool
from pydantic import ValidationError

from statusbar import Refusal
from statusbar.integrations.google_adk_waits import ask_for_confirmation, is_under_way, take_confirmation
from statusbar.integrations.guards import Guard, Schema, is_defined_by
from statusbar.integrations.recast import mixed, recast
from statusbar.integrations.runs import Run


def schema_of(tool: Any) -> Schema:
    declaration = tool._get_declaration()
    if declaration is None:
        return None
    if declaration.parameters:
        return dict(declaration.parameters.model_dump(mode="json", exclude_none=True))
    schema: Schema = declaration.parameters_json_schema
    return schema


def guard_call(tool: Any, schema: Schema, tool_context: Any, run: Run) -> None:
    """Mark the call that ADK is about to make with this context, so that the guard checks it."""
    base: type = type(tool)
    if base.__module__ != __name__:
        tool.__class__ = _reachable(base)
    _MARKED[tool_context] = run, schema


_MARKED: WeakKeyDictionary[Any, tuple[Run, Schema]] = WeakKeyDictionary()


class _Paused(Exception):
    """Carries the result of a tool that has asked for a confirmation or a sign-in, and will be entered again."""


class _UnderWay(Exception):
    """Carries the first response of a long-running tool. The application will send its result."""


@dataclass(frozen=True, slots=True)
class _Call:
    run: Run
    guard: Guard
    context: Any
    is_long_running: bool

    async def through(self, arguments: Any, function: Callable[[], Awaitable[Any]]) -> Any:
        id, actions = self.context.function_call_id, self.context.actions

        async def execute() -> Any:
            result = await function()
            if id in actions.requested_tool_confirmations or id in actions.requested_auth_configs:
                raise _Paused(result)
            if self.is_long_running and is_under_way(result):
                raise _UnderWay(result)
            return result

        try:
            with self.run.noting_stop():
                result = await self.guard.acall(arguments, id, execute)
        except (_Paused, _UnderWay) as unfinished:
            return unfinished.args[0]
        if isinstance(result, Refusal) and result.approval:
            ask_for_confirmation(self.context, result)
        return {"result": str(result)} if isinstance(result, Refusal) else result


@cache
def _reachable(base: type) -> type:
    async def run_async(self: Any, *, args: dict[str, Any], tool_context: Any) -> Any:
        return await _run(recast(self, base), args, tool_context)

    return type(base.__name__, (base,), {"run_async": run_async, "__module__": __name__})


async def _run(tool: Any, args: dict[str, Any], tool_context: Any) -> Any:
    if (marked := _MARKED.pop(tool_context, None)) is None:
        return await tool.run_async(args=args, tool_context=tool_context)
    run, schema = marked
    guard = Guard(run.chat, tool.name, schema, pauses=(_Paused,), defers=(_UnderWay,))
    call = _Call(run, guard, tool_context, tool.is_long_running)
    await take_confirmation(tool_context, run.chat)
    inside = next((mixin for kind, mixin in _INSIDE.items() if isinstance(tool, kind)), None)
    # A class with its own `run_async` may never reach the guard inside. If it does, that charge replaces this one.
    is_known = inside and is_defined_by("google.adk", type(tool), "run_async")
    tool = mixed(tool, inside, _call=call) if inside else tool
    function = partial(tool.run_async, args=args, tool_context=tool_context)
    result = await (function() if is_known else call.through(args, function))
    run.raise_if_stopped()  # some tools turn every exception into a result
    return result


class _InsideFunction:
    _call: _Call
    func: Any
    _spec: Any
    _ignore_params: list[str]

    async def _invoke_callable(self, target: Any, args_to_call: dict[str, Any]) -> Any:
        function = partial(super()._invoke_callable, target, args_to_call)  # type: ignore[misc]
        # The other target is the user's function that says whether to ask for a confirmation.
        return await (self._call.through(self._received(args_to_call), function) if target is self.func else function())

    async def _run_generator_as_node(self, *, args_to_call: dict[str, Any], tool_context: Any) -> Any:
        run = super()._run_generator_as_node  # type: ignore[misc]
        function = partial(run, args_to_call=args_to_call, tool_context=tool_context)
        return await self._call.through(self._received(args_to_call), function)

    def _received(self, given: dict[str, Any]) -> dict[str, Any]:
        """With the function's defaults, which a declaration may leave out, and without what ADK injects."""
        parameters = self._spec.signature.parameters.values() if self._spec.has_signature else ()
        defaults = {one.name: one.default for one in parameters if one.default is not Parameter.empty}
        return {name: value for name, value in (defaults | given).items() if name not in self._ignore_params}


class _InsideAuthenticated:
    _call: _Call

    async def _run_async_impl(self, *, args: dict[str, Any], **others: Any) -> Any:
        return await self._call.through(args, partial(super()._run_async_impl, args=args, **others))  # type: ignore[misc]


class _InsideAgent:
    _call: _Call
    name: str
    agent: Any

    async def run_async(self, *, args: dict[str, Any], tool_context: Any) -> Any:
        """ADK validates and runs the agent in one method, so here alone the arguments are validated twice."""
        function = partial(super().run_async, args=args, tool_context=tool_context)  # type: ignore[misc]
        model = _get_input_schema(self.agent)
        try:
            arguments = model.model_validate(args) if model else args
        except ValidationError as error:
            return arg_validation_error(self.name, error)
        return await self._call.through(arguments, function)


_INSIDE = {FunctionTool: _InsideFunction, BaseAuthenticatedTool: _InsideAuthenticated, AgentTool: _InsideAgent}
