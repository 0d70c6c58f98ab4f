"""The upstream's turns in answer to one request, and the single response that the agent gets for them all."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import httpx2

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Rewriter, StreamRewriter, Withheld, add_usage
from statusbar.apis.sse import EventDecoder, encode
from statusbar.proxy.callers import Caller
from statusbar.proxy.downstream import Downstream
from statusbar.proxy.errors import ProxyError
from statusbar.proxy.upstream import OF_THE_BYTES, Headers, Upstream, end_to_end

_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_SET_HERE = OF_THE_BYTES | {b"host", b"expect", b"accept-encoding", b"content-type"}


def _bad_reply(error: Exception) -> ProxyError:
    """A reply that cannot be read may hold a call, so it is not passed on."""
    return ProxyError(502, "bad_reply", f"the upstream's reply could not be read ({type(error).__name__})")


@contextmanager
def reading_reply() -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise _bad_reply(error) from None


class Model:
    def __init__(
        self,
        upstream: Upstream,
        url: httpx2.URL,
        headers: Headers,
        rewriter: Rewriter,
        agent: Downstream,
        caller: Caller,
        enforcing: bool,
    ) -> None:
        self.rewriter = rewriter
        self.caller = caller
        self._upstream, self._url, self._agent, self.enforcing = upstream, url, agent, enforcing
        self._headers = [
            *end_to_end(headers, _SET_HERE),
            (b"content-type", b"application/json"),
            (b"accept-encoding", b"identity"),  # compression would hold streamed text back
        ]
        self._events: StreamRewriter | None = None
        self._reply_headers: Headers = []
        self._status = 200
        self._content = b""
        self._received: Json = {}  # what `_content` holds
        self._body: Json = {}
        self._usage: Json = {}
        self._shown: list[Json] = []  # what the agent gets of each turn
        self._frames: list[bytes] = []  # released, and not yet written

    async def turn(self, request: Json) -> Json | None:
        """The model's reply, of which streamed text has gone out already. None when the agent has had an error."""
        async with self._upstream.open("POST", self._url, self._headers, encode(request)) as response:
            # The upstream would answer a second turn under the same key with the first.
            self._headers = [header for header in self._headers if header[0] != b"idempotency-key"]
            self._status = response.status_code
            # An SDK would follow a redirect by itself, round the proxy and its quotas.
            self._reply_headers = end_to_end(response.headers.raw, {*OF_THE_BYTES, b"location"})
            if self.caller.conversation:
                self._reply_headers.append((b"x-statusbar-stored-as", self.caller.conversation.encode()))
            if not response.is_success:
                await self._pass_error(await response.aread())
                return None
            kind = response.headers.get("content-type", "")
            if self._events or "event-stream" in kind or (request.get("stream") and "json" not in kind):
                body = await self._stream(request, response)
            else:
                self._content = await response.aread()
                with reading_reply():
                    body = {**json.loads(self._content)}
        if body is None:
            return None
        with reading_reply():
            self._body = self.rewriter.without_unjudged(request, body) if self.enforcing else body
        self._received, self._usage = body, add_usage(self._usage, body.get("usage"))
        return self._body

    async def _stream(self, request: Json, response: httpx2.Response) -> Json | None:
        if self._events is None:
            self._events = self.rewriter.stream_rewriter(request, self.enforcing)
            await self._agent.start(self._status, self._reply_headers)
        stream_rewriter, decoder, tail = self._events, EventDecoder(), b""
        stream_rewriter.begin_turn()
        # Plain bytes need none of the decoding layers, which would run for every event.
        encoded = "content-encoding" in response.headers
        async for chunk in response.aiter_bytes() if encoded else cast(httpx2.AsyncByteStream, response.stream):
            tail = (tail + chunk)[-32:]
            await self._forward(stream_rewriter, decoder, chunk)
            if stream_rewriter.failed:
                break
        else:
            await self._forward(stream_rewriter, decoder, b"\n\n")
        if stream_rewriter.failed:
            await self._agent.end_events(b"")
            return None
        with reading_reply():
            body = stream_rewriter.body(said_done=tail.rstrip().endswith(b"[DONE]"))
        if body is None:
            raise ProxyError(502, "upstream_failed", "the upstream's stream ended before the reply did")
        return body

    async def _forward(self, stream_rewriter: StreamRewriter, decoder: EventDecoder, chunk: bytes) -> None:
        frames, self._frames = self._frames, []
        try:
            for event in decoder.feed(chunk):
                frames += stream_rewriter.feed(event)
                if stream_rewriter.failed:
                    break
        except _UNREADABLE as error:
            raise _bad_reply(error) from None
        await self._agent.events(frames)

    async def _pass_error(self, content: bytes) -> None:
        if self._events is None:
            await self._agent.whole(self._status, self._reply_headers, content)
            return
        error = ProxyError(502, "upstream_failed", f"the upstream answered a further turn with status {self._status}")
        try:
            detail = {**json.loads(content)["error"]}
        except (ValueError, TypeError, LookupError):
            detail = error.body()["error"]
        await self._agent.end_events(self._events.error(detail))

    async def fail(self, error: ProxyError) -> None:
        """A stream that has begun can carry an error only as an event."""
        if self._events and not self._agent.ended:
            await self._agent.end_events(self._events.error(error.body()["error"]))

    def release(self, withheld: Withheld, closing: str = "", tag: str = "") -> None:
        """Settle what the agent gets of the latest turn. `closing` is text of our own to end on; `tag` ends each id."""
        shown = self.rewriter.without(self._body, withheld, closing) if withheld else self._body
        shown = self.rewriter.tagged(shown, tag) if tag else shown
        if self._events:
            self._frames += self._events.release(withheld, shown, closing, tag)
            self._shown.append(shown)
        else:
            if self._shown or shown is not self._received:
                self._content = encode({**shown, "usage": self._usage} if self._usage else shown)
            self._shown = [shown]

    @property
    def shown(self) -> list[Json]:
        """The bodies whose content the agent gets. Its response has the id of the first."""
        return self._shown

    async def finish(self) -> None:
        if self._events:
            await self._agent.end_events(b"".join([*self._frames, *self._events.end(self._shown, self._usage)]))
        else:
            await self._agent.whole(self._status, self._reply_headers, self._content)
