"""Reading a model's reply on its way to the caller. Each chunk is read just before it is passed on, with no delay."""

import json
import sys
from asyncio import CancelledError
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

from statusbar.apis.base import Json, StreamReader
from statusbar.apis.openai_chat.usage_chunk import UsageChunkFilter
from statusbar.apis.sse import EventDecoder
from statusbar.conversation.exchange import Exchange
from statusbar.conversation.failures import without_waiting
from statusbar.reporting import logger
from statusbar.turns import Call

_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError)


class _Streaming(Protocol):
    def stream_reader(self) -> StreamReader: ...


class Listener(Protocol):
    """An object that needs to see a response, which is usually an `Exchange`."""

    @property
    def api(self) -> _Streaming: ...

    def saw(self, calls: Sequence[Call]) -> None:
        """Calls that a stream has just completed. Each comes once here, and again in every later body."""

    def finish(self, body: Json) -> None:
        """The reply so far. A stream gives it a few times at most, and the latest stands."""

    async def afinish(self, body: Json) -> None: ...

    def end(self) -> None:
        """No more of the reply will come."""

    async def aend(self) -> None: ...


@contextmanager
def _tolerant() -> Iterator[None]:
    """A response that we cannot read is still the caller's to read."""
    try:
        yield
    except _UNREADABLE:
        logger().debug("a response could not be read", exc_info=True)


class ReplyTap:
    """Tells the listener of each streamed call, and returns the body when it is time for `finish` or `afinish`."""

    def __init__(self, listener: Listener, *, streamed: bool) -> None:
        self._listener = listener
        self._reader = listener.api.stream_reader()
        self._decoder = EventDecoder() if streamed else None
        self._chunks: list[bytes] = []
        self._unreported = False  # events have come since the last body
        self._had_calls = False
        if isinstance(listener, Exchange):
            listener.opened(self._reader if streamed else None)

    def feed(self, chunk: bytes) -> Json | None:
        if self._decoder is None:
            self._chunks.append(chunk)
            return None
        return self.take(self._decoder.feed(chunk))

    def take(self, events: Iterable[Json]) -> Json | None:
        calls: list[Call] = []
        try:
            for event in events:
                self._unreported = True
                try:
                    calls += self._reader.feed(event)
                except _UNREADABLE:  # one broken event must not cost the rest
                    logger().debug("a streamed event could not be read", exc_info=True)
            if calls:
                self._had_calls = True
                self._listener.saw(calls)
            if (body := self._reader.due_body()) is not None:
                self._unreported = False
            return body
        except _UNREADABLE:
            logger().debug("a response could not be read", exc_info=True)
            return None

    def end(self) -> Json | None:
        """All of the response has come."""
        if self._decoder is not None:
            return self.feed(b"\n\n") or self._rest()
        with _tolerant():
            body = json.loads(b"".join(self._chunks))
            return body if isinstance(body, dict) else None
        return None

    def leave(self) -> Json | None:
        """The caller has closed the response. It may go on with the calls that it has, or fetch the rest by its id."""
        is_wanted = self._had_calls or self._reader.ended or not isinstance(self._listener, Exchange)
        return self._rest() if is_wanted or getattr(self._listener, "request", {}).get("background") else None

    def _rest(self) -> Json | None:
        unreported, self._unreported = self._unreported, False
        with _tolerant():
            return self._reader.body() if unreported else None
        return None


def finish(listener: Listener, body: Json | None) -> None:
    if body is not None:
        with _tolerant():
            listener.finish(body)


async def afinish(listener: Listener, body: Json | None) -> None:
    if body is not None:
        with _tolerant():
            await listener.afinish(body)


def conclude(listener: Listener, body: Json | None) -> None:
    finish(listener, body)
    listener.end()


async def aconclude(listener: Listener, body: Json | None) -> None:
    await afinish(listener, body)
    await listener.aend()


async def aleave(listener: Listener, tap: ReplyTap, error: BaseException | None) -> None:
    """The caller reads no further, perhaps because of this exception."""
    if isinstance(error, CancelledError) and hasattr(listener, "agent"):
        without_waiting(listener.agent, partial(conclude, listener, tap.leave()))
    else:
        await aconclude(listener, tap.leave())


def _tap_for(response: Any, listener: Listener) -> ReplyTap:
    content_type = response.headers.get("content-type", "")
    # The SDKs read a stream as one whatever its label, and some servers give it none.
    asked_for = getattr(listener, "request", {}).get("stream") and "json" not in content_type
    return ReplyTap(listener, streamed=bool(asked_for) or "event-stream" in content_type)


def _filter_for(response: Any, listener: Listener) -> UsageChunkFilter | None:
    if not getattr(listener, "added_usage", False):
        return None
    return None if "json" in response.headers.get("content-type", "") else UsageChunkFilter()


def _read_already(response: Any, tap: ReplyTap, hiding: UsageChunkFilter | None) -> Json | None:
    body = tap.feed(response.content)
    if hiding:
        response._content = hiding.feed(response.content) + hiding.rest()
    return tap.end() or body


def watch(response: Any, listener: Listener) -> None:
    tap, hiding = _tap_for(response, listener), _filter_for(response, listener)
    if response.is_stream_consumed:
        conclude(listener, _read_already(response, tap, hiding))
        return
    iter_bytes, close = response.iter_bytes, response.close
    is_open, is_reading = True, False  # the HTTP client closes a response itself, before it gives the last bytes

    def tapped(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        nonlocal is_open, is_reading
        del response.iter_bytes
        try:
            is_reading = True
            for chunk in iter_bytes(*args, **kwargs):
                is_reading = False
                finish(listener, tap.feed(chunk))
                if passed := hiding.feed(chunk) if hiding else chunk:
                    yield passed
                is_reading = True
        except BaseException:
            leave()
            raise
        is_open = False
        conclude(listener, tap.end())
        if hiding and (rest := hiding.rest()):
            yield rest

    def leave() -> None:
        nonlocal is_open
        if is_open:
            is_open = False
            conclude(listener, tap.leave())

    def closed() -> None:
        vars(response).pop("close", None)
        close()
        if not is_reading:
            leave()

    response.iter_bytes, response.close = tapped, closed


async def awatch(response: Any, listener: Listener) -> None:
    tap, hiding = _tap_for(response, listener), _filter_for(response, listener)
    if response.is_stream_consumed:
        await aconclude(listener, _read_already(response, tap, hiding))
        return
    aiter_bytes, aclose = response.aiter_bytes, response.aclose
    is_open, is_reading = True, False

    async def tapped(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        nonlocal is_open, is_reading
        del response.aiter_bytes
        chunks = aiter_bytes(*args, **kwargs)
        try:
            is_reading = True
            async for chunk in chunks:
                is_reading = False
                await afinish(listener, tap.feed(chunk))
                if passed := hiding.feed(chunk) if hiding else chunk:
                    yield passed
                is_reading = True
        except BaseException as error:
            await leave(error)
            raise
        finally:
            await chunks.aclose()
        is_open = False
        await aconclude(listener, tap.end())
        if hiding and (rest := hiding.rest()):
            yield rest

    async def leave(error: BaseException | None) -> None:
        nonlocal is_open
        if is_open:
            is_open = False
            await aleave(listener, tap, error)

    async def closed() -> None:
        vars(response).pop("aclose", None)
        try:
            await aclose()
        finally:
            if not is_reading:
                await leave(sys.exception())

    response.aiter_bytes, response.aclose = tapped, closed
