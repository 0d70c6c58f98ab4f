import gc
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google import genai

from statusbar import Quota, StatusBar
from tests.support.apis import bars_in
from tests.support.providers import DIAL, GeminiProvider, each_extends_the_last, typed_phone

PROMPT = "Get my refund."


@pytest.fixture
def bar():
    return StatusBar([Quota("dial", 3, per="merchant")])


@pytest.fixture
def conversation(bar):
    return bar.conversation()


def sender(client, chat, stream, tools):
    if chat:
        session = client.chats.create(model="m", config={"tools": tools})
        return session.send_message_stream if stream else session.send_message
    method = client.models.generate_content_stream if stream else client.models.generate_content
    return lambda prompt: method(model="m", contents=prompt, config={"tools": tools})


def check(provider, dialled):
    assert len(dialled) == 3
    assert ["2/3" in bars_in(provider.contexts[1])[-1], "3/3" in bars_in(provider.contexts[2])[-1]] == [True, True]
    assert each_extends_the_last(provider.contexts)
    assert all(list(part) == ["functionResponse"] for part in provider.contexts[3][-1]["parts"])
    assert provider.contexts[3][1]["parts"][0]["thoughtSignature"] == "-_-_c2ln"


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_automatic_function_calling(conversation, chat, stream):
    provider, (dial, dialled) = GeminiProvider(*[[DIAL, DIAL]] * 3), typed_phone(conversation)
    list(sender(conversation.wrap(provider.client()), chat, stream, [dial])(PROMPT))
    check(provider, dialled)


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("stream", [False, True])
async def test_async_automatic_function_calling(conversation, chat, stream):
    provider, (dial, dialled) = GeminiProvider(*[[DIAL, DIAL]] * 3), typed_phone(conversation)
    response = await sender(conversation.wrap(provider.client()).aio, chat, stream, [dial])(PROMPT)
    if stream:
        assert [chunk async for chunk in response]
    check(provider, dialled)


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_counts_across_messages_and_a_second_chat_starts_at_zero(bar, stream):
    provider, (dial, dialled) = GeminiProvider(*[[DIAL], [DIAL], "No luck."] * 3), typed_phone(bar)
    client = bar.wrap(provider.client())
    send = sender(client, True, stream, [dial])
    with bar.conversation():
        list(send(PROMPT))
        list(send("Try again."))
    assert len(dialled) == 3 and each_extends_the_last(provider.contexts)
    with bar.conversation():
        list(sender(client, True, stream, [dial])(PROMPT))
    assert len(dialled) == 5 and "2/3" in bars_in(provider.contexts[-1])[-1]


def test_the_chats_own_history_holds_no_bar(conversation):
    provider, (dial, _) = GeminiProvider([DIAL]), typed_phone(conversation)
    chat = conversation.wrap(provider.client()).chats.create(model="m", config={"tools": [dial]})
    chat.send_message(PROMPT)
    assert bars_in(provider.contexts[-1]) and not bars_in([content.model_dump() for content in chat.get_history()])


def test_a_raised_refusal_is_still_a_refusal_in_the_sdks_wording():
    conversation = StatusBar([Quota("dial", 1, on_limit="raise")]).conversation()
    provider, (dial, _) = GeminiProvider([DIAL], [DIAL]), typed_phone(conversation)
    sender(conversation.wrap(provider.client()), False, False, [dial])(PROMPT)
    assert "1/1" in bars_in(provider.contexts[-1])[-1]


@pytest.mark.parametrize("vertexai", [False, True])
def test_write_todos_as_a_callable(bar, vertexai):
    provider = GeminiProvider([("write_todos", {"todos": [{"content": "refund", "status": "in progress"}]})])
    sender(bar.wrap(provider.client(vertexai=vertexai)), False, False, [bar.write_todos])(PROMPT)
    assert "in_progress" in json.dumps(provider.requests[0]["tools"])
    assert "refund" in bars_in(provider.contexts[1])[-1] and "TODO list saved" in json.dumps(provider.contexts[1])


def test_the_todo_schema_is_a_tool_the_sdk_sends(bar):
    provider = GeminiProvider()
    sender(bar.wrap(provider.client()), False, False, [bar.todo_schema("gemini")])(PROMPT)
    assert provider.requests[0]["tools"][0]["functionDeclarations"][0]["name"] == "write_todos"


def test_the_original_is_untouched_wrapping_twice_is_once_and_other_routes_pass_through(bar):
    provider = GeminiProvider()
    original = provider.client()
    client = bar.wrap(bar.wrap(original))
    client.models.generate_content(model="m", contents=PROMPT)
    client.models.count_tokens(model="m", contents=PROMPT)
    original.models.generate_content(model="m", contents=PROMPT)
    assert type(client) is genai.Client and [len(bars_in(request)) for request in provider.requests] == [1, 0, 0]
    with pytest.raises(TypeError, match="the client itself"):
        bar.wrap(original.models)


@pytest.fixture
def loopback():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.headers["x-team"], json.loads(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(GeminiProvider().reply(received[-1][1], "Done.")).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = {"base_url": f"http://127.0.0.1:{server.server_port}", "headers": {"x-team": "refunds"}}
        yield lambda: genai.Client(api_key="test", http_options=options), received
        server.shutdown()


async def test_the_sdks_default_transports_survive_the_collection_of_either_client(bar, loopback):
    connect, received = loopback
    client, kept = bar.wrap(connect()), connect()
    bar.wrap(kept)
    gc.collect()
    client.models.generate_content(model="m", contents=PROMPT)
    kept.models.generate_content(model="m", contents=PROMPT)
    async with bar.wrap(kept.aio) as aio:
        await aio.models.generate_content(model="m", contents=PROMPT)
    assert [(team, len(bars_in(body))) for team, body in received] == [("refunds", 1), ("refunds", 0), ("refunds", 1)]
