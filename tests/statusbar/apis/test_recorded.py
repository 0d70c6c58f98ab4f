"""Traffic recorded from the real providers."""

import json
import re

import httpx2
import pytest

from statusbar import StatusBar
from statusbar.apis import api_named
from statusbar.apis.sse import EventDecoder
from tests.support.apis import APIS, FIELD, bars_in
from tests.support.providers import AnthropicProvider, GeminiProvider, ResponsesProvider
from tests.support.wire import order_of, validate

every_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture
def recordings(data_dir, api):
    files = sorted((data_dir / "wire").glob(f"{api}--*.json"))
    assert files
    return [[one for one in json.loads(file.read_text())["exchanges"] if one["status"] == 200] for file in files]


def without_bars(value):
    """Written apart from the APIs' own `detach`."""
    if isinstance(value, str):
        return re.sub(r"(\n\n)?<agent_status>\n.*</agent_status>$", "", value, flags=re.DOTALL)
    if isinstance(value, list):
        return [
            without_bars(item)
            for item in value
            if not (isinstance(item, dict) and str(item.get("text")).startswith("<agent_status>"))
        ]
    if isinstance(value, dict):
        return {key: without_bars(item) for key, item in value.items() if key != "agent_status"}
    return value


def is_result(message):
    return bool(re.search(r'"role": "tool"|"(function_call_output|tool_result|functionResponse)"', json.dumps(message)))


@every_api
def test_accepted_requests_gain_a_bar_and_nothing_else(api, recordings):
    field, tails, prefixes = FIELD[api], 0, 0
    for exchanges in recordings:
        bar, earlier, earlier_sent = StatusBar(), None, None
        for request in (exchange["request"] for exchange in exchanges):
            sent = bar.project(request, api)
            assert json.dumps(without_bars(sent)) == json.dumps(request)
            assert order_of(api, sent) == order_of(api, request)
            for message, original in zip(sent[field], request[field], strict=True):
                if message != original:
                    validate(api, message)
            if results := [message for message in sent[field] if is_result(message)]:
                assert len(bars_in(results[-1])) == 1
                tails += 1
            if earlier and request[field][: len(earlier)] == earlier:
                assert sent[field][: len(earlier)] == earlier_sent
                prefixes += 1
            earlier, earlier_sent = request[field], sent[field]
    assert tails >= 4 and prefixes >= 3


@every_api
def test_the_todo_schema_is_valid_for_the_sdk(api):
    schema = StatusBar().todo_schema(api)
    checked = validate(api, schema, "tool")
    assert (checked.model_dump(by_alias=True, exclude_unset=True) if api == "gemini" else checked) == schema


@every_api
def test_the_type_check_can_fail(api):
    part = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": 5}]}
    with pytest.raises(ValueError, match="validation error"):
        validate(api, {"role": "user", "content": [part]})


class Replay(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Serves a recorded response in pieces that cut across events, and counts those taken."""

    def __init__(self, exchange):
        self.streamed = "response_sse" in exchange
        self.data = (exchange["response_sse"] if self.streamed else json.dumps(exchange["response"])).encode()
        self.taken = 0

    def __iter__(self):
        for start in range(0, len(self.data), 97):
            self.taken += 1
            yield self.data[start : start + 97]

    async def __aiter__(self):
        for piece in self:
            yield piece

    def response(self):
        kind = "text/event-stream" if self.streamed else "application/json"
        return httpx2.Response(200, headers={"content-type": kind}, stream=self)


def send(api, exchange, bar, asynchronous):
    replay, request = Replay(exchange), exchange["request"]
    provider = {"anthropic": AnthropicProvider, "gemini": GeminiProvider}.get(api, ResponsesProvider)(replay.response())
    client = provider.client() if api == "gemini" else provider.client(asynchronous)
    client = bar.wrap(client) if bar else client
    if api == "gemini":
        models = client.aio.models if asynchronous else client.models
        method = models.generate_content_stream if replay.streamed else models.generate_content
        return replay, provider, method(model="m", contents=request["contents"])
    resource = (
        client.messages
        if api == "anthropic"
        else client.responses
        if api == "openai_responses"
        else client.chat.completions
    )
    required = {"max_tokens": 1} if api == "anthropic" else {}
    return (
        replay,
        provider,
        resource.create(model="m", stream=replay.streamed, extra_body=request, **{FIELD[api]: []}, **required),
    )


async def received(api, exchange, bar, asynchronous):
    """Each object that the caller got, with how much of the response had been taken by then; and the body sent."""
    replay, provider, response = send(api, exchange, bar, asynchronous)
    response = await response if asynchronous else response
    if replay.streamed and asynchronous:
        got = [(event.model_dump(warnings=False), replay.taken) async for event in response]
    else:
        got = [
            (event.model_dump(warnings=False), replay.taken) for event in (response if replay.streamed else [response])
        ]
    return got, provider.requests[0]


@every_api
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_responses_reach_the_caller_unchanged_and_no_later(api, recordings, asynchronous):
    streams = with_bars = 0
    for exchanges in recordings:
        bar = StatusBar()
        for exchange in exchanges:
            bare, bare_request = await received(api, exchange, None, asynchronous)
            wrapped, request = await received(api, exchange, bar, asynchronous)
            assert wrapped == bare
            assert without_bars(request) == bare_request
            streams += len({taken for _, taken in wrapped}) > 1
            with_bars += bool(bars_in(request))
    assert streams >= 2 and with_bars >= 4


def added_up(api, exchange):
    reader = api_named(api).stream_reader()
    for event in EventDecoder().feed(exchange["response_sse"].encode()):
        reader.feed(event)
    return reader.body()


@every_api
def test_a_stream_adds_up_to_the_calls_that_the_next_request_carries(api, recordings):
    reading = api_named(api)
    streamed = [exchanges for exchanges in recordings if exchanges[1:] and "response_sse" in exchanges[0]]
    assert streamed
    for first, second, *_ in streamed:
        body = added_up(api, first)
        made, carried = (
            [call[1:] for message in messages for call in reading.read(message).calls]
            for messages in (reading.reply({}, body).messages, second["request"][FIELD[api]])
        )
        assert made and made == carried
        [billed] = reading.billing.billed({}, body)
        assert billed.units["input_tokens"] > 0 and billed.units["output_tokens"] > 0


@pytest.mark.parametrize("api", ["anthropic"])
def test_an_anthropic_stream_adds_up_as_the_sdk_adds_it(api, recordings):
    streamed = [exchange for exchanges in recordings for exchange in exchanges if "response_sse" in exchange]
    assert streamed
    for exchange in streamed:
        client = AnthropicProvider(Replay(exchange).response()).client()
        with client.messages.stream(model="m", max_tokens=1, messages=[]) as stream:
            expected = stream.get_final_message()
        assert type(expected).model_validate(added_up(api, exchange)).model_dump() == expected.model_dump()


@pytest.mark.parametrize("api", ["openai_responses"])
async def test_a_recorded_chain_of_response_ids_is_counted(api, recordings):
    (chain,) = [
        exchanges for exchanges in recordings if exchanges and "previous_response_id" in exchanges[-1]["request"]
    ]
    bar = StatusBar()
    for exchange in chain:
        _, request = await received(api, exchange, bar, False)
    assert bars_in(request) == ["get_weather: 2 calls"]
