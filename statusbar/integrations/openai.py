"""`OpenAI` and `AsyncOpenAI`, and their Azure and Bedrock forms."""

import json
import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from openai import AsyncOpenAI, OpenAI

from statusbar.apis import APIS, api_named
from statusbar.apis.base import Json
from statusbar.conversation.requester import Requester
from statusbar.integrations.clients import rewrapping_copies
from statusbar.integrations.http import SIGNER, carrying_bar
from statusbar.integrations.openai_errors import letting_errors_out, unpacked
from statusbar.integrations.recast import mixed
from statusbar.integrations.replies import Listener
from statusbar.integrations.sockets import asking_first
from statusbar.turns import Call

_RESPONSE = re.compile(r"/responses/([^/]+)$")
_CONVERSATION = re.compile(r"/conversations(?:/([^/]+)/items)?$")


class _AddedItems:
    """Tells the bar what a caller put in a conversation, so that a new one is not taken for an unknown one."""

    def __init__(self, requester: Requester, conversation_id: str | None, request: Any) -> None:
        self.api = api_named("openai_responses")
        self._requester, self._id, self._request = requester, conversation_id, request

    def saw(self, calls: Sequence[Call]) -> None:
        """This response is never a stream."""

    def finish(self, body: Json) -> None:
        items = json.loads(self._request.content or "{}").get("items") or []
        self._requester.hold(self._id or body["id"], items, new=self._id is None)

    async def afinish(self, body: Json) -> None:
        self.finish(body)

    def end(self) -> None:
        """There is no usage to wait for."""

    async def aend(self) -> None:
        """There is no usage to wait for."""


class _LendsItsSigner:
    """Lets the carrier sign a changed request. It is a mixin so that each copy of a client uses its own credentials."""

    def _prepare_request(self, request: Any) -> Any:
        request.extensions[SIGNER] = prepare = super()._prepare_request  # type: ignore[misc]
        return prepare(request)


def _with_sockets(name: str, *paths: str) -> Any:
    """A resource whose sockets ask the budget first. It is lazy, because the SDK is slow to import each resource."""

    def resource(client: Any) -> Any:
        requester = client._client._requester
        return asking_first(getattr(super(_AsksBeforeSockets, client), name), unpacked(requester), *paths)

    return cached_property(resource)


class _AsksBeforeSockets:
    realtime = _with_sockets("realtime", "", "translations")
    live = _with_sockets("live", "", "forks", "sideband")
    responses = _with_sockets("responses", "")
    beta = _with_sockets("beta", "realtime", "responses")


def _bystander(requester: Requester, request: Any) -> Listener | None:
    if request.method == "GET" and (found := _RESPONSE.search(request.url.path)):
        return requester.unfinished(found[1])
    if request.method == "POST" and (found := _CONVERSATION.search(request.url.path)):
        return _AddedItems(requester, found[1], request)
    return None


def wrap(client: Any, requester: Requester) -> Any:
    if not isinstance(client, OpenAI | AsyncOpenAI):
        raise TypeError(f"wrap the client itself, such as OpenAI(), not {type(client).__name__}")
    apis = [api_named(name) for name in APIS if name.startswith("openai")]
    client, requester = letting_errors_out(client, requester)
    runtime = getattr(client, "_provider_runtime", None)
    if runtime and runtime.name == "bedrock" and not isinstance(client, _LendsItsSigner):
        client = mixed(client, _LendsItsSigner)
    if requester.runtime.needs_usage and not isinstance(client, _AsksBeforeSockets):
        client = mixed(client, _AsksBeforeSockets)
    # The SDK has no middleware, and `parse` and `with_options` would slip past a patched method.
    carrier = carrying_bar(client._client, requester, apis, partial(_bystander, requester))
    return rewrapping_copies(type(client).copy(client, http_client=carrier), partial(wrap, requester=requester))
