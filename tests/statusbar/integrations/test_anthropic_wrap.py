import base64
import json
import struct
import zlib

import anthropic
import httpx2
import pytest
from anthropic import beta_async_tool, beta_tool

from statusbar import Quota, StatusBar
from tests.support.apis import bars_in
from tests.support.providers import DIAL, AnthropicProvider, each_extends_the_last, typed_phone

REQUEST = {"model": "m", "max_tokens": 100, "messages": [{"role": "user", "content": "Get my refund."}]}
MODES = [{}, {"thread": False}, {"stream": True}, {"stream": True, "run_tools_eagerly": True}]


@pytest.fixture
def bar():
    return StatusBar([Quota("dial", 3, per="merchant")])


@pytest.fixture
def chat(bar):
    return bar.conversation()


def check(provider, dialled, mode):
    assert len(dialled) == 3
    assert ["2/3" in bars_in(provider.contexts[1])[-1], "3/3" in bars_in(provider.contexts[2])[-1]] == [True, True]
    assert each_extends_the_last(provider.contexts)
    assert len(provider.requests[-1]["messages"]) == (7 if "thread" in mode else 1)


@pytest.mark.parametrize("mode", MODES)
def test_the_tool_runner(chat, mode):
    provider, (dial, dialled) = AnthropicProvider(*[[DIAL, DIAL]] * 3), typed_phone(chat)
    chat.wrap(provider.client()).beta.messages.tool_runner(**REQUEST, tools=[beta_tool(dial)], **mode).until_done()
    check(provider, dialled, mode)


@pytest.mark.parametrize("mode", MODES)
async def test_the_async_tool_runner(chat, mode):
    provider, dialled = AnthropicProvider(*[[DIAL, DIAL]] * 3), []

    @beta_async_tool
    @chat.guard
    async def dial(merchant: str) -> str:
        """Phone a merchant."""
        dialled.append(merchant)
        return "no answer"

    await chat.wrap(provider.client(True)).beta.messages.tool_runner(**REQUEST, tools=[dial], **mode).until_done()
    check(provider, dialled, mode)


def test_an_eager_call_is_charged_while_the_stream_is_still_open(chat):
    provider, pulled = AnthropicProvider([DIAL] * 4), []

    @beta_tool
    @chat.guard
    def dial(merchant: str) -> str:
        """Phone a merchant."""
        pulled.append(provider.pulled)
        return "no answer"

    client = chat.wrap(provider.client())
    client.beta.messages.tool_runner(**REQUEST, tools=[dial], stream=True, run_tools_eagerly=True).until_done()
    assert len(set(pulled)) == len(pulled) == 3
    assert "3/3" in bars_in(provider.requests[1])[0]


@pytest.mark.parametrize("name", [None, "ada"])
@pytest.mark.parametrize("stream", [False, True])
def test_the_replay_after_a_thread_expires_has_the_same_bars(name, stream):
    ticks = iter(range(100))  # a bar that was made again would differ
    bar = StatusBar([Quota("dial", 3, per="merchant")], rows=[lambda: ("tick", str(next(ticks)))])
    provider, (dial, dialled) = AnthropicProvider(*[[DIAL]] * 5), typed_phone(bar)
    client = bar.wrap(provider.client())
    with bar.conversation(name):
        for turn, reply in enumerate(
            client.beta.messages.tool_runner(**REQUEST, tools=[beta_tool(dial)], stream=stream)
        ):
            if stream:
                reply.until_done()
            if turn == 2:
                provider.held.clear()
    assert [len(request["messages"]) for request in provider.requests] == [1, 1, 1, 7, 1, 1]
    assert each_extends_the_last(provider.contexts)
    assert len(dialled) == 3 and "3/3" in bars_in(provider.contexts[3])[-1]


def test_so_has_a_replay_from_a_third_process(tmp_path):
    ticks, provider = iter(range(100)), AnthropicProvider(*[[DIAL]] * 5)

    def send(messages, thread):
        bar = StatusBar([Quota("dial", 9)], f"sqlite:///{tmp_path}/s.db", rows=[lambda: ("tick", str(next(ticks)))])
        with bar.conversation("ada"):
            reply = bar.wrap(provider.client()).beta.messages.create(**{**REQUEST, "messages": messages}, thread=thread)
        answer = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": reply.id}
        history.extend([{"role": "assistant", "content": reply.content}, {"role": "user", "content": [answer]}])
        return {"type": "continue", "previous_message_id": reply.id}

    history = list(REQUEST["messages"])
    thread = send(history, {"type": "create"})
    for _ in range(2):
        thread = send(history[-1:], thread)
    send(history, {"type": "create"})
    assert each_extends_the_last(provider.contexts) and "3/9" in bars_in(provider.contexts[-1])[-1]


def test_write_todos_as_a_runner_tool(bar):
    provider = AnthropicProvider([("write_todos", {"todos": [{"content": "refund", "status": "in progress"}]})])
    client = bar.wrap(provider.client())
    client.beta.messages.tool_runner(**REQUEST, tools=[beta_tool(bar.write_todos)]).until_done()
    assert "in_progress" in json.dumps(provider.requests[0]["tools"])
    assert "refund" in bars_in(provider.requests[1])[0] and "TODO list saved" in json.dumps(provider.requests[1])


def streamed(client):
    with client.messages.stream(**REQUEST) as stream:
        return stream.get_final_message()


@pytest.mark.parametrize(
    "send",
    [
        streamed,
        lambda client: client.messages.parse(**REQUEST),
        lambda client: client.beta.messages.create(**REQUEST),
        lambda client: client.messages.with_raw_response.create(**REQUEST).parse(),
        lambda client: client.with_options(timeout=5).messages.create(**REQUEST),
    ],
)
def test_every_way_to_send_carries_the_bar(bar, send):
    provider = AnthropicProvider([DIAL])
    assert send(bar.wrap(provider.client())).content[-1].name == "dial"
    assert bars_in(provider.requests[0])


def test_the_original_its_settings_and_its_middleware_are_kept(bar):
    provider, seen = AnthropicProvider(), []

    def own(request, call_next):
        seen.append(request.json)
        return call_next(request)

    original = provider.client(timeout=7, middleware=[own])
    client = bar.wrap(bar.wrap(original))
    client.messages.create(**REQUEST)
    original.messages.create(**REQUEST)
    assert type(client) is type(original) and client.timeout == 7 and len(seen) == 2
    assert [len(bars_in(request)) for request in provider.requests] == [1, 0]


def test_retries_send_the_same_body_and_other_routes_pass_through(bar):
    provider = AnthropicProvider(httpx2.Response(529, headers={"retry-after-ms": "1"}))
    client = bar.wrap(provider.client())
    client.messages.create(**REQUEST)
    client.messages.count_tokens(model="m", messages=REQUEST["messages"])
    first, second, counted = provider.requests
    assert first == second and bars_in(first) and not bars_in(counted)


def test_a_resource_is_not_a_client(bar):
    with pytest.raises(TypeError, match="the client itself"):
        bar.wrap(AnthropicProvider().client().messages)


def aws_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in [(b":message-type", b"event"), (b":event-type", b"chunk")]
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


class CloudProvider(AnthropicProvider):
    def handle(self, request):
        if not request.url.path.endswith("invoke-with-response-stream"):
            return super().handle(request)
        self.requests.append(body := json.loads(request.content))
        frames = map(aws_frame, self.events(self.reply(body, self.turns.pop(0))))
        return httpx2.Response(200, headers={"content-type": "application/vnd.amazon.eventstream"}, content=frames)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (anthropic.AnthropicBedrock, {"api_key": "test", "aws_region": "us-east-1"}),
        (anthropic.AnthropicVertex, {"access_token": "test", "region": "us-east5", "project_id": "p"}),
        (anthropic.AnthropicFoundry, {"api_key": "test"}),
    ],
)
def test_cloud_clients(bar, cls, options, stream):
    if stream and cls is anthropic.AnthropicBedrock:
        pytest.importorskip("botocore")
    provider = CloudProvider([DIAL])
    client = bar.wrap(cls(base_url="http://model.test", http_client=provider.http(), **options))
    list(client.messages.create(**REQUEST, stream=stream, extra_body={"thread": {"type": "create"}}))
    assert type(client) is cls and bars_in(provider.requests[0])
    following = {"messages": [], "thread": {"type": "continue", "previous_message_id": next(iter(provider.held))}}
    assert bar.state(following, "anthropic").calls == {"dial": 1}
