"""Wrapping a function so that its calls pass the gate."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from inspect import Parameter
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType
from typing import Any
from weakref import WeakKeyDictionary

from statusbar.conversation.dispatchers import Dispatcher, Schemas, check_arguments, has_rule
from statusbar.conversation.execution import awaited
from statusbar.conversation.gate import Arrival, Gate
from statusbar.conversation.generators import followed, guarded_async_generator, guarded_generator, in_shape, lazy_kind
from statusbar.plain import plain_arguments
from statusbar.tracker.refusals import Refusal

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class _Shape:
    """What can be learnt by inspecting a function. It does not depend on the settings, so it can be cached."""

    def __init__(self, function: Callable[..., Any], inner: Callable[..., Any], name: str) -> None:
        try:
            self.signature = signature = inspect.signature(function)
        except (TypeError, ValueError) as error:
            raise TypeError(f"cannot read the parameters of {name}; put the guard below any tool decorator") from error
        self.parameters = [one for key, one in signature.parameters.items() if key not in ("self", "cls")]
        self.positional = [one.name for one in signature.parameters.values() if one.kind in _BY_POSITION]
        self.defaults = {
            one.name: plain_arguments(one.default) for one in self.parameters if one.default is not one.empty
        }
        self.lazy, kinds = lazy_kind(inner), (function, type(inner).__call__)
        self.is_async = any(map(inspect.iscoroutinefunction, kinds))
        self.is_generator = any(map(inspect.isgeneratorfunction, kinds))
        self.is_async_generator = any(map(inspect.isasyncgenfunction, kinds))


# An adapter guards its dispatcher anew for each request and call, and inspecting it would be most of that work.
_DISPATCHERS: WeakKeyDictionary[Callable[..., Any], _Shape] = WeakKeyDictionary()


def guarded(
    gate: Gate,
    function: Callable[..., Any],
    name: str | None,
    dispatcher: bool | None,
    tools: Schemas | None,
) -> Callable[..., Any]:
    if not callable(function) and hasattr(function, "call_tool"):
        raise TypeError("guard takes a function; to guard the tools of an MCP client, use bar.wrap(client)")
    if not callable(function):
        raise TypeError(f"guard takes a function, not {type(function).__name__}; a tool's name goes in name=")
    inner = function.func if isinstance(function, partial) else function
    own_name = name or getattr(inner, "__name__", "<unnamed>")
    if dispatcher and type(function) is FunctionType:
        shape = _DISPATCHERS.get(function) or _DISPATCHERS.setdefault(function, _Shape(function, inner, own_name))
    else:
        shape = _Shape(function, inner, own_name)
    describe = _reader(gate, function, shape, own_name, False if name and not dispatcher else dispatcher, tools)

    async def guard_async(*args: Any, **kwargs: Any) -> Any:
        return await gate.acall(describe(args, kwargs), lambda: function(*args, **kwargs))

    lazy = shape.lazy

    def guard(*args: Any, **kwargs: Any) -> Any:
        nonlocal lazy
        execution = gate.enter(describe(args, kwargs))
        if isinstance(execution, Refusal):
            return in_shape(execution, lazy)
        try:
            with execution:
                result = function(*args, **kwargs)
        except BaseException as error:
            execution.finish(error)
            raise
        # The work of a coroutine or a generator is still to come, and so is its outcome.
        kind = type(result)  # `isinstance` would wake a lazy proxy, which may raise
        if kind is CoroutineType:
            lazy = "awaitable"
            return awaited(execution, lambda: result)
        if kind is GeneratorType:
            lazy = "generator"
            return followed(execution, lambda: result)
        lazy = "async generator" if kind is AsyncGeneratorType else "awaitable" if issubclass(kind, Awaitable) else lazy
        execution.finish(result)
        return result

    wrapper: Any = guard
    if shape.is_async:
        wrapper = guard_async
    elif shape.is_generator:
        wrapper = guarded_generator(function, gate, describe)
    elif shape.is_async_generator:
        wrapper = guarded_async_generator(function, gate, describe)
    if not gate.hands_on:  # a dispatcher is left out, because one call may rightly pass through it several times
        gate.tool = function
    gate.hands_on |= hasattr(inner, "_statusbar_guarded")
    wrapper = wraps(function)(wrapper)
    wrapper._statusbar_guarded = True  # `wraps` hands this on through the user's own decorators
    return wrapper  # type: ignore[no-any-return]


def _reader(
    gate: Gate, function: Callable[..., Any], shape: _Shape, name: str, dispatches: bool | None, tools: Schemas | None
) -> Callable[[tuple[Any, ...], dict[str, Any]], Arrival]:
    """Checks the function against the rules, and gives the function that reads its arguments as a call."""
    signature, parameters, positional, defaults = shape.signature, shape.parameters, shape.positional, shape.defaults
    if dispatches and len(parameters) < 2:
        raise TypeError(f"a dispatcher takes a tool's name and its arguments, but {name} takes {signature}")
    has_schemas = isinstance(tools, Mapping) and all(isinstance(one, Mapping | None) for one in tools.values())
    if tools is not None and not (dispatches and has_schemas):
        raise TypeError("tools= maps each tool's name to its JSON Schema or None, and goes with dispatcher=True")
    may_dispatch = (
        dispatches is None
        and len(parameters) >= 2
        and not any(one.kind is Parameter.VAR_POSITIONAL for one in parameters[:2])
        and not any(name in one.tools for one in gate.runtime.limits.values())
    )
    dispatcher = (
        Dispatcher(gate, name, parameters, tools, certain=bool(dispatches)) if dispatches or may_dispatch else None
    )
    if name.startswith("<") and dispatcher is None:
        raise TypeError("this callable has no name of its own; pass the tool's name: bar.guard(fn, name='...')")
    if not (dispatcher and dispatcher.has_dispatched):
        takes_any = any(one.kind is Parameter.VAR_KEYWORD for one in parameters)
        if not takes_any and (dispatcher is None or has_rule(gate.runtime, name)):
            check_arguments(gate.runtime, name, [one.name for one in parameters])
        gate.claim([name])

    names = {one.name for one in parameters}
    required = names - defaults.keys()

    def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arrival:
        given = {
            key: value for key, value in zip(positional, args, strict=False) if key not in ("self", "cls")
        } | kwargs
        if dispatcher and (arrival := dispatcher.read(given)):
            return arrival
        if unnamed := args[len(positional) :]:
            given["*"] = unnamed  # so that calls which differ only in these are no loop
        if not required <= given.keys() <= names and (error := _rejection(function, signature, args, kwargs)):
            gate.turn_down((name, given, "", defaults), error)
            raise error
        return name, given, "", defaults

    return describe


def _rejection(
    function: Callable[..., Any], signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> TypeError | None:
    """The TypeError that Python would raise for these arguments without entering the function, if any."""
    inner = function.func if isinstance(function, partial) else function
    inner = inner.__func__ if inspect.ismethod(inner) else inner
    # A decorator may supply or drop arguments, so only a plain function's signature is sure.
    if (
        not inspect.isfunction(inner)
        or inner.__code__.co_posonlyargcount
        or {"__wrapped__", "__signature__"} & {*vars(inner)}
    ):
        return None
    with suppress(TypeError):
        signature.bind(*args, **kwargs)
        return None
    try:
        function(*args, **kwargs)
    except TypeError as error:
        return error
    return None
