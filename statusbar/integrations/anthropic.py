"""`Anthropic` and `AsyncAnthropic`, and their cloud forms, through the SDK's own middleware."""

from functools import partial
from typing import Any

from anthropic import APIRequest, APIResponse, AsyncAPIResponse, AsyncCallNext, CallNext, Middleware

from statusbar.apis import api_named
from statusbar.apis.base import Json
from statusbar.conversation.failures import Failing
from statusbar.conversation.requester import Requester
from statusbar.integrations.clients import rewrapping_copies
from statusbar.integrations.replies import awatch, watch

_API = api_named("anthropic")


class _BarMiddleware(Middleware):
    client: Any  # the wrapped client that has this middleware

    def __init__(self, requester: Requester) -> None:
        self._requester = requester

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        body = self._model_request(request)
        if body is None:
            return call_next(request)
        exchange = self._requester.begin(body, _API, self._requester.objects("anthropic"), self._url(request))
        with Failing(exchange):
            response = call_next(request.copy(body=exchange.request))
        if response.http_response.is_success:
            watch(response.http_response, exchange)
        else:
            exchange.fail(response.http_response.status_code)
        return response

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
        body = self._model_request(request)
        if body is None:
            return await call_next(request)
        exchange = await self._requester.abegin(body, _API, self._requester.objects("anthropic"), self._url(request))
        async with Failing(exchange):
            response = await call_next(request.copy(body=exchange.request))
        if response.http_response.is_success:
            await awatch(response.http_response, exchange)
        else:
            await exchange.afail(response.http_response.status_code)
        return response

    def _model_request(self, request: APIRequest) -> Json | None:
        """The body of a request for a turn, or None. Raises BudgetExceeded for a route whose cost cannot be seen."""
        body, path = request.json, request.path
        if request.method.upper() == "POST" and _API.serves(path):
            return body if isinstance(body, dict) and not self._requester.is_counted(body) else None
        if self._requester.runtime.needs_usage:
            from statusbar.apis.routes import side_route
            from statusbar.apis.side import Unseen

            if isinstance(route := side_route(request.method, path), Unseen):
                self._requester.aside({}, route)
        return None

    def _url(self, request: APIRequest) -> str:
        """A cloud form moves the model into the path later, so here it is still in the body."""
        return str(self.client.base_url).rstrip("/") + request.path if self._requester.runtime.needs_usage else ""


def wrap(client: Any, requester: Requester) -> Any:
    if not hasattr(client, "with_middleware"):
        raise TypeError(f"wrap the client itself, such as Anthropic(), not {type(client).__name__}")
    # Innermost, so that it also sees the requests that other middleware makes. A newer bar takes an older one's place.
    others = [entry for entry in client.middleware if not isinstance(entry, _BarMiddleware)]
    ours = _BarMiddleware(requester)
    ours.client = wrapped = type(client).copy(client, middleware=[*others, ours])
    return rewrapping_copies(wrapped, partial(wrap, requester=requester))
