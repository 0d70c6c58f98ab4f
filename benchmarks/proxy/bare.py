"""The yardstick: the proxy's server, framework and connection pool, copying bytes and doing nothing else."""

import os
import sys

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from statusbar.proxy.downstream import Downstream
from statusbar.proxy.server import calm_collector, run
from statusbar.proxy.upstream import Upstream, end_to_end


class _PassThrough:
    def __init__(self) -> None:
        self._upstream = Upstream(os.environ["BARE_UPSTREAM"], timeout=600)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, upstream = Request(scope, receive), self._upstream
        headers = end_to_end(request.headers.raw, (b"host", b"content-length"))
        async with upstream.open(request.method, upstream.url_for(request), headers, await request.body()) as response:
            await Downstream(send).copy(response)


def app() -> Starlette:
    calm_collector()
    return Starlette(routes=[Route("/{path:path}", _PassThrough())])


if __name__ == "__main__":
    _, os.environ["BARE_UPSTREAM"], _, port = sys.argv
    run("benchmarks.proxy.bare:app", "127.0.0.1", int(port))
