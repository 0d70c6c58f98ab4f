"""Guarding a tool whose work comes after it has returned, as a generator's does.

Such a tool is admitted when its first chunk is asked for, and all that it yields is its result.
"""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Any

from statusbar.conversation.execution import Execution
from statusbar.conversation.gate import Arrival, Gate
from statusbar.tracker.refusals import Refusal

_KEPT_CHARACTERS = 100_000  # at each end of a stream of text


class _Output:
    """What is kept of a stream, which may never end: the start and the latest part of text, or else the last chunk."""

    def __init__(self) -> None:
        self._chunks: list[Any] = []
        self._size = 0
        self._is_text = True

    def add(self, chunk: Any) -> None:
        self._is_text &= issubclass(type(chunk), str)
        if not self._is_text:
            self._chunks = [chunk]
            return
        self._chunks.append(chunk)
        self._size += len(chunk) or 1
        if self._size > 4 * _KEPT_CHARACTERS:
            text = self.result()
            self._chunks = [text[:_KEPT_CHARACTERS], text[_KEPT_CHARACTERS:][-_KEPT_CHARACTERS:]]
            self._size = 2 * _KEPT_CHARACTERS

    def result(self) -> Any:
        return "".join(self._chunks) if self._is_text else self._chunks[-1]


def _failure_of(execution: Execution, error: BaseException) -> BaseException | None:
    """The failure that an exception stands for, if any.

    A reader that closes the generator early is no failure. Under a rule, though, it leaves the outcome unknown.
    """
    return None if isinstance(error, GeneratorExit) and not execution.is_ruled else error


def guarded_generator(function: Callable[..., Any], gate: Gate, describe: Callable[..., Arrival]) -> Callable[..., Any]:
    def guard(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        execution = gate.enter(describe(args, kwargs))
        if isinstance(execution, Refusal):
            yield execution
            return None
        return (yield from followed(execution, lambda: function(*args, **kwargs)))

    return guard


def followed(execution: Execution, start: Callable[[], Generator[Any, Any, Any]]) -> Generator[Any, Any, Any]:
    """Pass on the chunks of the tool's generator. The call counts as running only while the generator itself runs."""
    output, failure = _Output(), None
    try:
        generator = start()
        resume: Callable[[], Any] = partial(generator.send, None)
        while True:
            try:
                with execution:
                    chunk = resume()
            except StopIteration as stop:
                return stop.value
            output.add(chunk)
            try:
                resume = partial(generator.send, (yield chunk))
            except GeneratorExit:
                generator.close()
                raise
            except BaseException as thrown:
                resume = partial(generator.throw, thrown)
    except BaseException as error:
        failure = _failure_of(execution, error)
        raise
    finally:
        execution.finish(output.result() if failure is None else failure)


def guarded_async_generator(
    function: Callable[..., Any], gate: Gate, describe: Callable[..., Arrival]
) -> Callable[..., Any]:
    async def guard(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        execution = await gate.aenter(describe(args, kwargs))
        if isinstance(execution, Refusal):
            yield execution
            return
        output, failure = _Output(), None
        try:
            generator = function(*args, **kwargs)
            resume: Callable[[], Any] = partial(generator.asend, None)
            while True:
                try:
                    with execution:
                        chunk = await resume()
                except StopAsyncIteration:
                    return
                output.add(chunk)
                try:
                    resume = partial(generator.asend, (yield chunk))
                except GeneratorExit:
                    await generator.aclose()
                    raise
                except BaseException as thrown:
                    resume = partial(generator.athrow, thrown)
        except BaseException as error:
            failure = _failure_of(execution, error)
            raise
        finally:
            await execution.afinish(output.result() if failure is None else failure)

    return guard


class _AwaitableRefusal(Refusal):
    """For an async tool under a plain function, whose caller may or may not await what comes back."""

    _plain: Refusal

    def __await__(self) -> Generator[None, None, Refusal]:
        yield from ()
        return self._plain


def lazy_kind(function: Any) -> str:
    """Whether a plain function is likely to return an awaitable or a generator, so that a refusal can have that shape.

    Until the function has run, this goes by the function that it wraps, or that it calls if it is a lambda.
    """
    called = [inspect.unwrap(function)]
    if getattr(function, "__name__", "") == "<lambda>":
        try:
            seen = inspect.getclosurevars(function)
            called += filter(callable, [*seen.nonlocals.values(), *seen.globals.values()])
        except ValueError:  # a name that is not bound yet
            pass
    if any(map(inspect.iscoroutinefunction, called)):
        return "awaitable"
    if any(map(inspect.isasyncgenfunction, called)):
        return "async generator"
    return "generator" if inspect.isgeneratorfunction(called[0]) else ""


def in_shape(refusal: Refusal, kind: str) -> Any:
    async def only() -> AsyncGenerator[Refusal, None]:
        yield refusal

    if kind == "generator":
        return (chunk for chunk in (refusal,))
    if kind == "awaitable":
        awaitable = _AwaitableRefusal(refusal)
        vars(awaitable).update(vars(refusal), _plain=refusal)
        return awaitable
    return only() if kind else refusal
