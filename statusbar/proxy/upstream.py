"""The one server that the proxy talks to."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager

import httpx2
from starlette.requests import Request

from statusbar.conversation.failures import Failing, Outgoing
from statusbar.proxy.errors import ProxyError

Headers = list[tuple[bytes, bytes]]

_CONNECT_TIMEOUT = 10.0
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade alt-svc".split()
)
# These describe the bytes of a body, so they are wrong once it has been decoded or rewritten.
OF_THE_BYTES = frozenset(b"content-length content-encoding content-md5 content-digest repr-digest digest etag".split())


def end_to_end(headers: Iterable[tuple[bytes, bytes]], without: Collection[bytes] = ()) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    listed = {token.strip().lower() for name, value in lowered if name == b"connection" for token in value.split(b",")}
    dropped = _HOP_BY_HOP.union(listed, without)
    return [(name, value) for name, value in lowered if name not in dropped and not name.startswith(b"x-statusbar-")]


def parse_upstream(url: str) -> httpx2.URL:
    """No message repeats the URL, which may hold a key by mistake."""
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("--upstream must be a URL such as https://api.openai.com/v1")
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise ValueError("--upstream takes no user, password, query or fragment; each agent sends its own key")
    return parsed


def provider_at(url: httpx2.URL) -> str:
    """What selects a price. The query is left out, because it may hold a key."""
    return str(url).partition("?")[0]


class Upstream:
    """Uses a transport, not a client: a client would share one cookie jar among callers and log every URL."""

    def __init__(self, url: str, timeout: float, transport: httpx2.AsyncBaseTransport | None = None) -> None:
        self._base = parse_upstream(url)
        self._timeout = httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)).as_dict()
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)
        self._transport = transport or httpx2.AsyncHTTPTransport(limits=limits)

    def url_for(self, request: Request) -> httpx2.URL:
        """Only the path and the query come from the request."""
        path, query = request.scope["raw_path"], request.scope["query_string"]
        segments = request.scope["path"].replace("\\", "/").split("/")
        if not path.startswith(b"/") or "." in segments or ".." in segments:
            raise ProxyError(400, "bad_path", "the path must start with /, and have no . or .. segments")
        prefix = self._base.raw_path.rstrip(b"/")
        if path.startswith(b"/v1/"):
            prefix = prefix.removesuffix(b"/v1")
        try:
            return self._base.copy_with(raw_path=prefix + path + (b"?" + query if query else b""))
        except (httpx2.InvalidURL, UnicodeError):
            raise ProxyError(400, "bad_path", "the path or the query is not valid in a URL") from None

    @asynccontextmanager
    async def open(
        self, method: str, url: httpx2.URL, headers: Headers, body: bytes, outgoing: Outgoing | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Leaving the block early closes the connection, which is how a provider learns to stop generating.

        `outgoing` is told of an error status, and of any exception before the block ends.
        """
        request = httpx2.Request(method, url, headers=headers, content=body, extensions={"timeout": self._timeout})
        try:
            async with Failing(outgoing):
                response = await self._transport.handle_async_request(request)
                try:
                    if outgoing and not response.is_success:
                        await outgoing.afail(response.status_code)
                    yield response
                finally:
                    await response.aclose()
        except httpx2.RequestError as error:
            cause = type(error).__name__  # its text may quote a header
            if isinstance(error, httpx2.TimeoutException):
                message = f"the upstream did not answer in time ({cause}); try again, or raise --timeout"
                raise ProxyError(504, "upstream_timeout", message) from None
            message = f"the connection to the upstream failed ({cause}); try again, or check --upstream"
            raise ProxyError(502, "upstream_failed", message) from None

    async def close(self) -> None:
        await self._transport.aclose()
