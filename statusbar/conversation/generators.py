"""Guarding a tool that streams. It is admitted at its first chunk, and all that it yields is its result."""

from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Any

from statusbar.conversation.dispatchers import CallReader
from statusbar.conversation.execution import Execution
from statusbar.tracker.refusals import Refusal

_KEPT_CHARACTERS = 100_000  # at each end of a stream of text


class _Output:
    """A stream may never end. Text is judged by its start and its latest part, and anything else by its last chunk."""

    def __init__(self) -> None:
        self._chunks: list[Any] = []
        self._size = 0
        self._is_text = True

    def add(self, chunk: Any) -> None:
        self._is_text &= isinstance(chunk, str)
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


def guarded_generator(function: Callable[..., Any], calls: CallReader) -> Callable[..., Any]:
    def guard(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        execution = calls.gate.enter(*calls.describe(args, kwargs))
        if isinstance(execution, Refusal):
            yield execution
            return None
        return (yield from followed(execution, lambda: function(*args, **kwargs)))

    return guard


def followed(execution: Execution, start: Callable[[], Generator[Any, Any, Any]]) -> Generator[Any, Any, Any]:
    """The tool's generator. Its call counts as running only while the generator itself does."""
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
        failure = None if isinstance(error, GeneratorExit) else error  # its reader may stop once it has enough
        raise
    finally:
        execution.finish(output.result() if failure is None else failure)


def guarded_async_generator(function: Callable[..., Any], calls: CallReader) -> Callable[..., Any]:
    async def guard(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        execution = await calls.gate.aenter(*calls.describe(args, kwargs))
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
            failure = None if isinstance(error, GeneratorExit) else error
            raise
        finally:
            await execution.afinish(output.result() if failure is None else failure)

    return guard
