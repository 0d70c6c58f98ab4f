"""Wrapping a tool, or a dispatcher of tools, so that its calls pass the gate."""

import inspect
import re
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any

from statusbar.conversation.agent import Agent
from statusbar.conversation.directory import Directory
from statusbar.conversation.gate import Execution, Gate, awaited
from statusbar.plain import plain_arguments
from statusbar.runtime import Runtime
from statusbar.tracker.refusals import Refusal
from statusbar.tracker.targets import paths_of

_DISPATCHER_NAME = re.compile(
    r"(?:^|_)(?:dispatch\w*|(?:execute|exec|run|call|invoke|handle|use)_?(?:tool|function|action)(?:_?call)?|tool_?(?:runner|executor|router))$"
)
_KEPT_CHUNKS = 10_000

Parameter = inspect.Parameter
Describe = Callable[[tuple[Any, ...], dict[str, Any]], tuple[str, Any, str]]


class _AwaitableRefusal(Refusal):
    """For an async tool under a plain function, whose caller may or may not await what comes back."""

    __slots__ = ()

    def __await__(self) -> Generator[None, None, Refusal]:
        yield from ()
        return Refusal(self)


def guarded(
    directory: Directory,
    agent: Agent | None,
    function: Callable[..., Any],
    name: str | None,
    dispatcher: bool | None,
    pauses: tuple[type[Exception], ...] = (),
) -> Callable[..., Any]:
    if not callable(function) and hasattr(function, "call_tool"):
        raise TypeError("guard takes a function; to guard the tools of an MCP client, use bar.wrap(client)")
    if not callable(function):
        raise TypeError(f"guard takes a function, not {type(function).__name__}; a tool's name goes in name=")
    inner = function.func if isinstance(function, partial) else function
    calls = _Calls(
        directory,
        agent,
        function,
        name or getattr(inner, "__name__", "<unnamed>"),
        False if name and not dispatcher else dispatcher,
    )
    gate, describe = calls.gate, calls.describe
    gate.pauses = pauses
    kinds = (function, type(inner).__call__)

    async def guard_async(*args: Any, **kwargs: Any) -> Any:
        tool, arguments, call_id = describe(args, kwargs)
        return await gate.acall(tool, arguments, lambda: function(*args, **kwargs), call_id)

    def guard_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        execution = gate.enter(*describe(args, kwargs))
        if isinstance(execution, Refusal):
            yield execution
            return None
        return (yield from _followed(execution, lambda: function(*args, **kwargs)))

    async def guard_async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        execution = await gate.aenter(*describe(args, kwargs))
        if isinstance(execution, Refusal):
            yield execution
            return
        chunks: list[Any] = []
        outcome: Any = chunks
        try:
            generator = function(*args, **kwargs)
            resume: Callable[[], Any] = partial(generator.asend, None)
            while True:
                try:
                    with execution.running() if execution else nullcontext():
                        chunk = await resume()
                except StopAsyncIteration:
                    return
                _keep(chunks, chunk)
                try:
                    resume = partial(generator.asend, (yield chunk))
                except GeneratorExit:
                    await generator.aclose()
                    raise
                except BaseException as thrown:
                    resume = partial(generator.athrow, thrown)
        except Exception as error:
            outcome = error
            raise
        finally:
            if execution:
                await execution.afinish(_joined(outcome))

    lazy = _lazy_kind(inner)

    def guard(*args: Any, **kwargs: Any) -> Any:
        nonlocal lazy
        execution = gate.enter(*describe(args, kwargs))
        if isinstance(execution, Refusal):
            return _in_shape(execution, lazy)
        if execution is None:
            return function(*args, **kwargs)
        try:
            with execution.running():
                result = function(*args, **kwargs)
        except Exception as error:
            execution.finish(error)
            raise
        # The work of a coroutine or a generator is still to come, and so is its outcome.
        if inspect.iscoroutine(result):
            lazy = "awaitable"
            return awaited(execution, lambda: result)
        if inspect.isgenerator(result):
            lazy = "generator"
            return _followed(execution, lambda: result)
        lazy = "async generator" if inspect.isasyncgen(result) else "awaitable" if inspect.isawaitable(result) else lazy
        execution.finish(result)
        return result

    wrapper: Any = guard
    if any(map(inspect.iscoroutinefunction, kinds)):
        wrapper = guard_async
    elif any(map(inspect.isgeneratorfunction, kinds)):
        wrapper = guard_generator
    elif any(map(inspect.isasyncgenfunction, kinds)):
        wrapper = guard_async_generator
    gate.inner = [*getattr(inner, "_statusbar_gates", ())]
    wrapper = wraps(function)(wrapper)
    wrapper._statusbar_gates = [gate, *gate.inner]  # `wraps` hands this on through the user's own decorators
    return wrapper  # type: ignore[no-any-return]


def _followed(execution: Execution | None, start: Callable[[], Generator[Any, Any, Any]]) -> Generator[Any, Any, Any]:
    """The tool's generator, with all that it yields as its result."""
    chunks: list[Any] = []
    outcome: Any = chunks
    try:
        generator = start()
        resume: Callable[[], Any] = partial(generator.send, None)
        while True:
            try:
                with execution.running() if execution else nullcontext():
                    chunk = resume()
            except StopIteration as stop:
                return stop.value
            _keep(chunks, chunk)
            try:
                resume = partial(generator.send, (yield chunk))
            except GeneratorExit:
                generator.close()
                raise
            except BaseException as thrown:
                resume = partial(generator.throw, thrown)
    except Exception as error:
        outcome = error
        raise
    finally:
        if execution:
            execution.finish(_joined(outcome))


def _keep(chunks: list[Any], chunk: Any) -> None:
    """A stream may never end. Its start and its latest part say how it went."""
    chunks.append(chunk)
    if len(chunks) > _KEPT_CHUNKS:
        del chunks[_KEPT_CHUNKS // 4 : -_KEPT_CHUNKS // 4]


def _joined(outcome: Any) -> Any:
    if not isinstance(outcome, list):
        return outcome
    return "".join(outcome) if all(isinstance(chunk, str) for chunk in outcome) else outcome[-1]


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


class _Calls:
    """Reads which tool a function's arguments call, and with what.

    A function is a dispatcher if the user says so. Failing that it is one if its first argument names a tool that a
    request has offered or a rule names, while its own name is no such tool.
    """

    def __init__(
        self,
        directory: Directory,
        agent: Agent | None,
        function: Callable[..., Any],
        name: str,
        dispatcher: bool | None,
    ) -> None:
        self._runtime, self._name = directory.runtime, name
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError) as error:
            raise TypeError(f"cannot read the parameters of {name}; put the guard below any tool decorator") from error
        self._parameters = parameters = [one for key, one in signature.parameters.items() if key not in ("self", "cls")]
        by_position = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        self._positional = [one.name for one in signature.parameters.values() if one.kind in by_position]
        fits = len(parameters) >= 2 and not any(one.kind is Parameter.VAR_POSITIONAL for one in parameters[:2])
        if dispatcher and len(parameters) < 2:
            raise TypeError(f"a dispatcher takes a tool's name and its arguments, but {name} takes {signature}")
        if dispatcher is None and (not fits or any(name in limit.tools for limit in self._runtime.limits.values())):
            dispatcher = False
        self._named_so = _DISPATCHER_NAME.search(name) is not None or name.startswith("<")
        if name.startswith("<") and dispatcher is False:
            raise TypeError("this callable has no name of its own; pass the tool's name: bar.guard(fn, name='...')")
        self._dispatcher = dispatcher
        self.gate = Gate(directory, agent, None if dispatcher or (dispatcher is None and self._named_so) else name)
        self._defaults = {one.name: plain_arguments(one.default) for one in parameters if one.default is not one.empty}
        if dispatcher is False or (dispatcher is None and not self._named_so and _has_rule(self._runtime, name)):
            self._check_arguments()

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, Any, str]:
        """The tool, its arguments and the call's id, if that is known."""
        # Not `Signature.bind`: a call with wrong arguments is still an attempt, and the function itself reports it.
        given = {
            key: value for key, value in zip(self._positional, args, strict=False) if key not in ("self", "cls")
        } | kwargs
        if self._dispatcher is not False:
            first, second = self._parameters[:2]
            rest = {key: value for key, value in given.items() if key != first.name}
            called, arguments = (
                plain_arguments(given.get(first.name, "")),
                rest if second.kind is Parameter.VAR_KEYWORD else given.get(second.name),
            )
            if self._dispatcher or self._dispatches(called, arguments):
                if not self.gate.dispatches:
                    self.gate.dispatches = True
                    self.gate.cover(None)
                self.gate.defaults = None
                takes_id = self._dispatcher and second.kind is not Parameter.VAR_KEYWORD
                return str(called), arguments, str(given.get("call_id") or "") if takes_id else ""
        self.gate.defaults = self._defaults
        return self._name, given, ""

    def _dispatches(self, called: Any, arguments: Any) -> bool:
        runtime = self._runtime
        if not isinstance(called, str) or self._name in runtime.tools:
            return False
        if isinstance(arguments, str) and not arguments.lstrip().startswith("{") and arguments and not self._named_so:
            return self.gate.dispatches
        if not (
            arguments is None or isinstance(arguments, str | Mapping) or isinstance(plain_arguments(arguments), dict)
        ):
            return self._named_so and (called in runtime.tools or (self.gate.dispatches and _has_rule(runtime, called)))
        if called in runtime.tools or self._named_so:
            return True
        return not _has_rule(runtime, self._name) and (self.gate.dispatches or _has_rule(runtime, called))

    def _check_arguments(self) -> None:
        if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in self._parameters):
            return
        names = [parameter.name for parameter in self._parameters]
        for limit in self._runtime.limits.for_tool(self._name):
            needs = [("counts per", path) for path in paths_of(limit.per)]
            needs += [("sums", limit.amount)] if isinstance(limit.amount, str) else []
            needs += (
                [("has a condition on", path) for path in limit.when]
                if isinstance(limit.when, Mapping) and self._name in limit.tools
                else []
            )
            for verb, path in needs if limit.cap is not None else ():
                if path.partition(".")[0] not in names and not (path == "path" and self._name == "apply_patch"):
                    takes = f"{self._name}({', '.join(names)})"
                    raise ValueError(
                        f"the quota on {' or '.join(limit.tools)!r} {verb} {path!r}, but {takes} has no such argument"
                    )


def _has_rule(runtime: Runtime, tool: str) -> bool:
    """A rule for all tools says nothing about what is a tool."""
    named = any(limit.tools != ("*",) for limit in runtime.limits.for_tool(tool))
    return named or runtime.rules.loop_rule(tool).tool != "*" or runtime.rules.is_todo_tool(tool)
