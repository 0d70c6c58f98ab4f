"""Wrapping a tool, or a dispatcher of tools, so that its calls pass the gate."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial, wraps
from typing import Any

from statusbar.conversation.dispatchers import CallReader, Schemas
from statusbar.conversation.execution import awaited
from statusbar.conversation.gate import Gate
from statusbar.conversation.generators import followed, guarded_async_generator, guarded_generator
from statusbar.tracker.refusals import Refusal


class _AwaitableRefusal(Refusal):
    """For an async tool under a plain function, whose caller may or may not await what comes back."""

    __slots__ = ()

    def __await__(self) -> Generator[None, None, Refusal]:
        yield from ()
        return Refusal(self)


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
    calls = CallReader(
        gate,
        function,
        name or getattr(inner, "__name__", "<unnamed>"),
        False if name and not dispatcher else dispatcher,
        tools,
    )
    describe = calls.describe
    kinds = (function, type(inner).__call__)

    async def guard_async(*args: Any, **kwargs: Any) -> Any:
        tool, arguments, call_id, defaults = describe(args, kwargs)
        return await gate.acall(tool, arguments, lambda: function(*args, **kwargs), call_id, defaults)

    lazy = _lazy_kind(inner)

    def guard(*args: Any, **kwargs: Any) -> Any:
        nonlocal lazy
        execution = gate.enter(*describe(args, kwargs))
        if isinstance(execution, Refusal):
            return _in_shape(execution, lazy)
        try:
            with execution:
                result = function(*args, **kwargs)
        except BaseException as error:
            execution.finish(error)
            raise
        # The work of a coroutine or a generator is still to come, and so is its outcome.
        if inspect.iscoroutine(result):
            lazy = "awaitable"
            return awaited(execution, lambda: result)
        if inspect.isgenerator(result):
            lazy = "generator"
            return followed(execution, lambda: result)
        lazy = "async generator" if inspect.isasyncgen(result) else "awaitable" if inspect.isawaitable(result) else lazy
        execution.finish(result)
        return result

    wrapper: Any = guard
    if any(map(inspect.iscoroutinefunction, kinds)):
        wrapper = guard_async
    elif any(map(inspect.isgeneratorfunction, kinds)):
        wrapper = guarded_generator(function, calls)
    elif any(map(inspect.isasyncgenfunction, kinds)):
        wrapper = guarded_async_generator(function, calls)
    gate.hands_on |= hasattr(inner, "_statusbar_guarded")
    wrapper = wraps(function)(wrapper)
    wrapper._statusbar_guarded = True  # `wraps` hands this on through the user's own decorators
    return wrapper  # type: ignore[no-any-return]


def _lazy_kind(function: Any) -> str:
    """What a plain function is likely to return, until it has run: that of the function it wraps, or a lambda calls."""
    called = [inspect.unwrap(function)]
    if getattr(function, "__name__", "") == "<lambda>":
        try:
            seen = inspect.getclosurevars(function)
            called += [*seen.nonlocals.values(), *seen.globals.values()]
        except ValueError:  # a name that is not bound yet
            pass
    if any(map(inspect.iscoroutinefunction, called)):
        return "awaitable"
    if any(map(inspect.isasyncgenfunction, called)):
        return "async generator"
    return "generator" if inspect.isgeneratorfunction(called[0]) else ""


def _in_shape(refusal: Refusal, kind: str) -> Any:
    async def only() -> AsyncGenerator[Refusal, None]:
        yield refusal

    if kind == "generator":
        return (chunk for chunk in (refusal,))
    return _AwaitableRefusal(refusal) if kind == "awaitable" else only() if kind else refusal
