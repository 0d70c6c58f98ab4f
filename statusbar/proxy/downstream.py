"""The response to the agent."""

import asyncio
from collections.abc import Sequence

import httpx2
from starlette.types import Send

from statusbar.apis.base import Json
from statusbar.apis.sse import encode
from statusbar.proxy.upstream import Headers, end_to_end

_MOST_QUEUED = 256  # frames; past this, a slow agent slows the reading of the upstream


class Downstream:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.status: int | None = None  # set once the response has begun
        self.ended = False
        self.ending = False  # the last events are on their way, and nothing may follow them
        self._queued: list[bytes] = []
        self._flusher: asyncio.Task[None] | None = None
        self._sending = asyncio.Lock()

    async def start(self, status: int, headers: Headers) -> None:
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        self.ended = last
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def end_events(self, data: bytes) -> None:
        self.ending = True
        async with self._sending:
            queued, self._queued = self._queued, []
            await self.write(b"".join([*queued, data]), last=True)

    async def flush(self) -> None:
        async with self._sending:
            while self._queued:
                queued, self._queued = self._queued, []
                await self.write(b"".join(queued))

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)

    async def json(self, status: int, body: Json) -> None:
        await self.whole(status, [(b"content-type", b"application/json")], encode(body))

    @property
    def is_behind(self) -> bool:
        return len(self._queued) > _MOST_QUEUED

    def queue(self, frames: Sequence[bytes]) -> None:
        """They go out as soon as the caller waits for more, so events that came together take one write."""
        self._queued += frames
        if frames and (self._flusher is None or self._flusher.done()):
            self._flusher = asyncio.create_task(self.flush())

    async def copy(self, response: httpx2.Response) -> None:
        """Byte for byte, still encoded."""
        await self.start(response.status_code, end_to_end(response.headers.raw))
        async for chunk in response.aiter_raw():
            await self.write(chunk)
        await self.write(b"", last=True)
