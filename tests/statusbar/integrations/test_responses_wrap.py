import httpx2
import pytest
from openai import AzureOpenAI
from openai.lib.responses_tool_runner import (
    AsyncRegisteredFunction,
    AsyncResponsesToolRunner,
    RegisteredFunction,
    ResponsesToolRunner,
)

from statusbar import Quota, StatusBar
from tests.support.apis import bars_in
from tests.support.providers import DIAL, ResponsesProvider, each_extends_the_last, typed_phone

PARAMETERS = {"type": "object", "properties": {"merchant": {"type": "string"}}, "required": ["merchant"]}
TOOL = {"type": "function", "name": "dial", "parameters": PARAMETERS, "strict": False}
REQUEST = {"model": "m", "input": "Get my refund."}
MODES = [{}, {"stream": True}, {"stream": True, "eager": True}]


@pytest.fixture
def bar():
    return StatusBar([Quota("dial", 3, per="merchant")])


def check(provider, dialled):
    assert len(dialled) == 3
    assert ["2/3" in bars_in(provider.contexts[1])[-1], "3/3" in bars_in(provider.contexts[2])[-1]] == [True, True]
    assert each_extends_the_last(provider.contexts)


@pytest.mark.parametrize("mode", MODES)
def test_the_sdks_tool_runner(bar, mode):
    provider, (dial, dialled) = ResponsesProvider(*[[DIAL, DIAL]] * 3), typed_phone(bar)
    function = RegisteredFunction(TOOL, lambda arguments: str(dial(**arguments)), independent=True)
    ResponsesToolRunner(functions=[function]).run(bar.wrap(provider.client()), REQUEST, max_steps=5, **mode)
    check(provider, dialled)


@pytest.mark.parametrize("mode", MODES)
async def test_the_sdks_async_tool_runner(bar, mode):
    provider, (dial, dialled) = ResponsesProvider(*[[DIAL, DIAL]] * 3), typed_phone(bar)

    async def execute(arguments):
        return str(dial(**arguments))

    runner = AsyncResponsesToolRunner(functions=[AsyncRegisteredFunction(TOOL, execute, independent=True)])
    await runner.run(bar.wrap(provider.client(True)), REQUEST, max_steps=5, **mode)
    check(provider, dialled)


def streamed(client):
    with client.responses.stream(**REQUEST) as stream:
        return stream.get_final_response()


def read_late(client):
    with client.responses.with_streaming_response.create(**REQUEST) as response:
        return response.parse()


@pytest.mark.parametrize(
    "send",
    [
        streamed,
        read_late,
        lambda client: client.responses.parse(**REQUEST),
        lambda client: client.responses.with_raw_response.create(**REQUEST).parse(),
        lambda client: client.with_options(timeout=5).responses.create(**REQUEST),
    ],
)
def test_every_way_to_send_can_be_continued_by_id(bar, send):
    provider = ResponsesProvider([DIAL])
    client = bar.wrap(provider.client())
    assert bar.state({"previous_response_id": send(client).id}, "openai_responses").calls == {"dial": 1}


async def test_async_conversations_and_background_responses(bar):
    provider = ResponsesProvider([DIAL])
    client = bar.wrap(provider.client(True))
    conversation = await client.conversations.create()
    queued = await client.responses.create(**REQUEST, conversation=conversation.id, background=True)
    await client.responses.retrieve(queued.id)
    found = bar.state({"conversation": conversation.id}, "openai_responses")
    assert found.calls == {"dial": 1} and found.complete


def test_azure(bar):
    provider = ResponsesProvider([DIAL])
    http = httpx2.Client(transport=httpx2.MockTransport(provider.handle))
    client = bar.wrap(
        AzureOpenAI(api_key="test", api_version="v", azure_endpoint="http://model.test", http_client=http)
    )
    response = client.responses.create(**REQUEST)
    output = {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": "no answer"}
    client.responses.create(model="m", input=[output], previous_response_id=response.id)
    assert type(client) is AzureOpenAI and "1/3" in bars_in(provider.requests[-1])[0]
