"""What goes out when, and the shapes of stream that providers really send."""

import asyncio
import json
import threading
import time

import httpx2
import pytest

from statusbar.proxy import app, downstream
from statusbar.stores.sqlite import SQLiteStore
from tests.support import chat
from tests.support.events import chunk
from tests.support.providers import sse
from tests.support.proxy import (
    ACME,
    GLOBEX,
    ONE_DIAL,
    WITH_HISTORY,
    AnthropicAgent,
    Chat,
    ChatAgent,
    GeminiAgent,
    ResponsesAgent,
    assert_valid_and_growing,
    stream_of,
)
from tests.support.wire import validate

NO_DIALS = ONE_DIAL.replace("1", "0")
SHARED = ONE_DIAL + 'scope = "shared"\n'
PATHS = {ChatAgent: "/v1/chat/completions", ResponsesAgent: "/v1/responses", AnthropicAgent: "/v1/messages"}


def request_for(loop, stream=True):
    return {"model": "scripted", "stream": stream, "input" if loop is ResponsesAgent else "messages": [chat.user()]}


def talkative(loop, *turns, after=False):
    """A model that says "Dialling." in each turn, before its calls or after them."""

    class Talkative(loop.provider):
        def reply(self, body, turn):
            reply = super().reply(body, turn)
            if isinstance(turn, str):
                return reply
            if loop is ChatAgent:
                reply["choices"][0]["message"]["content"] = "Dialling."
                return reply
            blocks, text = reply.get("output") or reply["content"], {"type": "text", "text": "Dialling."}
            if loop is ResponsesAgent:
                content = [{**text, "type": "output_text", "annotations": []}]
                text = {"type": "message", "id": self.id("msg"), "role": "assistant", "content": content}
            blocks.insert(len(blocks) if after else 1, text)
            return reply

    return Talkative(*turns)


def events_in(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


@pytest.mark.parametrize("loop", WITH_HISTORY)
def test_text_goes_out_at_once_and_calls_wait_for_the_end(live_proxy, loop):
    model, heard = talkative(loop), threading.Event()
    *early, last = map(sse, model.events(model.reply({"messages": []}, [ACME])))

    def paused():
        yield b"".join(early)
        if heard.wait(10):
            yield last

    http = live_proxy(lambda request: chat.event_stream(paused()))
    with http.stream("POST", PATHS[loop], json=request_for(loop)) as response:
        pieces, text = response.iter_text(), ""
        while "Dialling." not in text:
            text += next(pieces)
        assert '"dial"' not in text
        heard.set()
        assert '"dial"' in "".join(pieces)


@pytest.mark.parametrize("loop", WITH_HISTORY)
@pytest.mark.parametrize("after", [False, True])
def test_the_text_of_hidden_turns_is_streamed_but_goes_upstream_once(proxy, loop, after):
    model = talkative(loop, [ACME], [ACME], [ACME, GLOBEX], [ACME], "Sorry.", after=after)
    agent = loop(proxy(model.handle, ONE_DIAL), True).run()
    assert agent.text == ("Dialling.\n\nSorry." if loop is ChatAgent else "Dialling.Sorry.")
    agent.say("Thanks.")
    texts = [json.dumps(context)[:-1] for context in model.contexts]
    assert texts[-1].count("Dialling.") == 4 and all(map(str.startswith, texts[1:], texts))


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_the_upstream_request_and_costs_nothing(live_proxy, tmp_path, stream):
    model, hung_up = Chat([ACME]), threading.Event()

    def hang(request):
        yield b"".join(chat.stream_events(chat.asks(chat.call("dial", merchant="Acme")))[:-1]) if stream else b"{"
        request.extensions["socket"].settimeout(10)
        if request.extensions["socket"].recv(1) == b"":
            hung_up.set()

    def handle(request):
        if "x-hang" not in request.headers:
            return model.handle(request)
        response = chat.event_stream(hang(request))
        response.headers["content-type"] = "text/event-stream" if stream else "application/json"
        return response

    http = live_proxy(handle, SHARED, store=f"sqlite:///{tmp_path}/state.db")
    with pytest.raises(httpx2.ReadTimeout):
        http.post(PATHS[ChatAgent], json=request_for(ChatAgent, stream), headers={"x-hang": "1"}, timeout=0.5)
    assert hung_up.wait(10)
    assert ChatAgent(http).run().dialled == {"Acme": 1}


@pytest.mark.parametrize("loop", [*WITH_HISTORY, GeminiAgent])
@pytest.mark.parametrize("wait", ["held call", "hidden turn"])
def test_a_silence_of_the_proxys_making_is_broken_in_a_way_that_the_sdk_takes(live_proxy, monkeypatch, loop, wait):
    model, beat = loop.provider([ACME], [ACME], "Sorry."), threading.Event()
    queue = downstream.Downstream.queue
    beats = (b'"ping"', b'"keepalive"', b'"delta":{},"finish_reason":null')

    def notice(self, frames):
        if any(frame == b"\n" or any(sign in frame for sign in beats) for frame in frames):
            beat.set()
        queue(self, frames)

    def paused(events):
        early = max(len(events) - 2, 0)
        yield b"".join(events[:early])
        time.sleep(0.3)
        yield events[early]
        assert beat.wait(10)
        yield from events[early + 1 :]

    def handle(request):
        response = model.handle(request)
        if wait == "hidden turn" and len(model.requests) == 3:
            beat.clear()
            assert beat.wait(10)
        held = wait == "held call" and len(model.requests) == 1
        return chat.event_stream(paused(list(response.stream))) if held else response

    monkeypatch.setattr("statusbar.proxy.model.QUIET_SECONDS", 0.02)
    monkeypatch.setattr(downstream.Downstream, "queue", notice)
    agent = loop(live_proxy(handle, ONE_DIAL, path=""), True).run()
    assert (agent.dialled, agent.text) == ({"Acme": 1}, "Sorry.")


def test_chat_calls_that_share_an_index_are_judged_and_numbered_apart(proxy):
    calls = [chat.call("dial", merchant=merchant) for merchant in ("Acme", "Acme", "Globex")]
    events = [chunk({"role": "assistant", "tool_calls": [{"index": 0, **call}]}) for call in calls[:1]]
    events += [chunk({"tool_calls": [{"index": 0, **call}]}) for call in calls[1:]]
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    model = Chat(stream_of(*events, chunk({}, "tool_calls", usage=usage)))
    assert ChatAgent(proxy(model.handle, ONE_DIAL), True).run().dialled == {"Acme": 1, "Globex": 1}


def test_a_chat_stream_may_be_split_anywhere_and_end_with_done_alone(proxy):
    sent = sse(chunk({"content": "退款 \ud83d"}, extra=1)).replace(b"\n", b"\r\n") + b"data: [DONE]\r\n\r\n"
    model = Chat(stream_of(*(sent[at : at + 1] for at in range(len(sent)))))
    text = proxy(model.handle).post(PATHS[ChatAgent], json=request_for(ChatAgent)).text
    first, last = events_in(text)
    assert first == chunk({"content": "退款 \ud83d"}, extra=1)
    assert last["choices"][0]["finish_reason"] == "stop" and text.endswith("data: [DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
def test_the_older_function_call_is_held_back_too(proxy, stream):
    message = {"role": "assistant", "function_call": {"name": "dial", "arguments": '{"merchant": "Acme"}'}}
    whole = httpx2.Response(200, json=chat.completion(message))
    model = Chat(stream_of(chunk(message), chunk({}, "function_call")) if stream else whole)
    text = proxy(model.handle, NO_DIALS).post(PATHS[ChatAgent], json=request_for(ChatAgent, stream)).text
    assert "Acme" not in text and "Done." in text
    assert [message["role"] for message in model.contexts[0]] == ["user", "assistant", "function"]


def test_calls_that_come_inside_message_start_are_judged(proxy):
    model = AnthropicAgent.provider()
    reply = {**model.reply({"messages": [chat.user()]}, [ACME, ACME]), "container": {"id": "box", "expires_at": 1}}
    model.contexts, model.turns = [], [stream_of({"type": "message_start", "message": reply}, {"type": "message_stop"})]
    agent = AnthropicAgent(proxy(model.handle, ONE_DIAL), True).run().say("Thanks.")
    assert agent.dialled == {"Acme": 1}
    assert_valid_and_growing(model)


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        ({"type": "custom_tool_call", "name": "dial", "input": "Acme"}, "custom_tool_call_output"),
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, "shell_call_output"),
        ({"type": "local_shell_call", "action": {"command": ["ls"]}}, "local_shell_call_output"),
        ({"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}}, "apply_patch_call_output"),
        ({"type": "computer_call", "action": {"type": "screenshot"}}, None),
    ],
)
def test_each_kind_of_responses_call_is_refused_in_its_own_form(proxy, call, answer):
    hosted = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    reply = {"id": "resp_0", "status": "completed", "output": [hosted, {**call, "id": "c_1", "call_id": "call_1"}]}
    model = ResponsesAgent.provider(httpx2.Response(200, json=reply))
    http = proxy(model.handle, '[[quotas]]\ntool = "*"\nlimit = 0\n')
    response = http.post("/v1/responses", json=request_for(ResponsesAgent, False))
    assert call["type"] not in response.text
    if answer:
        assert validate("openai_responses", model.requests[1]["input"][-1])["type"] == answer
    else:
        assert "Stopped" in response.text and len(model.requests) == 1


@pytest.mark.parametrize("held", [False, True], ids=["own history", "provider's history"])
@pytest.mark.parametrize("mixed", [False, True], ids=["alone", "beside an allowed call"])
@pytest.mark.parametrize(
    ("call", "answer"),
    [
        ({"type": "computer_call", "action": {"type": "screenshot"}}, "computer_call_output"),
        ({"type": "tool_search_call", "execution": "client", "arguments": {}}, "tool_search_output"),
    ],
)
def test_a_refused_call_whose_result_holds_no_text_is_still_answered(proxy, call, answer, mixed, held):
    def handle(request):
        requests.append(json.loads(request.content))
        output = [] if requests[1:] else [{**call, "id": "c_1", "call_id": "call_1"}, *[dial] * mixed]
        return httpx2.Response(200, json={"id": f"resp_{len(requests)}", "status": "completed", "output": output})

    requests, dial = [], {"type": "function_call", "call_id": "call_2", "name": "dial", "arguments": "{}"}
    http = proxy(handle, f'[[quotas]]\ntool = "{call["type"].removesuffix("_call")}"\nlimit = 0\n')
    first, headers = request_for(ResponsesAgent, False), {"X-Statusbar-Conversation": "a"}
    reply = http.post("/v1/responses", json=first, headers=headers).json()
    assert [item["type"] for item in reply["output"]] == ["function_call" if mixed else "message"]
    news = [{"type": "function_call_output", "call_id": "call_2", "output": "ok"} if mixed else chat.user("Go on.")]
    second = {**first, "input": [*first["input"], *reply["output"], *news]}
    if held:
        second = {**first, "previous_response_id": reply["id"], "input": news}
    http.post("/v1/responses", json=second, headers=headers)
    *_, result = (item for item in requests[1]["input"] if item.get("call_id") == "call_1")
    assert validate("openai_responses", result)["type"] == answer


@pytest.mark.parametrize("loop", WITH_HISTORY)
def test_an_error_event_is_passed_on_and_the_held_calls_are_not(proxy, loop):
    model = loop.provider()
    reply = model.reply({"messages": []}, [ACME])
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    if loop is ResponsesAgent:
        error = {"type": "response.failed", "response": {**reply, "status": "failed", "error": error["error"]}}
    model.turns = [stream_of(*list(model.events(reply))[:-2], error), [ACME]]
    http = proxy(model.handle, SHARED)
    text = http.post(PATHS[loop], json=request_for(loop)).text
    assert "Overloaded" in text and '"dial"' not in text
    assert loop(http).run().dialled == {"Acme": 1}


async def test_a_slow_agent_gets_every_event_in_order_and_holds_the_reader_back():
    sent, frames = [], [b"%d," % number for number in range(2000)]

    async def slow(message):
        await asyncio.sleep(0.001)
        sent.append(message)

    agent = downstream.Downstream(slow)
    for number, frame in enumerate(frames):
        agent.queue([frame])
        if agent.is_behind:
            await agent.flush()
        if number % 700 == 0:
            await asyncio.sleep(0)
    await agent.end_events(b"end")
    assert b"".join(message["body"] for message in sent) == b"".join(frames) + b"end"
    assert [message["more_body"] for message in sent].index(False) == len(sent) - 1
    assert len(sent) < 20 and max(message["body"].count(b",") for message in sent) < 300


def test_a_disconnect_while_the_charge_is_written_leaves_the_call_spent(live_proxy, tmp_path, monkeypatch, caplog):
    admit, writing, gone, written = SQLiteStore.admit, threading.Event(), threading.Event(), threading.Event()

    def slow_admit(*arguments):
        writing.set()
        gone.wait(10)
        admission = admit(*arguments)
        written.set()
        return admission

    def notice_the_disconnect(record):
        if "cut short" in record.getMessage():
            gone.set()
        return True

    monkeypatch.setattr(SQLiteStore, "admit", slow_admit)
    monkeypatch.setattr(app.log, "filters", [notice_the_disconnect])
    caplog.set_level("INFO", app.log.name)
    http = live_proxy(Chat([ACME], [ACME]).handle, SHARED, store=f"sqlite:///{tmp_path}/state.db")
    with http.stream("POST", PATHS[ChatAgent], json=request_for(ChatAgent)):
        assert writing.wait(10)
    assert gone.wait(10) and written.wait(10)
    assert ChatAgent(http).run().dialled == {}
