"""What a wrapped client tells of a stream, when, and at what cost."""

import json

import httpx2
import pytest
from openai import OpenAI

from statusbar import StatusBar
from statusbar.apis import APIS, api_named
from statusbar.integrations.replies import awatch, watch
from tests.support.streams import counted_work, frames, inserts

every_api = pytest.mark.parametrize("api", APIS)
STREAM = {"content-type": "text/event-stream"}


class Listener:
    def __init__(self, api):
        self.api, self.calls, self.bodies = api_named(api), [], []

    def saw(self, calls):
        self.calls += calls

    def finish(self, body):
        self.bodies.append(body)

    async def afinish(self, body):
        self.finish(body)

    def end(self):
        self.ended = True

    async def aend(self):
        self.end()

    def final_calls(self):
        return [
            call for message in self.api.reply({}, self.bodies[-1]).messages for call in self.api.read(message).calls
        ]


def watched(api, events):
    listener, response = Listener(api), httpx2.Response(200, headers=STREAM, content=iter(frames(events)))
    watch(response, listener)
    return listener, response


@every_api
def test_each_call_is_told_once_before_its_last_chunk_and_the_body_at_most_twice(api):
    events = inserts(api, calls=20, rows=3)
    listener, response = watched(api, events)
    known = [len(listener.calls) for _ in response.iter_bytes()]
    closing = [index for index, event in enumerate(events) if closes_a_call(event)]
    assert [known.index(count + 1) for count in range(20)] == closing
    assert listener.calls == listener.final_calls()
    assert listener.calls[7] == ("call_7", "insert", {"rows": [{"id": 0}, {"id": 1}, {"id": 2}]})
    [billed] = listener.api.billing.billed({}, listener.bodies[-1])
    assert len(listener.bodies) <= 2 and billed.units == {"input_tokens": 5, "output_tokens": 7}


def closes_a_call(event):
    marks = ('"arguments": "]}"', "output_item.done", "content_block_stop", '"willContinue": false')
    return any(mark in json.dumps(event) for mark in marks)


@every_api
@pytest.mark.parametrize("grown", ["calls", "rows"])
def test_ten_times_the_stream_is_ten_times_the_work(api, grown):
    def work(size):
        _, response = watched(api, inserts(api, **{"calls": 1, "rows": 1, grown: size}))
        with counted_work() as counted:
            response.read()
        return counted

    small, large = work(30), work(300)
    assert large.calls < 12 * small.calls and large.parsed <= 12 * small.parsed


def test_a_wrapped_client_is_linear_too():
    def work(calls):
        stream = frames(inserts("openai_chat", calls, rows=1))
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=STREAM, content=iter(stream)))
        client = StatusBar().wrap(OpenAI(api_key="k", http_client=httpx2.Client(transport=transport)))
        create = client.chat.completions.with_streaming_response.create
        with create(model="m", messages=[], stream=True) as response, counted_work() as counted:
            response.read()
        return counted.calls

    work(1)  # the first reply loads modules
    assert work(300) < 12 * work(30)


def test_a_server_that_repeats_its_finish_and_usage_gets_few_bodies_and_the_last_is_whole():
    events = inserts("openai_chat", calls=30, rows=1)
    *fragments, finish, usage = events
    listener, response = watched(
        "openai_chat", [e for at in range(30) for e in (*fragments[3 * at :][:3], finish, usage)]
    )
    response.read()
    assert len(listener.bodies) == 3 and len(listener.final_calls()) == len(listener.calls) == 30


@every_api
async def test_a_caller_that_closes_the_stream_early_leaves_a_body_with_its_calls(api):
    async def chunks():
        for frame in frames(inserts(api, calls=5, rows=1)):
            yield frame

    listener, response = Listener(api), httpx2.Response(200, headers=STREAM, content=chunks())
    await awatch(response, listener)
    reading = response.aiter_bytes()
    while len(listener.calls) < 3:
        await anext(reading)
    await response.aclose()
    await reading.aclose()
    assert listener.final_calls() == listener.calls


@pytest.mark.parametrize("arguments", [r'{"a": "}\"}\\", "b": {"c": "{"}}', '{"a": "\\\\\\\\"}', " {}"])
def test_chat_arguments_close_at_their_last_brace_wherever_they_are_cut(arguments):
    for size in range(1, 5):
        reader, pieces = api_named("openai_chat").stream_reader(), range(0, len(arguments), size)
        parts = [{"name": "dial"}, *({"arguments": arguments[at : at + size]} for at in pieces)]
        *before, last = [reader.feed({"choices": [{"delta": {"tool_calls": [{"function": part}]}}]}) for part in parts]
        assert not any(before) and last[0].arguments == json.loads(arguments)
