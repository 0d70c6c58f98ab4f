"""Wrapping a tool, or a dispatcher of tools, so that its calls pass the gate."""

import inspect
import re
from collections.abc import Callable, Generator
from functools import partial, wraps
from typing import Any

from statusbar.ledger.gate import Gate
from statusbar.ledger.ledger import Ledger
from statusbar.plain import plain_arguments
from statusbar.tracker.refusals import Refusal
from statusbar.tracker.targets import paths_of

_NAME_PARAMETERS = {"name", "tool", "tool_name", "function_name", "func_name", "fn_name"}
_ARGUMENT_PARAMETERS = {"args", "arguments", "params", "parameters", "kwargs", "input", "inputs", "arguments_json"} | {
    f"{prefix}_{word}"
    for prefix in ("tool", "function", "func", "fn")
    for word in ("args", "arguments", "input", "params")
}

_DISPATCHER_NAME = re.compile(r"_?(execute|exec|run|call|invoke|dispatch|handle|use)_?(tool|function)(_call)?|dispatch")

Parameter = inspect.Parameter


class _AwaitableRefusal(Refusal):
    """For an async tool under a plain decorator, whose caller may or may not await what comes back."""

    __slots__ = ()

    def __await__(self) -> Generator[None, None, Refusal]:
        yield from ()
        return Refusal(self)


def guarded(
    ledger: Ledger, function: Callable[..., Any], name: str | None, dispatcher: bool | None
) -> Callable[..., Any]:
    if not callable(function) and hasattr(function, "call_tool"):
        raise TypeError("guard takes a function; to guard the tools of an MCP client, use bar.wrap(client)")
    if not callable(function):
        raise TypeError(f"guard takes a function, not {type(function).__name__}; a tool's name goes in name=")
    inner = function.func if isinstance(function, partial) else function
    tool = name or getattr(inner, "__name__", "<unnamed>")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot read the parameters of {tool}; put the guard below any tool decorator") from error
    parameters = [parameter for key, parameter in signature.parameters.items() if key not in ("self", "cls")]
    if dispatcher is None:
        named_by_a_rule = any(series.tool == tool for series in ledger.services.catalogue.series.values())
        dispatcher = not name and not named_by_a_rule and _looks_like_dispatcher(tool, parameters)
    if dispatcher:
        if len(parameters) < 2:
            raise TypeError(f"a dispatcher takes a tool's name and its arguments, but {tool} takes {signature}")
        gate = Gate(ledger)
    else:
        if tool.startswith("<"):
            raise TypeError("this callable has no name of its own; pass the tool's name: bar.guard(fn, name='...')")
        _check_targets(ledger, tool, parameters)
        gate = Gate(ledger, tool, {p.name: plain_arguments(p.default) for p in parameters if p.default is not p.empty})
    positional = [
        p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]

    def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, Any]:
        # Not `Signature.bind`: a call with wrong arguments is still an attempt, and the function itself reports it.
        given = {
            key: value for key, value in zip(positional, args, strict=False) if key not in ("self", "cls")
        } | kwargs
        if not dispatcher:
            return tool, given
        called = str(plain_arguments(given.pop(parameters[0].name, "")))
        return called, given if parameters[1].kind is Parameter.VAR_KEYWORD else given.get(parameters[1].name)

    if any(map(inspect.iscoroutinefunction, (function, type(inner).__call__))):

        @wraps(function)
        async def guard_async(*args: Any, **kwargs: Any) -> Any:
            return await gate.acall(*describe(args, kwargs), lambda: function(*args, **kwargs))

        return guard_async

    async_inside = inspect.iscoroutinefunction(inspect.unwrap(inner))

    @wraps(function)
    def guard(*args: Any, **kwargs: Any) -> Any:
        result = gate.call(*describe(args, kwargs), lambda: function(*args, **kwargs))
        return _AwaitableRefusal(result) if async_inside and isinstance(result, Refusal) else result

    return guard


def _looks_like_dispatcher(name: str, parameters: list[Parameter]) -> bool:
    if len(parameters) < 2 or parameters[1].kind is Parameter.VAR_POSITIONAL:
        return False
    first, second = parameters[:2]
    if first.name not in _NAME_PARAMETERS:
        return False
    named_so = _DISPATCHER_NAME.fullmatch(name) is not None
    return named_so or (second.name in _ARGUMENT_PARAMETERS and second.kind is not Parameter.VAR_KEYWORD)


def _check_targets(ledger: Ledger, tool: str, parameters: list[Parameter]) -> None:
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
        return
    names = [parameter.name for parameter in parameters]
    for series in ledger.services.catalogue.for_tool(tool):
        for path in paths_of(series.per) if series.quota else ():
            if path.partition(".")[0] not in names:
                takes = f"{tool}({', '.join(names)})"
                raise ValueError(f"the quota on {series.tool!r} counts per {path!r}, but {takes} has no such argument")
