import json
import subprocess
import sys

import httpx
import httpx2
import pytest
from openai import AsyncAzureOpenAI, AzureOpenAI, BadRequestError, OpenAI

from statusbar import Quota, StatusBar
from tests.support.chat import (
    Scripted,
    answer,
    asks,
    body,
    call,
    completion,
    dials,
    last_bar,
    on_a_new_thread,
    phone,
    user,
)

DIAL = Quota("dial", 3, per="merchant")
HISTORY = [user(), *dials("Acme", "Acme", "Acme")]


def with_stream_helper(client, request):
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion()


def with_streaming_response(client, request):
    with client.chat.completions.with_streaming_response.create(**request) as response:
        return response.parse()


@pytest.mark.parametrize(
    "send",
    [
        lambda client, request: client.chat.completions.create(**request),
        lambda client, request: list(client.chat.completions.create(**request, stream=True)),
        lambda client, request: client.chat.completions.parse(**request),
        lambda client, request: client.chat.completions.with_raw_response.create(**request).parse(),
        lambda client, request: client.with_options(timeout=5).chat.completions.create(**request),
        with_stream_helper,
        with_streaming_response,
    ],
)
def test_every_way_to_send_carries_the_bar(send):
    chat, model = StatusBar([DIAL]).conversation(), Scripted()
    assert send(chat.wrap(model.client()), body(HISTORY))
    assert "3/3" in last_bar(model.requests[0])
    assert on_a_new_thread(lambda: phone(chat)[0]("Acme")).startswith("Not run: the limit")


@pytest.mark.parametrize("stream", [False, True])
async def test_async(stream):
    chat, model = StatusBar([DIAL]).conversation(), Scripted()
    response = await chat.wrap(model.async_client()).chat.completions.create(**body(HISTORY), stream=stream)
    assert [chunk async for chunk in response] if stream else response.choices
    assert "3/3" in last_bar(model.requests[0])
    assert on_a_new_thread(lambda: phone(chat)[0]("Acme")).startswith("Not run: the limit")


def test_the_type_is_kept_the_original_is_untouched_and_wrapping_twice_is_once():
    bar, model = StatusBar([DIAL]), Scripted()
    original = model.client()
    wrapped = bar.wrap(bar.wrap(original))
    assert type(wrapped) is OpenAI
    original.chat.completions.create(**body(HISTORY))
    wrapped.chat.completions.create(**body(HISTORY))
    assert model.requests == [body(HISTORY), StatusBar([DIAL]).project(body(HISTORY))]


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_the_clients_own_mounts_hooks_headers_and_timeout_are_used(library):
    seen, hooked = [], []

    def handle(request):
        seen.append(request)
        return library.Response(200, json=completion(answer()))

    http = library.Client(
        mounts={"http://model.test": library.MockTransport(handle)},
        headers={"x-team": "billing"},
        event_hooks={"request": [hooked.append]},
        timeout=7,
    )
    client = StatusBar([DIAL]).wrap(OpenAI(api_key="key", base_url="http://model.test/v1", http_client=http))
    client.chat.completions.create(**body(HISTORY), extra_body={"novel": "字"})
    (request,) = seen
    assert hooked == seen and request.extensions["timeout"]["read"] == 7
    assert (request.headers["x-team"], request.headers["authorization"]) == ("billing", "Bearer key")
    assert int(request.headers["content-length"]) == len(request.content)
    assert json.loads(request.content)["novel"] == "字"
    client.close()
    assert http.is_closed


async def test_azure():
    model = Scripted()
    options = {"api_key": "key", "api_version": "2026-01-01", "azure_endpoint": "http://model.test"}
    transport = httpx2.MockTransport(model.handle)
    blocking = StatusBar([DIAL]).wrap(AzureOpenAI(**options, http_client=httpx2.Client(transport=transport)))
    awaited = StatusBar([DIAL]).wrap(AsyncAzureOpenAI(**options, http_client=httpx2.AsyncClient(transport=transport)))
    blocking.chat.completions.create(**body(HISTORY))
    await awaited.chat.completions.create(**body(HISTORY))
    assert (type(blocking), type(awaited)) == (AzureOpenAI, AsyncAzureOpenAI)
    assert ["3/3" in last_bar(request) for request in model.requests] == [True, True]


def test_http_retries_send_the_same_bytes_and_spend_nothing():
    busy = httpx2.Response(429, headers={"retry-after-ms": "1"}, json={})
    replies = iter([busy, busy, asks(call("dial", merchant="Acme"))])
    chat, model = StatusBar([DIAL]).conversation(), Scripted(lambda request: next(replies))
    chat.wrap(model.client()).chat.completions.create(**body(HISTORY[:5]))
    assert model.requests == [model.requests[0]] * 3
    assert phone(chat)[0]("Acme") == "busy"


def test_other_routes_errors_and_odd_responses_pass_through():
    replies = iter(
        [
            httpx2.Response(200, json={"data": []}),
            httpx2.Response(400, json={}),
            httpx2.Response(200, json={"choices": 5}),
        ]
    )
    model = Scripted(lambda request: next(replies))
    client = StatusBar([DIAL]).wrap(model.client())
    client.moderations.create(input="<agent_status>")
    assert model.requests == [{"input": "<agent_status>"}]
    with pytest.raises(BadRequestError):
        client.chat.completions.create(**body(HISTORY))
    assert client.chat.completions.create(**body(HISTORY)).choices == 5


def test_something_that_is_no_client_is_named():
    with pytest.raises(TypeError, match=r"dict.*bar\.project"):
        StatusBar().wrap({})


def test_importing_loads_no_sdk():
    heavy = "openai anthropic httpx httpx2 tiktoken typer redis harness opentelemetry"
    code = f"import sys, statusbar; statusbar.StatusBar(); print([m for m in {heavy!r}.split() if m in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
