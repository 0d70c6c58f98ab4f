"""The guard inside a LangChain tool, behind its validation, so that each real execution is charged as it is run."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import fields, replace
from functools import cache, partial, wraps
from inspect import signature
from typing import Any, NamedTuple, get_type_hints

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command
from pydantic import BaseModel

from statusbar import Conversation, Refusal, StatusBar
from statusbar.integrations.guards import Guard, Schema, is_defined_by, properties_of
from statusbar.integrations.langchain_messages import CUSTOM_OUTPUT
from statusbar.integrations.langchain_pauses import pause
from statusbar.integrations.recast import recast

_CHAT: ContextVar[StatusBar | Conversation] = ContextVar("statusbar_langchain")


def schema_of(tool: BaseTool) -> Schema:
    # Each provider has its own name for the one argument of a tool that takes plain text.
    if tool.args_schema is None and tool.args.keys() == {"tool_input"}:
        return None
    schema: Any = tool.tool_call_schema  # LangChain keeps both this class and its JSON form
    if isinstance(schema, dict):
        return schema
    return dict(schema.model_json_schema() if issubclass(schema, BaseModel) else schema.schema())


class ToolError(Exception):
    """Stands for the exception of which LangChain has made an error message. The tool may have done its work."""


class Call(NamedTuple):
    name: str
    arguments: Any
    id: str | None
    tool: BaseTool | None = None
    is_outside: bool = False  # LangChain's handling of exceptions lies between this guard and the tool's function

    @classmethod
    def from_outside(cls, asked: Any) -> "Call":
        return cls(asked["name"], asked["args"], asked["id"], is_outside=True)

    def run(self, chat: StatusBar | Conversation, function: Callable[[], Any]) -> Any:
        """What the function returns, or the message that refuses the call."""
        kept: list[Any] = []

        def execute() -> Any:
            kept.append(function())
            return self._as_read(kept[0])

        refusal = self._guard(chat).call(self.arguments, self.id, execute)
        return kept[0] if kept else self._as_result(refusal)

    async def arun(self, chat: StatusBar | Conversation, function: Callable[[], Awaitable[Any]]) -> Any:
        kept: list[Any] = []

        async def execute() -> Any:
            kept.append(await function())
            return self._as_read(kept[0])

        refusal = await self._guard(chat).acall(self.arguments, self.id, execute)
        return kept[0] if kept else self._as_result(refusal)

    def _guard(self, chat: StatusBar | Conversation) -> Guard:
        return Guard(chat, self.name, schema_of(self.tool) if self.tool else None, pauses=(GraphInterrupt,))

    def _as_read(self, outcome: Any) -> Any:
        """The guard judges what the model will read, and not the fields or the artifact beside it."""
        if isinstance(outcome, tuple) and outcome and self.tool and _has_artifact(self.tool):
            outcome = outcome[0]
        if isinstance(outcome, Command) and isinstance(outcome.update, dict):
            messages = [one for value in outcome.update.values() if isinstance(value, list) for one in value]
            outcome = next((one for one in messages if getattr(one, "tool_call_id", "") == self.id), outcome)
        if not isinstance(outcome, ToolMessage):
            return outcome
        if outcome.status != "error":
            return outcome.content
        return ToolError(outcome.text) if self.is_outside else outcome

    def _as_result(self, refusal: Refusal) -> Any:
        if refusal.approval:
            pause(refusal.approval, self.name, self.arguments)
        if self.id is None:
            return refusal
        content: Any = str(refusal)
        if self.tool and (self.tool.metadata or {}).get("type") == "custom_tool":  # OpenAI needs this form of result
            content = [{"type": CUSTOM_OUTPUT, "output": content}]
        return ToolMessage(content, tool_call_id=self.id, name=self.name, status="error")


class _GuardedRequest(ToolCallRequest):
    """Guards any tool that is put into it. `override` keeps this class, so later middleware cannot drop the guard."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _guarded(value) if name == "tool" and isinstance(value, BaseTool) else value)


@contextmanager
def guarding(
    chat: StatusBar | Conversation, request: ToolCallRequest, tool: BaseTool | None
) -> Iterator[ToolCallRequest]:
    """The request with the guard inside its tool, wherever other middleware stands."""
    # A reviewer's edit may swap the tool for any other of the runtime's.
    runtime = replace(request.runtime, tools=list(map(_guarded, request.runtime.tools)))
    token = _CHAT.set(chat)
    try:
        given = {field.name: getattr(request, field.name) for field in fields(ToolCallRequest)}
        given.update(tool=tool, runtime=runtime)
        yield _GuardedRequest(**given)
    finally:
        _CHAT.reset(token)


def _current_chat() -> StatusBar | Conversation:
    if (chat := _CHAT.get(None)) is None:
        raise RuntimeError(
            "the tool did not run, because middleware moved it to a thread that does not know its conversation. "
            "Start that thread's work with contextvars.copy_context().run"
        )
    return chat


def _has_artifact(tool: BaseTool) -> bool:
    return tool.response_format == "content_and_artifact"


def _guarded(tool: BaseTool) -> BaseTool:
    return tool if type(tool).__module__ == __name__ else recast(tool, _guarded_class(type(tool)))


@cache
def _guarded_class(base: type[BaseTool]) -> type[BaseTool]:
    methods = _behind_validation(base)
    if not is_defined_by("langchain_core", base, "invoke", "ainvoke", "run", "arun"):
        methods |= _at_the_entrance(base)
    return type(base.__name__, (base,), {**methods, "__module__": __name__})


def _behind_validation(base: type[BaseTool]) -> dict[str, Any]:
    """LangChain validates in `_to_args_and_kwargs` and gives the outcome to `_run`, so the call travels with it."""

    def _to_args_and_kwargs(tool: BaseTool, given: Any, call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = base._to_args_and_kwargs(tool, given, call_id)
        return (Call(tool.name, _received(tool, given, args, kwargs), call_id, tool), *args), kwargs

    @_in_place_of(base._run)
    def _run(tool: BaseTool, *args: Any, **kwargs: Any) -> Any:
        call, args = _taken_from(tool, args, kwargs)
        return _with_artifact(tool, call.run(_current_chat(), partial(recast(tool, base)._run, *args, **kwargs)))

    @_in_place_of(base._arun)
    async def _arun(tool: BaseTool, *args: Any, **kwargs: Any) -> Any:
        call, args = _taken_from(tool, args, kwargs)
        run = partial(recast(tool, base)._arun, *args, **kwargs)
        return _with_artifact(tool, await call.arun(_current_chat(), run))

    methods = {"_to_args_and_kwargs": _to_args_and_kwargs, "_run": _run}
    return methods if base._arun is BaseTool._arun else {**methods, "_arun": _arun}  # the default calls `_run`


def _in_place_of(method: Callable[..., Any]) -> Callable[[Any], Any]:
    """On each call LangChain reads from a method's signature and hints whether to pass its config and callbacks.

    Working those out takes as long as admitting the call, so it is done here, once.
    """

    def decorate(function: Any) -> Any:
        function = wraps(method)(function)
        with suppress(Exception):  # LangChain too passes over hints that cannot be resolved
            resolved = get_type_hints(method, include_extras=True), signature(method, eval_str=True)
            function.__annotations__, function.__signature__ = resolved
        return function

    return decorate


def _at_the_entrance(base: type[BaseTool]) -> dict[str, Any]:
    """Guard a class that overrides `invoke` or `run`. If it does reach `_run`, the charge there replaces this one."""

    def call_of(tool: BaseTool, given: Any) -> Call:
        is_call = isinstance(given, dict) and given.get("type") == "tool_call"
        arguments = given["args"] if is_call else given
        arguments = tool._filter_injected_args(arguments) if isinstance(arguments, dict) else arguments
        return Call(tool.name, arguments, given.get("id") if is_call else None, tool, is_outside=True)

    def invoke(tool: BaseTool, input: Any, config: Any = None, **kwargs: Any) -> Any:
        run = partial(recast(tool, inner).invoke, input, config, **kwargs)
        return call_of(tool, input).run(_current_chat(), run)

    async def ainvoke(tool: BaseTool, input: Any, config: Any = None, **kwargs: Any) -> Any:
        run = partial(recast(tool, inner).ainvoke, input, config, **kwargs)
        return await call_of(tool, input).arun(_current_chat(), run)

    inner: type[BaseTool] = type(base.__name__, (base,), {**_behind_validation(base), "__module__": __name__})
    return {"invoke": invoke, "ainvoke": ainvoke}


def _received(tool: BaseTool, given: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arguments of a validated call, without those that LangGraph injects."""
    if args:  # a tool with a single input
        return {next(iter(given), ""): args[0]} if isinstance(given, dict) else args[0]
    is_all_shown = kwargs.keys() <= properties_of(schema_of(tool)).keys()
    return kwargs.copy() if is_all_shown else tool._filter_injected_args(kwargs)


def _taken_from(tool: BaseTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, tuple[Any, ...]]:
    if args and isinstance(args[0], Call):
        return args[0], args[1:]
    return Call(tool.name, tool._filter_injected_args(kwargs), None, tool), args  # the tool has called `_run` itself


def _with_artifact(tool: BaseTool, result: Any) -> Any:
    """A refusal has to come in the form that LangChain expects of this tool."""
    return (result, None) if _has_artifact(tool) and isinstance(result, ToolMessage | Refusal) else result
