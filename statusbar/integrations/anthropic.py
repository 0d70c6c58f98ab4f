"""`Anthropic` and `AsyncAnthropic`, and their cloud forms, through the SDK's own middleware."""

from functools import partial
from typing import Any

from anthropic import APIRequest, APIResponse, AsyncAPIResponse, AsyncCallNext, CallNext, Middleware

from statusbar.apis import api_named
from statusbar.apis.base import Json
from statusbar.conversation.requester import Requester
from statusbar.integrations.clients import rewrapping_copies
from statusbar.integrations.replies import awatch, watch

_API = api_named("anthropic")


def _model_request(request: APIRequest) -> Json | None:
    body = request.json
    asks_the_model = request.method.upper() == "POST" and _API.serves(request.path)
    return body if asks_the_model and isinstance(body, dict) else None


class _BarMiddleware(Middleware):
    def __init__(self, requester: Requester) -> None:
        self._requester = requester

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        body = _model_request(request)
        if body is None:
            return call_next(request)
        exchange = self._requester.begin(body, _API, self._requester.objects("anthropic"))
        response = call_next(request.copy(body=exchange.request))
        if response.http_response.is_success:
            watch(response.http_response, exchange)
        else:
            exchange.fail(response.http_response.status_code)
        return response

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
        body = _model_request(request)
        if body is None:
            return await call_next(request)
        exchange = await self._requester.abegin(body, _API, self._requester.objects("anthropic"))
        response = await call_next(request.copy(body=exchange.request))
        if response.http_response.is_success:
            await awatch(response.http_response, exchange)
        return response


def wrap(client: Any, requester: Requester) -> Any:
    if not hasattr(client, "with_middleware"):
        raise TypeError(f"wrap the client itself, such as Anthropic(), not {type(client).__name__}")
    # Innermost, so that it also sees the requests that other middleware makes. A newer bar takes an older one's place.
    others = [entry for entry in client.middleware if not isinstance(entry, _BarMiddleware)]
    wrapped = type(client).copy(client, middleware=[*others, _BarMiddleware(requester)])
    return rewrapping_copies(wrapped, partial(wrap, requester=requester))
