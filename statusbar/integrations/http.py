"""An httpx or httpx2 client that adds the bar and sends through the caller's own client, settings and all."""

import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from statusbar.apis.base import Api, Json
from statusbar.conversation.requester import Requester
from statusbar.integrations.replies import Listener, awatch, watch

# The request extension that holds a function to sign a request again, since an AWS signature covers the body.
SIGNER = "statusbar_signer"


# Given a request that does not ask the model, says who wants its response.
Bystander = Callable[[Any], Listener | None]


class _Carrier:
    """Has no state of an HTTP client's own: all of that is read from the inner one."""

    def __init__(self, inner: Any, requester: Requester, apis: Sequence[Api], bystander: Bystander) -> None:
        self._inner, self._requester, self._apis, self._bystander = inner, requester, apis, bystander

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def build_request(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.build_request(*args, **kwargs)

    def _model_request(self, request: Any) -> tuple[Json, Api] | None:
        api = next((api for api in self._apis if api.serves(request.url.path)), None)
        if api is None or request.method != "POST" or "json" not in request.headers.get("content-type", ""):
            return None
        return json.loads(request.content), api

    @staticmethod
    def _with_body(request: Any, body: Json) -> Any:
        headers = request.headers.copy()
        headers.pop("content-length", None)
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")
        return type(request)(
            request.method, request.url, headers=headers, content=content, extensions=request.extensions
        )


def _unsign(request: Any) -> Any:
    """Take off a signature that no longer fits the body, and give the function that makes a new one, if any."""
    if SIGNER in request.extensions and request.headers.get("authorization", "").startswith("AWS4-"):
        del request.headers["authorization"]
        return request.extensions[SIGNER]
    return None


class _SyncCarrier(_Carrier):
    def send(self, request: Any, **kwargs: Any) -> Any:
        return self._carry(partial(self._inner.send, **kwargs), request)

    def _transport_for_url(self, url: Any) -> Any:
        """With an X.509 identity, the SDK sends through the client's transport instead of the client."""
        return SimpleNamespace(handle_request=partial(self._carry, self._inner._transport_for_url(url).handle_request))

    def _carry(self, send: Callable[[Any], Any], request: Any) -> Any:
        listener = self._bystander(request)
        if found := self._model_request(request):
            listener = exchange = self._requester.begin(*found, self._requester.objects("openai"), str(request.url))
            if exchange.request != found[0]:  # else the caller's own bytes go
                request = self._with_body(request, exchange.request)
                if sign := _unsign(request):
                    sign(request)
        response = send(request)
        if listener and response.is_success:
            watch(response, listener)
        return response

    def close(self) -> None:
        self._inner.close()


class _AsyncCarrier(_Carrier):
    async def send(self, request: Any, **kwargs: Any) -> Any:
        return await self._carry(partial(self._inner.send, **kwargs), request)

    def _transport_for_url(self, url: Any) -> Any:
        send = self._inner._transport_for_url(url).handle_async_request
        return SimpleNamespace(handle_async_request=partial(self._carry, send))

    async def _carry(self, send: Callable[[Any], Any], request: Any) -> Any:
        listener = self._bystander(request)
        if found := self._model_request(request):
            listener = exchange = await self._requester.abegin(
                *found, self._requester.objects("openai"), str(request.url)
            )
            if exchange.request != found[0]:  # else the caller's own bytes go
                request = self._with_body(request, exchange.request)
                if sign := _unsign(request):
                    await sign(request)
        response = await send(request)
        if listener and response.is_success:
            await awatch(response, listener)
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()


@cache
def _carrier_class(base: type) -> type:
    return type(f"StatusBar{base.__name__}", (_AsyncCarrier if hasattr(base, "aclose") else _SyncCarrier, base), {})


def carrying_bar(client: Any, requester: Requester, apis: Sequence[Api], bystander: Bystander) -> Any:
    """SDKs check the client's class, so the carrier derives from the same httpx class as the client."""
    if isinstance(client, _Carrier):  # the newer bar takes the older one's place
        client = client._inner
    base = next(
        cls
        for cls in type(client).__mro__
        if cls.__name__ in ("Client", "AsyncClient") and cls.__module__.partition(".")[0] in ("httpx", "httpx2")
    )
    return _carrier_class(base)(client, requester, apis, bystander)
