"""The response to the agent."""

import json
import time
from collections.abc import Sequence

import httpx2
from starlette.types import Send

from statusbar.dialects.base import Json
from statusbar.integrations.proxy.upstream import Headers, end_to_end

QUIET_SECONDS = 5.0

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(value: object) -> bytes:
    """A lone surrogate goes out as the JSON escape that it came in as."""
    return _encode(value).encode("utf-8", "backslashreplace")


class Downstream:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.status: int | None = None  # set once the response has begun
        self.ended = False
        self._written_at = 0.0

    async def start(self, status: int, headers: Headers) -> None:
        self.status, self._written_at = status, time.monotonic()
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        self.ended, self._written_at = last, time.monotonic()
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)

    async def json(self, status: int, body: Json) -> None:
        await self.whole(status, [(b"content-type", b"application/json")], encode(body))

    async def events(self, frames: Sequence[bytes]) -> None:
        """While calls are held, a comment now and then keeps the agent from timing out."""
        if frames:
            await self.write(b"".join(frames))
        elif time.monotonic() - self._written_at > QUIET_SECONDS:
            await self.write(b": waiting\n\n")

    async def copy(self, response: httpx2.Response) -> None:
        """Byte for byte, still encoded."""
        await self.start(response.status_code, end_to_end(response.headers.raw))
        async for chunk in response.aiter_raw():
            await self.write(chunk)
        await self.write(b"", last=True)
