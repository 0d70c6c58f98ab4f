"""An httpx or httpx2 client that adds the bar and sends through the caller's own client, settings and all."""

import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from statusbar.apis.base import Api, Json
from statusbar.conversation.failures import Failing
from statusbar.conversation.requester import Requester
from statusbar.conversation.side_call import SideCall, begin_side_call
from statusbar.integrations.replies import Listener, awatch, watch

if TYPE_CHECKING:
    from statusbar.apis.side import SideRoute
    from statusbar.conversation.exchange import Exchange

# The request extension that holds a function to sign a request again, since an AWS signature covers the body.
SIGNER = "statusbar_signer"


# Takes a request that does not ask the model, and returns the listener that needs its response, if there is one.
Bystander = Callable[[Any], Listener | None]


class _Carrier:
    """Stands in for an HTTP client. It reads every setting from the inner client, and keeps none itself."""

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
        body = json.loads(request.content)
        return None if self._requester.is_counted(body) else (body, api)

    def _side_request(self, request: Any) -> tuple["SideRoute", Json] | None:
        """For a billed route that carries no bar: that route, and what the request says."""
        if not self._requester.runtime.settings.budget:
            return None
        from statusbar.apis.forms import form_fields
        from statusbar.apis.routes import side_route

        if (route := side_route(request.method, request.url.path)) is None:
            return None
        kind, content = request.headers.get("content-type", ""), request.read()
        body = form_fields(kind, content) if "multipart" in kind else json.loads(content) if content[:1] == b"{" else {}
        return route, body

    def _listener(self, request: Any) -> Listener | None:
        if self._requester.runtime.settings.budget and self._requester.directory.unfinished:
            from statusbar.apis.routes import fetched_id

            if found := self._requester.unfinished(fetched_id(request.method, request.url.path)):
                return found
        return self._bystander(request)

    @staticmethod
    def _with_body(request: Any, body: Json) -> Any:
        headers = request.headers.copy()
        headers.pop("content-length", None)
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")
        return type(request)(
            request.method, request.url, headers=headers, content=content, extensions=request.extensions
        )


def _provider(request: Any) -> str:
    return str(request.url).partition("?")[0]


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
        call: Exchange | SideCall | None = None
        if found := self._model_request(request):
            body, call = found[0], self._requester.begin(*found, self._requester.objects("openai"), _provider(request))
        elif side := self._side_request(request):
            body, call = side[1], SideCall(self._requester, *side, _provider(request))
        with Failing(call):
            if call and call.request != body:  # an unchanged request is sent byte for byte
                request = self._with_body(request, call.request)
                if sign := _unsign(request):
                    sign(request)
            response = send(request)
        if response.is_success and (listener := call or self._listener(request)):
            watch(response, listener)
        elif call:
            call.fail(response.status_code)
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
        requester = self._requester
        call: Exchange | SideCall | None = None
        if found := self._model_request(request):
            body, call = found[0], await requester.abegin(*found, requester.objects("openai"), _provider(request))
        elif side := self._side_request(request):
            body, call = side[1], await begin_side_call(requester, *side, _provider(request))
        async with Failing(call):
            if call and call.request != body:  # an unchanged request is sent byte for byte
                request = self._with_body(request, call.request)
                if sign := _unsign(request):
                    await sign(request)
            response = await send(request)
        if response.is_success and (listener := call or self._listener(request)):
            await awatch(response, listener)
        elif call:
            await call.afail(response.status_code)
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
