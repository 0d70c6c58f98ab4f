"""The upstream's turns in answer to one request, and the single response that the agent gets for them all."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import httpx2

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Rewriter, StreamRewriter, Withheld, reported_usage
from statusbar.apis.sse import EventDecoder
from statusbar.conversation.failures import Outgoing
from statusbar.proxy.bodies import decoded, encoded
from statusbar.proxy.callers import Caller
from statusbar.proxy.downstream import Downstream
from statusbar.proxy.errors import ProxyError
from statusbar.proxy.upstream import OF_THE_BYTES, Headers, Upstream, end_to_end
from statusbar.proxy.work import Work

QUIET_SECONDS = 1.0  # the longest that the proxy itself may keep a stream silent
_TAIL_BYTES = 32  # enough of a stream's end to hold "data: [DONE]"
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_SET_HERE = OF_THE_BYTES | {b"host", b"expect", b"accept-encoding", b"content-type"}


def _bad_reply(error: Exception) -> ProxyError:
    """A reply that cannot be read may hold a call, so it is not passed on."""
    problem = f"the upstream's reply could not be read ({type(error).__name__})"
    return ProxyError(502, "bad_reply", f"{problem}; check that --upstream serves the API that the agent uses")


@contextmanager
def reading_reply() -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise _bad_reply(error) from None


def is_stream(response: httpx2.Response, asked_for: bool) -> bool:
    kind = response.headers.get("content-type", "")
    return "event-stream" in kind or (asked_for and "json" not in kind)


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
        asked: Json,
        work: Work,
    ) -> None:
        self._asked, self._work = asked, work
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
        self._usages: list[Json] = []  # of each turn
        self._hides_usage = False  # the budget asked for it, and the agent did not
        self._listed = False  # the body came as a list of chunks
        self._beat: asyncio.TimerHandle | None = None
        self._shown: list[Json] = []  # what the agent gets of each turn
        self._frames: list[bytes] = []  # released, and not yet written

    async def turn(self, request: Json, outgoing: Outgoing) -> Json | None:
        """Ask the model once, and return its reply. If that is streamed, its text has gone to the agent already.

        Returns None if the upstream sent an error, which the agent has been given.
        """
        self._hides_usage = request.get("stream_options") != self._asked.get("stream_options")
        if self._events:
            frames, self._frames = self._frames, []
            self._agent.queue(frames)
            self._keep_alive(again=True)
        content = await self._work.compute(encoded, request, self._work.is_slow)
        async with self._upstream.open("POST", self._url, self._headers, content, outgoing) as response:
            # If the model were asked again under the same idempotency key, the upstream would repeat this reply.
            self._headers = [header for header in self._headers if header[0] != b"idempotency-key"]
            self._status = response.status_code
            # An SDK would follow a redirect by itself, round the proxy and its quotas.
            self._reply_headers = end_to_end(response.headers.raw, {*OF_THE_BYTES, b"location"})
            self._reply_headers += self.caller.reply_headers
            if not response.is_success:
                await self._pass_error(await response.aread())
                return None
            if self._events or is_stream(response, bool(request.get("stream"))):
                body = await self._stream(request, response)
            else:
                self._content = await response.aread()
                self._work.takes_in(self._content)
                with reading_reply():
                    parsed = await self._work.compute(decoded, self._content)
                    body, self._listed = self.rewriter.whole(parsed), isinstance(parsed, list)
        if body is None:
            return None
        with reading_reply():
            self._body = self.rewriter.without_unjudged(request, body) if self.enforcing else body
        self._received = body
        if isinstance(usage := body.get(self.rewriter.usage_field), dict):
            self._usages.append(usage)
        return self._body

    async def _stream(self, request: Json, response: httpx2.Response) -> Json | None:
        if self._events is None:
            self._events = self.rewriter.stream_rewriter(request, self.enforcing)
            await self._agent.start(self._status, self._reply_headers)
        stream_rewriter, decoder, tail = self._events, EventDecoder(), b""
        stream_rewriter.begin_turn()
        # Plain bytes need none of the decoding layers, which would run for every event.
        packed = "content-encoding" in response.headers
        async for chunk in response.aiter_bytes() if packed else cast(httpx2.AsyncByteStream, response.stream):
            tail = chunk if len(chunk) >= _TAIL_BYTES else tail[-_TAIL_BYTES:] + chunk
            self._forward(stream_rewriter, decoder.feed(chunk))
            if stream_rewriter.failed:
                break
            if self._agent.is_behind:
                await self._agent.flush()
        else:
            self._forward(stream_rewriter, decoder.feed(b"\n\n"))
        if stream_rewriter.failed:
            await self._agent.end_events(b"")
            return None
        with reading_reply():
            body = await self._work.compute(stream_rewriter.body, tail.rstrip().endswith(b"[DONE]"))
        if body is None:
            raise ProxyError(502, "upstream_failed", "the upstream's stream ended before the reply did; try again")
        return body

    def _forward(self, stream_rewriter: StreamRewriter, events: list[Json]) -> None:
        frames = []
        try:
            for event in events:
                frames += stream_rewriter.feed(event)
                if stream_rewriter.failed:
                    break
        except UNREADABLE as error:
            raise _bad_reply(error) from None
        if frames:
            if self._beat:
                self.stop_keeping_alive()
            self._agent.queue(frames)
        elif self._beat is None:
            self._keep_alive()

    def _keep_alive(self, *, again: bool = False) -> None:
        """Send an empty event soon, so that the agent does not time out while calls are held.

        Nothing is sent while the upstream itself is silent in mid-turn, so the agent can still notice a stalled model.
        """

        def beat() -> None:
            self._beat = None
            if self._events and not (self._frames or self._agent.ending):  # released frames are numbered already
                self._agent.queue([self._events.keep_alive()])
                if again:
                    self._keep_alive(again=True)

        self.stop_keeping_alive()
        self._beat = asyncio.get_running_loop().call_later(QUIET_SECONDS, beat)

    def stop_keeping_alive(self) -> None:
        if self._beat:
            self._beat.cancel()
            self._beat = None

    async def _pass_error(self, content: bytes) -> None:
        if self._events is None:
            await self._agent.whole(self._status, self._reply_headers, content)
            return
        error = ProxyError(502, "upstream_failed", f"the upstream gave status {self._status} when asked again")
        try:
            detail = {**json.loads(content)["error"]}
        except (ValueError, TypeError, LookupError):
            detail = error.body()["error"]
        await self._agent.end_events(self._events.error(detail))

    async def fail(self, error: ProxyError) -> None:
        """A stream that has begun can carry an error only as an event."""
        if self._events and not self._agent.ended:
            await self._agent.end_events(self._events.error(error.body()["error"]))

    async def release(self, withheld: Withheld, closing: str = "", tag: str = "") -> None:
        """Settle what the agent gets of the latest turn. `closing` is text of our own to end on; `tag` ends each id."""
        self.stop_keeping_alive()  # its timer numbers events too, which it must not do while a thread does
        await self._work.compute(self._release, withheld, closing, tag)

    def _release(self, withheld: Withheld, closing: str, tag: str) -> None:
        shown = self.rewriter.without(self._body, withheld, closing) if withheld else self._body
        shown = self.rewriter.tagged(shown, tag) if tag else shown
        if self._events:
            self._frames += self._events.release(withheld, shown, closing, tag)
            self._shown.append(shown)
        else:
            if self._shown or shown is not self._received:
                usage = reported_usage(self._usages)
                body = {**shown, self.rewriter.usage_field: usage} if usage else shown
                self._content = encoded([body] if self._listed else body, self._work.is_slow)
            self._shown = [shown]

    @property
    def shown(self) -> list[Json]:
        """The bodies whose content the agent gets. Its response has the id of the first."""
        return self._shown

    async def finish(self) -> None:
        if self._events:
            usage = {} if self._hides_usage else reported_usage(self._usages)
            self.stop_keeping_alive()
            end = await self._work.compute(self._events.end, self._shown, usage)
            await self._agent.end_events(b"".join([*self._frames, *end]))
        else:
            await self._agent.whole(self._status, self._reply_headers, self._content)
