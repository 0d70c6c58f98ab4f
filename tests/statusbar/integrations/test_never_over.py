"""Nothing is billed over a budget through a wrapped client, whatever becomes of a request. The server is scripted."""

import asyncio
import json
import multiprocessing
import socket
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import httpx2
import pytest
from anthropic import Anthropic, AnthropicBedrock, AnthropicVertex, BetaAutoResumeMiddleware
from google import genai

from statusbar import Budget, BudgetExceeded, StatusBar
from statusbar.prices import Billed, price
from tests.support import chat as messages
from tests.support.apis import APIS
from tests.support.billed import Server, cap_in, client_of, loop_on, run_out
from tests.support.metered import MODELS

every_api = pytest.mark.parametrize("api", APIS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
sync_or_not = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
pytestmark = pytest.mark.filterwarnings("ignore:A response came with no usage", "ignore::DeprecationWarning")


def under(store=None, **parts):
    return StatusBar(budget=Budget(**parts), store=store).conversation("c")


def under_way(chat):
    return len(chat._agent.tally.meter.open)


@every_api
@streamed_or_not
@sync_or_not
@pytest.mark.parametrize(("part", "output"), [("tokens", 100), ("tokens", 10**6), ("usd", 10**6)])
async def test_a_loop_stays_inside_its_budget_and_uses_most_of_it(
    api, stream, asynchronous, part, output, record_property
):
    total = 8000 if part == "tokens" else Decimal("0.01" if api == "gemini" else "0.05")
    chat, server = under(**{part: total}), Server(api, output)
    loop = loop_on(chat, api, server.handle, stream=stream, asynchronous=asynchronous)
    error = await run_out(loop, **({"max_tokens": 16_000} if api == "anthropic" else {}))
    record_property("share", float(server.billed(part) / total))
    assert type(error) is BudgetExceeded
    assert total * 6 / 10 <= server.billed(part) == getattr(chat.state().spent, part) <= total


async def test_a_cap_leaves_anthropics_thinking_valid():
    chat, server = under(tokens=12_000), Server("anthropic", 10**6)
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    await run_out(loop_on(chat, "anthropic", server.handle), max_tokens=16_000, thinking=thinking)
    assert 6000 < server.billed("tokens") <= 12_000


async def test_geminis_extra_body_cannot_lift_the_cap():
    chat, server = under(tokens=5000), Server("gemini", 10**6)
    config = {"http_options": {"extra_body": {"generationConfig": {"maxOutputTokens": 60_000}}}}
    await run_out(loop_on(chat, "gemini", server.handle), config=config)
    assert 0 < server.billed("tokens") <= 5000


def _work(api, store, number):
    server = Server(api)
    loop = loop_on(under(store, tokens=40_000), api, server.handle, stream=number % 2)
    loop.history = [messages.user(f"Job {number}.")]
    _EVERYONE.wait(120)
    asyncio.run(run_out(loop))
    return server.billed("tokens")


def _join(everyone):
    global _EVERYONE
    _EVERYONE = everyone


@pytest.mark.slow
@every_api
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="the workers are forked")
def test_six_processes_on_one_store_stay_inside_and_use_half(api, tmp_path, record_property):
    store, context = f"sqlite:///{tmp_path}/state.db", multiprocessing.get_context("fork")
    with ProcessPoolExecutor(6, context, _join, (context.Barrier(6),)) as pool:
        bills = list(pool.map(_work, [api] * 6, [store] * 6, range(6)))
    record_property("share", sum(bills) / 40_000)
    assert 20_000 <= sum(bills) == under(store, tokens=40_000).state().spent.tokens <= 40_000
    assert sum(map(bool, bills)) > 1


def failing_with(failure):
    def handle(request):
        if isinstance(failure, int):
            return httpx2.Response(failure, json={"error": {"message": "no"}})
        raise failure("no")

    return handle


@every_api
@streamed_or_not
@sync_or_not
@pytest.mark.parametrize(
    ("failure", "counts"), [(429, False), (httpx2.ConnectError, False), (504, True), (httpx2.ReadTimeout, True)]
)
async def test_a_request_with_no_reply_is_free_only_if_it_was_rejected(api, stream, asynchronous, failure, counts):
    chat = under(tokens=5000)
    with pytest.raises(Exception, match=r"(?i)no|connection|timed out") as raised:
        await loop_on(chat, api, failing_with(failure), stream=stream, asynchronous=asynchronous).ask()
    spent = chat.state().spent
    assert not isinstance(raised.value, BudgetExceeded)
    assert (spent.steps, spent.tokens > 0, under_way(chat)) == (counts, counts, 0)


def test_a_real_refused_connection_is_free():
    chat = under(tokens=5000)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url, http = f"http://127.0.0.1:{deaf.getsockname()[1]}", httpx2.Client(trust_env=False)
        client = chat.wrap(Anthropic(api_key="test", base_url=url, http_client=http, max_retries=0))
        with pytest.raises(Exception, match="Connection"):
            client.messages.create(model="m", max_tokens=9, messages=[messages.user()])
    assert chat.state().spent.tokens == 0


@every_api
@sync_or_not
async def test_each_retry_is_reserved_and_a_spent_budget_is_not_retried(api, asynchronous, monkeypatch):
    events, tries = [], []
    chat = StatusBar(budget=Budget(steps=2), on_event=events.append).conversation("c")

    def handle(request):
        tries.append(request)
        return httpx2.Response(504 if len(tries) % 2 else 429, headers={"retry-after-ms": "1"}, json={"error": {}})

    loop = loop_on(chat, api, handle, asynchronous=asynchronous)
    loop.client = chat.wrap(client_of(api, handle, asynchronous, max_retries=9))
    config = {"http_options": {"retry_options": {"attempts": 9, "initial_delay": 0.001, "jitter": 0}}}
    with pytest.raises(BudgetExceeded):
        await loop.ask(**({"config": config} if api == "gemini" else {}))
    assert (len(tries), [event.kind for event in events].count("refused")) == (3, 1)


@every_api
@pytest.mark.parametrize("begun", [False, True], ids=["waiting", "streaming"])
@pytest.mark.parametrize("durable", [False, True], ids=["memory", "sqlite"])
async def test_a_cancelled_request_stays_counted_and_is_no_longer_under_way(api, begun, durable, tmp_path):
    chat, reached = under(f"sqlite:///{tmp_path}/state.db" if durable else None, tokens=5000), asyncio.Event()

    async def silence():
        reached.set()
        await asyncio.Event().wait()
        yield b""

    async def handle(request):
        if not begun:
            await anext(silence())
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=silence())

    task = asyncio.create_task(loop_on(chat, api, handle, stream=True, asynchronous=True).ask())
    await reached.wait()
    reserved = chat.state().spent.tokens
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    for pool in chat._agent.runtime.threads._pools.values():
        pool.shutdown()  # waits for the write that the task has left behind
    assert (chat.state().spent.tokens, under_way(chat)) == (reserved, 0) and reserved


@every_api
async def test_a_stream_that_breaks_stays_counted(api):
    def broken():
        yield b"\n"
        raise httpx2.ReadError("gone")

    def handle(request):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=broken())

    with pytest.raises(Exception, match=r"gone|Connection"):
        await loop_on(chat := under(tokens=5000), api, handle, stream=True).ask()
    assert (chat.state().spent.estimated, under_way(chat)) == (True, 0)


def test_a_stream_that_is_closed_unread_is_no_longer_under_way():
    loop_on(chat := under(tokens=5000), "openai_chat", Server("openai_chat").handle, stream=True).create().close()
    assert (chat.state().spent.estimated, under_way(chat)) == (True, 0)


def test_a_gemini_stream_that_is_never_started_is_free():
    chat, server = under(tokens=5000), Server("gemini")
    loop_on(chat, "gemini", server.handle, stream=True).create().close()
    assert (chat.state().spent.steps, server.requests) == (0, [])


@pytest.mark.filterwarnings("error::statusbar.LimitWarning")
def test_a_whole_reply_that_is_read_as_a_stream_is_settled_once_by_its_usage():
    chat, server = under(tokens=5000), Server("openai_chat")

    def handle(request):
        return httpx2.Response(
            200, headers={"content-type": "application/json"}, content=iter([server.handle(request).content])
        )

    create = chat.wrap(client_of("openai_chat", handle)).chat.completions.with_streaming_response.create
    with create(model="gpt-4o", messages=[messages.user()]) as response:
        response.parse()
    assert chat.state().spent.tokens == server.billed("tokens")


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_a_cloud_form_is_capped_and_priced_by_its_host(cloud):
    sent, usage = [], {"input_tokens": 1000, "output_tokens": 100}
    model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0" if cloud == "bedrock" else "claude-sonnet-4-5@20250929"

    def handle(request):
        sent.append(request)
        return httpx2.Response(200, json={"model": model, "role": "assistant", "content": [], "usage": usage})

    http, chat = httpx2.Client(transport=httpx2.MockTransport(handle)), under(usd="0.05")
    if cloud == "bedrock":
        client = AnthropicBedrock(api_key="test", aws_region="us-east-1", http_client=http)
    else:
        client = AnthropicVertex(access_token="test", region="us-east5", project_id="p", http_client=http)
    chat.wrap(client).messages.create(model=model, max_tokens=16_000, messages=[messages.user()])
    assert json.loads(sent[0].content)["max_tokens"] < 3333
    assert chat.state().spent.usd == price(Billed(model, usage), str(sent[0].url))
    assert cloud == "vertex" or chat.state().spent.usd != price(Billed(MODELS["anthropic"], usage))


@pytest.mark.filterwarnings("error::statusbar.LimitWarning")
def test_geminis_model_is_read_from_the_path():
    chat, server = under(usd=1), Server("gemini")
    http = {
        "base_url": "http://model.test",
        "httpx_client": httpx2.Client(transport=httpx2.MockTransport(server.handle)),
    }
    client = chat.wrap(genai.Client(api_key="test", http_options=http))
    client.models.generate_content(model="gemini-2.5-flash", contents="Hi.")
    assert cap_in("gemini", server.requests[0]) in (None, 65_536)  # an unknown model would get far less


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(("tokens", "cap", "finishes"), [(30_000, 20_000, True), (5000, 1500, False)])
def test_a_resume_repeats_the_edits_of_its_turn_and_is_paid_from_the_same_budget(named, tokens, cap, finishes):
    sent, paused = [], {"type": "max_tokens", "resumption": {"type": "available", "token": "t"}}

    def handle(request):
        sent.append(json.loads(request.content))
        end = {"stop_reason": "max_tokens", "stop_details": paused} if len(sent) < 4 else {"stop_reason": "end_turn"}
        usage = {"input_tokens": 100, "output_tokens": min(1500, sent[-1]["max_tokens"])}
        content = [{"type": "text", "text": "More."}]
        return httpx2.Response(
            200, json={"id": "m", "model": "m", "role": "assistant", "content": content, "usage": usage, **end}
        )

    bar = StatusBar(budget=Budget(steps=2, tokens=tokens))
    client = client_of("anthropic", handle, middleware=[BetaAutoResumeMiddleware(max_resumes=5)])
    create = (bar.conversation("c") if named else bar).wrap(client).beta.messages.create
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    try:
        create(model=MODELS["anthropic"], max_tokens=cap, messages=[messages.user()], tools=tools)
    except BudgetExceeded:
        assert not finishes
    assert (len(sent) == 4) == finishes and 1 < len(sent) <= tokens / 1600
    assert len({json.dumps([one["messages"][0], one["max_tokens"]]) for one in sent}) == 1
    assert sent[0]["max_tokens"] < cap or not finishes
    assert not named or bar.conversation("c").state().spent.steps == 1
