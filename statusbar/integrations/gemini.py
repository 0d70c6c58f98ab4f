"""`google.genai.Client`, for the Gemini API and Vertex.

The SDK picks among httpx, aiohttp and google-auth's sessions, so the bar goes in one layer above all three.
"""

import json
from collections.abc import AsyncIterator, Iterator
from copy import copy
from typing import Any

from google.genai.client import AsyncClient, Client

from statusbar.apis import api_named
from statusbar.apis.base import Json
from statusbar.conversation.exchange import Exchange
from statusbar.conversation.requester import Requester
from statusbar.integrations.replies import ReplyTap, aconclude, afinish, conclude, finish

_API = api_named("gemini")


def _asks_the_model(path: str) -> bool:
    return _API.serves(path.partition("?")[0])


def _whole(response: Any, exchange: Exchange) -> Json | None:
    tap = ReplyTap(exchange, streamed=False)
    tap.feed((response.body or "").encode())
    return tap.end()


def _watched(chunks: Iterator[Any], exchange: Exchange) -> Iterator[Any]:
    tap = None  # the request goes only when the first chunk is asked for, and costs nothing if that fails
    for chunk in chunks:
        tap = tap or ReplyTap(exchange, streamed=True)
        finish(exchange, tap.take([json.loads(chunk.body)]))
        yield chunk
    conclude(exchange, tap.end() if tap else None)


async def _awatched(chunks: AsyncIterator[Any], exchange: Exchange) -> AsyncIterator[Any]:
    tap = ReplyTap(exchange, streamed=True)
    async for chunk in chunks:
        await afinish(exchange, tap.take([json.loads(chunk.body)]))
        yield chunk
    await aconclude(exchange, tap.end())


class _Carrier:
    """Stands in for the SDK's API client, and sends everything through the original's."""

    def __init__(self, original: Client | AsyncClient, requester: Requester) -> None:
        earlier = original._api_client
        # A client closes its connections when it is collected, so the original is kept alive.
        self.original: Any = earlier.original if isinstance(earlier, _Carrier) else original
        self._inner, self._requester = self.original._api_client, requester

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def close(self) -> None:
        """Also called when the wrapped client is collected, which must leave the original working."""

    def request(self, method: str, path: str, body: Json, *args: Any, **kwargs: Any) -> Any:
        if not _asks_the_model(path):
            return self._inner.request(method, path, body, *args, **kwargs)
        exchange = self._requester.begin(body, _API, self._requester.objects("google.genai"))
        response = self._inner.request(method, path, exchange.request, *args, **kwargs)
        conclude(exchange, _whole(response, exchange))
        return response

    def request_streamed(self, method: str, path: str, body: Json, *args: Any, **kwargs: Any) -> Any:
        if not _asks_the_model(path):
            return self._inner.request_streamed(method, path, body, *args, **kwargs)
        exchange = self._requester.begin(body, _API, self._requester.objects("google.genai"))
        return _watched(self._inner.request_streamed(method, path, exchange.request, *args, **kwargs), exchange)

    async def async_request(self, method: str, path: str, body: Json, *args: Any, **kwargs: Any) -> Any:
        if not _asks_the_model(path):
            return await self._inner.async_request(method, path, body, *args, **kwargs)
        exchange = await self._requester.abegin(body, _API, self._requester.objects("google.genai"))
        response = await self._inner.async_request(method, path, exchange.request, *args, **kwargs)
        await aconclude(exchange, _whole(response, exchange))
        return response

    async def async_request_streamed(self, method: str, path: str, body: Json, *args: Any, **kwargs: Any) -> Any:
        if not _asks_the_model(path):
            return await self._inner.async_request_streamed(method, path, body, *args, **kwargs)
        exchange = await self._requester.abegin(body, _API, self._requester.objects("google.genai"))
        chunks = await self._inner.async_request_streamed(method, path, exchange.request, *args, **kwargs)
        return _awatched(chunks, exchange)


def _rerouted(client: Any, carrier: _Carrier) -> Any:
    twin = copy(client)
    twin._api_client, twin._models = carrier, type(client.models)(carrier)  # chats go through `models` too
    if isinstance(client, Client):
        twin._aio = _rerouted(client.aio, carrier)
    return twin


def wrap(client: Any, requester: Requester) -> Any:
    if not isinstance(client, Client | AsyncClient):
        raise TypeError(f"wrap the client itself, such as genai.Client(), not {type(client).__name__}")
    return _rerouted(client, _Carrier(client, requester))
