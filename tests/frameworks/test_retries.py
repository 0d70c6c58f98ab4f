"""The attempts inside `with call:`, sent by real SDKs and HTTP libraries to a scripted server that bills them."""

import asyncio
import inspect
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import httpx2
import pytest
from openai import AsyncOpenAI, OpenAI

from statusbar import Budget, BudgetExceeded, LimitWarning, StatusBar
from statusbar.conversation import senders
from tests.contract.endpoint import MODEL
from tests.support.providers import AnthropicProvider, GeminiProvider


@pytest.fixture
def chat():
    return StatusBar(budget=Budget(tokens=40_000)).conversation("ann")


def asking(model):
    return {"model": MODEL, "max_tokens": 1000, "messages": [{"role": "user", "content": model.script()}]}


def begin(chat, model, **options):
    """The call, and what it has reserved."""
    return chat.begin(asking(model), **options), chat.state().spent.tokens


def check_spent(chat, model, extra):
    assert chat.state().spent.tokens == extra + model.bills[-1]["total_tokens"]


@pytest.mark.parametrize("aside", [False, True])
@pytest.mark.parametrize(("mishaps", "lost"), [([], 0), ([429], 0), ([504, 429], 1)])
def test_a_wrapped_client_does_not_charge_the_calls_request_again(model, chat, mishaps, lost, aside):
    (call, reserved), model.mishaps = begin(chat, model, aside=aside), list(mishaps)
    with call:
        call.complete(chat.wrap(OpenAI()).chat.completions.create(**call.request).model_dump())
    check_spent(chat, model, lost * reserved)
    assert chat.state().spent.steps == (0 if aside else 1)


@pytest.mark.parametrize("budget", [Budget(steps=1), Budget(tokens=40_000, steps=1)])
@pytest.mark.parametrize("api", ["anthropic", "gemini"])
def test_nor_do_the_other_wrapped_clients(api, budget):
    pytest.importorskip("anthropic" if api == "anthropic" else "google.genai")
    chat, sent = StatusBar(budget=budget).conversation(), []
    provider = AnthropicProvider() if api == "anthropic" else GeminiProvider()
    provider.handle = lambda request: sent.append(request) or httpx2.Response(200, json={})
    client = chat.wrap(provider.client())
    with chat.begin({"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]}) as call:
        if api == "anthropic":
            client.messages.create(**call.request)
        else:
            client.models.generate_content(model="gemini-2.5-flash", contents=call.request["messages"][0]["content"])
    assert (len(sent), chat.state().spent.steps) == (1, 1)


async def test_a_wrapped_client_under_an_adapter_counts_once(model, chat):
    pytest.importorskip("pydantic_ai")
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from statusbar.integrations.pydantic_ai import StatusBarCapability

    llm = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=chat.wrap(AsyncOpenAI())))
    async with Agent(llm, capabilities=[StatusBarCapability(chat)]).run_stream(model.script()) as result:
        assert await result.get_output() == "Done."
    assert chat.state().spent.steps == 1
    check_spent(chat, model, 0)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_earlier_request_inside_the_block_does_not_hide_the_calls_retries(model, chat, is_wrapped):
    call, reserved = begin(chat, model)
    with call:
        (chat.wrap(OpenAI()) if is_wrapped else OpenAI()).chat.completions.create(**asking(model))
        model.mishaps = [504]
        call.complete(OpenAI().chat.completions.create(**call.request).model_dump())
    check_spent(chat, model, reserved + is_wrapped * model.bills[0]["total_tokens"])


def test_a_fallback_after_a_stream_that_broke_is_another_attempt(model, chat):
    (call, reserved), create = begin(chat, model), OpenAI().chat.completions.create
    with call:
        create(**call.request, stream=True).close()
        call.complete(create(**call.request | {"model": "gpt-4.1-mini"}).model_dump())
    check_spent(chat, model, reserved)


@pytest.mark.parametrize("way", ["tasks", "threads"])
@pytest.mark.parametrize("is_copy", [True, False])
async def test_a_parallel_request_is_charged_if_it_is_a_copy_of_the_calls(model, chat, way, is_copy):
    (call, reserved), model.together = begin(chat, model), threading.Barrier(2)
    requests = call.request, call.request if is_copy else asking(model)
    async with call:
        if way == "tasks":
            client = AsyncOpenAI()
            first = asyncio.create_task(client.chat.completions.create(**requests[0]))
        else:
            client, pool = OpenAI(), ThreadPoolExecutor()
            first = asyncio.wrap_future(pool.submit(copy_context().run, client.chat.completions.create, **requests[0]))
        while not model.requests:
            await asyncio.sleep(0.001)
        await AsyncOpenAI().chat.completions.create(**requests[1])
        await call.acomplete((await first).model_dump())
    assert chat.state().spent.tokens == is_copy * reserved + first.result().usage.total_tokens


def test_a_context_that_outlives_the_reply_is_not_charged(model, chat):
    (call, _), create = begin(chat, model), OpenAI().chat.completions.create
    with call:
        call.complete(create(**call.request).model_dump())
        create(**call.request)
        context = copy_context()
    context.run(create, **call.request)
    check_spent(chat, model, 0)


def test_a_redirect_is_free(model, chat):
    moved = httpx2.MockTransport(lambda _: httpx2.Response(307, headers={"location": f"{model.url}/chat/completions"}))
    http = httpx2.Client(mounts={"all://old.test": moved}, follow_redirects=True)
    with begin(chat, model)[0] as call:
        call.complete(http.post("http://old.test/chat/completions", json=call.request).json())
    check_spent(chat, model, 0)


class Retrying(httpx2.HTTPTransport):
    def handle_request(self, request):
        while (response := super().handle_request(request)).is_error:
            response.close()
        return response


def test_a_transports_own_retries_count_and_stop_at_the_budget(model, chat):
    (call, reserved), model.mishaps = begin(chat, model), [504, 429, 504]
    post, url = httpx2.Client(transport=Retrying()).post, f"{model.url}/chat/completions"
    with call:
        call.complete(post(url, json=call.request).json())
    check_spent(chat, model, 2 * reserved)
    model.mishaps = [504] * 99
    with pytest.raises(BudgetExceeded), begin(chat, model)[0] as call:
        post(url, json=call.request)
    assert model.mishaps and chat.state().spent.tokens <= 40_000


def check_a_lost_attempt_counts(model):
    chat = StatusBar(budget=Budget(tokens=40_000)).conversation()
    (call, reserved), model.mishaps = begin(chat, model), [504]
    with call:
        call.complete(OpenAI().chat.completions.create(**call.request).model_dump())
    check_spent(chat, model, reserved)


def test_another_librarys_patch_may_come_and_go(model, monkeypatch):
    def patched(cls, name, inner):
        monkeypatch.setattr(cls, name, lambda *args, **kwargs: inner(*args, **kwargs))

    check_a_lost_attempt_counts(model)
    pool = sys.modules["httpcore2"].ConnectionPool
    places = (httpx2.Client, "_send_single_request"), (pool, "handle_request")
    originals = [inspect.unwrap(getattr(*place)) for place in places]
    for cls, name in places:
        patched(cls, name, getattr(cls, name))
    check_a_lost_attempt_counts(model)
    for place, original in zip(places, originals, strict=True):  # as when a patch that was made before ours is undone
        monkeypatch.setattr(*place, original)
    check_a_lost_attempt_counts(model)


def test_a_library_whose_method_is_unknown_is_named_and_still_works(model, chat, monkeypatch):
    renamed = [sender._replace(methods=("_gone",)) for sender in senders._SENDERS["httpx2"][:1]]
    monkeypatch.setitem(senders._SENDERS, "httpx2", renamed)
    with pytest.warns(LimitWarning, match="cannot see retries in this version of httpx2.Client"):
        check_a_lost_attempt_counts(model)


LATE = """
import json, sys
from statusbar import Budget, StatusBar

chat = StatusBar(budget=Budget(tokens=40_000)).conversation()
with chat.begin(json.loads(sys.argv[2])) as call:
    reserved = chat.state().spent.tokens
    assert "httpx" not in sys.modules
    import httpx

    call.complete([httpx.post(sys.argv[1], json=call.request) for _ in range(2)][-1].json())
print(chat.state().spent.tokens - reserved)
"""


def test_a_library_that_is_imported_inside_the_call_is_watched(model):
    model.mishaps = [504]
    command = [sys.executable, "-c", LATE, f"{model.url}/chat/completions", json.dumps(asking(model))]
    assert int(subprocess.check_output(command)) == model.bills[-1]["total_tokens"]
