"""The ASGI application: routes, limits, and the lifetime of a request."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from statusbar.agents import working_in
from statusbar.apis.base import Json
from statusbar.apis.forms import form_fields
from statusbar.apis.rewrite import Rewriter
from statusbar.apis.routes import fetched_id, side_route
from statusbar.apis.side import Unseen
from statusbar.masking import mask
from statusbar.proxy import side
from statusbar.proxy.bodies import encoded, json_object, parsed
from statusbar.proxy.callers import CONVERSATION_HEADER, Caller, identify, keys_in
from statusbar.proxy.coding_agents import with_subagent, workplace_of
from statusbar.proxy.compression import decompress
from statusbar.proxy.downstream import Downstream
from statusbar.proxy.errors import ProxyError, too_large
from statusbar.proxy.hidden import HiddenTurns
from statusbar.proxy.judge import Judge
from statusbar.proxy.log import NAME_IT, ProxyReporter, log
from statusbar.proxy.model import Model
from statusbar.proxy.names import Unstored
from statusbar.proxy.observer import observe
from statusbar.proxy.options import Options
from statusbar.proxy.recording import Recorder, Recordings
from statusbar.proxy.records import RecordStore
from statusbar.proxy.relay import relay
from statusbar.proxy.routes import history_reader_for, rewriter_for, unread_route
from statusbar.proxy.upstream import OF_THE_BYTES, Upstream, end_to_end, parse_upstream, provider_at
from statusbar.proxy.work import Work

_SET_BY_THE_TRANSPORT = (b"host", b"content-length", b"expect")


def create_app(options: Options, transport: httpx2.AsyncBaseTransport | None = None) -> Starlette:
    proxy = Proxy(options, transport)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await proxy.close()

    async def health(request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    return Starlette(routes=[Route("/health", health), Route("/{path:path}", proxy)], lifespan=lifespan)


class Proxy:
    def __init__(self, options: Options, transport: httpx2.AsyncBaseTransport | None) -> None:
        self._options = options
        self._upstream = Upstream(options.upstream, options.timeout, transport)
        self._bar = options.bar()
        runtime = self._bar._runtime
        runtime.reporter = self._reporter = ProxyReporter(runtime.settings.on_event, runtime.settings.event_content)
        self._enforcing, self._observing = runtime.settings.enforces, runtime.settings.mode == "observe"
        self._has_budget = bool(runtime.settings.budget)
        self._records = RecordStore(runtime)
        self._unstored = Unstored()
        host = parse_upstream(options.upstream).host
        self._recordings = Recordings(Path(options.record), self._reporter, host) if options.record else None

    async def close(self) -> None:
        await self._upstream.close()
        self._bar._runtime.store.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, agent = Request(scope, receive), Downstream(send)
        try:
            if request.headers.get("upgrade", "").lower() == "websocket":
                # Codex falls back to HTTP at once on this status. On any other it retries for seconds.
                raise ProxyError(426, "no_websockets", "the proxy does not serve WebSockets; use HTTP")
            url = self._upstream.url_for(request)
            body = await self._read_body(request)
            rewriter = rewriter_for(scope["path"]) if request.method == "POST" else None
            ask = self._observe if self._observing else self._ask
            work = ask(rewriter, request, url, body, agent) if rewriter else self._pass(request, url, body, agent)
            await _while_connected(work, receive, agent)
        except ClientDisconnect:
            pass
        except ProxyError as error:
            log.warning("%s", mask(str(error)))
            # A body that has begun is left unfinished, so that the agent does not take it for a whole one.
            if agent.status is None:
                await agent.json(error.status, error.body())
        log.info("%s %a %s", request.method, mask(scope["path"]), agent.status if agent.ended else "cut short")

    async def _read_body(self, request: Request) -> bytes:
        limit, seconds = self._options.max_body, self._options.timeout
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large(limit)
        body = bytearray()
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise too_large(limit)
        except TimeoutError:
            message = f"the request's body did not arrive in {seconds:g} seconds; send it again, or raise --timeout"
            raise ProxyError(408, "request_timeout", message) from None
        return bytes(body)

    async def _pass(self, request: Request, url: httpx2.URL, body: bytes, agent: Downstream) -> None:
        """Serve a route that gets no bar. It may still need the hidden turns, or be charged to a budget."""
        headers, path = end_to_end(request.headers.raw, _SET_BY_THE_TRANSPORT), request.scope["path"]
        asked: Json | None = None
        work = self._work_for(request, body)
        if request.method == "POST" and not self._observing and (rewriter := history_reader_for(path)):
            own = await work.compute(self._parse, rewriter, request, body)
            asked = await work.run(HiddenTurns(self._records, rewriter, identify(request)).restore, own)
            if asked != own:
                headers, body = end_to_end(headers, OF_THE_BYTES), await work.compute(encoded, asked, work.is_slow)
        call = listener = None
        ending = unread_route(path) if request.method == "POST" else None
        if self._has_budget:
            listener = self._bar._directory.unfinished.get(fetched_id(request.method, path))
            route = side_route(request.method, path) or (ending and Unseen(f"a route that ends in {ending!r}"))
            if route and (caller := self._payer(request)):
                asked = asked or ({} if isinstance(route, Unseen) else await work.compute(self._fields, request, body))
                call = await side.reserve(self._bar._directory, caller, route, asked, url)
                listener = call if call.bill else None
                if call.request != asked:
                    headers, body = (
                        end_to_end(headers, OF_THE_BYTES),
                        await work.compute(encoded, call.request, work.is_slow),
                    )
        if ending and not listener:
            message = (
                f"A route that ends in {ending!r} passes through with no bar and no limit. "
                "Use Chat Completions, Responses, Messages or generateContent."
            )
            self._reporter.warn(("route", ending), message)
        if listener:
            headers = [*end_to_end(headers, (b"accept-encoding",)), (b"accept-encoding", b"identity")]
        async with self._upstream.open(request.method, url, headers, body, call) as response:
            await (
                side.pass_on(response, agent, listener) if listener and response.is_success else agent.copy(response)
            )

    def _work_for(self, request: Request, body: bytes) -> Work:
        work = Work(self._bar._runtime)
        work.is_slow = "content-encoding" in request.headers  # a small body may unpack to a large one
        work.takes_in(body)
        return work

    def _payer(self, request: Request) -> Caller | None:
        """The caller, if the request names a conversation. It has no history, so nothing else could identify one."""
        if (caller := identify(request)).conversation:
            return caller
        gap = "A billed request, such as one for embeddings, names no conversation, so it is in no budget."
        self._reporter.warn("unnamed route", f"{gap} {NAME_IT}")
        return None

    def _fields(self, request: Request, body: bytes) -> Json:
        kind, packing = request.headers.get("content-type", ""), request.headers.get("content-encoding", "")
        try:
            body = decompress(body, packing, self._options.max_body)
            return form_fields(kind, body) if "multipart" in kind.lower() else json_object(body or b"{}")
        except ProxyError:
            if self._observing:
                return {}
            raise

    async def _ask(self, rewriter: Rewriter, request: Request, url: httpx2.URL, body: bytes, agent: Downstream) -> None:
        work = self._work_for(request, body)
        caller, asked = await work.compute(self._read_enforceable, rewriter, request, body)
        model = Model(self._upstream, url, request.headers.raw, rewriter, agent, caller, self._enforcing, asked, work)
        hidden, judge = HiddenTurns(self._records, rewriter, caller), self._judge(rewriter, request, caller, url, work)
        with working_in(workplace_of(caller, asked)):
            await relay(asked, model, hidden, judge, work, self._unstored, self._options.max_reasks)

    def _read_enforceable(self, rewriter: Rewriter, request: Request, body: bytes) -> tuple[Caller, Json]:
        caller, asked = self._read(rewriter, request, body)
        if self._enforcing and (problem := rewriter.unenforceable(asked)):
            raise ProxyError(400, "cannot_enforce", f"{problem}; leave it out, or run the proxy with --mode show")
        if self._enforcing and not caller.conversation and rewriter.hides_calls(asked):
            problem = "a call that is sent back as an item_reference cannot be counted"
            raise ProxyError(400, "cannot_enforce", f"{problem}; send it in full, or send {CONVERSATION_HEADER}")
        return caller, asked

    async def _observe(
        self, rewriter: Rewriter, request: Request, url: httpx2.URL, body: bytes, agent: Downstream
    ) -> None:
        work = self._work_for(request, body)
        try:
            caller, asked = await work.compute(self._read, rewriter, request, body)
        except ProxyError as error:
            log.warning("%s, so the request passes unobserved", mask(str(error)))
            return await self._pass(request, url, body, agent)
        judge = self._judge(rewriter, request, caller, url, work)
        with working_in(place := workplace_of(caller, asked)):
            await judge.begin(asked)
        headers = end_to_end(request.headers.raw, (*_SET_BY_THE_TRANSPORT, b"accept-encoding"))
        headers.append((b"accept-encoding", b"identity"))
        async with self._upstream.open("POST", url, headers, body, judge.exchange) as response:
            if response.is_success:
                with working_in(place):
                    await observe(
                        response, agent, caller.reply_headers, rewriter, judge, work, bool(asked.get("stream"))
                    )
                await judge.exchange.afail(None)  # for a reply that was cut short; a whole one is settled by now
            else:
                await agent.copy(response)

    def _read(self, rewriter: Rewriter, request: Request, body: bytes) -> tuple[Caller, Json]:
        caller, asked = identify(request), self._parse(rewriter, request, body)
        return with_subagent(caller, rewriter.api, asked), asked

    def _judge(self, rewriter: Rewriter, request: Request, caller: Caller, url: httpx2.URL, work: Work) -> Judge:
        recorder = Recorder(self._recordings, rewriter, caller, keys_in(request)) if self._recordings else None
        return Judge(self._bar._directory, rewriter, caller, recorder, provider_at(url), work)

    def _parse(self, rewriter: Rewriter, request: Request, body: bytes) -> Json:
        return parsed(rewriter, decompress(body, request.headers.get("content-encoding", ""), self._options.max_body))


async def _while_connected(work: Coroutine[Any, Any, None], receive: Receive, agent: Downstream) -> None:
    """Run the work in this task, and cancel it if the agent goes away before it has the whole response."""

    async def watch() -> None:
        await receive()  # the body has been read, so only a disconnect can come
        if not agent.ended:
            connected.reschedule(0)

    try:
        async with asyncio.timeout(None) as connected:
            watcher = asyncio.create_task(watch())
            try:
                await work
            finally:
                watcher.cancel()
    except TimeoutError:
        if not connected.expired():
            raise
