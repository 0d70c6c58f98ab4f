import hashlib
import re

import httpx2
import pytest
from openai import AsyncOpenAI, AzureOpenAI, OpenAI
from openai.lib.responses_tool_runner import (
    AsyncRegisteredFunction,
    AsyncResponsesToolRunner,
    RegisteredFunction,
    ResponsesToolRunner,
)
from openai.providers import bedrock

from statusbar import Budget, NoConversation, Quota, StatusBar
from tests.support.apis import bars_in
from tests.support.providers import DIAL, ResponsesProvider, each_extends_the_last, typed_phone

PARAMETERS = {"type": "object", "properties": {"merchant": {"type": "string"}}, "required": ["merchant"]}
TOOL = {"type": "function", "name": "dial", "parameters": PARAMETERS, "strict": False}
REQUEST = {"model": "m", "input": "Get my refund."}
MODES = [{}, {"stream": True}, {"stream": True, "eager": True}]


@pytest.fixture
def bar():
    return StatusBar([Quota("dial", 3, per="merchant")])


@pytest.fixture
def chat(bar):
    return bar.conversation()


def check(provider, dialled):
    assert len(dialled) == 3
    assert ["2/3" in bars_in(provider.contexts[1])[-1], "3/3" in bars_in(provider.contexts[2])[-1]] == [True, True]
    assert each_extends_the_last(provider.contexts)


@pytest.mark.parametrize("mode", MODES)
def test_the_sdks_tool_runner(chat, mode):
    provider, (dial, dialled) = ResponsesProvider(*[[DIAL, DIAL]] * 3), typed_phone(chat)
    function = RegisteredFunction(TOOL, lambda arguments: str(dial(**arguments)), independent=True)
    ResponsesToolRunner(functions=[function]).run(chat.wrap(provider.client()), REQUEST, max_steps=5, **mode)
    check(provider, dialled)


@pytest.mark.parametrize("mode", MODES)
async def test_the_sdks_async_tool_runner(chat, mode):
    provider, (dial, dialled) = ResponsesProvider(*[[DIAL, DIAL]] * 3), typed_phone(chat)

    async def execute(arguments):
        return str(dial(**arguments))

    runner = AsyncResponsesToolRunner(functions=[AsyncRegisteredFunction(TOOL, execute, independent=True)])
    await runner.run(chat.wrap(provider.client(True)), REQUEST, max_steps=5, **mode)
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


def test_a_stream_that_is_left_at_its_call_can_be_continued(chat):
    provider, (dial, dialled) = ResponsesProvider(*[[DIAL]] * 5), typed_phone(chat)
    client, request = chat.wrap(provider.client()), REQUEST
    for _ in range(5):
        with client.responses.create(**request, stream=True) as stream:
            id = next(stream).response.id
            call = next(e.item for e in stream if e.type.endswith("item.done") and e.item.type == "function_call")
        output = {"type": "function_call_output", "call_id": call.call_id, "output": dial("Acme")}
        request = {"model": "m", "previous_response_id": id, "input": [output]}
    assert len(dialled) == 3 and "3/3" in bars_in(provider.contexts[-1])[-1]


def test_a_history_that_only_refers_to_its_calls_keeps_its_quota(chat):
    provider, (dial, dialled) = ResponsesProvider(*[[DIAL]] * 5), typed_phone(chat)
    client, items = chat.wrap(provider.client()), [{"role": "user", "content": "Get my refund."}]
    for _ in range(5):
        output = client.responses.create(model="m", input=items).output
        items += [{"type": "item_reference", "id": item.id} for item in output]
        items.append({"type": "function_call_output", "call_id": output[-1].call_id, "output": dial("Acme")})
    assert len(dialled) == 3 and "3/3" in bars_in(provider.contexts[3])[-1]


class Unlabelled(ResponsesProvider):
    def handle(self, request):
        response = super().handle(request)
        del response.headers["content-type"]
        return response


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_with_no_content_type_is_read(bar, stream):
    provider = Unlabelled([DIAL])
    list(bar.wrap(provider.client()).responses.create(**REQUEST, stream=stream))
    assert bar.state({"previous_response_id": provider.finished["id"]}, "openai_responses").calls == {"dial": 1}


class WithTokens(ResponsesProvider):
    def without_the_model(self, request, body):
        token = {"access_token": "test", "token_type": "Bearer", "expires_in": 3600}
        return httpx2.Response(200, json=token) if request.url.path.endswith("/token") else None


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_client_with_an_x509_identity(bar, asynchronous):
    provider, cls = WithTokens([DIAL]), AsyncOpenAI if asynchronous else OpenAI
    identity = {"type": "x509", "identity_provider_id": "idp", "service_account_id": "account"}
    client = cls(workload_identity=identity, base_url="https://model.test/v1", http_client=provider.http(asynchronous))
    response = bar.wrap(client).responses.create(**REQUEST)
    response = await response if asynchronous else response
    assert len(bars_in(provider.requests[0])) == 1
    assert bar.state({"previous_response_id": response.id}, "openai_responses").calls == {"dial": 1}


class Signed(ResponsesProvider):
    """Signs each request that arrives, as AWS does, and keeps the key of those whose signature is the same."""

    def __init__(self):
        super().__init__()
        self.keys = []

    def handle(self, request):
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        fields = dict(re.findall(r"(\w+)=([^, ]+)", request.headers["authorization"]))
        key, _, region, service, _ = fields["Credential"].split("/")
        headers = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
        arrived = AWSRequest("POST", str(request.url), headers, request.content)
        arrived.context["timestamp"] = request.headers["x-amz-date"]
        signer = SigV4Auth(Credentials(key, "secret"), service, region)
        signature = signer.signature(signer.string_to_sign(arrived, signer.canonical_request(arrived)), arrived)
        payload = hashlib.sha256(request.content).hexdigest()
        if signature == fields["Signature"] and request.headers.get("x-amz-content-sha256", payload) == payload:
            self.keys.append(key)
        return super().handle(request)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_request_to_bedrock_is_signed_with_its_bar(bar, asynchronous):
    pytest.importorskip("botocore")

    def account(key):
        return bedrock(
            base_url="https://model.test/v1", region="us-east-1", access_key_id=key, secret_access_key="secret"
        )

    provider, cls = Signed(), AsyncOpenAI if asynchronous else OpenAI
    original = cls(provider=account("first"), http_client=provider.http(asynchronous))
    wrapped = bar.wrap(original)
    for client in (original, wrapped, bar.wrap(wrapped), wrapped.with_options(provider=account("second"))):
        response = client.responses.create(**REQUEST)
        assert (await response if asynchronous else response).output_text == "Done."
    assert provider.keys == ["first", "first", "first", "second"]
    assert [len(bars_in(request)) for request in provider.requests] == [0, 1, 1, 1]
    assert isinstance(wrapped, cls) and type(original) is cls


def test_project_with_no_conversation_cannot_refill_a_budget():
    request = {**REQUEST, "previous_response_id": "resp_1"}
    bar = StatusBar(budget=Budget(steps=2))
    with pytest.raises(NoConversation, match=r"chat\.project"):
        bar.project(request, "openai_responses")
    assert bars_in(bar.conversation("ann").project(request, "openai_responses")["input"])
    assert bars_in(StatusBar(budget=Budget(steps=2), mode="show").project(request, "openai_responses")["input"])
