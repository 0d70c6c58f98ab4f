"""`google.genai.Client`, for the Gemini API and Vertex.

The SDK picks among httpx, aiohttp and google-auth's sessions, so the bar goes in one layer above all three. That is
still below its retries, so each try is reserved by itself.
"""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from google.genai.client import AsyncClient, Client

from statusbar.apis import api_named
from statusbar.apis.base import Json
from statusbar.conversation.failures import Failing
from statusbar.conversation.requester import Requester
from statusbar.conversation.side_call import SideCall, begin_side_call
from statusbar.integrations.http import carrying_bar
from statusbar.integrations.recast import mixed
from statusbar.integrations.replies import Listener, ReplyTap, aconclude, afinish, aleave, conclude, finish
from statusbar.integrations.sockets import asking_first

if TYPE_CHECKING:
    from statusbar.apis.side import SideRoute
    from statusbar.conversation.exchange import Exchange

_API = api_named("gemini")
_BILLED = ("_models", "_batches", "_caches", "_tunings", "_tokens", "_live")  # chats go through `_models` too
_BILLED_AND_LAZY = ("_nextgen_client_instance", "_interactions", "_decisions", "_triggers")


class _Tries:
    """Mixed into the SDK's API client, for the tries of one request."""

    requester: Requester
    route: "SideRoute | None"  # None if it asks the model for a turn
    path: str
    objects: Sequence[Any]
    answered: Listener | None  # the try that got a response

    def __del__(self) -> None:
        """The SDK's own would close the connections, which are the original's."""

    def _request_once(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        url = self._url(request)
        call = (
            SideCall(self.requester, self.route, request.data, url)
            if self.route
            else self.requester.begin(request.data, _API, self.objects, url)
        )
        with Failing(call):
            response = super()._request_once(replace(request, data=call.request), *args, **kwargs)  # type: ignore[misc]
        self.answered = call
        return response

    async def _async_request_once(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        url, send = self._url(request), super()._async_request_once  # type: ignore[misc]
        call: Exchange | SideCall
        if self.route:
            call = await begin_side_call(self.requester, self.route, request.data, url)
        else:
            call = await self.requester.abegin(request.data, _API, self.objects, url)
        async with Failing(call):
            response = await send(replace(request, data=call.request), *args, **kwargs)
        self.answered = call
        return response

    def _url(self, request: Any) -> str:
        """A gateway's URL may be used as it is, without the path that names the model."""
        url: str = request.url.partition("?")[0]
        return url if url.endswith(self.path) else f"{url.rstrip('/')}/{self.path}"


def _whole(response: Any, listener: Listener) -> Json | None:
    tap = ReplyTap(listener, streamed=False)
    tap.feed((response.body or "").encode())
    return tap.end()


def _watched(chunks: Iterator[Any], tries: Any) -> Iterator[Any]:
    """Nothing is reserved or sent until the first chunk is asked for."""
    tap = None
    try:
        for chunk in chunks:
            tap = tap or ReplyTap(tries.answered, streamed=True)
            finish(tries.answered, tap.take([json.loads(chunk.body)]))
            yield chunk
    except BaseException:
        if tries.answered:
            conclude(tries.answered, tap.leave() if tap else None)
        raise
    conclude(tries.answered, tap.end() if tap else None)


async def _awatched(chunks: AsyncIterator[Any], listener: Listener) -> AsyncIterator[Any]:
    tap = ReplyTap(listener, streamed=True)
    try:
        async for chunk in chunks:
            await afinish(listener, tap.take([json.loads(chunk.body)]))
            yield chunk
    except BaseException as error:
        await aleave(listener, tap, error)
        raise
    await aconclude(listener, tap.end())


class _Carrier:
    """Stands in for the SDK's API client, and sends everything through the original's."""

    def __init__(self, original: Client | AsyncClient, requester: Requester) -> None:
        earlier = original._api_client
        # A client closes its connections when it is collected, so the original is kept alive.
        self.original: Any = earlier.original if isinstance(earlier, _Carrier) else original
        self._inner, self.requester = self.original._api_client, requester
        if requester.runtime.settings.budget:  # interactions and the other newer routes use the HTTP clients directly
            for name in ("_httpx_client", "_async_httpx_client"):
                http = getattr(self._inner, name, None) or _default_async_client()
                setattr(self, name, carrying_bar(http, requester, (), lambda _: None))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def close(self) -> None:
        """Also called when the wrapped client is collected, which must leave the original working."""

    def _tries(self, method: str, path: str, body: object = None) -> Any:
        """None for a request that is neither a turn nor counted by a budget, or that an adapter has counted."""
        path, requester, route = path.partition("?")[0], self.requester, None
        if not _API.serves(path):
            if not requester.runtime.settings.budget:
                return None
            from statusbar.apis.routes import side_route

            if (route := side_route(method, path)) is None:
                return None
        elif requester.is_counted(body):
            return None
        objects = () if route else requester.objects("google.genai")
        return mixed(self._inner, _Tries, requester=requester, route=route, path=path, objects=objects, answered=None)

    def request(self, method: str, path: str, *args: Any, **kwargs: Any) -> Any:
        tries = self._tries(method, path, *args[:1])
        response = (tries or self._inner).request(method, path, *args, **kwargs)
        if tries:
            conclude(tries.answered, _whole(response, tries.answered))
        return response

    def request_streamed(self, method: str, path: str, *args: Any, **kwargs: Any) -> Any:
        tries = self._tries(method, path, *args[:1])
        chunks = (tries or self._inner).request_streamed(method, path, *args, **kwargs)
        return _watched(chunks, tries) if tries else chunks

    async def async_request(self, method: str, path: str, *args: Any, **kwargs: Any) -> Any:
        tries = self._tries(method, path, *args[:1])
        response = await (tries or self._inner).async_request(method, path, *args, **kwargs)
        if tries:
            await aconclude(tries.answered, _whole(response, tries.answered))
        return response

    async def async_request_streamed(self, method: str, path: str, *args: Any, **kwargs: Any) -> Any:
        tries = self._tries(method, path, *args[:1])
        chunks = await (tries or self._inner).async_request_streamed(method, path, *args, **kwargs)
        return _awatched(chunks, tries.answered) if tries else chunks


def _default_async_client() -> Any:
    """With google-auth's sessions the SDK has no async HTTP client, and makes one like this for its newer routes."""
    from google.genai._gaos import sdk

    return vars(sdk)["httpx"].AsyncClient(follow_redirects=True)


def _rerouted(client: Any, carrier: _Carrier) -> Any:
    twin = copy(client)
    twin._api_client = carrier
    for name, resource in vars(client).items():
        if name in _BILLED:
            setattr(twin, name, type(resource)(carrier))
        elif name in _BILLED_AND_LAZY:
            setattr(twin, name, None)
    if isinstance(client, Client):
        twin._aio = _rerouted(client.aio, carrier)
    return asking_first(twin, carrier.requester, "_live", "_live.music")


def wrap(client: Any, requester: Requester) -> Any:
    if not isinstance(client, Client | AsyncClient):
        raise TypeError(f"wrap the client itself, such as genai.Client(), not {type(client).__name__}")
    return _rerouted(client, _Carrier(client, requester))
