"""Nothing is billed over a budget through the proxy, whatever becomes of a request. The server is scripted."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import pytest

from statusbar import StoreError
from statusbar.proxy.app import create_app
from statusbar.proxy.options import Options
from tests.support import chat
from tests.support.apis import APIS
from tests.support.billed import Server, agent_at, loop_on, run_out, spent_at, through
from tests.support.proxy import NAMED

every_api = pytest.mark.parametrize("api", APIS)
ROUTE, UPSTREAM, BUDGET = "/v1/chat/completions", "http://model.test", "[budget]\ntokens = 5000"


@every_api
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("part", "output"), [("tokens", 100), ("tokens", 10**6), ("usd", 10**6)])
async def test_a_loop_stays_inside_its_budget_and_uses_most_of_it(proxy, api, stream, part, output, record_property):
    total, server = 8000 if part == "tokens" else Decimal("0.01" if api == "gemini" else "0.05"), Server(api, output)
    http = proxy(server.handle, f"[budget]\n{part} = {total}", UPSTREAM)
    await run_out(
        loop_on(None, api, through(http), stream=stream), **({"max_tokens": 16_000} if api == "anthropic" else {})
    )
    record_property("share", float(server.billed(part) / total))
    # Room is left for a reply to come back in the next prompt, which endless hidden thinking never does.
    assert total * (6 if output == 100 else 5) / 10 <= server.billed(part) == getattr(spent_at(http), part) <= total


@every_api
def test_twelve_loops_at_once_stay_inside_and_use_half(live_proxy, api, tmp_path, record_property):
    server, everyone = Server(api), threading.Barrier(12)

    def handle(request):
        if b"found" not in request.content:
            everyone.wait(20)  # so each first request is under way while the others are reserved
        return server.handle(request)

    def work(number):
        loop = loop_on(None, api, through(http), stream=number % 2)
        loop.history = [chat.user(f"Job {number}.")]
        asyncio.run(run_out(loop))

    http = live_proxy(handle, "[budget]\ntokens = 30000", "", store=f"sqlite:///{tmp_path}/state.db")
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(12)))
    record_property("share", server.billed("tokens") / 30_000)
    assert 15_000 <= server.billed("tokens") <= 30_000


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize(
    ("failure", "counts"),
    [(429, False), (httpx2.ConnectError, False), (504, True), (httpx2.ReadTimeout, True), (200, True)],
)
def test_a_request_with_no_reply_is_free_only_if_it_was_rejected(proxy, mode, failure, counts):
    def handle(request):
        if isinstance(failure, int):
            return httpx2.Response(failure, content=iter_of(b"not JSON"))
        raise failure("no")

    async def iter_of(content):
        yield content

    http = proxy(handle, BUDGET, mode=mode)
    http.post(ROUTE, json=chat.body([chat.user()]), headers=NAMED)
    assert (spent_at(http).steps, spent_at(http).tokens > 0, agent_at(http).tally.meter.open) == (counts, counts, {})


async def test_a_request_whose_client_goes_away_stays_counted(config_file):
    reached, body = asyncio.Event(), json.dumps(chat.body([chat.user()])).encode()
    arriving = [{"type": "http.request", "body": body}]

    async def handle(request):
        reached.set()
        await asyncio.Event().wait()

    async def receive():
        return arriving.pop() if arriving else await reached.wait() and {"type": "http.disconnect"}

    app = create_app(Options(UPSTREAM, config_file(BUDGET)), httpx2.MockTransport(handle))
    scope = {"type": "http", "method": "POST", "path": ROUTE, "raw_path": ROUTE.encode(), "query_string": b""}
    await app({**scope, "headers": [(b"x-statusbar-conversation", b"c")]}, receive, None)
    http = type("Client", (), {"app": app})
    assert (spent_at(http).steps, spent_at(http).estimated, agent_at(http).tally.meter.open) == (1, True, {})


@pytest.mark.parametrize("route", [ROUTE, "/v1/embeddings"])
def test_while_the_store_is_down_the_answer_is_503(proxy, monkeypatch, route):
    def down(*arguments):
        raise StoreError("down")

    http = proxy(None, BUDGET)
    for method in ("read", "append", "admit"):
        monkeypatch.setattr(type(http.app.routes[-1].app._bar._runtime.store), method, down)
    response = http.post(route, json=chat.body([chat.user()]), headers=NAMED)
    assert (response.status_code, response.json()["error"]["code"]) == (503, "store_error")


def test_a_route_that_is_not_read_cannot_go_round_a_budget(proxy):
    response = proxy(None, BUDGET).post("/model/claude/converse", json={}, headers=NAMED)
    assert response.status_code == 400 and "cannot be seen" in response.text


def test_a_request_that_gets_no_bar_for_its_script_tool_is_still_capped(proxy):
    server, tools = Server("openai_responses"), [{"type": "custom", "name": "exec"}]
    headers = {**NAMED, "user-agent": "codex_cli_rs/1.0", "originator": "codex_cli_rs"}
    body = {"model": "gpt-4o", "input": [chat.user()], "tools": tools}
    proxy(server.handle, BUDGET).post("/v1/responses", json=body, headers=headers)
    assert server.requests[0]["input"] == body["input"] and server.requests[0]["max_output_tokens"] < 5000
